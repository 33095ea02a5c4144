//! The changes that callers submit, in the broker's in-memory types.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use crate::auth::{Identity, SessionKind};
use crate::config::Strategy;
use crate::mqtt::codec::{ClientId, PacketId, SessionExpiry, SubscriptionOptions};
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::TopicFilter;

/// Identifies a session, a shared group, or the will of a clean session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub(super) u64);

#[derive(Clone, Debug, PartialEq)]
pub struct SessionRecord {
    /// For a group, its whole filter: `$share/GROUP/FILTER`.
    pub client: ClientId,
    pub kind: SessionKind,
    pub identity: Identity,
    /// The strategy that the client requested.
    pub strategy: Option<Strategy>,
    pub expiry: SessionExpiry,
    /// `None` while the client is connected.
    pub disconnected_at: Option<Instant>,
    pub suspension: Option<Suspension>,
    /// Identifies the user's password hash. The password cannot be derived from it.
    pub password_fingerprint: Option<u64>,
}

impl SessionRecord {
    /// The record of an anonymous session that never expires.
    pub fn new(client: ClientId, kind: SessionKind) -> Self {
        Self {
            client,
            kind,
            identity: Identity::default(),
            strategy: None,
            expiry: SessionExpiry::NEVER,
            disconnected_at: None,
            suspension: None,
            password_fingerprint: None,
        }
    }
}

/// The state of a session whose user was removed from the password file.
#[derive(Clone, PartialEq)]
pub struct Suspension {
    /// When the user was removed.
    pub since: Instant,
    /// The text of the user's password hash at removal. It must never be logged.
    pub password_hash: Option<Box<str>>,
    /// Whether a message was not queued because of the suspension.
    pub has_skipped: bool,
}

impl fmt::Debug for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Suspension")
            .field("since", &self.since)
            .field("has_skipped", &self.has_skipped)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub struct WillRecord {
    pub client: ClientId,
    /// The identity whose permissions apply when the will is published.
    pub identity: Identity,
    /// One message.
    pub message: MessageChunk,
    /// The Will Delay Interval, in seconds.
    pub delay: u32,
}

/// A session's incomplete QoS 1 and QoS 2 exchanges.
#[derive(Clone, Debug, Default)]
pub struct InflightState {
    /// Sent, and awaiting PUBACK or PUBREC. Ordered by serial.
    pub sent: Vec<InflightMessage>,
    /// Awaiting PUBCOMP, in order of insertion.
    pub released: Vec<PacketId>,
    /// Received at QoS 2, and awaiting PUBREL.
    pub received: Vec<PacketId>,
}

#[derive(Clone, Debug)]
pub struct InflightMessage {
    /// Increases within a key. A serial always identifies the same message.
    pub serial: u64,
    /// `None` for a consumer that is not an MQTT session.
    pub id: Option<PacketId>,
    /// One message, or several in the in-flight state of a group.
    pub message: MessageChunk,
    /// The shared group that it came from.
    pub group: Option<Key>,
}

/// One change to an [`InflightState`]. Removing an absent entry has no effect. Adding a packet id
/// that is present moves it to the end of its list.
#[derive(Clone, Debug)]
pub enum InflightChange {
    /// Adds a message to `sent`, or replaces the entry that has its serial.
    Sent(InflightMessage),
    /// Removes the message with this serial from `sent`.
    Removed(u64),
    /// Adds a packet id to `released`.
    Released(PacketId),
    /// Removes a packet id from `released`.
    Completed(PacketId),
    /// Adds a packet id to `received`.
    Received(PacketId),
    /// Removes a packet id from `received`.
    ReceivedReleased(PacketId),
    /// Removes all packet ids from `received`.
    ReceivedCleared,
}

/// An ordered list of changes to one key's in-flight state.
#[derive(Clone, Debug, Default)]
pub struct InflightDelta(pub(super) Vec<InflightChange>);

impl InflightDelta {
    pub fn push(&mut self, change: InflightChange) {
        self.0.push(change);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<InflightChange> for InflightDelta {
    fn from_iter<I: IntoIterator<Item = InflightChange>>(changes: I) -> Self {
        Self(changes.into_iter().collect())
    }
}

/// The delta that adds every entry of the state.
impl From<InflightState> for InflightDelta {
    fn from(state: InflightState) -> Self {
        let sent = state.sent.into_iter().map(InflightChange::Sent);
        let released = state.released.into_iter().map(InflightChange::Released);
        let received = state.received.into_iter().map(InflightChange::Received);
        sent.chain(released).chain(received).collect()
    }
}

#[derive(Clone, Debug)]
pub enum Change {
    Session(Key, SessionRecord),
    /// Removes the key's session record, subscriptions, queue, in-flight state and will.
    End(Key),
    /// The key need not have a session.
    Will(Key, Option<WillRecord>),
    Subscription(Key, TopicFilter, Option<SubscriptionOptions>),
    /// Appends to the queue. The chunk's sequence numbers continue from the previous chunk, from
    /// the end of the recovered backlog, or from 1.
    Append(Key, MessageChunk),
    /// Removes the messages with a lower sequence number, which may fall inside a chunk. A value
    /// below an earlier one is ignored.
    Trim(Key, u64),
    Inflight(Key, InflightDelta),
    /// Sets or removes the retained message of a topic.
    Retained(Arc<[u8]>, Option<MessageChunk>),
}

impl Change {
    /// Estimates the memory that this change keeps allocated until it is committed.
    pub(super) fn estimated_bytes(&self) -> usize {
        /// With this overhead, about 30,000 minimal changes reach the congestion threshold.
        const OVERHEAD: usize = 256;
        let content = match self {
            Self::Append(_, chunk) | Self::Retained(_, Some(chunk)) => chunk.byte_count(),
            Self::Will(_, Some(will)) => will.message.byte_count(),
            Self::Subscription(_, filter, _) => filter.as_bytes().len(),
            // The frames are shared with the session.
            Self::Inflight(_, delta) => size_of_val(&*delta.0),
            _ => 0,
        };
        OVERHEAD + content
    }
}

/// An ordered list of changes that are committed atomically. Up to two need no heap allocation.
#[derive(Debug, Default)]
pub struct WriteBatch(pub(super) SmallVec<Change, 2>);

impl WriteBatch {
    pub fn push(&mut self, change: Change) {
        self.0.push(change);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Change> for WriteBatch {
    fn from(change: Change) -> Self {
        let mut batch = Self::default();
        batch.push(change);
        batch
    }
}

impl FromIterator<Change> for WriteBatch {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        Self(changes.into_iter().collect())
    }
}
