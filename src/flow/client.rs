//! The client metadata that other tasks can read without locking the session.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::auth::Peer;
use crate::mqtt::codec::Version;
use crate::telemetry::stats::DisconnectReason;

/// Identifies a subscriber. Values are unique within the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriberId(u64);

impl SubscriberId {
    pub fn allocate() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(NEXT_ID.fetch_add(1, Relaxed))
    }
}

#[derive(Debug, Clone, Default)]
pub struct ClientInfo {
    /// The current or last connection, or `None` if there has been none since the broker started.
    pub connection: Option<(Peer, Version, Instant)>,
    pub last_disconnect: Option<Box<DisconnectInfo>>,
}

/// How the last connection ended.
#[derive(Debug, Clone)]
pub struct DisconnectInfo {
    pub reason_code: DisconnectReason,
    pub reason: Box<str>,
    pub is_routine: bool,
    pub disconnected_at: Instant,
}

impl DisconnectInfo {
    pub fn new(
        reason_code: DisconnectReason,
        reason: String,
        is_routine: bool,
        now: Instant,
    ) -> Self {
        Self {
            reason_code,
            reason: reason.into(),
            is_routine,
            disconnected_at: now,
        }
    }
}
