//! The ordered items of a flow, with their total size and memory charge.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use super::conflated::ConflatedItems;
use super::item::{Demand, Dequeued, Item, QueueSize};
use crate::memory::{Budget, Charge};

/// An empty buffer keeps this many slots, so that a steady flow does not reallocate.
const IDLE_SLOTS: usize = 2;

/// From this item count on, adjacent stored ranges are merged regardless of their expiry.
const MAX_UNMERGED_ITEMS: usize = 64;

/// `conflated` contains the oldest items, and `items` the newer ones.
pub struct ItemBuffer {
    conflated: Option<Box<ConflatedItems>>,
    items: VecDeque<Item>,
    /// The size of the chunks in `items`.
    size: QueueSize,
    on_disk: QueueSize,
    replay_memory: usize,
    /// Covers the slots, the topic index and the replays. Frames have their own charge.
    charge: Charge,
}

impl ItemBuffer {
    pub fn new(memory: &Budget) -> Self {
        Self {
            conflated: None,
            items: VecDeque::new(),
            size: QueueSize::default(),
            on_disk: QueueSize::default(),
            replay_memory: 0,
            charge: memory.charge(0),
        }
    }

    pub fn budget(&self) -> &Budget {
        self.charge.budget()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.conflated.is_none()
    }

    /// The size of the messages in memory.
    pub fn size(&self) -> QueueSize {
        self.conflated
            .as_ref()
            .map_or(self.size, |conflated| conflated.size() + self.size)
    }

    pub fn on_disk(&self) -> QueueSize {
        self.on_disk
    }

    pub fn message_count(&self) -> usize {
        self.size().messages + self.on_disk.messages
    }

    /// The bytes of memory that the buffer keeps allocated.
    pub fn memory(&self) -> usize {
        self.size().bytes + self.charge.bytes()
    }

