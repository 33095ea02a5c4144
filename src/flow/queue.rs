//! A flow's messages in memory and in the store, independent of its strategy.
//!
//! The queue keeps its buffer and its journal consistent, removes expired messages
//! [MQTT-3.3.2-5], and counts every message that it removes without dequeuing it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffer::ItemBuffer;
use super::item::{Demand, Dequeued, Item, QueueSize, StoredRange};
use super::journal::Journal;
use super::stats::QueueStats;
use crate::config::Policy;
use crate::memory::Budget;
use crate::mqtt::message::MessageChunk;
use crate::storage::{Key, Page, Storage, WriteBatch};
use crate::telemetry::stats::{DropReason, Stats};

/// The minimum interval between two scans of a whole queue for expired messages.
const EXPIRY_SCAN_INTERVAL: Duration = Duration::from_millis(250);

pub struct Queue {
    policy: Policy,
    buffer: ItemBuffer,
    journal: Option<Box<Journal>>,
    /// The part of `buffer` that was queued while the client was offline, paged in or requeued.
    /// It does not count against the capacity, or the client could never catch up.
    exempt: QueueSize,
    /// No message expires before this time.
    next_expiry: Option<Instant>,
    stats: QueueStats,
}

/// The arguments of a read from the stored queue.
pub struct PageRequest {
    pub storage: Arc<dyn Storage>,
    pub key: Key,
    pub seqs: Range<u64>,
    pub max_bytes: usize,
}

