//! Queued messages indexed by topic, for a `latest` flow that has reached its capacity.
//!
//! Only encoded bytes count against the capacity here, so that a user can calculate whether the
//! last values of all topics fit. The index is charged to `limits.max_memory`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ahash::AHashMap;

use super::item::{Item, QueueSize};
use crate::mqtt::message::MessageChunk;

/// Memory per message in the three collections.
const ENTRY_OVERHEAD: usize = 224;

#[derive(Default)]
pub struct ConflatedItems {
    /// Single-message chunks and all other items, keyed by arrival order.
    items: BTreeMap<u64, Item>,
    /// The keys of each topic's messages, oldest first.
    topics: AHashMap<Box<[u8]>, VecDeque<u64>>,
    /// The keys of the messages whose topic has a newer message.
    superseded: BTreeSet<u64>,
    next_key: u64,
    size: QueueSize,
}

impl ConflatedItems {
    pub fn size(&self) -> QueueSize {
        self.size
    }

    pub fn index_memory(&self) -> usize {
        self.items.len() * ENTRY_OVERHEAD
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    pub fn pop_front(&mut self) -> Option<Item> {
        self.remove(*self.items.keys().next()?)
    }

    pub fn push(&mut self, item: Item, capacity: QueueSize) {
        match item {
            Item::Chunk(chunk) => chunk.for_each(|message| self.push_message(message, capacity)),
            Item::Replay(_) | Item::Stored(_) => self.append(item),
        }
    }

    pub fn into_items(self) -> impl DoubleEndedIterator<Item = Item> {
        self.items.into_values()
    }

    fn push_message(&mut self, mut message: MessageChunk, capacity: QueueSize) {
        let topic = message.topic().as_bytes();
        let overflows = |size: QueueSize| (size + QueueSize::of(&message)).exceeds(capacity);
        if overflows(self.size) {
            while let Some(&key) = self.topics.get(topic).and_then(VecDeque::front) {
                self.remove(key);
            }
        }
        while overflows(self.size)
            && let Some(key) = self.find_key_to_drop()
        {
            self.remove(key);
        }
        let topic_keys = self.topics.entry(topic.into()).or_default();
        self.superseded.extend(topic_keys.back());
        topic_keys.push_back(self.next_key);
        self.size += QueueSize::of(&message);
        message.compact();
        self.append(Item::Chunk(message));
    }

    fn append(&mut self, item: Item) {
        self.items.insert(self.next_key, item);
        self.next_key += 1;
    }

    /// Returns the key of the oldest superseded message, or else of the oldest message.
    fn find_key_to_drop(&self) -> Option<u64> {
        let mut messages = self
            .items
            .iter()
            .filter(|(_, item)| matches!(item, Item::Chunk(_)));
        self.superseded
            .first()
            .or_else(|| Some(messages.next()?.0))
            .copied()
    }

    fn remove(&mut self, key: u64) -> Option<Item> {
        let item = self.items.remove(&key)?;
        if let Item::Chunk(message) = &item {
            self.size -= QueueSize::of(message);
            self.superseded.remove(&key);
            let topic = message.topic().as_bytes();
            let topic_keys = self.topics.get_mut(topic)?;
            topic_keys.remove(topic_keys.binary_search(&key).ok()?);
            if let Some(newest) = topic_keys.back() {
                self.superseded.remove(newest);
            } else {
                self.topics.remove(topic);
            }
        }
        Some(item)
    }
}
