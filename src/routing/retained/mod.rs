//! The last retained message of each topic.
//!
//! Topics are spread over shards by hash. The shard locks also order retained
//! publishes against new subscriptions: a publisher holds its topics' shards
//! until it has enqueued its messages ([`WriteGuard`]), and a subscriber holds its
//! filter's shards until it is subscribed ([`ReadGuard`]). So each value reaches
//! a new subscriber once, either replayed or live. Other publishes take none
//! of these locks.
//!
//! Lock order: shards by index, then the subscription index, then one flow.

mod browse;
mod scan;
mod shard;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;
use std::{hint, iter};

use itertools::Itertools;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

pub use self::browse::Branch;
use self::browse::{iter_branch_keys, iter_matches, strip_children_suffix};
use self::shard::{RetainedValue, Shard};
use crate::config::Limits;
use crate::flow::Replay;
use crate::memory::{Block, Budget};
use crate::mqtt::codec::Layout;
use crate::mqtt::message::{MessageChunk, QuotaError};
use crate::mqtt::topic::{TopicFilter, TopicName};
use crate::storage::{Change, Storage};

const SHARD_COUNT: usize = 16;

/// The bytes that one step of `RetainedMessages::save` writes, which bounds how long a shard is locked.
const MAX_SAVE_STEP_BYTES: usize = 256 * 1024;

/// When a retained message must be written to the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// In the next commit.
    Immediate,
    /// At the next periodic save, if the message replaces another. A topic that is updated at QoS 0
    /// is then written once per interval, however often it changes.
    Deferred,
}

pub struct RetainedMessages {
    shards: [RwLock<Shard>; SHARD_COUNT],
    hasher: ahash::RandomState,
    /// Incremented by each change. Each value records the version that created it.
    version: AtomicU64,
    message_count: AtomicUsize,
    bytes: AtomicUsize,
    max_messages: AtomicUsize,
    max_bytes: AtomicUsize,
    memory: Budget,
    /// The store, and the budget for the copies that it has not yet committed. The store bounds
    /// those itself, and a replaced value must not count against `memory`.
    store: Option<(Arc<dyn Storage>, Budget)>,
}

impl RetainedMessages {
    /// `hasher` assigns topics to shards, and so determines the order of a replay.
    pub fn new(limits: &Limits, memory: Budget, hasher: ahash::RandomState) -> Self {
        Self {
            shards: std::array::from_fn(|_| RwLock::new(Shard::new(&memory))),
            hasher,
            version: AtomicU64::new(0),
            message_count: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            max_messages: limits.max_retained_messages.into(),
            max_bytes: limits.max_retained_bytes.into(),
            memory,
            store: None,
        }
    }

    /// Updates the limits. Lowering them removes no value, and only refuses growth.
    pub fn set_limits(&self, limits: &Limits) {
        self.max_messages
            .store(limits.max_retained_messages, Relaxed);
        self.max_bytes.store(limits.max_retained_bytes, Relaxed);
    }

    /// Inserts a value loaded from the store, regardless of the current limits.
    pub fn restore(&self, message: MessageChunk) {
        let frame = message.clone();
        let shard = &self.shards[self.get_shard_index(frame.topic().as_bytes())];
        let Ok(()) = self.put(
            &mut shard.write(),
            frame.topic(),
            WriteMode::Immediate,
            |_| Ok::<_, !>(message),
        );
    }

    /// Records every change in `store` from now on.
    pub fn with_store(self, store: Arc<dyn Storage>) -> Self {
        Self {
            store: Some((store, Budget::new(usize::MAX))),
            ..self
        }
    }

    pub fn len(&self) -> usize {
        self.message_count.load(Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Locks the shards of `topics` for writing. With `is_store_full`, writes that add bytes are
    /// refused.
    pub fn write<'t>(
        &self,
        topics: impl Iterator<Item = TopicName<'t>>,
        is_store_full: bool,
    ) -> WriteGuard<'_> {
        let shard_mask = topics.fold(0u32, |mask, topic| {
            mask | 1 << self.get_shard_index(topic.as_bytes())
        });
        let lock =
            |index: usize| (shard_mask >> index & 1 == 1).then(|| self.shards[index].write());
        WriteGuard {
            retained: self,
            shards: std::array::from_fn(lock),
            is_store_full,
        }
    }

