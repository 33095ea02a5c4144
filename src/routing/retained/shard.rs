//! One shard's values, ordered by topic, by last level and by expiry.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use crate::memory::{Budget, Charge};
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::TopicName;

/// The memory per topic in the indexes, in addition to the topic's bytes.
const INDEX_OVERHEAD: usize = 224;

pub struct Shard {
    by_topic: BTreeMap<Arc<[u8]>, RetainedValue>,
    /// Topics keyed by the hash of their last level. This finds the few matches of `site/+/alarm`
    /// without visiting every site.
    by_last_level: BTreeSet<(u64, Arc<[u8]>)>,
    by_expiry: BTreeSet<(Instant, Arc<[u8]>)>,
    dirty_topics: DirtyTopics,
    hasher: ahash::RandomState,
    charge: Charge,
}

pub struct RetainedValue {
    pub message: MessageChunk,
    pub version: u64,
    pub is_dirty: bool,
}

impl Shard {
    pub fn new(memory: &Budget) -> Self {
        Self {
            by_topic: BTreeMap::new(),
            by_last_level: BTreeSet::new(),
            by_expiry: BTreeSet::new(),
            dirty_topics: DirtyTopics::default(),
            hasher: ahash::RandomState::new(),
            charge: memory.charge(0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    /// Whether `dirty_topics` has capacity for another entry. An entry outlives a value that is
    /// saved or deleted meanwhile, so one topic could otherwise accumulate any number of them.
    pub fn can_defer_write(&self) -> bool {
        self.dirty_topics.bytes() < self.charge.bytes()
    }

    pub fn dirty_count(&self) -> usize {
        self.dirty_topics.topics.len()
    }

    #[cfg(test)]
    pub fn dirty_bytes(&self) -> usize {
        self.dirty_topics.bytes()
    }

    pub fn pop_dirty_topic(&mut self) -> Option<Box<[u8]>> {
        self.dirty_topics.pop()
    }

    pub fn get(&self, topic: &[u8]) -> Option<&RetainedValue> {
        self.by_topic.get(topic)
    }

    pub fn get_mut(&mut self, topic: &[u8]) -> Option<&mut RetainedValue> {
        self.by_topic.get_mut(topic)
    }

    /// Sets the value of `topic` to the result of `create_value`, which receives the current value.
    /// Returns the replaced value.
    pub fn put<E>(
        &mut self,
        topic: TopicName<'_>,
        create_value: impl FnOnce(Option<&RetainedValue>) -> Result<RetainedValue, E>,
    ) -> Result<Option<RetainedValue>, E> {
        let expiry =
            |value: &RetainedValue| Some((value.message.expires_at()?, topic.as_bytes().into()));
        let old = self.by_topic.get_mut(topic.as_bytes());
        let value = create_value(old.as_deref())?;
        if let Some(old_expiry) = old.as_deref().and_then(expiry) {
            self.by_expiry.remove(&old_expiry);
        }
        self.by_expiry.extend(expiry(&value));
        if let Some(old) = old {
            if value.is_dirty && !old.is_dirty {
                self.dirty_topics.push(topic);
            }
            return Ok(Some(std::mem::replace(old, value)));
        }
        let key = Arc::<[u8]>::from(topic.as_bytes());
        self.charge
            .resize(self.charge.bytes() + key.len() + INDEX_OVERHEAD);
        self.by_last_level
            .insert((self.last_level_hash(topic), key.clone()));
        Ok(self.by_topic.insert(key, value))
    }

    pub fn remove(&mut self, topic: TopicName<'_>) -> Option<RetainedValue> {
        let (key, value) = self.by_topic.remove_entry(topic.as_bytes())?;
        self.charge
            .resize(self.charge.bytes() - key.len() - INDEX_OVERHEAD);
        if let Some(at) = value.message.expires_at() {
            self.by_expiry.remove(&(at, key.clone()));
        }
        self.by_last_level
            .remove(&(self.last_level_hash(topic), key));
        Some(value)
    }

    /// The topic that expires first, and when.
    pub fn next_expiry(&self) -> Option<(Instant, Arc<[u8]>)> {
        self.by_expiry.first().cloned()
    }

    /// The topics from `start` on, in byte order.
    pub fn iter_from(
        &self,
        start: &[u8],
    ) -> impl Iterator<Item = (&[u8], &RetainedValue)> + use<'_> {
        let range = (Bound::Included(start), Bound::Unbounded);
        let values = self.by_topic.range::<[u8], _>(range);
        values.map(|(topic, value)| (&**topic, value))
    }

    /// The topics from `start` on that may end in `level`, in byte order.
    pub fn iter_by_last_level(
        &self,
        level: &[u8],
        start: &[u8],
    ) -> impl Iterator<Item = &[u8]> + use<'_> {
        let hash = self.hasher.hash_one(level);
        self.by_last_level
            .range((hash, Arc::from(start))..)
            .map_while(move |(other, topic)| (*other == hash).then_some(&**topic))
    }

    fn last_level_hash(&self, topic: TopicName<'_>) -> u64 {
        self.hasher
            .hash_one(topic.levels().next_back().unwrap_or_default())
    }
}

/// The topics of one shard whose values may not have been written to the store.
#[derive(Default)]
struct DirtyTopics {
    topics: VecDeque<Box<[u8]>>,
    topic_bytes: usize,
}

impl DirtyTopics {
    fn bytes(&self) -> usize {
        self.topic_bytes + self.topics.len() * size_of::<Box<[u8]>>()
    }

    fn push(&mut self, topic: TopicName<'_>) {
        self.topic_bytes += topic.as_bytes().len();
        self.topics.push_back(topic.as_bytes().into());
    }

    fn pop(&mut self) -> Option<Box<[u8]>> {
        let topic = self.topics.pop_front()?;
        self.topic_bytes -= topic.len();
        if self.topics.is_empty() {
            self.topics.shrink_to_fit();
        }
        Some(topic)
    }
}
