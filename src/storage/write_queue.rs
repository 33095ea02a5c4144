//! The uncommitted changes, and the requests from callers to the writer thread.
//!
//! Write batches are counted as they are submitted, and a [`CommitSeq`] is such a count. The lock
//! order is `batch`, `staged`, the transaction lock, `state`. Callers take only the last two. No
//! waker or callback runs under any of them.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;
use std::time::Instant;

use ahash::HashMap;
use parking_lot::{Condvar, Mutex, RwLock};
use tokio::sync::SetOnce;

use super::batch::{Batch, PendingChanges};
use super::change::{Change, Key, WriteBatch};
use super::engine::BackupSnapshot;
use super::error::Result;
use super::interface::CommitSeq;
use super::status::Monitor;
use super::transaction::{Transaction, TransactionLock};
use super::waiters::Waiters;
use crate::clock;
use crate::mqtt::codec::ClientId;

/// When the uncommitted changes exceed this size, a commit starts without a request.
const CONGESTED_BYTES: usize = 8 << 20;

/// The requests that arrived since the writer last took them.
#[derive(Default)]
pub struct PendingRequests {
    pub estimated_bytes: usize,
    pub snapshot_requests: Vec<Sender<Result<BackupSnapshot>>>,
    /// An immediate commit is requested.
    pub is_urgent: bool,
}

#[derive(Default)]
struct State {
    changes: Vec<Change>,
    requests: PendingRequests,
    submitted: u64,
    /// The latest sequence number for which a commit was requested.
    requested: u64,
    is_closing: bool,
}

impl State {
    fn has_urgent_work(&self) -> bool {
        self.is_closing || self.requests.is_urgent
    }
}

#[derive(Default)]
pub struct WriteQueue {
    pub monitor: Monitor,
    pub writer_exit: SetOnce<()>,
    /// The oldest changes. Only the writer modifies it, and it holds a read lock during a commit.
    pub batch: RwLock<Batch>,
    /// The changes between those in `batch` and those in `state`, which the reader has indexed.
    staged: Mutex<Batch>,
    transaction_lock: TransactionLock,
    state: Mutex<State>,
    wakeup: Condvar,
    uncommitted_bytes: AtomicUsize,
    committed: AtomicU64,
    waiters: Mutex<Waiters>,
    /// The clients whose sessions have ended, until that is synced.
    unsynced_session_ends: Mutex<HashMap<ClientId, CommitSeq>>,
}

impl WriteQueue {
    pub fn submit_batch(&self, batch: WriteBatch) {
        if batch.is_empty() {
            return;
        }
        let estimated_bytes = batch.0.iter().map(Change::estimated_bytes).sum::<usize>();
        let mut state = self.state.lock();
        state.changes.extend(batch.0);
        state.requests.estimated_bytes += estimated_bytes;
        state.submitted += 1;
        let previous_bytes = self.uncommitted_bytes.fetch_add(estimated_bytes, Relaxed);
        if previous_bytes + estimated_bytes > CONGESTED_BYTES
            && !mem::replace(&mut state.requests.is_urgent, true)
        {
            drop(state);
            self.wakeup.notify_one();
        }
    }

    pub fn request_commit(&self) -> CommitSeq {
        let mut state = self.state.lock();
        let submitted = state.submitted;
        if mem::replace(&mut state.requested, submitted) < submitted {
            state.requests.is_urgent = true;
            drop(state);
            self.wakeup.notify_one();
        }
        CommitSeq(submitted)
    }

    pub fn is_committed(&self, commit_seq: CommitSeq) -> bool {
        self.committed.load(Acquire) >= commit_seq.0
    }

    pub fn poll_committed(&self, commit_seq: CommitSeq, waker: &Waker) -> bool {
        if self.is_committed(commit_seq) {
            return true;
        }
        let mut waiters = self.waiters.lock();
        // Checked again because the writer advances `committed` before it takes this lock.
        if self.is_committed(commit_seq) {
            return true;
        }
        let swept = waiters.add(commit_seq, waker, clock::now());
        drop(waiters);
        swept.into_iter().for_each(Waker::wake);
        false
    }

