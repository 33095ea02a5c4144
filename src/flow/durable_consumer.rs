//! The consumer of a flow that has no MQTT connection of its own, such as a shared group.
//!
//! It dequeues batches, and keeps each chunk that it tracks in the store until that chunk is
//! acknowledged, so that a restart requeues it. Acknowledgements may arrive in any order.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::handle::SessionHandle;
use super::item::{Demand, Selection};
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::storage::{
    Change, InflightChange, InflightMessage, Key, SessionRecord, Storage, StoredSession,
};

pub struct DurableConsumer {
    handle: Arc<SessionHandle>,
    /// Unset while the flow is only in memory.
    location: OnceLock<(Arc<dyn Storage>, Key)>,
    next_serial: AtomicU64,
}

/// Identifies a tracked chunk.
#[derive(Debug, Clone, Copy)]
pub struct DeliveryTag(u64);

impl DurableConsumer {
    pub fn new(handle: SessionHandle) -> Self {
        Self {
            handle: Arc::new(handle),
            location: OnceLock::new(),
            next_serial: AtomicU64::new(0),
        }
    }

    /// The caller passes the unacknowledged messages of `stored` to
    /// [`requeue_unacked`](Self::requeue_unacked) once the flow can take them.
    pub fn restore(
        handle: SessionHandle,
        storage: &Arc<dyn Storage>,
        stored: &StoredSession,
    ) -> Self {
        let last_sent = stored.inflight.sent.last();
        Self {
            location: (storage.clone(), stored.key).into(),
            next_serial: last_sent.map_or(0, |sent| sent.serial + 1).into(),
            ..Self::new(handle)
        }
    }

    pub fn handle(&self) -> &Arc<SessionHandle> {
        &self.handle
    }

    /// The key in the store, if the consumer is durable.
    pub fn key(&self) -> Option<Key> {
        self.location.get().map(|(_, key)| *key)
    }

    /// Keeps the queued and all later messages in `storage`.
    pub fn make_durable(&self, storage: &Arc<dyn Storage>, now: Instant) {
        self.location.get_or_init(|| {
            let key = storage.allocate_key();
            let record = SessionRecord::new(self.handle.client_id().clone(), self.handle.kind());
            storage.submit_batch(Change::Session(key, record).into());
            self.handle.make_durable(storage.clone(), key, now);
            (storage.clone(), key)
        });
    }

    /// Dequeues chunks within `demand`, and at most one in `consumer_count` of the queued messages.
    /// `select` decides about the front of the flow. The chunks stay in the stored queue until
    /// [`finish_batch`](Self::finish_batch), which also pages in a backlog that is on disk.
    pub fn poll_batch<T>(
        &self,
        demand: Demand,
        consumer_count: usize,
        select: impl FnMut(&MessageChunk, usize) -> Option<Selection<T>>,
        now: Instant,
    ) -> Vec<(T, MessageChunk)> {
        self.handle
            .dequeue_selected(demand, consumer_count, select, now)
    }

    /// Stores `chunk` as unacknowledged. Returns `None` if the consumer is not durable.
    pub fn track(&self, chunk: &MessageChunk) -> Option<DeliveryTag> {
        self.location.get()?;
        let serial = self.next_serial.fetch_add(1, Relaxed);
        self.submit([InflightChange::Sent(InflightMessage {
            serial,
            id: None,
            message: chunk.clone(),
            group: None,
        })]);
        Some(DeliveryTag(serial))
    }

    /// Deletes the dequeued chunks from the stored queue. Each that must survive a crash must be
    /// tracked by now, or be saved by its recipient in the same transaction.
    ///
    /// If the next messages are on disk, starts to read them and then calls `on_paged_in`.
    pub fn finish_batch(&self, now: Instant, on_paged_in: impl FnOnce(Instant) + Send + 'static) {
        self.handle.checkpoint(now, |_, _| None);
        self.handle.fetch_page(on_paged_in);
    }

    pub fn ack(&self, tag: DeliveryTag) {
        self.submit([InflightChange::Removed(tag.0)]);
    }

    /// Returns dequeued `chunks` to the flow. Returns false if the flow has ended.
    pub fn requeue(
        &self,
        chunks: impl DoubleEndedIterator<Item = MessageChunk>,
        now: Instant,
    ) -> bool {
        let as_published = chunks.map(|chunk| {
            let options = DeliveryOptions::as_published(chunk.layout());
            chunk.with_options(options)
        });
        self.handle.requeue(as_published, now)
    }

    /// Requeues the chunks that were unacknowledged when the broker stopped.
    pub fn requeue_unacked(&self, unacked: Vec<InflightMessage>, now: Instant) {
        if !unacked.is_empty() {
            self.requeue(unacked.iter().map(|sent| sent.message.clone()), now);
            self.submit(
                unacked
                    .iter()
                    .map(|sent| InflightChange::Removed(sent.serial)),
            );
        }
    }

    fn submit(&self, changes: impl IntoIterator<Item = InflightChange>) {
        if let Some((storage, key)) = self.location.get() {
            storage.submit_batch(Change::Inflight(*key, changes.into_iter().collect()).into());
        }
    }
}
