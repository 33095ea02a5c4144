//! The subscription index.
//!
//! A filter without wildcards is one entry in a `DashMap`, and the others are in the [`CTrie`]. The
//! subscribers of one filter are an immutable [`Snapshot`], so a match costs one step per filter,
//! not per subscriber, and stays valid after the subscriptions have changed.

mod cell;
mod ctrie;
mod cursor;
mod node;
mod snapshot;

use std::hash::Hash;

use dashmap::{DashMap, Entry};

use self::ctrie::CTrie;
use self::cursor::TrieCursor;
pub use self::snapshot::Snapshot;
use crate::mqtt::topic::{TopicFilter, TopicName};

/// For each filter, a value `V` per subscriber `K`.
pub struct Subscriptions<K: Eq + Hash, V> {
    exact: DashMap<TopicFilter, Snapshot<K, V>, ahash::RandomState>,
    wildcard: CTrie<K, V>,
}

impl<K: Clone + Eq + Hash, V: Clone> Default for Subscriptions<K, V> {
    fn default() -> Self {
        Self {
            exact: DashMap::default(),
            wildcard: CTrie::new(),
        }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Subscriptions<K, V> {
    /// Adds a subscription, or replaces the one that `key` has on `filter`.
    pub fn insert(&self, filter: &TopicFilter, key: K, value: V) {
        if filter.has_wildcard() {
            self.wildcard.insert(filter, &key, &value);
        } else {
            let mut subscribers = self.exact.entry(filter.clone()).or_default();
            *subscribers = subscribers.with(key, value);
        }
    }

    pub fn remove(&self, filter: &TopicFilter, key: &K) {
        if filter.has_wildcard() {
            self.wildcard.remove(filter, key);
        } else if let Entry::Occupied(mut entry) = self.exact.entry(filter.clone()) {
            let remaining = entry.get().without(key);
            if remaining.is_empty() {
                entry.remove();
            } else {
                entry.insert(remaining);
            }
        }
    }

    /// Creates a matcher for one batch. It may miss changes that are made after its creation.
    pub fn matcher<'t>(&'t self) -> Matcher<'t, K, V> {
        Matcher {
            index: self,
            cursor: self.wildcard.cursor(),
        }
    }

    /// Frees the table capacity that is unused after many removals.
    pub fn shrink(&self) {
        const MIN_SHRINK_CAPACITY: usize = 4096;
        if self.exact.capacity() > MIN_SHRINK_CAPACITY.max(self.exact.len() * 8) {
            self.exact.shrink_to_fit();
        }
    }
}

pub struct Matcher<'t, K: Eq + Hash, V> {
    index: &'t Subscriptions<K, V>,
    cursor: TrieCursor<'t, K, V>,
}

impl<'t, K: Clone + Eq + Hash, V: Clone> Matcher<'t, K, V> {
    /// Calls `on_match` with the subscribers of each filter that matches `topic`. `on_match` must
    /// not change the subscriptions.
    pub fn matches(&mut self, topic: TopicName<'t>, mut on_match: impl FnMut(&Snapshot<K, V>)) {
        if let Some(subscribers) = self.index.exact.get(topic.as_bytes()) {
            on_match(&subscribers);
        }
        self.cursor.matches(topic, on_match);
    }
}

#[cfg(test)]
mod tests;
