//! Reloading, by SIGHUP and by a change to a file.

mod busy_files;
mod empty_files;
mod files;
mod settings;
mod users;
