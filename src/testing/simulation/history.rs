//! The events that the clients observed. It has no access to the broker's internal state.
//!
//! A client knows only that the broker processed a packet between its sending and its response, so
//! both times are recorded.

use std::collections::BTreeMap;

/// A logical timestamp, which totally orders all events.
pub type Tick = u64;

/// A message's index in [`History::messages`], which is also in its payload.
pub type MessageNumber = usize;

#[derive(Default)]
pub struct History {
    pub messages: Vec<Published>,
    pub sessions: Vec<Session>,
    pub crash_count: usize,
    /// When a broker with no store last started.
    pub state_lost_at: Tick,
    /// The wills that the broker is required to publish.
    wills: BTreeMap<MessageNumber, Will>,
    now: Tick,
}

#[derive(Debug)]
pub struct Published {
    /// The only client that publishes on `topic`.
    pub publisher: usize,
    pub topic: String,
    pub kind: MessageKind,
    pub qos: u8,
    /// When it was first sent.
    pub sent: Tick,
    pub was_resent: bool,
    pub outcome: Option<PublishOutcome>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageKind {
    Live,
    Retained,
    /// It has no payload, so its deliveries are not recorded.
    Deletion,
    /// A message for the shared group.
    Shared,
    Will,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PublishOutcome {
    /// For QoS 0, this is when a later PINGREQ got its response.
    Accepted(Tick),
    Refused,
}

/// A session, starting at the CONNACK that created it.
pub struct Session {
    pub client: usize,
    pub is_persistent: bool,
    pub subscriptions: Vec<Subscription>,
    pub connections: Vec<Connection>,
}

pub struct Subscription {
    pub filter: &'static str,
    pub requested_at: Tick,
    pub granted_at: Option<Tick>,
    /// When UNSUBSCRIBE was sent.
    pub unsubscribed_at: Option<Tick>,
}

pub struct Connection {
    pub accepted: Tick,
    /// The broker's crash count when the connection was opened.
    pub crash_count: usize,
    pub is_open: bool,
    /// The messages that reached the application, after QoS 2 deduplication.
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug, Clone, Copy)]
pub struct Delivery {
    pub number: MessageNumber,
    pub qos: u8,
    pub is_replayed: bool,
    pub at: Tick,
}

#[derive(Default)]
struct Will {
    is_stored: bool,
    is_due: bool,
}

impl Published {
    pub fn accepted_at(&self) -> Option<Tick> {
        match self.outcome? {
            PublishOutcome::Accepted(at) => Some(at),
            PublishOutcome::Refused => None,
        }
    }
}

impl Session {
    pub fn is_connected(&self) -> bool {
        self.connections.last().is_some_and(|last| last.is_open)
    }

    pub fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.connections
            .iter()
            .flat_map(|connection| &connection.deliveries)
    }
}

impl History {
    pub fn now(&self) -> Tick {
        self.now
    }

    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    pub fn record_publish(
        &mut self,
        publisher: usize,
        topic: String,
        kind: MessageKind,
        qos: u8,
    ) -> MessageNumber {
        let (number, sent) = (self.messages.len(), self.tick());
        self.messages.push(Published {
            publisher,
            topic,
            kind,
            qos,
            sent,
            was_resent: false,
            outcome: None,
        });
        if kind == MessageKind::Will {
            self.wills.insert(number, Will::default());
        }
        number
    }

    pub fn record_acceptance(&mut self, number: MessageNumber) {
        self.messages[number].outcome = Some(PublishOutcome::Accepted(self.tick()));
    }

    /// Records that the will's connection was accepted, and ended without DISCONNECT.
    pub fn mark_will_due(&mut self, will: MessageNumber) {
        self.wills.entry(will).and_modify(|will| will.is_due = true);
    }

    /// Records a crash, which may lose the wills of recent connections.
    pub fn record_crash(&mut self) {
        self.crash_count += 1;
        self.wills.retain(|_, will| will.is_stored);
    }

    /// Records the end of a recovery phase, by which the broker has stored every will and published
    /// those that are due.
    pub fn record_recovery(&mut self) {
        let now = self.tick();
        self.wills.retain(|&number, will| {
            will.is_stored = true;
            self.messages[number].outcome = will.is_due.then_some(PublishOutcome::Accepted(now));
            !will.is_due
        });
    }
}
