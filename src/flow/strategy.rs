//! The lossless and the lossy way to operate a [`Queue`], behind one enum.
//!
//! [`Lossless`] (`buffer`, `error`) never drops a message to stay within the capacity. It keeps the
//! QoS 1 and 2 messages of an offline or lagging consumer only on disk, and reports an [`Overflow`]
//! when that does not suffice. [`Lossy`] (`drop`, `latest`) keeps all messages in memory, where it
//! can drop them, and rewrites the stored queue to remove the dropped ones.
//!
//! A strategy acts only while the consumer has no demand. Until then a queue may exceed its
//! capacity by one batch per publisher, and those publishers wait.

use std::iter;
use std::time::{Duration, Instant};

use super::buffer::ItemBuffer;
use super::consumer::{ConsumerReadiness, ConsumerState};
use super::item::{Item, QueueSize};
use super::pacing::{self, BackpressureState, Pressure};
use super::queue::Queue;
use crate::config::{Policy, Strategy};
use crate::mqtt::message::MessageChunk;
use crate::storage::Page;
use crate::telemetry::stats::DropReason;

/// Large enough to amortize the round trip to the store's thread.
const PAGE_BYTES: usize = 1024 * 1024;

/// The maximum page size under memory pressure, as when many clients resume at once.
const SMALL_PAGE_BYTES: usize = 64 * 1024;

/// A lossy queue reads this multiple of `max_bytes`, which covers its whole stored queue even if
/// the chunks are very small.
const LOSSY_PAGE_FACTOR: usize = 32;

/// Under `latest`, the stored queue is rewritten when it reaches this multiple of `max_bytes`.
const REWRITE_FACTOR: usize = 3;

pub enum QueueStrategy {
    Lossless(Lossless),
    Lossy(Lossy),
}

/// What must happen to a lossless flow that exceeds its capacity.
pub enum Overflow {
    EvictConsumer,
    /// The client will receive Session Present 0, so the loss is not silent.
    EndSession,
}

impl QueueStrategy {
    pub fn new(strategy: Strategy) -> Self {
        match strategy {
            Strategy::Buffer | Strategy::Error => Self::Lossless(Lossless::default()),
            Strategy::Drop => Self::Lossy(Lossy::DropNewest),
            Strategy::Latest => Self::Lossy(Lossy::Conflate),
        }
    }

    /// Applies `policy` to `queue`. The pacing state is kept if the strategy stays lossless.
    pub fn apply_policy(&mut self, queue: &mut Queue, policy: Policy) {
        match (&*self, Self::new(policy.strategy)) {
            (Self::Lossless(_), Self::Lossless(_)) => {}
            (_, strategy) => *self = strategy,
        }
        queue.set_policy(policy);
        match self {
            Self::Lossless(_) => queue.exempt_all(),
            Self::Lossy(_) => queue.clear_exemption(),
        }
    }

    /// Prepares `queue`, whose journal has just been restored.
    pub fn restore(&self, queue: &mut Queue) {
        if let (Self::Lossy(_), Some(journal)) = (self, queue.journal_mut()) {
            journal.mark_unfiltered();
        }
    }

    pub fn can_spill(&self, queue: &Queue) -> bool {
        matches!(self, Self::Lossless(_)) && queue.is_durable()
    }

    pub fn spill(&self, queue: &mut Queue, now: Instant) {
        if self.can_spill(queue) {
            queue.spill(now);
        }
    }

    pub fn push(
        &self,
        queue: &mut Queue,
        mut chunk: MessageChunk,
        consumer: ConsumerState,
        now: Instant,
    ) {
        let is_disk_only = match self {
            Self::Lossless(lossless) => {
                !consumer.is_connected() || lossless.is_lagging() || queue.has_spilled()
            }
            Self::Lossy(lossy) => {
                lossy.truncate_incoming(queue, &mut chunk, consumer, now);
                false
            }
        };
        if chunk.message_count() > 0 {
            queue.push_chunk(chunk, is_disk_only, now);
        }
    }

    /// Requeues `chunks` at the front, or at the back if the order in the store cannot be changed.
    pub fn requeue(
        &self,
        queue: &mut Queue,
        chunks: impl DoubleEndedIterator<Item = MessageChunk>,
        consumer: ConsumerState,
        now: Instant,
    ) {
        let can_rewrite = matches!(self, Self::Lossy(_)) && !queue.has_spilled();
        if queue.is_durable() && !can_rewrite {
            chunks.for_each(|chunk| self.push(queue, chunk, consumer, now));
        } else {
            queue.prepend(chunks);
            queue.rewrite_journal(now);
        }
    }

