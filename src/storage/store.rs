//! The redb implementation of [`Storage`]. Only opening, closing and exporting block on the disk.

use std::io::Write;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::change::{InflightState, Key, WriteBatch};
use super::data_directory::DataDirectory;
use super::engine::Engine;
use super::error::{EngineError, Error};
use super::interface::{CommitSeq, Page, ReadCallback, Storage};
use super::offline;
use super::page::PageRequest;
use super::reader::{Query, Reader};
use super::recovery::{Budgets, RecoveredState, recover};
use super::status::{STALL_TIMEOUT, Status};
use super::transaction::Transaction;
use super::write_queue::WriteQueue;
use super::writer::Writer;
use crate::clock;
use crate::config;
use crate::memory::Budget;
use crate::mqtt::codec::ClientId;
use crate::mqtt::message::MessageChunk;

/// A handle to the store. Dropping the last handle, including those from
/// [`to_storage`](Self::to_storage), closes it.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    file: PathBuf,
    write_queue: Arc<WriteQueue>,
    reader: Arc<Reader>,
    last_key: AtomicU64,
    writer: Mutex<Option<JoinHandle<Result<(), Error>>>>,
}

impl Store {
    /// Opens or creates the store. Pages and in-flight messages are charged to `memory`, wills and
    /// retained messages to `state_memory`. Retained messages are passed to `retained` in topic
    /// order.
    pub fn open(
        config: &config::Storage,
        memory: &Budget,
        state_memory: &Budget,
        retained: impl FnMut(MessageChunk),
    ) -> Result<(Self, RecoveredState), Error> {
        let directory = DataDirectory::create(&config.path)?;
        if !directory.has_store()? {
            let created = directory.create_store(|_| Ok(()));
            created.map_err(|error: EngineError| error.with_path(directory.path()))?;
        }
        let engine = directory.open_store()?;
        let budgets = Budgets {
            inflight: memory,
            state: state_memory,
        };
        Self::start(engine, directory, config, budgets, retained)
    }

    pub(super) fn start(
        engine: Engine,
        directory: DataDirectory,
        config: &config::Storage,
        budgets: Budgets,
        retained: impl FnMut(MessageChunk),
    ) -> Result<(Self, RecoveredState), Error> {
        let (store, recovered, writer) =
            Self::recover_without_thread(engine, directory, config, budgets, retained)?;
        store.0.reader.enable_thread();
        let thread = thread::Builder::new().name("weirmq-store".into());
        let writer = thread.spawn(|| writer.run());
        let writer = writer.map_err(|source| EngineError::Io(source).with_path(&store.0.file))?;
        *store.0.writer.lock() = Some(writer);
        Ok((store, recovered))
    }

    /// Recovers the stored state. The caller drives the returned writer and its reader.
    pub(super) fn recover_without_thread(
        mut engine: Engine,
        directory: DataDirectory,
        config: &config::Storage,
        budgets: Budgets,
        retained: impl FnMut(MessageChunk),
    ) -> Result<(Self, RecoveredState, Writer), Error> {
        let path = directory.file_path();
        let recovery = engine.read(|rows, clock| recover(rows, budgets, clock, retained));
        let (recovered, cleanup) = recovery.map_err(|error| error.with_path(&path))?;
        engine
            .prepare_for_writes()
            .map_err(|error| error.with_path(&path))?;

        let write_queue = Arc::new(WriteQueue::default());
        write_queue.submit_batch(cleanup);
        let last_key = engine.totals().last_key.into();
        let memory = budgets.inflight.clone();
        let reader = Arc::new(Reader::new(
            write_queue.clone(),
            &engine,
            memory,
            path.clone(),
        ));
        let writer = Writer::new(
            write_queue.clone(),
            engine,
            directory,
            config,
            reader.clone(),
        );
        let shared = Shared {
            file: path,
            write_queue,
            reader,
            last_key,
            writer: Mutex::new(None),
        };
        Ok((Self(Arc::new(shared)), recovered, writer))
    }

