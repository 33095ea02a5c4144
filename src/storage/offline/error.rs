//! The errors of the offline operations.

use std::io;
use std::path::{Path, PathBuf};

use crate::storage::error::{EngineError, Error as StoreError};

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "there is no store in {}; give the broker's --config, or set WEIRMQ_STORAGE__PATH",
        path.display()
    )]
    Missing { path: PathBuf },
    #[error(
        "the store {} is not empty; move it away, or import into another `storage.path`",
        path.display()
    )]
    NotEmpty { path: PathBuf },
    #[error("line {line}: {problem}; nothing was imported")]
    Line { line: u64, problem: String },
    #[error("cannot read the export: {0}; nothing was imported")]
    Input(#[source] io::Error),
    #[error("cannot write the export: {0}")]
    Output(#[source] io::Error),
    #[error(
        "the export was interrupted because the store closed, failed or ran low on disk space; \
         see the broker's log, and try again"
    )]
    Interrupted,
    #[error("the store has no session with the client id {client:?}")]
    NoSession { client: String },
}

/// An [`Error`], or an engine error that does not have its path yet.
pub enum OperationError {
    Store(EngineError),
    Other(Error),
}

impl From<EngineError> for OperationError {
    fn from(error: EngineError) -> Self {
        Self::Store(error)
    }
}

impl From<Error> for OperationError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl OperationError {
    pub fn with_path(self, path: &Path) -> Error {
        match self {
            Self::Store(error) => error.with_path(path).into(),
            Self::Other(error) => error,
        }
    }
}
