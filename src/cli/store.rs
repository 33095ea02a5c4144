//! `weirmq store`: offline commands for a store that no broker has open.
//!
//! Only a command's result is written to standard output.

pub(super) mod progress;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use bytesize::ByteSize;
use indicatif::ProgressBar;

use super::Error;
use super::args::StoreCommand;
use crate::storage::offline;

/// Runs `command` on the store in `directory`.
pub(super) fn run(command: &StoreCommand, directory: &Path) -> Result<ExitCode, Error> {
    let report = match command {
        StoreCommand::Info => offline::read_info(directory)?.to_string(),
        StoreCommand::Export => {
            let stdout = io::stdout().lock();
            let bar = create_progress_bar(&stdout, "exporting", None);
            offline::export(directory, BufWriter::new(bar.wrap_write(stdout)))?;
            String::new()
        }
        StoreCommand::Import { file } => {
            let line_count = match file.as_deref().filter(|&file| file != "-") {
                Some(path) => {
                    let file = open_file(path)?;
                    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file());
                    import_with_progress(directory, file, metadata.map(|metadata| metadata.len()))?
                }
                None => import_with_progress(directory, io::stdin().lock(), None)?,
            };
            format!("imported {line_count} lines into {}\n", directory.display())
        }
        StoreCommand::DropSession { client_id } => {
            let freed = ByteSize(offline::drop_session(directory, client_id)?);
            format!("dropped the session of {client_id:?}, which frees {freed}\n")
        }
    };
    // `print!` would panic if standard output were closed.
    let _ = io::stdout().write_all(report.as_bytes());
    Ok(ExitCode::SUCCESS)
}

fn import_with_progress(
    directory: &Path,
    input: impl Read + IsTerminal,
    len: Option<u64>,
) -> Result<u64, Error> {
    let bar = create_progress_bar(&input, "importing", len);
    Ok(offline::import(
        directory,
        BufReader::new(bar.wrap_read(input)),
    )?)
}

/// The bar is hidden if `data` is a terminal, because it would overwrite the data.
fn create_progress_bar(
    data: &impl IsTerminal,
    action: &'static str,
    total: Option<u64>,
) -> ProgressBar {
    match data.is_terminal() {
        true => ProgressBar::hidden(),
        false => progress::create_byte_progress_bar(action, total),
    }
}

fn open_file(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(|source| Error::Open {
        path: path.into(),
        source,
    })
}
