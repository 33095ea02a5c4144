//! Limits the concurrency of password verification.
//!
//! Each queue is a FIFO semaphore that exists only while it has a holder or a waiter. To prevent
//! deadlock, permits are always acquired in this order: network and user, network, user, hashing
//! threads.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::known_clients::KnownClient;
use crate::auth::Peer;

/// Bounds the memory for hashing: argon2id uses 19 MiB per thread, or 46 MiB with Mosquitto's
/// parameters.
const MAX_HASH_THREADS: usize = 4;

/// The addresses that count as one source: an IPv4 address, an IPv6 /64, or all Unix sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Network(Option<IpAddr>);

impl From<Peer> for Network {
    fn from(peer: Peer) -> Self {
        let Peer::Ip(address) = peer else {
            return Self(None);
        };
        Self(Some(match address.ip().to_canonical() {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        }))
    }
}

/// A map of weak references. An entry expires when its last `Arc` is dropped.
pub(super) struct WeakValueMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakValueMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakValueMap<K, V> {
    pub(super) fn get_or_insert_with(&self, key: K, create_value: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            // Reserving twice the live entries amortizes the sweep over the following insertions.
            let live_count = values.len();
            values.shrink_to(2 * live_count);
            values.reserve(live_count);
        }
        let value = Arc::new(create_value());
        values.insert(key, Arc::downgrade(&value));
        value
    }
}

#[derive(Hash)]
enum QueueKey<'a> {
    /// Attempts with one user name from one network. Each known client has a separate queue.
    NetworkUser(Network, &'a str, Option<KnownClient>),
    Network(Network),
    User(&'a str),
    HashThreads,
}

/// A semaphore permit, released on drop.
pub(super) type Permit = Option<OwnedSemaphorePermit>;

/// The permits to verify one password.
pub(super) struct LoginPermit {
    /// Excludes other attempts with this user name.
    pub(super) user: [Permit; 2],
    /// Limits how many attempts from the network wait for the hashing threads.
    pub(super) network: Permit,
}

pub(super) struct LoginLimiter {
    /// Keyed by hash, so that no client-supplied string is stored. A collision only merges two
    /// queues.
    queues: WeakValueMap<u64, Semaphore>,
    hash_builder: RandomState,
    hash_thread_count: usize,
}

impl Default for LoginLimiter {
    fn default() -> Self {
        let core_count = thread::available_parallelism().map_or(1, usize::from);
        Self {
            queues: WeakValueMap::default(),
            hash_builder: RandomState::new(),
            hash_thread_count: (core_count / 2).clamp(1, MAX_HASH_THREADS),
        }
    }
}

impl LoginLimiter {
    pub(super) async fn acquire_login_permit(
        &self,
        network: Network,
        user: &str,
        known_client: Option<KnownClient>,
    ) -> LoginPermit {
        let network_user_permit = self
            .acquire_permit(QueueKey::NetworkUser(network, user, known_client), 1)
            .await;
        let network = self
            .acquire_permit(QueueKey::Network(network), self.hash_thread_count)
            .await;
        let user_permit = self.acquire_permit(QueueKey::User(user), 1).await;
        LoginPermit {
            user: [network_user_permit, user_permit],
            network,
        }
    }

    pub(super) async fn acquire_hash_permit(&self) -> Permit {
        self.acquire_permit(QueueKey::HashThreads, self.hash_thread_count)
            .await
    }

    async fn acquire_permit(&self, queue: QueueKey<'_>, permit_count: usize) -> Permit {
        let key = self.hash_builder.hash_one(queue);
        let queue = self
            .queues
            .get_or_insert_with(key, || Semaphore::new(permit_count));
        // This fails only on a closed semaphore, and none is ever closed.
        queue.acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_network(address: &str) -> Network {
        Peer::Ip(address.parse().unwrap()).into()
    }

    #[test]
    fn a_network_is_one_ipv4_address_or_a_64_bit_prefix() {
        assert_eq!(
            parse_network("192.0.2.1:1"),
            parse_network("[::ffff:192.0.2.1]:2")
        );
        assert_ne!(parse_network("192.0.2.1:1"), parse_network("192.0.2.2:1"));
        assert_eq!(
            parse_network("[2001:db8::1]:1"),
            parse_network("[2001:db8::f:0:0:2]:1")
        );
        assert_ne!(
            parse_network("[2001:db8::1]:1"),
            parse_network("[2001:db8:0:1::1]:1")
        );
    }

    #[test]
    fn dropped_values_are_removed() {
        let values = WeakValueMap::default();
        let live_value = values.get_or_insert_with(0, || "first");
        for key in 1..100_000 {
            values.get_or_insert_with(key, || "temporary");
        }
        assert!(values.0.lock().capacity() < 16);
        assert_eq!(values.get_or_insert_with(0, || "second"), live_value);
    }
}