    /// Returns a handle that shares this one's allocation and keeps the store open.
    pub fn to_storage(&self) -> Arc<dyn Storage> {
        self.0.clone()
    }

    pub fn status(&self) -> Status {
        self.0.write_queue.monitor.get_status(clock::now())
    }

    /// Writes a snapshot to `out` in the format of `weirmq store export`. It has all changes
    /// submitted before the call or, while writes fail, all committed changes.
    ///
    /// This blocks only its caller. It fails, without writing the `end` line, if the store closes
    /// or fails meanwhile, or if the snapshot uses too much disk space. It makes many small writes,
    /// so `out` should be buffered.
    pub fn export(&self, out: impl Write) -> Result<(), offline::Error> {
        let response = self
            .0
            .write_queue
            .request_snapshot()
            .recv_timeout(STALL_TIMEOUT);
        let snapshot = response.map_err(|_| offline::Error::Interrupted)?;
        let snapshot = snapshot.map_err(|error| error.with_path(&self.0.file))?;
        offline::export_snapshot(&snapshot, &self.0.file, out)
    }

    /// Estimates the size of an export in bytes, to within a factor of two.
    pub fn export_size_hint(&self) -> u64 {
        // Messages are exported in base64.
        self.status().used_bytes / 3 * 4
    }

    /// Commits all submitted changes and stops the threads. Blocks until then, or until the
    /// final commit has run out of retries.
    pub fn close(&self) -> Result<(), Error> {
        self.0.close()
    }

    /// Waits until the writer thread has ended, which before [`close`](Self::close) is a failure.
    pub async fn wait_for_writer_exit(&self) {
        self.0.write_queue.writer_exit.wait().await;
    }
}

impl Deref for Store {
    type Target = dyn Storage;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Storage for Shared {
    fn allocate_key(&self) -> Key {
        Key(self.last_key.fetch_add(1, Relaxed) + 1)
    }

    fn submit_batch(&self, batch: WriteBatch) {
        self.write_queue.submit_batch(batch);
    }

    fn request_commit(&self) -> CommitSeq {
        self.write_queue.request_commit()
    }

    fn is_committed(&self, commit_seq: CommitSeq) -> bool {
        self.write_queue.is_committed(commit_seq)
    }

    fn poll_committed(&self, commit_seq: CommitSeq, waker: &Waker) -> bool {
        self.write_queue.poll_committed(commit_seq, waker)
    }

    fn read_page(
        &self,
        key: Key,
        seqs: Range<u64>,
        max_bytes: usize,
        callback: ReadCallback<Page>,
    ) {
        let request = PageRequest {
            key,
            seqs,
            max_bytes,
        };
        self.reader.submit_query(Query::Page(request, callback));
    }

    fn load_inflight(&self, key: Key, callback: ReadCallback<InflightState>) {
        self.reader.submit_query(Query::Inflight(key, callback));
    }

    fn begin_transaction(&self) -> Transaction<'_> {
        self.write_queue.begin_transaction()
    }

    fn is_full(&self) -> bool {
        self.write_queue.monitor.is_full()
    }

    fn is_congested(&self) -> bool {
        self.write_queue.is_congested()
    }

    fn track_session_end(&self, client: ClientId) {
        self.write_queue.track_session_end(client);
    }

    fn has_unsynced_session_end(&self, client: &ClientId) -> bool {
        self.write_queue.has_unsynced_session_end(client)
    }
}

impl Shared {
    fn close(&self) -> Result<(), Error> {
        self.reader.close();
        self.write_queue.close();
        let writer_result = join_thread(self.writer.lock().take());
        join_thread(self.reader.take_thread())?;
        writer_result?.unwrap_or(Ok(()))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// Joins `handle`, unless it is the current thread: a read's callback may own the last [`Store`].
fn join_thread<T>(handle: Option<JoinHandle<T>>) -> Result<Option<T>, Error> {
    let handle = handle.filter(|handle| handle.thread().id() != thread::current().id());
    handle
        .map(JoinHandle::join)
        .transpose()
        .or(Err(Error::WriterPanicked))
}
