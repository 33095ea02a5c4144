//! A durable flow's queue in the store.
//!
//! Each QoS 1 and 2 message receives a sequence number and is appended under the flow's lock, so
//! the stored order is the flow's order. The copy in memory can then be freed at any time.

use std::ops::Range;
use std::sync::Arc;

use super::item::QueueSize;
use crate::mqtt::message::MessageChunk;
use crate::storage::{Change, Key, SessionRecord, Storage, WriteBatch};

pub struct Journal {
    storage: Arc<dyn Storage>,
    key: Key,
    /// From the first sequence number that may still be queued to the next one to assign.
    queued: Range<u64>,
    /// The store has deleted every message below this sequence number.
    trimmed_seq: u64,
    /// The first dequeued message that may have no other copy in the store. Only the consumer knows
    /// when the message has been acknowledged or saved as in flight.
    pinned_from: Option<u64>,
    /// The bytes appended since the stored queue was last rewritten.
    appended_bytes: usize,
    is_paging: bool,
    /// Messages have expired or been superseded since the connected client's last checkpoint.
    needs_checkpoint: bool,
    /// Below this sequence number, the store may still contain messages that a lossy strategy
    /// dropped before a restart.
    restored_end: u64,
}

impl Journal {
    /// Creates the journal of a queue whose stored messages have the sequence numbers `seqs`.
    pub fn new(storage: Arc<dyn Storage>, key: Key, seqs: Range<u64>) -> Self {
        Self {
            storage,
            key,
            trimmed_seq: seqs.start,
            queued: seqs,
            pinned_from: None,
            appended_bytes: 0,
            is_paging: false,
            needs_checkpoint: false,
            restored_end: 0,
        }
    }

    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.needs_checkpoint
    }

    pub fn request_checkpoint_if(&mut self, condition: bool) {
        self.needs_checkpoint |= condition;
    }

    pub fn first_queued(&self) -> Option<u64> {
        self.queued.clone().next()
    }

    pub(super) fn appended_bytes(&self) -> usize {
        self.appended_bytes
    }

    pub(super) fn reset_appended_bytes(&mut self) {
        self.appended_bytes = 0;
    }

    pub(super) fn is_paging(&self) -> bool {
        self.is_paging
    }

    pub(super) fn set_paging(&mut self, is_paging: bool) {
        self.is_paging = is_paging;
    }

    /// Records that the stored queue may contain messages that were dropped before a restart.
    pub(super) fn mark_unfiltered(&mut self) {
        self.restored_end = self.queued.end;
    }

    pub(super) fn is_unfiltered(&self, seq: u64) -> bool {
        seq < self.restored_end
    }

    pub(super) fn save_session_record(&self, record: SessionRecord) {
        self.submit(Change::Session(self.key, record).into());
    }

    /// Submits the changes that `build` makes as one batch.
    pub fn write(&mut self, build: impl FnOnce(&mut Self, &mut WriteBatch)) {
        let mut batch = WriteBatch::default();
        build(self, &mut batch);
        self.submit(batch);
    }

    pub fn submit(&self, batch: WriteBatch) {
        if !batch.is_empty() {
            self.storage.submit_batch(batch);
        }
    }

    pub fn append(&mut self, chunk: &mut MessageChunk, batch: &mut WriteBatch) {
        chunk.set_seq(self.queued.end);
        self.queued.end += chunk.message_count() as u64;
        self.appended_bytes += chunk.byte_count() + QueueSize::CHUNK_OVERHEAD.bytes;
        batch.push(Change::Append(self.key, chunk.clone()));
    }

    /// Records that no message below `seq` is queued, or with `None` that no message is.
    pub fn skip_to(&mut self, seq: Option<u64>) {
        self.queued.start = seq.unwrap_or(self.queued.end);
    }

    /// Keeps the messages from `seq` on in the store until the next [`checkpoint`](Self::checkpoint).
    pub(super) fn pin(&mut self, seq: u64) {
        self.pinned_from.get_or_insert(seq);
    }

    /// Deletes the dequeued messages from the store. Only the consumer may call this.
    ///
    /// `save` receives the lowest sequence number for which it may rely on the stored queue, if
    /// `is_stable` allows any. It adds the messages in flight that need another copy to the batch,
    /// and returns the sequence number from which the stored queue must keep the rest.
    pub fn checkpoint(
        &mut self,
        is_stable: bool,
        save: impl FnOnce(Option<u64>, &mut WriteBatch) -> Option<u64>,
    ) {
        // One unacknowledged message must not pin the dropped ones behind it.
        let has_dropped = std::mem::take(&mut self.needs_checkpoint);
        let reliable_from = (is_stable && !has_dropped).then_some(self.trimmed_seq);
        self.write(|journal, batch| {
            journal.pinned_from = save(reliable_from, batch);
            journal.trim_unpinned(batch);
        });
    }

    /// Deletes the dequeued messages that are not pinned.
    pub(super) fn trim_unpinned(&mut self, batch: &mut WriteBatch) {
        let seq = self.pinned_from.unwrap_or(self.queued.start);
        if seq > self.trimmed_seq {
            self.trimmed_seq = seq;
            batch.push(Change::Trim(self.key, seq));
        }
    }

    pub fn delete(self) {
        self.submit(Change::End(self.key).into());
        self.storage.request_commit();
    }
}
