//! The interface between the broker and a storage engine.
//!
//! It is at the level of changes, not rows. An engine guarantees that:
//!
//! - After a crash it holds a prefix of the submitted changes, and that prefix ends neither inside
//!   a [`WriteBatch`] nor inside a [`Transaction`].
//! - A [`CommitSeq`] is reported as committed only when that prefix includes it.
//! - A read sees every change that was submitted before it, committed or not.

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Context, Poll, Waker};

use super::change::{Change, InflightState, Key, WriteBatch};
use super::transaction::Transaction;
use crate::mqtt::codec::ClientId;
use crate::mqtt::message::MessageChunk;

/// Identifies all changes that were submitted before it was issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitSeq(pub(super) u64);

impl CommitSeq {
    /// The state of the store when it was opened, which is always committed.
    pub const OPENED: Self = Self(0);
}

/// Consecutive messages of a queue.
#[derive(Debug)]
pub struct Page {
    /// In sequence order. Only trimmed or corrupt messages are omitted.
    pub chunks: Vec<MessageChunk>,
    /// The first sequence number that is not covered. It is greater than the first one requested.
    pub end: u64,
}

/// Receives the result of a read, on a thread of the engine and with no lock held. If the engine
/// is closing, it is dropped without being called.
pub type ReadCallback<T> = Box<dyn FnOnce(T) + Send>;

/// A storage engine. No method blocks on I/O.
pub trait Storage: Send + Sync {
    /// Allocates an unused key.
    fn allocate_key(&self) -> Key;

    /// Queues `batch`, to be committed atomically at the next request or within the flush
    /// interval. This may be called under any lock.
    fn submit_batch(&self, batch: WriteBatch);

    /// Requests an immediate commit of all changes submitted so far.
    fn request_commit(&self) -> CommitSeq;

    /// Whether all changes up to `commit_seq` are durable.
    fn is_committed(&self, commit_seq: CommitSeq) -> bool;

    /// Like [`is_committed`](Self::is_committed), but if it returns false, `waker` is woken after
    /// the commit. Wakeups may be spurious, so the caller must poll again.
    fn poll_committed(&self, commit_seq: CommitSeq, waker: &Waker) -> bool;

    /// Reads queued messages of `key`: as many of `seqs` as fit `max_bytes`, and at least one. A
    /// read triggers no commit, works while commits fail, and is retried until it succeeds.
    fn read_page(&self, key: Key, seqs: Range<u64>, max_bytes: usize, callback: ReadCallback<Page>);

    /// Reads the in-flight state of `key`, with the guarantees of [`read_page`](Self::read_page).
    fn load_inflight(&self, key: Key, callback: ReadCallback<InflightState>);

    /// Keeps the batches that are submitted from now on in one commit, until the guard is dropped.
    /// Transactions may nest and overlap, and must be short.
    fn begin_transaction(&self) -> Transaction<'_>;

    /// Whether new data should be refused, because the engine is at capacity or commits fail.
    /// Changes that are submitted anyway are still committed.
    fn is_full(&self) -> bool;

    /// Whether the uncommitted changes are so large that producers should wait for a commit.
    fn is_congested(&self) -> bool;

    /// Requests a commit of the changes that end the session of `client`, and tracks it until it
    /// completes.
    fn track_session_end(&self, client: ClientId);

    /// Whether `client` has an ended session that a crash now would restore.
    fn has_unsynced_session_end(&self, client: &ClientId) -> bool;
}

impl dyn Storage {
    /// Submits a batch of one change.
    pub fn submit_change(&self, change: Change) {
        self.submit_batch(change.into());
    }

    /// Requests a commit of all submitted changes, and waits for it.
    pub async fn flush(&self) {
        let commit_seq = self.request_commit();
        let poll = |cx: &mut Context<'_>| match self.poll_committed(commit_seq, cx.waker()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        };
        poll_fn(poll).await;
    }
}
