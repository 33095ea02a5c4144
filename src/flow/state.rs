//! One flow: a [`Queue`], the [`QueueStrategy`] that bounds it, and the [`Consumer`] that drains
//! it.
//!
//! `Flow` implements the transitions that involve several of these parts: connecting,
//! disconnecting, suspension, eviction and the end of the session.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::consumer::{Consumer, ConsumerReadiness, ConsumerState, Eviction};
use super::item::{Demand, Dequeued, Item, QueueSize};
use super::journal::Journal;
use super::pacing::Pressure;
use super::queue::{PageRequest, Queue};
use super::replay::Replay;
use super::stats::QueueStats;
use super::strategy::{Overflow, QueueStrategy};
use super::suspension::Suspended;
use crate::config::Policy;
use crate::memory::Budget;
use crate::mqtt::codec::QoS;
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::storage::{Backlog, Key, Page, SessionRecord, Storage, Suspension};
use crate::telemetry::stats::{DropReason, Stats};

/// The bytes by which a flow may exceed `max_bytes` while it paces its publishers. Only publishers
/// that disconnect without ever waiting, or about a thousand concurrent ones, reach this.
const MAX_OVERSHOOT_BYTES: usize = 64 * 1024 * 1024;

pub struct Flow {
    queue: Queue,
    strategy: QueueStrategy,
    consumer: Consumer,
    suspended: Option<Box<Suspended>>,
    /// The value of `QueueStats::dropped_by_policy` when the flow was last empty.
    dropped_when_last_empty: u64,
}

/// The state of a flow as it is reported to operators.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Healthy,
    Lagging,
    Dropping,
    Offline,
    Ended,
}

impl Flow {
    /// Creates a flow that is offline until [`attach`](Self::attach) is called.
    pub fn new(policy: Policy, memory: &Budget, stats: &Stats) -> Self {
        Self {
            queue: Queue::new(policy, memory, stats),
            strategy: QueueStrategy::new(policy.strategy),
            consumer: Consumer::default(),
            suspended: None,
            dropped_when_last_empty: 0,
        }
    }

    pub fn policy(&self) -> &Policy {
        self.queue.policy()
    }

    pub fn stats(&self) -> &QueueStats {
        self.queue.stats()
    }

    pub(super) fn stats_mut(&mut self) -> &mut QueueStats {
        self.queue.stats_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.buffer().is_empty()
    }

    pub fn queued_messages(&self) -> usize {
        self.queue.buffer().message_count()
    }

    pub fn queued_bytes(&self) -> usize {
        let buffer = self.queue.buffer();
        buffer.size().bytes + buffer.on_disk().bytes
    }

    /// The count and the bytes of the queued messages that are only on disk.
    pub fn disk_only_size(&self) -> (usize, usize) {
        let QueueSize { messages, bytes } = self.queue.buffer().on_disk();
        (messages, bytes)
    }

    pub fn memory_bytes(&self) -> usize {
        self.queue.buffer().memory()
    }

    pub fn max_bytes_in_flight(&self) -> usize {
        self.policy().max_bytes.min(self.queue.memory_share())
    }

    pub fn has_ended(&self) -> bool {
        self.consumer.state() == ConsumerState::Ended
    }

    pub fn consumer_readiness(&self) -> Option<ConsumerReadiness> {
        self.consumer.state().readiness()
    }

    pub fn condition(&self) -> Condition {
        match self.consumer.state() {
            ConsumerState::Ended => Condition::Ended,
            _ if self.stats().dropped_by_policy() > self.dropped_when_last_empty => {
                Condition::Dropping
            }
            ConsumerState::Offline => Condition::Offline,
            _ if self.has_stopped_pacing() || self.consumer.has_excessive_lag() => {
                Condition::Lagging
            }
            ConsumerState::Connected(_) => Condition::Healthy,
        }
    }

    // Enqueueing

    /// Whether the consumer's state and the suspension allow `chunk` to be queued.
    pub fn accepts(&self, chunk: &MessageChunk) -> bool {
        match self.consumer.state() {
            _ if self.suspended.is_some() => false,
            ConsumerState::Connected(_) => true,
            ConsumerState::Offline => chunk.qos().is_acknowledged(),
            ConsumerState::Ended => false,
        }
    }

