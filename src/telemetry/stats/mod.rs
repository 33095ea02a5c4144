//! Counters since the broker started.
//!
//! Traffic is counted once per batch, in shards that are assigned to threads round-robin. A read
//! sums the shards.

mod reasons;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

pub use reasons::{ConnectRefusalReason, DisconnectReason, DropReason, Labelled};

const SHARD_COUNT: usize = 16;

/// A monotonic counter.
#[derive(Debug, Clone, Copy)]
pub enum Count {
    BytesReceived,
    PacketsReceived,
    MessagesReceived,
    MessageBytesReceived,
    BytesSent,
    PacketsSent,
    MessagesSent,
    MessageBytesSent,
    MessagesUnmatched,
    MessagesDenied,
    MessagesRefused,
    PacedMicros,
    Sockets,
    Logins,
    RetainedExpired,
    SessionsExpired,
}

#[derive(Debug, Clone, Default)]
pub struct Stats(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    shards: [Shard; SHARD_COUNT],
    disconnects: [AtomicU64; DisconnectReason::ALL.len()],
    refusals: [AtomicU64; ConnectRefusalReason::ALL.len()],
    connected: AtomicU64,
    peak_connected: AtomicU64,
}

/// Aligned to prevent false sharing.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Shard {
    counts: [AtomicU64; Count::SessionsExpired as usize + 1],
    drops: [AtomicU64; DropReason::ALL.len()],
}

impl Stats {
    #[inline]
    pub fn add(&self, count: Count, amount: usize) {
        if amount > 0 {
            self.shard().counts[count as usize].fetch_add(amount as u64, Relaxed);
        }
    }

    pub fn count_drops(&self, reason: DropReason, messages: usize) {
        self.shard().drops[reason as usize].fetch_add(messages as u64, Relaxed);
    }

    pub fn count_connect(&self) {
        self.add(Count::Logins, 1);
        let connected = self.0.connected.fetch_add(1, Relaxed) + 1;
        self.0.peak_connected.fetch_max(connected, Relaxed);
    }

    pub fn count_disconnect(&self, reason: DisconnectReason) {
        self.0.connected.fetch_sub(1, Relaxed);
        self.0.disconnects[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn count_refusal(&self, reason: ConnectRefusalReason) {
        self.0.refusals[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.sum(|shard| &shard.counts[count as usize])
    }

    pub fn drops(&self, reason: DropReason) -> u64 {
        self.sum(|shard| &shard.drops[reason as usize])
    }

    pub fn disconnects(&self, reason: DisconnectReason) -> u64 {
        self.0.disconnects[reason as usize].load(Relaxed)
    }

    pub fn refusals(&self, reason: ConnectRefusalReason) -> u64 {
        self.0.refusals[reason as usize].load(Relaxed)
    }

    /// The current and peak numbers of connected clients.
    pub fn connected(&self) -> (u64, u64) {
        (
            self.0.connected.load(Relaxed),
            self.0.peak_connected.load(Relaxed),
        )
    }

    fn sum(&self, counter: impl Fn(&Shard) -> &AtomicU64) -> u64 {
        let shards = self.0.shards.iter();
        shards.map(|shard| counter(shard).load(Relaxed)).sum()
    }

    #[inline]
    fn shard(&self) -> &Shard {
        static NEXT_THREAD_INDEX: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = NEXT_THREAD_INDEX.fetch_add(1, Relaxed) % SHARD_COUNT);
        &self.0.shards[INDEX.with(|&index| index)]
    }
}
