//! Limits on the duration, memory and number of unauthenticated connections.
//!
//! At the count limit, the oldest pending connection is evicted. A legitimate client holds its
//! permit only briefly, so stalled connections cannot lock it out.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use crate::clock;
use crate::config::Limits;
use crate::memory::{Budget, Charge};
use crate::protocol::CloseReason;

/// The bytes per connection that are not charged to the memory budget. A typical handshake and
/// CONNECT are smaller, so the memory limit never refuses them.
const UNCHARGED_BYTES: usize = 8 * 1024;

/// Long enough for a client on a slow network to log in.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

pub const PENDING_LIMIT_EXCEEDED: CloseReason = CloseReason::Transport(
    "evicted as the oldest pending connection: limits.max_pending_connections or the open-file limit was reached",
);

/// The accept time, and a sequence number that breaks ties.
type PermitKey = (Instant, u64);

#[derive(Default)]
pub struct PendingConnections(Mutex<State>);

#[derive(Default)]
struct State {
    accepted_count: u64,
    /// Dropping a receiver revokes the corresponding permit.
    permits: BTreeMap<PermitKey, oneshot::Receiver<()>>,
}

/// One connection's entry in [`PendingConnections`], which is removed on drop.
pub struct HandshakePermit {
    pending: Arc<PendingConnections>,
    key: PermitKey,
    revocation: oneshot::Sender<()>,
    timeout: Duration,
    deadline: Instant,
    byte_counter: ByteCounter,
    charge: Charge,
}

/// An upper bound on the bytes that the broker buffers for a pending connection.
#[derive(Clone, Default)]
pub struct ByteCounter(Arc<AtomicUsize>);

impl PendingConnections {
    pub fn acquire_permit(self: &Arc<Self>, limits: &Limits, memory: &Budget) -> HandshakePermit {
        let (now, (revocation, receiver)) = (clock::now(), oneshot::channel());
        let mut state = self.0.lock();
        state.accepted_count += 1;
        let key = (now, state.accepted_count);
        state.permits.insert(key, receiver);
        while state.permits.len() > limits.max_pending_connections {
            state.permits.pop_first();
        }
        HandshakePermit {
            pending: self.clone(),
            key,
            revocation,
            timeout: limits.connect_timeout,
            deadline: now + limits.connect_timeout,
            byte_counter: ByteCounter::default(),
            charge: memory.charge(0),
        }
    }

    /// Evicts connections older than `STALL_TIMEOUT` to free file descriptors, which may be
    /// exhausted before `limits.max_pending_connections` is reached.
    pub fn evict_stalled(&self) {
        let permits = &mut self.0.lock().permits;
        while let Some(oldest) = permits.first_entry()
            && clock::now() - oldest.key().0 > STALL_TIMEOUT
        {
            oldest.remove();
        }
    }
}

impl HandshakePermit {
    pub fn byte_counter(&self) -> ByteCounter {
        self.byte_counter.clone()
    }

    /// Waits until the time, memory or count limit revokes the permit. It must be polled after the
    /// future that updates the byte counter, in the same task.
    pub async fn wait_revoked(&mut self) -> CloseReason {
        let memory_exceeded = poll_fn(|_| {
            let charged_bytes = self
                .byte_counter
                .0
                .load(Relaxed)
                .saturating_sub(UNCHARGED_BYTES);
            let has_grown = charged_bytes > self.charge.bytes();
            self.charge.resize(charged_bytes);
            match has_grown && self.charge.budget().is_limit_exceeded() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        });
        tokio::select! {
            () = memory_exceeded => CloseReason::HandshakeMemory,
            () = self.revocation.closed() => PENDING_LIMIT_EXCEEDED,
            () = sleep_until(self.deadline.into()) => CloseReason::ConnectTimeout(self.timeout),
        }
    }

    /// Releases the memory charge, and waits until the permit is evicted. The caller must have
    /// dropped its input buffers.
    pub async fn wait_evicted(&mut self) {
        self.charge.resize(0);
        self.revocation.closed().await;
    }
}

impl Drop for HandshakePermit {
    fn drop(&mut self) {
        self.pending.0.lock().permits.remove(&self.key);
    }
}

impl ByteCounter {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    pub fn raise_to(&self, bytes: usize) {
        self.0.fetch_max(bytes, Relaxed);
    }
}
