//! An immutable map that is cheap to copy with one change, at any size.
//!
//! Most nodes have one child or one subscriber, and a few have a million. A small map is an array
//! that is copied entirely. A large one is a persistent hash trie that shares all but one path with
//! its predecessor.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use imbl::GenericHashMap;
use imbl::shared_ptr::DefaultSharedPtr;

/// Up to this length, a linear search is faster than hashing the key.
const MAX_ARRAY_LEN: usize = 8;

#[derive(Clone)]
pub struct Snapshot<K: Eq + Hash, V>(Repr<K, V>);

#[derive(Clone)]
enum Repr<K: Eq + Hash, V> {
    Empty,
    Array(Arc<[(K, V)]>),
    Trie(Arc<GenericHashMap<K, V, ahash::RandomState, DefaultSharedPtr>>),
}

impl<K: Eq + Hash, V> Default for Snapshot<K, V> {
    fn default() -> Self {
        Self(Repr::Empty)
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Snapshot<K, V> {
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Repr::Empty)
    }

    /// An address that is equal for clones of one snapshot, and distinct for other live snapshots.
    pub fn identity(&self) -> usize {
        match &self.0 {
            Repr::Empty => 0,
            Repr::Array(entries) => Arc::as_ptr(entries).addr(),
            Repr::Trie(map) => Arc::as_ptr(map).addr(),
        }
    }

    pub fn get<Q>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        match &self.0 {
            Repr::Empty => None,
            Repr::Array(entries) => entries
                .iter()
                .find_map(|(k, v)| (k.borrow() == key).then_some(v)),
            Repr::Trie(map) => map.get(key),
        }
    }

    /// Returns the only entry, if the map has exactly one.
    pub fn only(&self) -> Option<&(K, V)> {
        match &self.0 {
            Repr::Array(entries) if entries.len() == 1 => entries.first(),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (array, trie) = match &self.0 {
            Repr::Empty => (&[][..], None),
            Repr::Array(entries) => (&entries[..], None),
            Repr::Trie(map) => (&[][..], Some(map.iter())),
        };
        let array = array.iter().map(|(k, v)| (k, v));
        array.chain(trie.into_iter().flatten())
    }

    /// A copy in which `key` has `value`.
    pub fn with(&self, key: K, value: V) -> Self {
        if let Repr::Trie(map) = &self.0 {
            return Self(Repr::Trie(Arc::new(map.update(key, value))));
        }
        let mut entries = self.entries_except(&key);
        entries.push((key, value));
        Self::from_entries(entries)
    }

    /// A copy in which `key` is absent.
    pub fn without<Q>(&self, key: &Q) -> Self
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        match &self.0 {
            Repr::Trie(map) if map.len() > MAX_ARRAY_LEN => {
                Self(Repr::Trie(Arc::new(map.without(key))))
            }
            _ => Self::from_entries(self.entries_except(key)),
        }
    }

    fn entries_except<Q>(&self, key: &Q) -> Vec<(K, V)>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.iter()
            .filter(|&(k, _)| k.borrow() != key)
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect()
    }

    fn from_entries(entries: Vec<(K, V)>) -> Self {
        Self(match entries.len() {
            0 => Repr::Empty,
            1..=MAX_ARRAY_LEN => Repr::Array(entries.into()),
            _ => Repr::Trie(Arc::new(entries.into_iter().collect())),
        })
    }
}
