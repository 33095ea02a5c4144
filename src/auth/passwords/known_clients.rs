//! The client ids that each user has logged in with.
//!
//! When a device and an attacker share an IP address and a user name, only the client id
//! distinguishes them.

use std::hash::{BuildHasher, RandomState};

use quick_cache::sync::Cache;

/// An evicted client is added again at its next login.
const MAX_KNOWN_CLIENTS: usize = 100_000;

/// The keyed hash of a user name and a client id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct KnownClient(u64);

pub(super) struct KnownClients {
    hash_builder: RandomState,
    entries: Cache<KnownClient, ()>,
}

impl Default for KnownClients {
    fn default() -> Self {
        Self {
            hash_builder: RandomState::new(),
            entries: Cache::new(MAX_KNOWN_CLIENTS),
        }
    }
}

impl KnownClients {
    pub(super) fn find(&self, user: &str, client: &str) -> Option<KnownClient> {
        let key = self.compute_key(user, client);
        self.entries.get(&key).map(|()| key)
    }

    pub(super) fn insert(&self, user: &str, client: &str) {
        self.entries.insert(self.compute_key(user, client), ());
    }

    fn compute_key(&self, user: &str, client: &str) -> KnownClient {
        KnownClient(self.hash_builder.hash_one((user, client)))
    }
}
