//! Locks the data directory for an operation that does not create a store.

use std::io;
use std::path::Path;

use super::error::Error;
use crate::storage::data_directory::DataDirectory;
use crate::storage::error::Error as StoreError;

/// Locks the directory `path`. Fails with [`Error::Missing`] if it has no store.
pub fn lock_existing_store(path: &Path) -> Result<DataDirectory, Error> {
    match DataDirectory::lock(path) {
        Ok(directory) if directory.has_store()? => Ok(directory),
        Ok(directory) => Err(Error::Missing {
            path: directory.path().into(),
        }),
        Err(StoreError::Io { path, source }) if source.kind() == io::ErrorKind::NotFound => {
            Err(Error::Missing { path })
        }
        Err(error) => Err(error.into()),
    }
}
