//! The data directory: its lock and the store file.
//!
//! The file is created under a temporary name and renamed when it is complete, so an empty or
//! partial file under the final name is corrupt.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use redb::backends::FileBackend;

use super::engine::Engine;
use super::error::{EngineError, Error, Result};
use super::format::FILE_NAME;
use super::rows::RowsMut;

const TEMP_FILE_NAME: &str = "store.redb.new";

/// A directory that is locked against other processes until this is dropped.
pub struct DataDirectory {
    path: PathBuf,
    lock: File,
}

/// The bytes allocated to the store file, and the bytes available on its file system.
#[derive(Clone, Copy, Debug)]
pub struct DiskUsage {
    pub file: u64,
    pub free: u64,
}

impl DataDirectory {
    /// Locks the directory at `path`, which is created if it is missing.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let path = &path::absolute(path).map_err(map_io_error(path))?;
        let missing_count = path.ancestors().take_while(|path| !path.exists()).count();
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        created.map_err(map_io_error(path))?;
        for parent in path.ancestors().skip(1).take(missing_count) {
            File::open(parent)
                .and_then(|parent| parent.sync_all())
                .map_err(map_io_error(path))?;
        }
        Self::lock(path)
    }

    pub fn lock(path: &Path) -> Result<Self, Error> {
        let path = path::absolute(path).map_err(map_io_error(path))?;
        let lock = File::open(&path).map_err(map_io_error(&path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse { path }),
            Err(TryLockError::Error(source)) => Err(Error::Io { path, source }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file_path(&self) -> PathBuf {
        self.path.join(FILE_NAME)
    }

    /// A dangling symlink counts as a store, because its target may not be mounted yet.
    pub fn has_store(&self) -> Result<bool, Error> {
        match self.file_path().symlink_metadata() {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(map_io_error(&self.path)(error)),
        }
    }

    /// Atomically creates the store file with the rows that `fill` writes.
    pub fn create_store<T, E: From<EngineError>>(
        &self,
        fill: impl FnOnce(&mut RowsMut) -> Result<T, E>,
    ) -> Result<T, E> {
        let temp_path = self.path.join(TEMP_FILE_NAME);
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600);
        let file = options.open(&temp_path).map_err(EngineError::from)?;
        let filled = Engine::create(FileBackend::new(file), fill).inspect_err(|_| {
            let _ = fs::remove_file(&temp_path);
        })?;
        fs::rename(&temp_path, self.file_path()).map_err(EngineError::from)?;
        self.lock.sync_all().map_err(EngineError::from)?;
        Ok(filled)
    }

    pub fn open_store(&self) -> Result<Engine, Error> {
        self.open_with(OpenOptions::new().read(true).write(true))
    }

    /// Opens the store without requiring write permission.
    pub fn open_store_read_only(&self) -> Result<Engine, Error> {
        self.open_with(OpenOptions::new().read(true))
    }

    fn open_with(&self, options: &OpenOptions) -> Result<Engine, Error> {
        let path = self.file_path();
        let file = options.open(&path).map_err(map_io_error(&path))?;
        // On NFS, only a lock on a file is visible to other machines.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::InUse {
                path: self.path.clone(),
            });
        }
        Engine::open(FileBackend::new(file)).map_err(|error| error.with_path(&path))
    }

    pub fn get_disk_usage(&self) -> io::Result<DiskUsage> {
        let disk = rustix::fs::fstatvfs(&self.lock)?;
        if disk.f_blocks == 0 {
            // Some FUSE file systems report no size at all.
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(DiskUsage {
            // The file is sparse, so its length would overstate this.
            file: fs::metadata(self.file_path())?.blocks() * 512,
            free: disk.f_bavail.saturating_mul(disk.f_frsize),
        })
    }
}

fn map_io_error(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| EngineError::Io(source).with_path(path)
}