impl Queue {
    pub fn new(policy: Policy, memory: &Budget, stats: &Stats) -> Self {
        Self {
            policy,
            buffer: ItemBuffer::new(memory),
            journal: None,
            exempt: QueueSize::default(),
            next_expiry: None,
            stats: QueueStats::new(stats),
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
    }

    pub fn buffer(&self) -> &ItemBuffer {
        &self.buffer
    }

    pub fn stats(&self) -> &QueueStats {
        &self.stats
    }

    pub fn stats_mut(&mut self) -> &mut QueueStats {
        &mut self.stats
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.journal.as_deref()
    }

    pub fn journal_mut(&mut self) -> Option<&mut Journal> {
        self.journal.as_deref_mut()
    }

    pub fn set_journal(&mut self, journal: Journal) {
        self.journal = Some(Box::new(journal));
    }

    pub fn is_durable(&self) -> bool {
        self.journal.is_some()
    }

    /// Whether any queued message is only on disk.
    pub fn has_spilled(&self) -> bool {
        self.buffer.on_disk().messages > 0
    }

    /// The size that counts against the capacity.
    pub fn counted_size(&self) -> QueueSize {
        self.buffer.size().saturating_sub(self.exempt)
    }

    /// Whether the counted size exceeds `capacity`. A single message of any size does not.
    pub fn exceeds(&self, capacity: QueueSize) -> bool {
        let size = self.counted_size();
        size.exceeds(capacity) && size.messages > 1
    }

    /// Exempts all messages that are now in memory from the capacity.
    pub fn exempt_all(&mut self) {
        self.exempt = self.buffer.size();
    }

    pub fn clear_exemption(&mut self) {
        self.exempt = QueueSize::default();
    }

    /// The maximum bytes of one page, and of the messages in flight. If either exceeded the memory
    /// limit by itself, the client would be evicted again after every reconnect.
    pub fn memory_share(&self) -> usize {
        self.buffer.budget().limit() / 4
    }

    /// Appends `chunk`, and journals it if the queue is durable and its QoS is 1 or 2. With
    /// `is_disk_only`, a journaled chunk is not kept in memory and is subject to `max_backlog`.
    pub fn push_chunk(&mut self, mut chunk: MessageChunk, is_disk_only: bool, now: Instant) {
        let Some(journal) = self
            .journal
            .as_mut()
            .filter(|_| chunk.qos().is_acknowledged())
        else {
            return self.push_item(Item::Chunk(chunk), now);
        };
        if is_disk_only {
            let available_bytes = self
                .policy
                .max_backlog
                .saturating_sub(self.buffer.on_disk().bytes);
            let accepted = chunk.split_to(usize::MAX, available_bytes);
            self.stats
                .count_drops(DropReason::BacklogLimit, chunk.message_count());
            chunk = accepted;
        }
        if chunk.message_count() > 0 {
            journal.write(|journal, batch| journal.append(&mut chunk, batch));
            let range = StoredRange::of(&chunk).filter(|_| is_disk_only);
            self.push_item(range.map_or(Item::Chunk(chunk), Item::Stored), now);
        }
    }

    /// Appends `item` without journaling it.
    pub fn push_item(&mut self, item: Item, now: Instant) {
        self.track_expiry(&item);
        self.buffer.push(item, now);
    }

    /// Inserts `chunks` at the front, exempt from the capacity and without journaling them.
    pub fn prepend(&mut self, chunks: impl DoubleEndedIterator<Item = MessageChunk>) {
        for chunk in chunks.rev() {
            self.exempt += QueueSize::of(&chunk) + QueueSize::CHUNK_OVERHEAD;
            let item = Item::Chunk(chunk);
            self.track_expiry(&item);
            self.buffer.push_front(item);
        }
    }

    /// Returns the next unexpired chunk, if it is in memory.
    pub fn front(&mut self, now: Instant) -> Option<&MessageChunk> {
        self.expire_front(now);
        match self.buffer.front()? {
            Item::Chunk(chunk) => Some(chunk),
            Item::Replay(_) | Item::Stored(_) => None,
        }
    }

    pub fn dequeue(&mut self, demand: Demand, now: Instant) -> Dequeued {
        self.expire_front(now);
        let dequeued = self.buffer.dequeue(demand);
        if let Dequeued::Chunk(chunk) = &dequeued {
            self.stats.dequeued_count += chunk.message_count() as u64;
            if let Some((journal, seq)) = self.journal.as_mut().zip(chunk.seq()) {
                journal.pin(seq);
            }
            self.advance_front(chunk.seq(), chunk.message_count());
        }
        dequeued
    }

    /// Replaces each item with the result of `map_item`, without updating the journal or the
    /// counters. Returns the number of removed messages.
    pub fn rebuild(&mut self, now: Instant, map_item: impl FnMut(Item) -> Option<Item>) -> usize {
        self.buffer.rebuild(now, map_item)
    }

    /// Applies `drop_messages` to the buffer, and counts the number that it returns as dropped for
    /// `reason`.
    pub fn shed(
        &mut self,
        reason: DropReason,
        drop_messages: impl FnOnce(&mut ItemBuffer) -> usize,
    ) {
        self.stats
            .count_drops(reason, drop_messages(&mut self.buffer));
    }

    /// Drops the expired messages. Returns whether any remaining message has an expiry.
    pub fn remove_expired(&mut self, now: Instant) -> bool {
        if self.next_expiry.is_some_and(|at| at <= now) {
            self.remove_if(DropReason::Expired, now, |item| has_expired(item, now));
            let earliest = self.buffer.items().filter_map(Item::expires_at).min();
            self.next_expiry = earliest.map(|at| at.max(now + EXPIRY_SCAN_INTERVAL));
        }
        self.next_expiry.is_some()
    }

    /// Drops the items that match `predicate`, and returns the number of dropped messages.
    pub fn remove_if(
        &mut self,
        reason: DropReason,
        now: Instant,
        predicate: impl Fn(&Item) -> bool,
    ) -> usize {
        let dropped_count = self
            .buffer
            .rebuild(now, |item| (!predicate(&item)).then_some(item));
        self.stats.count_drops(reason, dropped_count);
        self.clamp_exemption();
        if let Some(journal) = &mut self.journal {
            journal.skip_to(self.buffer.items().find_map(Item::seq));
            journal.write(Journal::trim_unpinned);
            // Only a checkpoint frees the messages that follow a pinned one.
            journal.request_checkpoint_if(dropped_count > 0);
        }
        dropped_count
    }

    /// Drops all messages, and deletes the session from the store.
    pub fn discard(&mut self) {
        self.stats
            .count_drops(DropReason::SessionEnded, self.buffer.clear());
        if let Some(journal) = self.journal.take() {
            journal.delete();
        }
    }

    /// Frees the memory of the messages that are also on disk.
    pub fn spill(&mut self, now: Instant) {
        if self.is_durable() {
            self.buffer.rebuild(now, |item| match &item {
                Item::Chunk(chunk) => StoredRange::of(chunk).map(Item::Stored).or(Some(item)),
                _ => Some(item),
            });
            self.clamp_exemption();
        }
    }

    /// Journals all queued messages under new sequence numbers, and frees the earlier copies.
    /// Does nothing while any message is only on disk.
    pub fn rewrite_journal(&mut self, now: Instant) {
        let has_spilled = self.has_spilled();
        let Some(journal) = self.journal.as_mut().filter(|_| !has_spilled) else {
            return;
        };
        let mut batch = WriteBatch::default();
        journal.skip_to(None);
        self.buffer.rebuild(now, |mut item| {
            if let Item::Chunk(chunk) = &mut item
                && chunk.qos().is_acknowledged()
            {
                journal.append(chunk, &mut batch);
            }
            Some(item)
        });
        journal.trim_unpinned(&mut batch);
        journal.submit(batch);
        journal.reset_appended_bytes();
    }

    /// Advances the journal past the dropped messages that precede all queued ones.
    pub fn skip_dropped_prefix(&mut self) {
        if let Some(journal) = &mut self.journal
            && let Some(first_seq) = journal.first_queued()
        {
            journal.skip_to(self.buffer.items().find_map(Item::seq));
            journal.request_checkpoint_if(journal.first_queued() != Some(first_seq));
        }
    }

    /// Starts a read if the next messages are only on disk and no read is in progress.
    pub fn request_page(
        &mut self,
        get_max_bytes: impl FnOnce(&Self) -> usize,
    ) -> Option<PageRequest> {
        let journal = self.journal().filter(|journal| !journal.is_paging())?;
        let Some(Item::Stored(range)) = self.buffer.front() else {
            return None;
        };
        let request = PageRequest {
            storage: journal.storage().clone(),
            key: journal.key(),
            seqs: range.seqs.clone(),
            max_bytes: get_max_bytes(self),
        };
        self.journal_mut()?.set_paging(true);
        Some(request)
    }

    /// Ends the read that began at `start_seq`. Returns whether those messages are still next.
    pub fn finish_read(&mut self, start_seq: u64) -> bool {
        let Some(journal) = &mut self.journal else {
            return false;
        };
        journal.set_paging(false);
        matches!(self.buffer.front(), Some(Item::Stored(range)) if range.seqs.start == start_seq)
    }

    /// Removes the sequence numbers of `page` from the stored range at the front, which
    /// [`finish_read`](Self::finish_read) must have confirmed. Missing messages count as corrupt.
    pub fn remove_paged_range(&mut self, page: &Page) {
        let Some(Item::Stored(mut range)) = self.buffer.pop_front() else {
            return;
        };
        let page_size = page.chunks.iter().fold(QueueSize::default(), |sum, chunk| {
            sum + QueueSize::of(chunk)
        });
        let corrupt_count = (page.end - range.seqs.start) as usize - page_size.messages;
        self.stats.count_drops(DropReason::Corrupt, corrupt_count);
        range.seqs.start = page.end;
        range.bytes = range.bytes.saturating_sub(page_size.bytes);
        range.received = page
            .chunks
            .last()
            .map(MessageChunk::received)
            .or(range.received);
        if !range.seqs.is_empty() {
            self.buffer.push_front(Item::Stored(range));
        }
    }

    fn expire_front(&mut self, now: Instant) {
        while self
            .buffer
            .front()
            .is_some_and(|item| has_expired(item, now))
        {
            let initial_count = self.buffer.message_count();
            let seq = self.buffer.pop_front().and_then(|item| item.seq());
            let dropped_count = initial_count - self.buffer.message_count();
            self.stats.count_drops(DropReason::Expired, dropped_count);
            self.advance_front(seq, dropped_count);
            if let Some(journal) = &mut self.journal {
                journal.request_checkpoint_if(seq.is_some());
            }
        }
    }

    /// Records that `message_count` messages from `seq` on have left the front of the buffer.
    fn advance_front(&mut self, seq: Option<u64>, message_count: usize) {
        self.clamp_exemption();
        if let (Some(journal), Some(seq)) = (&mut self.journal, seq) {
            journal.skip_to((!self.buffer.is_empty()).then_some(seq + message_count as u64));
        }
    }

    fn clamp_exemption(&mut self) {
        self.exempt = self.exempt.min(self.buffer.size());
    }

    fn track_expiry(&mut self, item: &Item) {
        self.next_expiry = self.next_expiry.into_iter().chain(item.expires_at()).min();
    }
}

fn has_expired(item: &Item, now: Instant) -> bool {
    item.expires_at().is_some_and(|at| at <= now)
}