    /// Enqueues `chunks` from a publisher that has waited `stalled` for stalled subscribers.
    pub fn push(&mut self, chunks: &[MessageChunk], stalled: Duration, now: Instant) -> Pressure {
        for chunk in chunks {
            let chunk = self.upgrade_retained_qos(chunk.clone());
            match self.consumer.state() {
                consumer if self.accepts(&chunk) => {
                    self.strategy.push(&mut self.queue, chunk, consumer, now)
                }
                _ if chunk.options().is_transient => {}
                ConsumerState::Ended => {
                    self.count_drops(DropReason::SessionEnded, chunk.message_count())
                }
                _ if chunk.qos().is_acknowledged() => {
                    self.count_drops(DropReason::UserRemoved, chunk.message_count());
                    self.mark_skipped(now);
                }
                _ => self.count_drops(DropReason::Offline, chunk.message_count()),
            }
        }
        self.update_pressure(stalled, now)
    }

    /// Raises a retained message to QoS 1 if the policy requires it and the store has capacity.
    fn upgrade_retained_qos(&self, chunk: MessageChunk) -> MessageChunk {
        let is_upgraded = self.policy().upgrades_retained
            && chunk.options().retain
            && !chunk.options().is_transient
            && self
                .queue
                .journal()
                .is_none_or(|journal| !journal.storage().is_full());
        if !is_upgraded {
            return chunk;
        }
        let options = DeliveryOptions {
            qos: chunk.qos().max(QoS::AtLeastOnce),
            ..chunk.options().clone()
        };
        chunk.with_options(options)
    }

    /// Requeues dequeued `chunks`. Returns false if the flow has ended.
    pub fn requeue(
        &mut self,
        chunks: impl DoubleEndedIterator<Item = MessageChunk>,
        now: Instant,
    ) -> bool {
        if self.has_ended() {
            return false;
        }
        self.strategy
            .requeue(&mut self.queue, chunks, self.consumer.state(), now);
        true
    }

    pub fn push_replay(&mut self, replay: Replay, now: Instant) {
        if !self.has_ended() {
            self.queue.push_item(Item::Replay(Box::new(replay)), now);
        }
    }

    // Dequeuing and dropping

    /// Returns the next chunk, if it is in memory.
    pub fn front(&mut self, now: Instant) -> Option<&MessageChunk> {
        self.queue.front(now)
    }

    pub fn dequeue(&mut self, demand: Demand, now: Instant) -> Dequeued {
        if self.eviction().is_some() && self.consumer_readiness().is_none() {
            // The eviction dropped the QoS 0 messages, so the remaining sequence has gaps.
            return Dequeued::Empty;
        }
        let dequeued = self.queue.dequeue(demand, now);
        if let Dequeued::Chunk(chunk) = &dequeued {
            self.consumer.count_dequeued(chunk.message_count());
        }
        dequeued
    }

    /// Records that the consumer has written `bytes` to its socket and now has `readiness`.
    pub fn report_progress(&mut self, bytes: usize, readiness: ConsumerReadiness, now: Instant) {
        if self.consumer_readiness().is_none() {
            return;
        }
        let messages = self.consumer.report_readiness(readiness);
        self.strategy
            .record_progress(&mut self.queue, QueueSize { bytes, messages }, now);
        self.update_pressure(Duration::ZERO, now);
        if self.is_empty() {
            self.dropped_when_last_empty = self.stats().dropped_by_policy();
        }
    }

    /// Counts messages that are not in the queue and will not be delivered.
    pub fn count_drops(&mut self, reason: DropReason, message_count: usize) {
        self.stats_mut().count_drops(reason, message_count);
    }

    /// Drops the expired messages. Returns whether any remaining message has an expiry.
    pub fn remove_expired(&mut self, now: Instant) -> bool {
        self.queue.remove_expired(now)
    }

    /// Drops all queued messages, and returns their count.
    pub fn delete_backlog(&mut self, now: Instant) -> usize {
        self.queue.remove_if(DropReason::Deleted, now, |item| {
            !matches!(item, Item::Replay(_))
        })
    }

    /// Applies `update` to each queued replay, and removes those for which it returns false.
    pub fn retain_replays(&mut self, now: Instant, mut update: impl FnMut(&mut Replay) -> bool) {
        self.queue.rebuild(now, |mut item| {
            let is_retained = match &mut item {
                Item::Replay(replay) => update(replay),
                Item::Chunk(_) | Item::Stored(_) => true,
            };
            is_retained.then_some(item)
        });
    }