    pub fn front(&self) -> Option<&Item> {
        match &self.conflated {
            Some(conflated) => conflated.items().next(),
            None => self.items.front(),
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        let conflated = self
            .conflated
            .iter()
            .flat_map(|conflated| conflated.items());
        conflated.chain(&self.items)
    }

    pub fn push(&mut self, item: Item, now: Instant) {
        self.add_to_totals(&item);
        let ignores_expiry = self.items.len() >= MAX_UNMERGED_ITEMS;
        if let (Some(Item::Stored(last)), Item::Stored(next)) = (self.items.back_mut(), &item)
            && last.try_merge(next, ignores_expiry, now)
        {
            return;
        }
        self.items.push_back(item);
        self.update_charge();
    }

    pub fn push_front(&mut self, item: Item) {
        self.remove_topic_index();
        self.add_to_totals(&item);
        self.items.push_front(item);
        self.update_charge();
    }

    pub fn pop_front(&mut self) -> Option<Item> {
        let item = match &mut self.conflated {
            Some(conflated) => conflated.pop_front()?,
            None => self.items.pop_front()?,
        };
        match &item {
            Item::Chunk(_) if self.conflated.is_some() => {}
            Item::Chunk(chunk) => self.size -= QueueSize::of(chunk) + QueueSize::CHUNK_OVERHEAD,
            Item::Replay(replay) => self.replay_memory -= replay.memory(),
            Item::Stored(range) => self.on_disk -= range.size(),
        }
        self.update_charge();
        Some(item)
    }

    pub fn dequeue(&mut self, demand: Demand) -> Dequeued {
        match self.front() {
            Some(Item::Chunk(chunk)) if demand.max_messages(chunk) == 0 => {
                return Dequeued::SendQuotaExhausted;
            }
            Some(Item::Stored(_)) => return Dequeued::OnDisk,
            _ => {}
        }
        if self.conflated.is_none()
            && let Some(Item::Chunk(chunk)) = self.items.front_mut()
            && chunk.message_count() > 1
            && (chunk.message_count() > demand.max_messages(chunk)
                || chunk.byte_count() > demand.bytes)
        {
            let prefix = chunk.split_to(demand.max_messages(chunk), demand.bytes);
            let head = if prefix.message_count() > 0 {
                prefix
            } else {
                chunk.split_to(1, usize::MAX)
            };
            self.size -= QueueSize::of(&head);
            return Dequeued::Chunk(head);
        }
        match self.pop_front() {
            Some(Item::Chunk(chunk)) => Dequeued::Chunk(chunk),
            Some(Item::Replay(replay)) => Dequeued::Replay(replay),
            Some(Item::Stored(_)) | None => Dequeued::Empty,
        }
    }

    /// Drops the newest messages until the size is within `capacity` or one message remains.
    /// Returns the number of dropped messages.
    pub fn drop_newest(&mut self, capacity: QueueSize) -> usize {
        let initial_count = self.size.messages;
        let mut index = self.items.len();
        while self.size.exceeds(capacity) && self.size.messages > 1 {
            index -= 1;
            let Item::Chunk(chunk) = &mut self.items[index] else {
                continue;
            };
            self.size -= QueueSize::of(chunk);
            let available = capacity.saturating_sub(self.size);
            let prefix = chunk.split_to(available.messages, available.bytes);
            let remainder = match (prefix.message_count(), self.size.messages) {
                (0, 0) => chunk.next(),
                (0, _) => None,
                _ => Some(prefix),
            };
            if let Some(remainder) = remainder {
                self.size += QueueSize::of(&remainder);
                *chunk = remainder;
                chunk.compact();
            } else {
                self.size -= QueueSize::CHUNK_OVERHEAD;
                self.items.remove(index);
            }
        }
        self.update_charge();
        initial_count - self.size.messages
    }

    /// Indexes all messages by topic, and drops superseded ones first to stay within `capacity`.
    /// Returns the number of dropped messages.
    pub fn conflate(&mut self, capacity: QueueSize) -> usize {
        let initial_count = self.message_count();
        let conflated = self.conflated.get_or_insert_default();
        self.items
            .drain(..)
            .for_each(|item| conflated.push(item, capacity));
        self.size = QueueSize::default();
        self.update_charge();
        initial_count - self.message_count()
    }

    /// Replaces each item with the result of `map_item`. Returns the number of removed messages.
    pub fn rebuild(&mut self, now: Instant, map_item: impl FnMut(Item) -> Option<Item>) -> usize {
        let initial_count = self.message_count();
        self.remove_topic_index();
        let old = mem::replace(self, Self::new(self.charge.budget()));
        old.items
            .into_iter()
            .filter_map(map_item)
            .for_each(|item| self.push(item, now));
        initial_count - self.message_count()
    }

    /// Removes all items, and returns the number of removed messages.
    pub fn clear(&mut self) -> usize {
        mem::replace(self, Self::new(self.charge.budget())).message_count()
    }

    fn remove_topic_index(&mut self) {
        for item in self
            .conflated
            .take()
            .into_iter()
            .flat_map(|conflated| conflated.into_items().rev())
        {
            if matches!(item, Item::Chunk(_)) {
                self.add_to_totals(&item);
            }
            self.items.push_front(item);
        }
    }

    fn add_to_totals(&mut self, item: &Item) {
        match item {
            Item::Chunk(chunk) => self.size += QueueSize::of(chunk) + QueueSize::CHUNK_OVERHEAD,
            Item::Replay(replay) => self.replay_memory += replay.memory(),
            Item::Stored(range) => self.on_disk += range.size(),
        }
    }

    /// Releases unused capacity and updates the memory charge.
    fn update_charge(&mut self) {
        self.conflated
            .take_if(|conflated| conflated.items().next().is_none());
        if self.items.capacity() > 2 * IDLE_SLOTS.max(self.items.len() * 2) {
            self.items.shrink_to(IDLE_SLOTS.max(self.items.len() * 2));
        }
        let slot_bytes = self.items.capacity() * size_of::<Item>();
        let index_bytes = self
            .conflated
            .as_ref()
            .map_or(0, |conflated| conflated.index_memory());
        self.charge
            .resize(slot_bytes + index_bytes + self.replay_memory);
    }
}
