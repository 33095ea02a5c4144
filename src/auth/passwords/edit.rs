//! Edits a password file.
//!
//! The file is replaced atomically, and a lock serializes writers. Lines of other users are
//! preserved, even if they are invalid.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{check_user_name, split_line};
use crate::config::{FileError, read_text};

/// The content of a file without users, which distinguishes it from a truncated file.
const EMPTY_FILE_COMMENT: &str = "# No users. Add one with `weirmq passwd add USER`.";

/// The number of symbolic links that Linux follows.
const MAX_SYMLINKS: usize = 40;

/// The text of a password file.
pub struct PasswordFile {
    text: String,
}

impl PasswordFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        read_text(path).map(|text| Self { text })
    }

    /// Like [`Self::read`], but treats a missing file as empty.
    pub fn read_or_empty(path: &Path) -> Result<Self, FileError> {
        match Self::read(path) {
            Err(FileError::Read { source, .. }) if source.kind() == ErrorKind::NotFound => {
                let text = String::new();
                Ok(Self { text })
            }
            result => result,
        }
    }

    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.text.lines().filter_map(parse_user)
    }

    /// Replaces the lines of `user` with one line for `hash`, or removes them if `hash` is `None`.
    pub fn set_hash(&mut self, user: &str, hash: Option<&str>) {
        let line_ending = match self.text.contains("\r\n") {
            true => "\r\n",
            false => "\n",
        };
        let entry = hash.map(|hash| format!("{user}:{hash}"));
        let mut entry = entry.as_deref();
        let mut lines: Vec<_> = (self.text.lines())
            .filter(|&line| line != EMPTY_FILE_COMMENT)
            .filter_map(|line| match parse_user(line) == Some(user) {
                true => entry.take(),
                false => Some(line),
            })
            .collect();
        lines.extend(entry);
        if lines.iter().all(|line| line.trim().is_empty()) {
            lines = vec![EMPTY_FILE_COMMENT];
        }
        self.text = lines.join(line_ending) + line_ending;
    }
}

fn parse_user(line: &str) -> Option<&str> {
    split_line(line).map(|(user, _)| user)
}

/// Returns the rule that `user` violates, as the end of the sentence "a user name cannot".
pub fn find_name_violation(user: &str) -> Option<&'static str> {
    Some(match user {
        "" => "be empty",
        _ if user.contains(':') => "contain a colon",
        _ if user.contains(|c: char| c.is_control() || c == '\u{feff}') => {
            "contain control characters"
        }
        _ if user.starts_with('#') => "start with #",
        _ if user.trim() != user => "start or end with a space",
        _ if check_user_name(user).is_err() => {
            "contain invisible characters, or start with a quote or a comment marker"
        }
        _ if user.len() > u16::MAX.into() => "be longer than 65,535 bytes",
        _ => return None,
    })
}

/// An exclusive lock for replacing a password file. It is released on drop.
pub struct PasswordFileLock {
    /// The path with symbolic links resolved, so that a save does not replace a link.
    path: PathBuf,
    /// The lock is on the directory, because a save replaces the file's inode.
    directory: File,
}

impl PasswordFileLock {
    /// Blocks until the lock is acquired. The file does not have to exist.
    pub fn lock(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MAX_SYMLINKS {
            match fs::read_link(&path) {
                Ok(target) => path = get_parent_directory(&path).join(target),
                Err(_) => break,
            }
        }
        let directory = File::open(get_parent_directory(&path))?;
        directory.lock()?;
        Ok(Self { path, directory })
    }

    /// Replaces the file with one of the same owner and mode 0600.
    pub fn save(self, file: &PasswordFile) -> io::Result<()> {
        let mut temp_file = NamedTempFile::new_in(get_parent_directory(&self.path))?;
        if let Ok(metadata) = fs::metadata(&self.path) {
            fchown(&temp_file, Some(metadata.uid()), None)?;
            // This fails if the owner is not in the group. Mode 0600 gives the group no access
            // anyway.
            let _ = fchown(&temp_file, None, Some(metadata.gid()));
        }
        temp_file.write_all(file.text.as_bytes())?;
        temp_file.as_file().sync_all()?;
        temp_file.persist(&self.path)?;
        self.directory.sync_all()
    }
}

fn get_parent_directory(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| !parent.is_empty());
    parent.unwrap_or(Path::new("."))
}
