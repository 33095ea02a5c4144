//! The command line: reads the arguments and the configuration, then runs the broker or a command.
//!
//! An error that prevents the start is printed as one plain message, and the exit status is 1.

#[cfg(all(feature = "jemalloc", target_os = "linux"))]
mod allocator;
mod args;
mod ctl;
mod daemon;
mod discovery;
mod manual;
mod passwd;
mod signals;
mod store;
mod systemd;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

use crate::config;
use crate::telemetry::logging;
use args::{Args, Command};

/// Why the broker could not start, or a command failed.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Ctl(#[from] ctl::Error),
    #[error(transparent)]
    Discovery(#[from] discovery::Error),
    #[error(transparent)]
    File(#[from] config::FileError),
    #[error(transparent)]
    Logging(#[from] logging::Error),
    #[error(transparent)]
    Passwd(#[from] passwd::Error),
    #[error(transparent)]
    Server(#[from] crate::Error),
    #[error(transparent)]
    Store(#[from] crate::storage::Error),
    #[error(transparent)]
    StoreCommand(#[from] crate::storage::offline::Error),
    #[error("cannot read {}: {source}", path.display())]
    Open { path: PathBuf, source: io::Error },
    #[error("cannot write the output: {0}")]
    Output(#[source] io::Error),
    #[error("cannot start the runtime: {0}")]
    Runtime(#[source] io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(#[source] io::Error),
}

/// Runs the command that the process's arguments select, and returns the exit status.
pub fn main() -> ExitCode {
    run_command(&Args::parse()).unwrap_or_else(|error| {
        // `eprintln!` would panic if standard error were closed.
        let _ = writeln!(io::stderr(), "error: {error}");
        ExitCode::FAILURE
    })
}

fn run_command(args: &Args) -> Result<ExitCode, Error> {
    let source = args.source();
    match &args.command {
        None => daemon::run(source.load()?, source),
        Some(Command::Check) => {
            crate::check_files(&source.load()?)?;
            Ok(print_valid_message(args.config.as_deref()))
        }
        Some(Command::Completions { shell }) => {
            manual::print_completions(*shell).map_err(Error::Output)?;
            Ok(ExitCode::SUCCESS)
        }
        Some(Command::Ctl(command)) => Ok(ctl::run(command, source).map(|()| ExitCode::SUCCESS)?),
        Some(Command::Health { discover }) => {
            let discovered = match discover {
                true => discovery::find_broker_source()?,
                false => None,
            };
            ctl::health::check(discovered.unwrap_or(source))?;
            Ok(ExitCode::SUCCESS)
        }
        Some(Command::Man { output_directory }) => {
            manual::write_man_pages(output_directory.as_deref()).map_err(Error::Output)?;
            Ok(ExitCode::SUCCESS)
        }
        Some(Command::Passwd(command)) => {
            passwd::run(command, &source)?;
            Ok(ExitCode::SUCCESS)
        }
        Some(Command::Store(command)) => store::run(command, &source.load()?.storage.path),
    }
}

fn print_valid_message(file: Option<&Path>) -> ExitCode {
    let _ = match file {
        Some(file) => writeln!(io::stdout(), "{} is valid", file.display()),
        None => writeln!(io::stdout(), "the settings are valid (no file was given)"),
    };
    ExitCode::SUCCESS
}
