//! A storage backend between redb and the file, which adds two guarantees.
//!
//! **Opening does not modify the file.** redb writes as soon as it opens a file. A [`View`] buffers
//! those writes until write-through is enabled, so a file that is corrupt or has a newer format
//! stays unchanged.
//!
//! **No commit depends on a failed sync.** After one, the kernel may keep serving pages that it
//! will never write. redb is copy-on-write and only its header selects the current commit, so
//! restoring the header of the last successful sync makes those pages unreachable.

use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockUpgradableReadGuard};
use redb::{BackendError, StorageBackend};

type Result<T> = std::result::Result<T, BackendError>;

/// The file, with the state that must survive reopening the database.
#[derive(Debug)]
pub struct Disk {
    file: Box<dyn StorageBackend>,
    header: Mutex<Header>,
}

/// The data that redb wrote at offset 0. It always writes the whole header.
#[derive(Debug, Default)]
struct Header {
    written: Option<Vec<u8>>,
    synced: Option<Vec<u8>>,
}

impl Disk {
    pub fn new(file: impl StorageBackend) -> Arc<Self> {
        Arc::new(Self {
            file: Box::new(file),
            header: Mutex::default(),
        })
    }

    /// Opens a view of the file as of its last successful sync.
    pub fn open_view(self: &Arc<Self>) -> View {
        let header = self.header.lock().synced.clone();
        let restore_header = header
            .into_iter()
            .flat_map(|header| [Operation::Write(0, header), Operation::Sync]);
        View {
            disk: self.clone(),
            buffered: Arc::new(RwLock::new(Some(restore_header.collect()))),
        }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        if offset == 0 {
            self.header.lock().written = Some(data.to_vec());
        }
        self.file.write(offset, data)
    }

    fn sync(&self) -> Result<()> {
        let result = self.file.sync_data();
        let header = &mut *self.header.lock();
        match (&result, header.written.take(), &header.synced) {
            (Ok(()), Some(written), _) => header.synced = Some(written),
            // Restore the header now, in case another process opens the file next. If this write
            // also fails, the next view repeats it.
            (Err(_), _, Some(synced)) => drop(self.file.write(0, synced)),
            _ => {}
        }
        result
    }
}

/// The backend of one redb database instance.
#[derive(Clone, Debug)]
pub struct View {
    disk: Arc<Disk>,
    /// The operations that have not reached the file, or `None` in write-through mode.
    buffered: Arc<RwLock<Option<Vec<Operation>>>>,
}

#[derive(Debug)]
enum Operation {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

impl View {
    /// Applies the buffered operations in order, and stops buffering. Reads proceed meanwhile.
    pub fn enable_write_through(&self) -> std::result::Result<(), redb::StorageError> {
        let buffered = self.buffered.upgradable_read();
        for operation in buffered.iter().flatten() {
            match operation {
                Operation::Write(offset, data) => self.disk.write(*offset, data)?,
                Operation::SetLen(len) => self.disk.file.set_len(*len)?,
                Operation::Sync => self.disk.sync()?,
            }
        }
        *RwLockUpgradableReadGuard::upgrade(buffered) = None;
        Ok(())
    }

    /// Buffers all further operations, so that none reaches the file.
    pub fn detach(&self) {
        self.buffered.write().get_or_insert_default();
    }

    /// Buffers `operation` and returns true, unless the view is in write-through mode.
    fn try_buffer(&self, operation: impl FnOnce() -> Operation) -> bool {
        self.buffered
            .write()
            .as_mut()
            .map(|buffered| buffered.push(operation()))
            .is_some()
    }

    /// The length of the file after `operations`.
    fn get_len(&self, operations: &[Operation]) -> Result<u64> {
        let buffered_len = operations
            .iter()
            .rev()
            .find_map(|operation| match operation {
                Operation::SetLen(len) => Some(*len),
                _ => None,
            });
        buffered_len.map_or_else(|| self.disk.file.len(), Ok)
    }
}

impl StorageBackend for View {
    fn len(&self) -> Result<u64> {
        self.get_len(self.buffered.read().as_deref().unwrap_or_default())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        // Held during a buffered read, because the writer may apply and discard the operations.
        let buffered = self.buffered.read();
        let operations = buffered.as_deref().unwrap_or_default();
        if operations.is_empty() {
            drop(buffered);
            return self.disk.file.read(offset, out);
        }
        let end = offset.saturating_add(out.len() as u64);
        if end > self.get_len(operations)? {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let index = |position: u64| (position.clamp(offset, end) - offset) as usize;
        let (in_file, past_end) = out.split_at_mut(index(self.disk.file.len()?));
        if !in_file.is_empty() {
            self.disk.file.read(offset, in_file)?;
        }
        past_end.fill(0);
        for operation in operations {
            match operation {
                Operation::Write(start, data) => {
                    let part = &mut out[index(*start)..index(start + data.len() as u64)];
                    if !part.is_empty() {
                        let skipped = offset.saturating_sub(*start) as usize;
                        part.copy_from_slice(&data[skipped..][..part.len()]);
                    }
                }
                Operation::SetLen(len) => out[index(*len)..].fill(0),
                Operation::Sync => {}
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<()> {
        match self.try_buffer(|| Operation::SetLen(len)) {
            true => Ok(()),
            false => self.disk.file.set_len(len),
        }
    }

    fn sync_data(&self) -> Result<()> {
        match self.try_buffer(|| Operation::Sync) {
            true => Ok(()),
            false => self.disk.sync(),
        }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        match self.try_buffer(|| Operation::Write(offset, data.to_vec())) {
            true => Ok(()),
            false => self.disk.write(offset, data),
        }
    }
}
