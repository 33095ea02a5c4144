//! The net effect of one key's uncommitted in-flight deltas.
//!
//! It holds the final state of each entry that the deltas name. Applying it therefore gives the
//! same result whether or not a failed commit has stored a prefix of those deltas.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use itertools::Itertools;

use super::change::{InflightChange, InflightDelta, InflightMessage};
use super::convert::to_row_id;
use super::format::{Inflight, Sent};
use crate::mqtt::codec::PacketId;

#[derive(Clone, Default)]
pub struct PendingInflight {
    /// By serial.
    sent: PendingEntries<u64, InflightMessage>,
    /// By packet id, with a number that gives the order of insertion.
    released: PendingEntries<NonZeroU16, u64>,
    received: PendingEntries<NonZeroU16, u64>,
    change_count: u64,
}

impl PendingInflight {
    /// Removes all stored entries.
    pub fn new_cleared() -> Self {
        let mut pending = Self::default();
        pending.sent.clear();
        pending.released.clear();
        pending.received.clear();
        pending
    }

    pub fn add_delta(&mut self, delta: InflightDelta) {
        for change in delta.0 {
            self.change_count += 1;
            let order = self.change_count;
            match change {
                InflightChange::Sent(sent) => self.sent.insert(sent.serial, sent),
                InflightChange::Removed(serial) => self.sent.remove(serial),
                InflightChange::Released(id) => self.released.insert(to_row_id(id), order),
                InflightChange::Completed(id) => self.released.remove(to_row_id(id)),
                InflightChange::Received(id) => self.received.insert(to_row_id(id), order),
                InflightChange::ReceivedReleased(id) => self.received.remove(to_row_id(id)),
                InflightChange::ReceivedCleared => self.received.clear(),
            }
        }
    }

    /// Has the effect of adding each delta that was added to `later`.
    pub fn merge(&mut self, mut later: Self) {
        (later.released.inserted.values_mut())
            .chain(later.received.inserted.values_mut())
            .for_each(|order| *order += self.change_count);
        self.change_count += later.change_count;
        self.sent.merge(later.sent);
        self.released.merge(later.released);
        self.received.merge(later.received);
    }

    /// The added messages, by serial.
    pub fn messages(&self) -> &BTreeMap<u64, InflightMessage> {
        &self.sent.inserted
    }

    /// Whether the deltas remove the stored message that has `serial`.
    pub fn is_removed(&self, serial: u64) -> bool {
        !self.sent.is_unchanged(&serial) && !self.messages().contains_key(&serial)
    }

    /// Returns the record that results from applying the deltas to `stored`. In both records,
    /// `sent` is sorted by serial.
    pub fn apply_to(&self, stored: &Inflight) -> Inflight {
        let unchanged = (stored.sent.iter()).filter(|sent| self.sent.is_unchanged(&sent.serial));
        let inserted = self.messages().values().map(|sent| Sent {
            serial: sent.serial,
            id: to_row_id(sent.id.unwrap_or(PacketId::FIRST)),
            group: sent.group.map(|key| key.0),
        });
        let sent =
            (unchanged.copied()).merge_by(inserted, |left, right| left.serial < right.serial);
        Inflight {
            sent: sent.collect(),
            released: self.released.apply_to(&stored.released),
            received: self.received.apply_to(&stored.received),
        }
    }

    pub fn count_removals(&self) -> usize {
        self.sent.removed.len() + self.released.removed.len() + self.received.removed.len()
    }

    /// Drops the removals of entries that are not in `stored`, the record that the next commit
    /// will update.
    pub fn prune_removals(&mut self, stored: &Inflight) {
        self.sent
            .prune_removals(stored.sent.iter().map(|sent| sent.serial));
        self.released
            .prune_removals(stored.released.iter().copied());
        self.received
            .prune_removals(stored.received.iter().copied());
    }
}

/// The changes to one list of the record. No key is both inserted and removed.
#[derive(Clone)]
struct PendingEntries<K, V> {
    /// All stored entries are removed, so `removed` is empty.
    is_cleared: bool,
    inserted: BTreeMap<K, V>,
    removed: BTreeSet<K>,
}

impl<K, V> Default for PendingEntries<K, V> {
    fn default() -> Self {
        Self {
            is_cleared: false,
            inserted: BTreeMap::new(),
            removed: BTreeSet::new(),
        }
    }
}

impl<K: Ord, V> PendingEntries<K, V> {
    fn insert(&mut self, key: K, value: V) {
        self.removed.remove(&key);
        self.inserted.insert(key, value);
    }

    /// Keeps `key` even if it was inserted in this batch, because it may be stored too.
    fn remove(&mut self, key: K) {
        self.inserted.remove(&key);
        if !self.is_cleared {
            self.removed.insert(key);
        }
    }

    fn clear(&mut self) {
        *self = Self {
            is_cleared: true,
            ..Self::default()
        };
    }

    fn merge(&mut self, later: Self) {
        if later.is_cleared {
            self.clear();
        }
        later.removed.into_iter().for_each(|key| self.remove(key));
        for (key, value) in later.inserted {
            self.insert(key, value);
        }
    }

    fn is_unchanged(&self, key: &K) -> bool {
        !self.is_cleared && !self.inserted.contains_key(key) && !self.removed.contains(key)
    }

    fn prune_removals(&mut self, stored: impl Iterator<Item = K>) {
        self.removed = stored.filter(|key| self.removed.contains(key)).collect();
    }
}

impl PendingEntries<NonZeroU16, u64> {
    fn apply_to(&self, stored: &[NonZeroU16]) -> Vec<NonZeroU16> {
        let unchanged = stored.iter().filter(|id| self.is_unchanged(id));
        let inserted = self.inserted.iter().sorted_by_key(|&(_, order)| order);
        unchanged
            .chain(inserted.map(|(id, _)| id))
            .copied()
            .collect()
    }
}
