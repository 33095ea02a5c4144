//! Reads the files that the configuration refers to, with errors that include a fix.

use std::collections::HashMap;
use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A file that cannot be read or parsed. The message never quotes the file's content.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The file could not be read.
    #[error("cannot read {}: {source}{}", path.display(), format_hint(path, source))]
    Read {
        /// The path of the file.
        path: PathBuf,
        /// The I/O error.
        source: io::Error,
    },
    /// The content as a whole is invalid.
    #[error("{}: {problem}", path.display())]
    Content {
        /// The path of the file.
        path: PathBuf,
        /// The reason why the content is invalid.
        problem: String,
    },
    /// One line is invalid.
    #[error("{}:{line}: {problem}", path.display())]
    Line {
        /// The path of the file.
        path: PathBuf,
        /// The line number, starting at 1.
        line: usize,
        /// The reason why the line is invalid.
        problem: String,
    },
}

impl FileError {
    /// Creates a [`FileError::Content`].
    pub fn content(path: &Path, problem: impl Display) -> Self {
        Self::Content {
            path: path.into(),
            problem: problem.to_string(),
        }
    }

    /// Creates a [`FileError::Line`].
    pub fn line(path: &Path, line: usize, problem: impl Display) -> Self {
        Self::Line {
            path: path.into(),
            line,
            problem: problem.to_string(),
        }
    }
}

/// File contents that were captured earlier, so that a later write cannot change what is parsed.
#[derive(Default)]
pub struct Snapshots(HashMap<PathBuf, io::Result<Vec<u8>>>);

impl Snapshots {
    /// Records `content` as the result of reading `path`.
    pub fn insert(&mut self, path: &Path, content: io::Result<Vec<u8>>) {
        self.0.insert(path.into(), content);
    }

    /// Like [`read_text`], which it falls back to if `path` has no snapshot.
    pub fn read_text(&self, path: &Path) -> Result<String, FileError> {
        let content = match self.0.get(path) {
            Some(Ok(bytes)) => Ok(bytes.clone()),
            Some(Err(error)) => Err(io::Error::new(error.kind(), error.to_string())),
            None => fs::read(path),
        };
        decode_text(path, content)
    }
}

/// Reads a UTF-8 file and strips its byte order mark. A lone CR becomes LF, because editors display
/// it as a line break, and a comment must not extend over the following lines.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    decode_text(path, fs::read(path))
}

fn decode_text(path: &Path, content: io::Result<Vec<u8>>) -> Result<String, FileError> {
    let bytes = content.map_err(|source| FileError::Read {
        path: path.into(),
        source,
    })?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        FileError::line(
            path,
            line,
            "the line is not UTF-8; save the file as UTF-8 text",
        )
    })?;
    let segments = text.strip_prefix('\u{feff}').unwrap_or(&text).split("\r\n");
    Ok(Vec::from_iter(segments.map(|segment| segment.replace('\r', "\n"))).join("\r\n"))
}

/// Returns the trimmed lines that are neither blank nor `#` comments, with their line numbers.
pub fn iter_significant_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(trim_line))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// Trims whitespace and leading byte order marks, which concatenated files can have on any line.
pub fn trim_line(line: &str) -> &str {
    line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
        .trim_end()
}

fn format_hint(path: &Path, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            let uid = rustix::process::geteuid().as_raw();
            match fs::metadata(path) {
                Ok(metadata) => format!(
                    "; weirmq runs as uid {uid}, and the file belongs to uid {} with mode {:o}: \
                     run `chown {uid}` on it",
                    metadata.uid(),
                    metadata.mode() & 0o777
                ),
                Err(_) => {
                    format!("; weirmq runs as uid {uid}, which cannot access the file's directory")
                }
            }
        }
        _ => String::new(),
    }
}
