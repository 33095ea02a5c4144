//! The value types of a flow: queue items, their size, and a consumer's demand for them.

use std::collections::VecDeque;
use std::ops::{Add, AddAssign, Range, SubAssign};
use std::time::{Duration, Instant};

use super::replay::Replay;
use crate::config::Policy;
use crate::mqtt::message::MessageChunk;
use crate::storage::Backlog;
use crate::telemetry::stats::DropReason;

#[derive(Debug)]
pub enum Item {
    Chunk(MessageChunk),
    /// The position of a retained replay in the order. It does not count against the capacity.
    Replay(Box<Replay>),
    /// Messages that are only on disk. They do not count against the capacity.
    Stored(StoredRange),
}

impl Item {
    /// The sequence number of the item's first message in the stored queue.
    pub(super) fn seq(&self) -> Option<u64> {
        match self {
            Self::Chunk(chunk) => chunk.seq(),
            Self::Replay(_) => None,
            Self::Stored(range) => Some(range.seqs.start),
        }
    }

    pub(super) fn received(&self) -> Option<Instant> {
        match self {
            Self::Chunk(chunk) => Some(chunk.received()),
            Self::Replay(_) => None,
            Self::Stored(range) => range.received,
        }
    }

    pub(super) fn expires_at(&self) -> Option<Instant> {
        match self {
            Self::Chunk(chunk) => chunk.expires_at(),
            Self::Replay(_) => None,
            Self::Stored(range) => range.expires_at(),
        }
    }
}

/// The limits of one dequeue operation.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    /// The first message is dequeued even if it exceeds this limit.
    pub bytes: usize,
    pub messages: usize,
    /// The remaining send quota for QoS 1 and 2.
    pub send_quota: usize,
}

#[derive(Debug)]
pub enum Dequeued {
    Chunk(MessageChunk),
    /// A chunk that has not been checked against the current permissions.
    Unchecked(MessageChunk),
    Replay(Box<Replay>),
    /// The next message has QoS 1 or 2, and the send quota is zero.
    SendQuotaExhausted,
    /// The next message must be paged in from the store first.
    OnDisk,
    Empty,
}

/// What to do with the first messages of a flow.
pub struct Selection<T> {
    pub message_count: usize,
    /// The recipient of the messages, or the reason to drop them.
    pub target: Result<T, DropReason>,
}

impl Demand {
    /// Dequeues the first of `messages`, which are single retained messages, if the demand permits.
    pub fn dequeue_from(self, messages: &mut VecDeque<MessageChunk>) -> Dequeued {
        match messages.pop_front_if(|message| self.max_messages(message) > 0) {
            Some(message) => Dequeued::Unchecked(message),
            None if messages.is_empty() => Dequeued::Empty,
            None => Dequeued::SendQuotaExhausted,
        }
    }

    pub fn reduce_by(&mut self, dequeued: &MessageChunk) {
        self.bytes = self.bytes.saturating_sub(dequeued.byte_count());
        self.messages -= dequeued.message_count();
        if dequeued.qos().is_acknowledged() {
            self.send_quota -= dequeued.message_count();
        }
    }

    pub(super) fn max_messages(self, chunk: &MessageChunk) -> usize {
        if chunk.qos().is_acknowledged() {
            self.messages.min(self.send_quota)
        } else {
            self.messages
        }
    }
}

/// Consecutive queued messages that are only on disk.
#[derive(Debug, Clone)]
pub struct StoredRange {
    pub seqs: Range<u64>,
    pub bytes: usize,
    /// The receive time of the first message or, after a partial page-in, of its predecessor.
    pub received: Option<Instant>,
    /// The earliest and latest expiry time, if every message has one.
    pub expiry: Option<(Instant, Instant)>,
}

impl StoredRange {
    /// Returns the range of `chunk`, if the chunk is in the store.
    pub fn of(chunk: &MessageChunk) -> Option<Self> {
        let seq = chunk.seq()?;
        Some(Self {
            seqs: seq..seq + chunk.message_count() as u64,
            bytes: chunk.byte_count(),
            received: Some(chunk.received()),
            expiry: chunk.expires_at().map(|at| (at, at)),
        })
    }

    pub fn size(&self) -> QueueSize {
        QueueSize {
            bytes: self.bytes,
            messages: (self.seqs.end - self.seqs.start) as usize,
        }
    }

    pub fn expires_at(&self) -> Option<Instant> {
        self.expiry.map(|(_, last)| last)
    }

    /// Appends `next` if it is adjacent, and returns whether it did. A range is freed only when all
    /// of its messages have expired, so ranges with different expiry times are not merged unless
    /// `ignores_expiry` is set.
    pub fn try_merge(&mut self, next: &Self, ignores_expiry: bool, now: Instant) -> bool {
        let expiries = self.expiry.zip(next.expiry);
        let expiry = expiries.map(|(left, right)| (left.0.min(right.0), left.1.max(right.1)));
        let has_similar_expiry = match expiry {
            Some((first, last)) => {
                last - first
                    <= (last.saturating_duration_since(now) / 16).max(Duration::from_secs(1))
            }
            None => self.expiry == next.expiry,
        };
        let can_merge = self.seqs.end == next.seqs.start && (has_similar_expiry || ignores_expiry);
        if can_merge {
            (self.seqs.end, self.bytes, self.expiry) =
                (next.seqs.end, self.bytes + next.bytes, expiry);
        }
        can_merge
    }
}

impl From<&Backlog> for StoredRange {
    fn from(backlog: &Backlog) -> Self {
        Self {
            seqs: backlog.seqs.clone(),
            bytes: backlog.bytes as usize,
            received: backlog.oldest_received_at,
            expiry: backlog.expires_at.map(|at| (at, at)),
        }
    }
}

/// A quantity of messages, in both units that a policy can limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueSize {
    pub bytes: usize,
    pub messages: usize,
}

impl QueueSize {
    /// The memory that a chunk uses in addition to its frames. Counting it keeps a flow of very
    /// small chunks within its capacity.
    pub const CHUNK_OVERHEAD: Self = Self {
        bytes: MessageChunk::OVERHEAD,
        messages: 0,
    };

    pub fn of(chunk: &MessageChunk) -> Self {
        Self {
            bytes: chunk.byte_count(),
            messages: chunk.message_count(),
        }
    }

    pub fn capacity(policy: &Policy) -> Self {
        Self {
            bytes: policy.max_bytes,
            messages: policy.max_messages,
        }
    }

    pub fn exceeds(self, limit: Self) -> bool {
        self.bytes > limit.bytes || self.messages > limit.messages
    }

    pub fn half(self) -> Self {
        Self {
            bytes: self.bytes / 2,
            messages: self.messages / 2,
        }
    }

    pub fn min(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.min(other.bytes),
            messages: self.messages.min(other.messages),
        }
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            messages: self.messages.saturating_sub(other.messages),
        }
    }
}

impl Add for QueueSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            messages: self.messages + other.messages,
        }
    }
}

impl AddAssign for QueueSize {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for QueueSize {
    fn sub_assign(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.messages -= other.messages;
    }
}
