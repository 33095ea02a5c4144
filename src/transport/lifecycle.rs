//! Signals the shutdown phases to connections, and tracks when they have stopped.

use std::sync::Arc;

use tokio::sync::watch;

use super::pending::PendingConnections;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Connections publish their Will Messages and accept no more PUBLISH packets.
    Stopping,
    /// Nothing more will be published: a connection closes once it is drained.
    Draining,
    /// The shutdown timeout has expired.
    Closing,
}

/// The server's handle. Each connection holds one receiver of each channel.
pub struct Lifecycle {
    phase: watch::Sender<Phase>,
    publishing: watch::Sender<()>,
    /// Each other strong reference represents an authenticated client.
    admitted: Arc<()>,
    pending_connections: Arc<PendingConnections>,
}

/// A connection's handle, which delays shutdown until it is dropped.
pub struct ShutdownGuard {
    changes: watch::Receiver<Phase>,
    phase: Phase,
    publishing: Option<watch::Receiver<()>>,
    admitted: Option<Arc<()>>,
}

impl Lifecycle {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            phase: watch::Sender::new(Phase::Serving),
            publishing: watch::Sender::new(()),
            admitted: Arc::default(),
            pending_connections: Arc::default(),
        })
    }

    /// Sets the phase. Connections observe it on their next poll; the caller must wake them.
    pub fn set_phase(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub async fn wait_publishing_stopped(&self) {
        self.publishing.closed().await;
    }

    pub async fn wait_connections_closed(&self) {
        self.phase.closed().await;
    }

    pub(super) fn pending_connections(&self) -> &Arc<PendingConnections> {
        &self.pending_connections
    }

    /// Counts the connection as authenticated, unless the connection limit is reached.
    pub(super) fn admit(&self, guard: &mut ShutdownGuard, max_count: usize) -> bool {
        let reference = self.admitted.clone();
        guard.admitted = (Arc::strong_count(&reference) - 1 <= max_count).then_some(reference);
        guard.admitted.is_some()
    }

    pub fn create_shutdown_guard(&self) -> ShutdownGuard {
        let mut changes = self.phase.subscribe();
        changes.mark_changed();
        ShutdownGuard {
            changes,
            phase: Phase::Serving,
            publishing: Some(self.publishing.subscribe()),
            admitted: None,
        }
    }
}

impl ShutdownGuard {
    /// The current phase. It writes to shared memory only if the phase has changed.
    pub fn phase(&mut self) -> Phase {
        if self.changes.has_changed().unwrap_or(true) {
            self.phase = *self.changes.borrow_and_update();
        }
        self.phase
    }

    pub async fn wait_for_shutdown(&mut self) {
        self.wait_for_phase(Phase::Stopping).await;
    }

    /// Waits until the phase is `earliest` or a later one.
    pub async fn wait_for_phase(&mut self, earliest: Phase) {
        let _ = self.changes.wait_for(|&phase| phase >= earliest).await;
        self.changes.mark_changed();
    }

    pub fn is_publishing(&self) -> bool {
        self.publishing.is_some()
    }

    pub fn stop_publishing(&mut self) {
        self.publishing = None;
    }
}
