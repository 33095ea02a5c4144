//! Reloads the configuration and its files, on request or when a file changes.

mod file_monitor;
mod file_watcher;
mod open_tracker;
mod reloader;
mod write_events;

pub use self::file_watcher::{FileFingerprints, watch_files};
pub use self::reloader::Reloader;
