//! `ctl backup`. The output file has mode 0600, and is renamed into place only when it is complete.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{self, Path};

use bytesize::ByteSize;
use indicatif::ProgressBar;
use serde_json::json;

use super::Error;
use super::http::{AdminClient, ApiRequest, ApiResponse};
use super::output::Output;
use crate::admin::wire::SIZE_HINT_HEADER;
use crate::cli::store::progress;

pub fn save_backup(file: &Path, api: &AdminClient, output: &mut Output) -> Result<(), Error> {
    let to_write_error = |source| Error::Write {
        path: file.into(),
        source,
    };
    if file == "-" {
        let mut stdout = io::stdout().lock();
        let shows_progress = !stdout.is_terminal();
        download(
            api.send(ApiRequest::get("backup"))?,
            &mut stdout,
            shows_progress,
            to_write_error,
        )?;
        return stdout.flush().map_err(to_write_error);
    }
    // Symbolic links are resolved, so that the rename replaces the target and not the link.
    let path =
        (fs::canonicalize(file).or_else(|_| path::absolute(file))).map_err(to_write_error)?;
    let is_replaceable = fs::metadata(file).map_or(true, |metadata| metadata.is_file());
    let Some(directory) = path.parent().filter(|_| is_replaceable) else {
        let message = "the path is not a regular file; specify a file, or - for standard output";
        return Err(to_write_error(io::Error::other(message)));
    };
    let mut response = api.send(ApiRequest::get("backup"))?;
    response.catch_signals().map_err(Error::Runtime)?;
    let mut temp_file = (tempfile::Builder::new().prefix("weirmq-backup-"))
        .suffix(".part")
        .tempfile_in(directory)
        .map_err(to_write_error)?;
    let bytes = download(response, &mut temp_file, true, to_write_error)?;
    let commit = || {
        temp_file.as_file().sync_all()?;
        temp_file.persist(&path)?;
        File::open(directory)?.sync_all()
    };
    commit().map_err(to_write_error)?;
    let text = format!("saved {} to {}", ByteSize(bytes), file.display());
    output.print_result(&json!({ "bytes": bytes }), text)
}

/// Copies the response body to `writer`, and returns its size in bytes.
fn download(
    mut response: ApiResponse<'_>,
    writer: &mut impl Write,
    shows_progress: bool,
    to_write_error: impl Fn(io::Error) -> Error,
) -> Result<u64, Error> {
    let size_hint =
        (response.headers.get(SIZE_HINT_HEADER)).and_then(|size| size.to_str().ok()?.parse().ok());
    let bar = match shows_progress {
        true => progress::create_byte_progress_bar("saving", size_hint),
        false => ProgressBar::hidden(),
    };
    let mut chunk = vec![0; 256 * 1024];
    loop {
        let len = response
            .read(&mut chunk)
            .map_err(Error::IncompleteResponse)?;
        if len == 0 {
            return Ok(bar.position());
        }
        writer.write_all(&chunk[..len]).map_err(&to_write_error)?;
        bar.inc(len as u64);
        bar.set_length(bar.position().max(size_hint.unwrap_or(0)));
    }
}