    pub fn begin_transaction(&self) -> Transaction<'_> {
        self.transaction_lock.begin_transaction()
    }

    pub fn track_session_end(&self, client: ClientId) {
        let commit_seq = self.request_commit();
        self.unsynced_session_ends.lock().insert(client, commit_seq);
    }

    pub fn has_unsynced_session_end(&self, client: &ClientId) -> bool {
        let commit_seq = self.unsynced_session_ends.lock().get(client).copied();
        commit_seq.is_some_and(|commit_seq| !self.is_committed(commit_seq))
    }

    /// For the reader: passes the uncommitted changes of `key` to `inspect`, as layers from oldest
    /// to newest, of which only the first may be `ended`. No later change can be committed until
    /// `inspect` returns.
    pub fn inspect_pending_changes<T>(
        &self,
        key: Key,
        inspect: impl FnOnce(&[&PendingChanges]) -> T,
    ) -> T {
        let (batch, mut staged) = (self.batch.read(), self.staged.lock());
        let changes = mem::take(&mut self.state.lock().changes);
        changes.into_iter().for_each(|change| staged.add(change));
        match (batch.keys.get(&key), staged.keys.get(&key)) {
            (Some(older), Some(newer)) if !newer.ended => inspect(&[older, newer]),
            (older, newer) => inspect(newer.or(older).as_slice()),
        }
    }

    /// Requests a commit and then a snapshot of it. If the store is closing, the returned channel
    /// is already closed.
    pub fn request_snapshot(&self) -> Receiver<Result<BackupSnapshot>> {
        let (sender, receiver) = mpsc::channel();
        let mut state = self.state.lock();
        if !state.is_closing {
            state.requests.snapshot_requests.push(sender);
            state.requests.is_urgent = true;
            self.wakeup.notify_one();
        }
        receiver
    }

    pub fn is_congested(&self) -> bool {
        self.uncommitted_bytes.load(Relaxed) > CONGESTED_BYTES
    }

    pub fn close(&self) {
        self.state.lock().is_closing = true;
        self.wakeup.notify_one();
    }

    /// For the writer: blocks until there is urgent work or until `deadline`. Returns whether the
    /// store is closing.
    pub fn wait(&self, deadline: Instant) -> bool {
        let mut state = self.state.lock();
        self.wakeup
            .wait_while_until(&mut state, |state| !state.has_urgent_work(), deadline);
        state.is_closing
    }

    #[cfg(test)]
    pub fn has_urgent_work(&self) -> bool {
        self.state.lock().has_urgent_work()
    }

    /// For the writer: merges the submitted changes into `batch`. Returns the pending requests, and
    /// the sequence number of the last change.
    pub fn take_requests(&self) -> (PendingRequests, CommitSeq) {
        let mut batch = self.batch.write();
        let staged = mem::take(&mut *self.staged.lock());
        let (changes, requests, submitted) = self.transaction_lock.between_transactions(|| {
            let state = &mut *self.state.lock();
            (
                mem::take(&mut state.changes),
                mem::take(&mut state.requests),
                state.submitted,
            )
        });
        batch.merge(staged);
        changes.into_iter().for_each(|change| batch.add(change));
        (requests, CommitSeq(submitted))
    }

    /// For the writer: reports that the changes up to `commit_seq` are durable, and subtracts their
    /// `estimated_bytes` from the uncommitted total.
    pub fn mark_committed(&self, commit_seq: CommitSeq, estimated_bytes: usize) {
        self.uncommitted_bytes.fetch_sub(estimated_bytes, Relaxed);
        self.committed.store(commit_seq.0, Release);
        self.unsynced_session_ends
            .lock()
            .retain(|_, end| *end > commit_seq);
        let due = self.waiters.lock().take(|awaited| awaited <= commit_seq);
        due.into_iter().for_each(Waker::wake);
    }
}