    /// Locks the shards that can contain a match of `filter` for reading.
    pub fn read(&self, filter: &TopicFilter) -> ReadGuard<'_> {
        let shards = self.shards[self.get_shard_range(filter)].iter();
        ReadGuard {
            retained: self,
            shards: shards.map(RwLock::read).collect(),
        }
    }

    /// Removes the expired values. Returns their count, and whether any remaining value has an
    /// expiry.
    pub fn remove_expired(&self, now: Instant) -> (usize, bool) {
        let (mut expired_count, mut has_more) = (0, false);
        for shard in &self.shards {
            // The lock is released after each value, so that a mass expiry does not block
            // publishers.
            while let mut shard = shard.write()
                && let Some((at, topic)) = shard.next_expiry()
            {
                if now < at {
                    has_more = true;
                    break;
                }
                self.remove(&mut shard, TopicName::from_validated(&topic));
                expired_count += 1;
            }
        }
        (expired_count, has_more)
    }

    /// Advances `replay` by one bounded step, and calls `on_match` for each match.
    pub fn advance_replay(&self, replay: &mut Replay, on_match: impl FnMut(&MessageChunk)) {
        let Some(index) = replay.cursor.shards.clone().next() else {
            return;
        };
        let shard = self.shards[index].read();
        let mut matches = Vec::new();
        let next = scan::scan_step(
            &shard,
            replay.filter(),
            &replay.cursor.next_topic,
            |value| {
                if value.version <= replay.cursor.version {
                    matches.push(&value.message);
                }
            },
        );
        // The values are scattered over the heap. In one short loop, their cache misses overlap.
        hint::black_box(matches.iter().fold(0, |sum, chunk| sum ^ chunk.frames()[0]));
        matches.into_iter().for_each(on_match);
        if next.is_none() {
            replay.cursor.shards.start += 1;
        }
        replay.cursor.next_topic = next.unwrap_or_default();
    }

    /// Returns the matches of `filter` whose topics are greater than `after`, in topic order.
    pub fn iter_matches(
        &self,
        filter: &TopicFilter,
        after: &[u8],
    ) -> impl Iterator<Item = MessageChunk> {
        let shards = self.shards[self.get_shard_range(filter)].iter();
        shards
            .map(|shard| iter_matches(shard, filter, after))
            .kmerge_by(|left: &MessageChunk, right: &MessageChunk| {
                left.topic().as_bytes() < right.topic().as_bytes()
            })
    }

    /// Returns the children of `prefix` whose keys are greater than `after`. `prefix` is empty or
    /// ends in `/`.
    pub fn iter_branches(&self, prefix: &[u8], after: &[u8]) -> impl Iterator<Item = Branch> {
        let keys = (self.shards.iter()).map(|shard| iter_branch_keys(shard, prefix, after));
        keys.kmerge().dedup().filter_map(move |key| {
            let topic = strip_children_suffix(&key, prefix).unwrap_or(&key).to_vec();
            let shard = self.shards[self.get_shard_index(&topic)].read();
            let value = shard.get(&topic).map(|value| value.message.clone());
            drop(shard);
            // A level with both a value and children has two keys, of which only the first is
            // returned.
            (value.is_none() || key == topic).then(|| Branch {
                has_children: key != topic || self.has_children(&topic),
                key,
                topic,
                value,
            })
        })
    }

    fn has_children(&self, topic: &[u8]) -> bool {
        let prefix = [topic, b"/"].concat();
        self.shards.iter().any(|shard| {
            let shard = shard.read();
            let first = shard.iter_from(&prefix).next();
            first.is_some_and(|(topic, _)| topic.starts_with(&prefix))
        })
    }

    /// Writes the currently dirty values to the store, one bounded step per item. The caller may
    /// stop after any step.
    pub fn save_dirty(&self) -> impl Iterator<Item = ()> {
        self.shards.iter().flat_map(move |shard| {
            let mut remaining_count = shard.read().dirty_count();
            iter::from_fn(move || {
                (remaining_count > 0).then(|| self.save_step(shard, &mut remaining_count))
            })
        })
    }

    fn save_step(&self, shard: &RwLock<Shard>, remaining_count: &mut usize) {
        let (mut shard, mut bytes) = (shard.write(), 0);
        while bytes < MAX_SAVE_STEP_BYTES && *remaining_count > 0 {
            *remaining_count -= 1;
            let topic = shard.pop_dirty_topic().unwrap_or_default();
            if let Some(value) = shard.get_mut(&topic).filter(|value| value.is_dirty) {
                value.is_dirty = false;
                bytes += MessageChunk::OVERHEAD + value.message.byte_count();
                self.write_to_store(TopicName::from_validated(&topic), Some(&value.message));
            }
        }
    }

    fn write_to_store(&self, topic: TopicName<'_>, message: Option<&MessageChunk>) {
        if let Some((store, uncommitted)) = &self.store {
            let copy = |chunk: &MessageChunk| {
                MessageChunk::new(
                    Block::copy_of(chunk.frames(), uncommitted),
                    1,
                    chunk.layout(),
                    chunk.received(),
                )
            };
            store.submit_change(Change::Retained(topic.as_bytes().into(), message.map(copy)));
        }
    }

    /// Sets the message of `topic` to the result of `create_value`, which receives the size of the
    /// current message.
    fn put<E>(
        &self,
        shard: &mut Shard,
        topic: TopicName<'_>,
        mode: WriteMode,
        create_value: impl FnOnce(Option<usize>) -> Result<MessageChunk, E>,
    ) -> Result<(), E> {
        let may_defer =
            mode == WriteMode::Deferred && self.store.is_some() && shard.can_defer_write();
        let old = shard.put(topic, |old| {
            let message = create_value(old.map(|old| old.message.byte_count()))?;
            let is_dirty = may_defer && old.is_some();
            if !is_dirty {
                self.write_to_store(topic, Some(&message));
            }
            self.bytes.fetch_add(message.byte_count(), Relaxed);
            Ok(RetainedValue {
                message,
                version: self.version.fetch_add(1, Relaxed) + 1,
                is_dirty,
            })
        })?;
        match old {
            Some(old) => self.bytes.fetch_sub(old.message.byte_count(), Relaxed),
            None => self.message_count.fetch_add(1, Relaxed),
        };
        Ok(())
    }

    fn remove(&self, shard: &mut Shard, topic: TopicName<'_>) {
        if let Some(value) = shard.remove(topic) {
            self.write_to_store(topic, None);
            self.message_count.fetch_sub(1, Relaxed);
            self.bytes.fetch_sub(value.message.byte_count(), Relaxed);
        }
    }

    fn get_shard_index(&self, topic: &[u8]) -> usize {
        self.hasher.hash_one(topic) as usize % SHARD_COUNT
    }

    fn get_shard_range(&self, filter: &TopicFilter) -> std::ops::Range<usize> {
        if filter.has_wildcard() {
            return 0..SHARD_COUNT;
        }
        let index = self.get_shard_index(filter.as_bytes());
        index..index + 1
    }

    /// Checks that a value of `new_bytes` may replace one of `old_bytes`.
    fn check_limits(
        &self,
        old_bytes: Option<usize>,
        new_bytes: usize,
        is_store_full: bool,
    ) -> Result<(), QuotaError> {
        let growth = new_bytes.saturating_sub(old_bytes.unwrap_or(0));
        let limit = self.max_messages.load(Relaxed);
        if old_bytes.is_none() && self.message_count.load(Relaxed) >= limit {
            return Err(QuotaError::Messages { limit });
        } else if growth == 0 {
            return Ok(());
        }
        let (limit, needed) = (
            self.max_bytes.load(Relaxed),
            self.bytes.load(Relaxed) + growth,
        );
        if needed > limit {
            return Err(QuotaError::Bytes { limit, needed });
        }
        QuotaError::check_memory(&self.memory, growth)?;
        if is_store_full {
            Err(QuotaError::Store)
        } else {
            Ok(())
        }
    }
}