    // Backpressure and lag

    /// Updates the pacing state, and returns the pressure on a publisher that has waited `stalled`
    /// for stalled subscribers. Enforces the capacity unless that publisher must wait.
    pub(super) fn update_pressure(&mut self, stalled: Duration, now: Instant) -> Pressure {
        self.strategy
            .update_pacing(&mut self.queue, self.consumer.state(), now);
        let pressure = self.get_pressure(stalled, now);
        let overshoot_bytes = self
            .queue
            .counted_size()
            .bytes
            .saturating_sub(self.policy().max_bytes);
        if overshoot_bytes > MAX_OVERSHOOT_BYTES || !pressure.is_wait() {
            self.enforce_capacity(now);
        }
        pressure
    }

    pub(super) fn get_pressure(&self, stalled: Duration, now: Instant) -> Pressure {
        self.strategy
            .get_pressure(&self.queue, self.consumer.state(), stalled, now)
    }

    pub(super) fn has_stopped_pacing(&self) -> bool {
        self.strategy.is_lagging()
    }

    fn enforce_capacity(&mut self, now: Instant) {
        match self
            .strategy
            .enforce_capacity(&mut self.queue, self.consumer.state(), now)
        {
            Some(Overflow::EvictConsumer) => self.evict(Eviction::SlowConsumer, now),
            Some(Overflow::EndSession) => self.end(),
            None => {}
        }
    }

    /// The receive time of the oldest undelivered message, whether it is queued, in flight or in
    /// the socket.
    pub fn oldest_undelivered(&self) -> Option<Instant> {
        let queued = self.queue.buffer().items().find_map(Item::received);
        queued.into_iter().chain(self.consumer.oldest_sent()).min()
    }

    /// Sets the receive time of the oldest message that has left the flow and is undelivered.
    pub fn set_oldest_sent(&mut self, received: Option<Instant>) {
        self.consumer.set_oldest_sent(received);
    }

    /// Updates whether the consumer is lagging. Time before `connected_at` does not count as lag.
    pub(super) fn update_lag(&mut self, connected_at: Option<Instant>, now: Instant) {
        let oldest = self
            .consumer_readiness()
            .and_then(|_| self.oldest_undelivered());
        let undelivered_since =
            oldest.map(|oldest| connected_at.map_or(oldest, |at| at.max(oldest)));
        self.consumer.update_lag(undelivered_since, now);
    }

    // Consumer lifecycle

    /// Attaches a connected consumer. Returns false if the session has ended.
    pub fn attach(&mut self, policy: Policy, is_persistent: bool) -> bool {
        if self.has_ended() {
            return false;
        }
        self.consumer.connect(is_persistent);
        self.strategy.apply_policy(&mut self.queue, policy);
        true
    }

    /// Attaches the flow of a group whose first member has reconnected. A pending eviction must
    /// have been propagated to the members first.
    pub fn resume(&mut self) {
        if self.consumer.state() == ConsumerState::Offline && self.eviction().is_none() {
            self.attach(*self.policy(), true);
        }
    }

    /// Applies `policy`, and returns whether it differs from the previous one.
    pub fn set_policy(&mut self, policy: Policy, now: Instant) -> bool {
        let has_changed = policy != *self.policy();
        if has_changed {
            self.strategy.reset_pacing();
            self.strategy.apply_policy(&mut self.queue, policy);
            if self.consumer.state() == ConsumerState::Offline {
                self.strategy.spill(&mut self.queue, now);
            }
        }
        has_changed
    }

    /// Detaches the consumer. A persistent session keeps its QoS 1 and 2 messages, and any other
    /// session ends.
    pub fn detach(&mut self, now: Instant) {
        if !self.consumer.is_persistent() {
            self.end();
        } else if self.consumer_readiness().is_some() {
            self.consumer.disconnect();
            self.strategy.reset_pacing();
            self.queue.clear_exemption();
            let dropped_count = self.queue.rebuild(now, |item| match &item {
                Item::Chunk(chunk) if !chunk.qos().is_acknowledged() => None,
                _ => Some(item),
            });
            self.count_drops(DropReason::Offline, dropped_count);
            self.strategy.spill(&mut self.queue, now);
            self.enforce_capacity(now);
        }
    }

