//! A queued replay of retained messages.
//!
//! A replay copies nothing in advance, so its memory use is independent of the number of matches.
//! It yields the values as of the subscription and skips newer ones, which follow it in the flow as
//! live messages.

use std::ops::Range;

use crate::mqtt::codec::QoS;
use crate::mqtt::topic::TopicFilter;

/// Which values a replay sends, by the QoS of their delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplayScope {
    All,
    Acknowledged,
    Unacknowledged,
}

impl ReplayScope {
    pub fn includes(self, qos: QoS) -> bool {
        match self {
            Self::All => true,
            Self::Acknowledged => qos.is_acknowledged(),
            Self::Unacknowledged => !qos.is_acknowledged(),
        }
    }
}

#[derive(Debug)]
pub struct Replay {
    pub scope: ReplayScope,
    filter: TopicFilter,
    pub cursor: ReplayCursor,
}

/// A position in the retained messages, which only their index interprets.
#[derive(Debug)]
pub struct ReplayCursor {
    /// Values with a greater version are skipped.
    pub version: u64,
    /// The shards still to scan, and the next topic in the first of them.
    pub shards: Range<usize>,
    pub next_topic: Vec<u8>,
}

impl Replay {
    pub fn new(filter: TopicFilter, shards: Range<usize>, version: u64) -> Self {
        Self {
            scope: ReplayScope::All,
            filter,
            cursor: ReplayCursor {
                version,
                shards,
                next_topic: Vec::new(),
            },
        }
    }

    pub fn filter(&self) -> &TopicFilter {
        &self.filter
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.filter.as_bytes().len()
    }

    pub fn is_finished(&self) -> bool {
        self.cursor.shards.is_empty()
    }
}
