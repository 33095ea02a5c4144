//! The store's errors: [`EngineError`] internally, and the public [`Error`], which adds the path
//! and advice for the operator.

use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use super::format::VERSION;
use super::permissions;

/// Why the store can't be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store in {} is in use by another weirmq process; stop that one first, or set \
         another `storage.path`",
        path.display()
    )]
    InUse { path: PathBuf },
    #[error(
        "the store {} is damaged ({detail}) and was not modified; restore a backup, or move the \
         file away and then either run `weirmq store import` or start with an empty store",
        path.display()
    )]
    Corrupt { path: PathBuf, detail: String },
    #[error(
        "the store {} has format {found}, and this weirmq reads only up to format {VERSION}; \
         run the newer weirmq that wrote it, or move the file away to start empty",
        path.display()
    )]
    UnsupportedFormat { path: PathBuf, found: u32 },
    #[error(
        "cannot use the store at {}: {source}; {suggested_fix}; or set `storage.path` to a \
         directory that this user can write, or run with --ephemeral to disable persistence",
        path.display()
    )]
    PermissionDenied {
        path: PathBuf,
        source: io::Error,
        suggested_fix: String,
    },
    #[error("cannot use the store at {}: {source}; {}", path.display(), get_io_advice(source))]
    Io { path: PathBuf, source: io::Error },
    #[error("a thread of the store panicked, so the broker stops; this is a bug in weirmq")]
    WriterPanicked,
}

fn get_io_advice(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            "grant this user write access, set `storage.path` to a writable directory, or run \
             with --ephemeral to disable persistence"
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on that disk",
        _ => "check the disk, and that `storage.path` names a directory",
    }
}

/// An [`Error`] without its path.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("damaged: {0}")]
    Corrupt(String),
    #[error("format {0} is too new")]
    UnsupportedFormat(u32),
    /// redb fails all operations on an instance after any of them has had an I/O error.
    #[error("an earlier operation on the database had an I/O error")]
    PreviousIo,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

impl EngineError {
    pub fn corrupt(detail: impl ToString) -> Self {
        Self::Corrupt(detail.to_string())
    }

    pub fn with_path(self, path: &Path) -> Error {
        let path = path.to_owned();
        match self {
            Self::Corrupt(detail) => Error::Corrupt { path, detail },
            Self::UnsupportedFormat(found) => Error::UnsupportedFormat { path, found },
            Self::PreviousIo => Self::Io(io::Error::other(self)).with_path(&path),
            Self::Io(source)
                if source.kind() == ErrorKind::PermissionDenied
                    && let Some(suggested_fix) = permissions::suggest_fix(&path) =>
            {
                Error::PermissionDenied {
                    path,
                    source,
                    suggested_fix,
                }
            }
            Self::Io(source) => Error::Io { path, source },
        }
    }
}

impl From<redb::Error> for EngineError {
    fn from(error: redb::Error) -> Self {
        use ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            redb::Error::Io(error) if matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Self::corrupt(error)
            }
            redb::Error::Io(error) => Self::Io(error),
            redb::Error::PreviousIo => Self::PreviousIo,
            redb::Error::Corrupted(detail) => Self::Corrupt(detail),
            redb::Error::TableDoesNotExist(_)
            | redb::Error::TableTypeMismatch(_)
            | redb::Error::UpgradeRequired(_) => Self::corrupt("the file is not a weirmq store"),
            other => Self::Io(io::Error::other(other.to_string())),
        }
    }
}

macro_rules! impl_from_redb_error {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for EngineError {
            fn from(error: redb::$error) -> Self {
                redb::Error::from(error).into()
            }
        }
    )*};
}

impl_from_redb_error!(
    CommitError,
    DatabaseError,
    StorageError,
    TableError,
    TransactionError
);

/// Runs `work`, and reports a panic as corruption: redb does not validate the pages that it reads,
/// and a large file is not verified when it is opened.
pub fn catch_corruption_panic<T, E: From<EngineError>>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(EngineError::corrupt("a page is malformed").into()))
}
