//! The net effect of the changes that are not yet committed.
//!
//! A batch holds target state, not operations, so applying it is idempotent, with or without later
//! changes. A commit whose result is unknown can therefore be retried.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::change::{Change, Key, SessionRecord, WillRecord};
use super::error::Result;
use super::format::RowKind;
use super::pending_inflight::PendingInflight;
use super::rows::Rows;
use crate::mqtt::codec::SubscriptionOptions;
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::TopicFilter;

/// Sorted in row key order, so that a commit visits each page once.
#[derive(Default)]
pub struct Batch {
    pub keys: BTreeMap<Key, PendingChanges>,
    pub retained: BTreeMap<Arc<[u8]>, Option<MessageChunk>>,
}

/// The uncommitted changes of one key. `None` leaves that part unchanged.
#[derive(Default)]
pub struct PendingChanges {
    /// The key's existing rows are deleted before the other fields are applied.
    pub ended: bool,
    pub session: Option<SessionRecord>,
    pub will: Option<Option<WillRecord>>,
    pub subscriptions: BTreeMap<TopicFilter, Option<SubscriptionOptions>>,
    /// The appended chunks that are not fully trimmed. They are never split here, because shared
    /// frames are detected by their memory range.
    pub chunks: VecDeque<MessageChunk>,
    pub trim: u64,
    pub inflight: Option<PendingInflight>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.retained.is_empty()
    }

    pub fn add(&mut self, change: Change) {
        match change {
            Change::Session(key, record) => self.get_or_insert(key).session = Some(record),
            Change::End(key) => {
                *self.get_or_insert(key) = PendingChanges {
                    ended: true,
                    ..PendingChanges::default()
                };
            }
            Change::Will(key, will) => self.get_or_insert(key).will = Some(will),
            Change::Subscription(key, filter, options) => {
                self.get_or_insert(key)
                    .subscriptions
                    .insert(filter, options);
            }
            Change::Append(key, chunk) => {
                debug_assert!(chunk.seq().is_some());
                let pending = self.get_or_insert(key);
                if chunk.message_count() > 0 && get_seq_range(&chunk).end > pending.trim {
                    pending.chunks.push_back(chunk);
                }
            }
            Change::Trim(key, seq) => {
                let pending = self.get_or_insert(key);
                pending.trim = pending.trim.max(seq);
                let trimmed_count = pending
                    .chunks
                    .partition_point(|chunk| get_seq_range(chunk).end <= seq);
                pending.chunks.drain(..trimmed_count);
            }
            Change::Inflight(key, delta) => {
                let inflight = &mut self.get_or_insert(key).inflight;
                inflight.get_or_insert_default().add_delta(delta);
            }
            Change::Retained(topic, chunk) => {
                self.retained.insert(topic, chunk);
            }
        }
    }

    /// Has the effect of adding each change that was added to `later`.
    pub fn merge(&mut self, later: Self) {
        self.retained.extend(later.retained);
        for (key, later) in later.keys {
            let pending = self.get_or_insert(key);
            if later.ended {
                *pending = later;
                continue;
            }
            pending.session = later.session.or(pending.session.take());
            pending.will = later.will.or(pending.will.take());
            pending.subscriptions.extend(later.subscriptions);
            if let Some(inflight) = later.inflight {
                pending.inflight.get_or_insert_default().merge(inflight);
            }
            self.add(Change::Trim(key, later.trim));
            for chunk in later.chunks {
                self.add(Change::Append(key, chunk));
            }
        }
    }

    /// Drops the in-flight removals that have no effect on `rows`, which the next commit will
    /// update. While commits fail, they would otherwise grow with each acknowledged message.
    pub fn prune_removals(&mut self, rows: &impl Rows) -> Result<()> {
        for (key, inflight) in self.iter_removals() {
            let stored = rows.get(&RowKind::Inflight.key_for(key.0))?;
            inflight.prune_removals(&stored.unwrap_or_default());
        }
        Ok(())
    }

    /// Iterates over the in-flight changes that have removals.
    pub fn iter_removals(&mut self) -> impl Iterator<Item = (Key, &mut PendingInflight)> {
        (self.keys.iter_mut())
            .filter_map(|(&key, pending)| Some((key, pending.inflight.as_mut()?)))
            .filter(|(_, inflight)| inflight.count_removals() > 0)
    }

    fn get_or_insert(&mut self, key: Key) -> &mut PendingChanges {
        self.keys.entry(key).or_default()
    }
}

impl PendingChanges {
    /// Iterates over the chunks from the first that has a sequence number of at least `seq`.
    pub fn iter_chunks_from(&self, seq: u64) -> impl Iterator<Item = &MessageChunk> {
        let skipped_count = (self.chunks).partition_point(|chunk| get_seq_range(chunk).end <= seq);
        self.chunks.range(skipped_count..)
    }
}

/// The sequence numbers of a queued chunk's messages.
pub fn get_seq_range(chunk: &MessageChunk) -> Range<u64> {
    let start = chunk.seq().unwrap_or(0);
    start..start.saturating_add(chunk.message_count() as u64)
}

/// Drops the messages of `chunk` whose sequence number is below `seq`.
pub fn skip_to(chunk: &mut MessageChunk, seq: u64) {
    let count = seq.saturating_sub(get_seq_range(chunk).start);
    if count > 0 {
        chunk.split_to(usize::try_from(count).unwrap_or(usize::MAX), usize::MAX);
    }
}