    /// Records that the consumer has dequeued and written `progress`.
    pub fn record_progress(&mut self, queue: &mut Queue, progress: QueueSize, now: Instant) {
        match self {
            Self::Lossless(lossless) => lossless.record_progress(progress, queue.policy(), now),
            // If the successors of superseded messages were sent at QoS 0, nothing else would free
            // the stored copies, and a restart would send them.
            Self::Lossy(Lossy::Conflate) if progress.messages > 0 => queue.skip_dropped_prefix(),
            Self::Lossy(_) => {}
        }
    }

    /// Brings `queue` within its capacity unless `consumer` has demand, or reports an overflow.
    pub fn enforce_capacity(
        &mut self,
        queue: &mut Queue,
        consumer: ConsumerState,
        now: Instant,
    ) -> Option<Overflow> {
        let capacity = get_capacity(queue.policy(), consumer);
        if !queue.exceeds(capacity) {
            return None;
        }
        queue.remove_expired(now);
        if !queue.exceeds(capacity) || consumer.has_demand() || consumer == ConsumerState::Ended {
            return None;
        }
        match self {
            Self::Lossless(lossless) => lossless.handle_full_queue(queue, consumer, now),
            Self::Lossy(lossy) => {
                lossy.handle_full_queue(queue, now);
                None
            }
        }
    }

    pub fn get_page_bytes(&self, queue: &Queue) -> usize {
        match self {
            Self::Lossy(_) => queue
                .policy()
                .max_bytes
                .saturating_mul(LOSSY_PAGE_FACTOR)
                .max(PAGE_BYTES),
            Self::Lossless(_) if queue.buffer().budget().is_below_low_watermark() => {
                PAGE_BYTES.min(queue.memory_share())
            }
            // A page that exceeded the limit would evict its client again after every reconnect.
            Self::Lossless(_) => {
                let budget = queue.buffer().budget();
                SMALL_PAGE_BYTES.min(budget.limit().saturating_sub(budget.used()) / 4)
            }
        }
    }

    /// Replaces the stored messages from `start_seq` on with `page`, if they are still next.
    pub fn page_in(
        &mut self,
        queue: &mut Queue,
        start_seq: u64,
        page: Page,
        consumer: ConsumerState,
        now: Instant,
    ) {
        if !queue.finish_read(start_seq) {
            return;
        }
        match *self {
            Self::Lossless(_) if !consumer.is_connected() => {}
            Self::Lossless(_) => {
                queue.remove_paged_range(&page);
                queue.prepend(page.chunks.into_iter());
            }
            Self::Lossy(lossy) => {
                queue.remove_paged_range(&page);
                let mut chunks = page.chunks;
                if queue
                    .journal()
                    .is_some_and(|journal| journal.is_unfiltered(start_seq))
                {
                    chunks = lossy.reapply_drop_policy(queue, chunks, now);
                }
                queue.prepend(chunks.into_iter());
                queue.clear_exemption();
                self.enforce_capacity(queue, consumer, now);
            }
        }
    }

    /// Whether the consumer was too slow for `max_stall`, and no longer paces its publishers.
    pub fn is_lagging(&self) -> bool {
        self.backpressure()
            .is_some_and(BackpressureState::is_lagging)
    }

    pub fn update_pacing(&mut self, queue: &mut Queue, consumer: ConsumerState, now: Instant) {
        if let Self::Lossless(lossless) = self {
            lossless.update_pacing(queue, consumer, now);
        }
    }

    pub fn reset_pacing(&mut self) {
        if let Self::Lossless(lossless) = self {
            *lossless = Lossless::default();
        }
    }

    pub fn get_pressure(
        &self,
        queue: &Queue,
        consumer: ConsumerState,
        stalled: Duration,
        now: Instant,
    ) -> Pressure {
        let is_full = || queue.exceeds(get_capacity(queue.policy(), consumer));
        pacing::get_pressure(
            self.backpressure(),
            consumer.readiness(),
            is_full,
            queue.policy().max_stall,
            stalled,
            now,
        )
    }

    fn backpressure(&self) -> Option<&BackpressureState> {
        match self {
            Self::Lossless(lossless) => lossless.backpressure.as_deref(),
            Self::Lossy(_) => None,
        }
    }
}

fn get_capacity(policy: &Policy, consumer: ConsumerState) -> QueueSize {
    match (policy.strategy, consumer) {
        // `error` disconnects early so that the session can keep its messages.
        (Strategy::Error, ConsumerState::Offline) => QueueSize {
            bytes: Strategy::Buffer.default_max_bytes().max(policy.max_bytes),
            messages: usize::MAX,
        },
        _ => QueueSize::capacity(policy),
    }
}

#[derive(Default)]
pub struct Lossless {
    /// Allocated at most once per connection, when a `buffer` consumer first falls behind.
    backpressure: Option<Box<BackpressureState>>,
}

impl Lossless {
    fn is_lagging(&self) -> bool {
        self.backpressure
            .as_deref()
            .is_some_and(BackpressureState::is_lagging)
    }

