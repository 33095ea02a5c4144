//! The changes of a durable session's in-flight state since its last checkpoint.

use crate::storage::{Change, InflightChange, InflightDelta, Key, WriteBatch};

pub struct InflightLog {
    key: Key,
    delta: InflightDelta,
    /// The messages in flight with a lower serial have their own copy in the store.
    saved_end: u64,
    /// Whether a checkpoint could free or must save messages, even if `delta` is empty.
    is_dirty: bool,
}

impl InflightLog {
    pub fn new(key: Key) -> Box<Self> {
        Box::new(Self {
            key,
            delta: InflightDelta::default(),
            saved_end: 0,
            is_dirty: false,
        })
    }

    pub fn saved_end(&self) -> u64 {
        self.saved_end
    }

    pub fn mark_saved(&mut self, end_serial: u64) {
        self.saved_end = end_serial;
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    pub fn mark_dirty(&mut self) {
        self.is_dirty = true;
    }

    pub fn record(&mut self, change: InflightChange) {
        self.is_dirty = true;
        self.delta.push(change);
    }

    /// Records that the message `serial` is no longer in flight.
    #[inline]
    pub fn record_removal(&mut self, serial: u64) {
        self.is_dirty = true;
        if serial < self.saved_end {
            self.delta.push(InflightChange::Removed(serial));
        }
    }

    /// Moves the recorded changes to `batch`.
    pub fn flush(&mut self, batch: &mut WriteBatch) {
        self.is_dirty = false;
        if !self.delta.is_empty() {
            batch.push(Change::Inflight(self.key, std::mem::take(&mut self.delta)));
        }
    }
}