    /// Ends the session, and drops its messages.
    pub fn end(&mut self) {
        self.consumer.end();
        self.strategy.reset_pacing();
        self.queue.discard();
    }

    pub fn evict(&mut self, eviction: Eviction, now: Instant) {
        self.consumer.request_eviction(eviction);
        match eviction {
            Eviction::SlowConsumer => {
                self.stats_mut().overflow_count += 1;
                self.detach(now);
            }
            Eviction::Memory if self.can_spill_to_disk() => self.detach(now),
            Eviction::Memory => self.end(),
            Eviction::TakenOver | Eviction::Operator | Eviction::Reconfigured => {}
        }
    }

    pub fn eviction(&self) -> Option<Eviction> {
        self.consumer.eviction()
    }

    pub fn take_eviction(&mut self) -> Option<Eviction> {
        self.consumer.take_eviction()
    }

    // Suspension

    pub fn suspension(&self) -> Option<&Suspension> {
        self.suspended.as_deref().map(Suspended::state)
    }

    pub fn suspend(&mut self, state: Suspension) {
        self.suspended
            .get_or_insert_with(|| Box::new(Suspended::new(state)));
    }

    /// Resumes queueing, unless a message was skipped. Returns whether the flow now queues.
    pub fn end_suspension(&mut self) -> bool {
        self.suspended
            .take_if(|suspended| !suspended.state().has_skipped);
        self.suspended.is_none()
    }

    /// Records that a message was skipped because this flow or its group is suspended. If this
    /// flow's own suspension has just been lifted, the session ends instead.
    pub fn mark_skipped(&mut self, now: Instant) {
        match &mut self.suspended {
            Some(suspended) => suspended.mark_skipped(self.queue.journal()),
            None => {
                self.evict(Eviction::Reconfigured, now);
                self.end();
            }
        }
    }

    /// Returns whether a group's flow has skipped a message since the last call.
    pub fn take_skipped(&mut self) -> bool {
        self.suspended
            .as_deref_mut()
            .is_some_and(Suspended::take_skipped)
    }

    // Persistence

    /// Journals the queued and all later QoS 1 and 2 messages under the unused `key`.
    pub fn make_durable(&mut self, storage: Arc<dyn Storage>, key: Key, now: Instant) {
        self.queue.set_journal(Journal::new(storage, key, 1..1));
        self.queue.rewrite_journal(now);
    }

    /// Restores the `backlog` of a stored session, which is offline.
    pub fn restore(
        &mut self,
        storage: Arc<dyn Storage>,
        key: Key,
        backlog: &Backlog,
        now: Instant,
    ) {
        self.queue
            .set_journal(Journal::new(storage, key, backlog.seqs.clone()));
        self.strategy.restore(&mut self.queue);
        self.consumer.set_persistent();
        if !backlog.seqs.is_empty() {
            self.queue.push_item(Item::Stored(backlog.into()), now);
        }
    }

    /// Saves the record of this flow's session, with its suspension, if the flow is durable.
    pub fn save_session_record(&mut self, record: SessionRecord) {
        match (self.queue.journal(), &mut self.suspended) {
            (Some(journal), Some(suspended)) => suspended.save_record(record, journal),
            (Some(journal), None) => journal.save_session_record(record),
            (None, _) => {}
        }
    }

    pub(super) fn journal_mut(&mut self) -> Option<&mut Journal> {
        self.queue.journal_mut()
    }

    pub fn is_durable(&self) -> bool {
        self.queue.is_durable()
    }

    /// Whether the QoS 1 and 2 messages use no memory while the client is offline.
    pub fn can_spill_to_disk(&self) -> bool {
        self.strategy.can_spill(&self.queue)
    }

    /// Whether the store contains dropped messages that only a session checkpoint can free.
    pub fn needs_checkpoint(&self) -> bool {
        self.queue
            .journal()
            .is_some_and(|journal| journal.needs_checkpoint())
    }

    pub fn is_paging(&self) -> bool {
        self.queue.journal().is_some_and(Journal::is_paging)
    }

    pub(super) fn request_page(&mut self) -> Option<PageRequest> {
        self.queue
            .request_page(|queue| self.strategy.get_page_bytes(queue))
    }

    pub(super) fn page_in(&mut self, start_seq: u64, page: Page, now: Instant) {
        self.strategy
            .page_in(&mut self.queue, start_seq, page, self.consumer.state(), now);
    }
}
