//! Helpers for the fuzz targets that parse files.

use std::fs;
use std::path::Path;

use tempfile::NamedTempFile;

/// Writes `bytes` to a temporary file, and calls `read` with its path.
pub(crate) fn with_temp_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read(file.path())
}

/// Adds a byte order mark, CRLF line endings and surrounding whitespace to `text`.
pub(crate) fn add_bom_and_whitespace(text: &str) -> Vec<u8> {
    format!(
        "\u{feff}\t{}",
        Vec::from_iter(text.lines()).join(" \t\r\n ")
    )
    .into()
}
