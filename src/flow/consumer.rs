//! The state of the task that dequeues from a flow: its connection, its eviction and its lag.
//!
//! A consumer's lag is the age of its oldest undelivered message. That includes messages that
//! have left the flow: those in flight, and QoS 0 messages in the socket.

use std::time::{Duration, Instant};

/// A consumer is lagging once a message has been undelivered for this long during one connection.
const MAX_HEALTHY_LAG: Duration = Duration::from_secs(5);

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum ConsumerState {
    Connected(ConsumerReadiness),
    #[default]
    Offline,
    /// The session has ended, and no message is queued. This state is final.
    Ended,
}

/// Whether a connected consumer can write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConsumerReadiness {
    /// The consumer has demand, and a push wakes it.
    Ready,
    /// The socket or the in-flight window is full, and wakes the consumer when it has capacity.
    Blocked,
}

/// The reason for which another task disconnects a client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Eviction {
    #[error("slow consumer: its flow reached backpressure.max_bytes or max_messages")]
    SlowConsumer,
    #[error(
        "memory limit exceeded: this client used the most memory when limits.max_memory was reached"
    )]
    Memory,
    #[error("taken over by a new connection with the same client id")]
    TakenOver,
    #[error("disconnected by an operator")]
    Operator,
    #[error("the settings of this connection have changed")]
    Reconfigured,
}

impl ConsumerState {
    pub fn readiness(self) -> Option<ConsumerReadiness> {
        match self {
            Self::Connected(readiness) => Some(readiness),
            Self::Offline | Self::Ended => None,
        }
    }

    pub fn is_connected(self) -> bool {
        self.readiness().is_some()
    }

    pub fn has_demand(self) -> bool {
        self == Self::Connected(ConsumerReadiness::Ready)
    }
}

#[derive(Debug, Default)]
pub struct Consumer {
    state: ConsumerState,
    /// Whether the session outlives its connection.
    is_persistent: bool,
    eviction: Option<Eviction>,
    has_excessive_lag: bool,
    /// The receive time of the oldest message that has left the flow and is undelivered.
    oldest_sent: Option<Instant>,
    dequeued_since_report: usize,
}

impl Consumer {
    pub fn state(&self) -> ConsumerState {
        self.state
    }

    pub fn is_persistent(&self) -> bool {
        self.is_persistent
    }

    pub fn set_persistent(&mut self) {
        self.is_persistent = true;
    }

    pub fn connect(&mut self, is_persistent: bool) {
        self.state = ConsumerState::Connected(ConsumerReadiness::Ready);
        self.is_persistent = is_persistent;
        self.eviction = None;
        self.has_excessive_lag = false;
    }

    pub fn disconnect(&mut self) {
        self.state = ConsumerState::Offline;
    }

    pub fn end(&mut self) {
        self.state = ConsumerState::Ended;
        self.oldest_sent = None;
    }

    pub fn count_dequeued(&mut self, message_count: usize) {
        self.dequeued_since_report += message_count;
    }

    /// Sets the readiness, and returns the number of messages dequeued since the last report.
    pub fn report_readiness(&mut self, readiness: ConsumerReadiness) -> usize {
        self.state = ConsumerState::Connected(readiness);
        std::mem::take(&mut self.dequeued_since_report)
    }

    pub fn eviction(&self) -> Option<Eviction> {
        self.eviction
    }

    /// Records `eviction`, unless an earlier one is pending.
    pub fn request_eviction(&mut self, eviction: Eviction) {
        self.eviction.get_or_insert(eviction);
    }

    pub fn take_eviction(&mut self) -> Option<Eviction> {
        self.eviction.take()
    }

    pub fn oldest_sent(&self) -> Option<Instant> {
        self.oldest_sent
    }

    pub fn set_oldest_sent(&mut self, received: Option<Instant>) {
        self.oldest_sent = received;
    }

    pub fn has_excessive_lag(&self) -> bool {
        self.has_excessive_lag
    }

    /// Compares `undelivered_since` with the threshold. An excessive lag must fall to half of
    /// that, so that a consumer near the threshold does not change state at every update.
    pub fn update_lag(&mut self, undelivered_since: Option<Instant>, now: Instant) {
        let threshold = MAX_HEALTHY_LAG / if self.has_excessive_lag { 2 } else { 1 };
        self.has_excessive_lag = undelivered_since.is_some_and(|since| since + threshold <= now);
    }
}