/// The write locks of the shards of a set of topics.
pub struct WriteGuard<'a> {
    retained: &'a RetainedMessages,
    shards: [Option<RwLockWriteGuard<'a, Shard>>; SHARD_COUNT],
    is_store_full: bool,
}

impl WriteGuard<'_> {
    /// Makes the PUBLISH in `frame` the value of `topic` [MQTT-3.3.1-5].
    pub fn store(
        &mut self,
        topic: TopicName<'_>,
        frame: &[u8],
        layout: Layout,
        mode: WriteMode,
        now: Instant,
    ) -> Result<(), QuotaError> {
        let (retained, is_store_full) = (self.retained, self.is_store_full);
        retained.put(self.shard(topic), topic, mode, |old| {
            retained.check_limits(old, frame.len(), is_store_full)?;
            Ok(MessageChunk::new(
                Block::copy_of(frame, &retained.memory),
                1,
                layout,
                now,
            ))
        })
    }

    pub fn delete(&mut self, topic: TopicName<'_>) {
        self.retained.remove(self.shard(topic), topic);
    }

    fn shard(&mut self, topic: TopicName<'_>) -> &mut Shard {
        let shard = &mut self.shards[self.retained.get_shard_index(topic.as_bytes())];
        shard.as_mut().expect("the topic was passed to `write`")
    }
}

/// The read locks of the shards that one filter can match.
pub struct ReadGuard<'a> {
    retained: &'a RetainedMessages,
    shards: SmallVec<RwLockReadGuard<'a, Shard>, SHARD_COUNT>,
}

impl ReadGuard<'_> {
    /// Creates a replay of the current values, or returns `None` if no topic can match.
    pub fn replay(&self, filter: &TopicFilter) -> Option<Replay> {
        let has_candidates = |shard: &RwLockReadGuard<'_, Shard>| match filter.has_wildcard() {
            true => !shard.is_empty(),
            false => shard.get(filter.as_bytes()).is_some(),
        };
        self.shards.iter().any(has_candidates).then(|| {
            let shards = self.retained.get_shard_range(filter);
            Replay::new(filter.clone(), shards, self.retained.version.load(Relaxed))
        })
    }
}

#[cfg(test)]
mod tests;