    fn record_progress(&mut self, progress: QueueSize, policy: &Policy, now: Instant) {
        if let Some(backpressure) = &mut self.backpressure {
            backpressure.record_progress(progress, policy, now);
        }
    }

    /// A consumer with a backlog on disk paces no publisher until it has caught up.
    fn update_pacing(&mut self, queue: &mut Queue, consumer: ConsumerState, now: Instant) {
        let policy = queue.policy();
        if policy.strategy != Strategy::Buffer || !consumer.is_connected() || queue.has_spilled() {
            return;
        }
        let (size, is_blocked) = (queue.counted_size(), !consumer.has_demand());
        if self.backpressure.is_none() && !BackpressureState::is_needed(size, is_blocked, policy) {
            return;
        }
        let backpressure = self.backpressure.get_or_insert_default();
        let was_lagging = backpressure.is_lagging();
        backpressure.update(size, is_blocked, policy, now);
        if backpressure.is_lagging() && !was_lagging {
            queue.spill(now);
        }
    }

    fn handle_full_queue(
        &mut self,
        queue: &mut Queue,
        consumer: ConsumerState,
        now: Instant,
    ) -> Option<Overflow> {
        if consumer != ConsumerState::Connected(ConsumerReadiness::Blocked) {
            queue.spill(now);
            return (!queue.is_durable()).then_some(Overflow::EndSession);
        }
        if queue.policy().strategy == Strategy::Buffer && queue.is_durable() && !self.is_lagging() {
            self.backpressure.get_or_insert_default().set_lagging();
            queue.spill(now);
        }
        // QoS 0 messages are not journaled, so they can exceed the capacity after a spill.
        queue
            .exceeds(get_capacity(queue.policy(), consumer))
            .then_some(Overflow::EvictConsumer)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lossy {
    /// The `drop` strategy.
    DropNewest,
    /// The `latest` strategy.
    Conflate,
}

impl Lossy {
    /// Under `drop` without demand, truncates `chunk` to the free capacity before it is journaled.
    fn truncate_incoming(
        self,
        queue: &mut Queue,
        chunk: &mut MessageChunk,
        consumer: ConsumerState,
        now: Instant,
    ) {
        if self != Self::DropNewest || consumer.has_demand() {
            return;
        }
        queue.remove_expired(now);
        let size = queue.counted_size();
        if size.messages > 0 {
            let available = QueueSize::capacity(queue.policy())
                .saturating_sub(size + QueueSize::CHUNK_OVERHEAD);
            let accepted = chunk.split_to(available.messages, available.bytes);
            let dropped_count = chunk.message_count();
            queue
                .stats_mut()
                .count_drops(DropReason::Full, dropped_count);
            *chunk = accepted;
            if dropped_count > 0 && chunk.message_count() > 0 {
                chunk.compact();
            }
        }
    }

    fn handle_full_queue(self, queue: &mut Queue, now: Instant) {
        let capacity = QueueSize::capacity(queue.policy());
        queue.shed(self.drop_reason(), |buffer| self.shed(buffer, capacity));
        let live_bytes = capacity.bytes.max(queue.buffer().size().bytes);
        let is_journal_oversized = queue
            .journal()
            .is_some_and(|journal| journal.appended_bytes() / REWRITE_FACTOR > live_bytes);
        if self == Self::DropNewest || is_journal_oversized {
            queue.rewrite_journal(now);
        }
    }

    /// Drops from `chunks` the messages that were dropped before a restart. The client may have
    /// reconnected already, and its demand must not cause those messages to be delivered.
    fn reapply_drop_policy(
        self,
        queue: &mut Queue,
        chunks: Vec<MessageChunk>,
        now: Instant,
    ) -> Vec<MessageChunk> {
        let mut buffer = ItemBuffer::new(queue.buffer().budget());
        for chunk in chunks {
            buffer.push(Item::Chunk(chunk), now);
        }
        let capacity = QueueSize::capacity(queue.policy());
        if buffer.size().exceeds(capacity) {
            let dropped_count = self.shed(&mut buffer, capacity);
            queue
                .stats_mut()
                .count_drops(self.drop_reason(), dropped_count);
        }
        let pop_chunk = || match buffer.pop_front()? {
            Item::Chunk(chunk) => Some(chunk),
            Item::Replay(_) | Item::Stored(_) => None,
        };
        iter::from_fn(pop_chunk).collect()
    }

    /// Reduces `buffer` to `capacity`, and returns the number of dropped messages.
    fn shed(self, buffer: &mut ItemBuffer, capacity: QueueSize) -> usize {
        match self {
            Self::DropNewest => buffer.drop_newest(capacity),
            Self::Conflate => buffer.conflate(capacity),
        }
    }

    fn drop_reason(self) -> DropReason {
        match self {
            Self::DropNewest => DropReason::Full,
            Self::Conflate => DropReason::Superseded,
        }
    }
}
