//! The format of the store. Every later release must read it: nothing here may
//! change without a new [`VERSION`].
//!
//! Format 2 adds a last field to [`Session`] and to [`Will`], which is left out
//! when it is empty. Format 3 adds one to [`Session`] and to [`Totals`] in the
//! same way, and its times are on the store's timeline instead of the wall clock.
//! A store without a [`ClockState`] has a timeline equal to the wall clock. So
//! each older row is a valid row of format 3, and an upgrade rewrites only the
//! version and the totals.
//!
//! The file is a redb database with one table, `weirmq`, from bytes to bytes.
//! One table, rather than one for each kind of row, keeps a small commit to few
//! pages. A row key is the byte of its [`RowKind`], then big-endian `u64`s, then an optional name.
//! The value is a record of `records.rs` in postcard, followed by the little-endian CRC-32 of the
//! row key and that record.
//!
//! | Kind | Row key | Record |
//! |---|---|---|
//! | 0 `Version` | | `u32` |
//! | 1 `Totals` | | [`Totals`] |
//! | 2 `Queue` | key | [`Queue`] |
//! | 3 `Inflight` | key | [`Inflight`] |
//! | 4 `Garbage` | queue id | `u64`: segments that end at or before this are to be deleted |
//! | 5 `Session` | key | [`Session`] |
//! | 6 `Will` | key | [`Will`] |
//! | 7 `Subscription` | key, filter | [`Options`] |
//! | 8 `Retained` | topic | [`Messages`] |
//! | 9 `Sent` | key, serial | [`Messages`], for an entry of the key's in-flight state |
//! | 10 `References` | payload id | `u64`: how many [`Body::Shared`] refer to it |
//! | 11 `Payload` | payload id | [`Frames`] |
//! | 12 `Segment` | queue id, number after its last message | [`Segment`] |
//!
//! Messages are stored as the MQTT PUBLISH packets in which they were received.

mod frames;
mod records;

use std::ops::{Deref, Range, RangeInclusive};
use std::time::Duration;

use redb::TableDefinition;
use smallvec::SmallVec;

pub use frames::{Frames, count_packets};
pub use records::*;

/// The name of the store file in the data directory.
pub const FILE_NAME: &str = "store.redb";

/// The format that is written.
pub const VERSION: u32 = 3;
/// The formats that are read.
pub const READABLE_VERSIONS: RangeInclusive<u32> = 1..=VERSION;

pub const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("weirmq");

/// The kinds that most commits change come first, to share a page.
#[derive(Clone, Copy, Debug)]
pub enum RowKind {
    Version = 0,
    Totals = 1,
    Queue = 2,
    Inflight = 3,
    Garbage = 4,
    Session = 5,
    Will = 6,
    Subscription = 7,
    Retained = 8,
    Sent = 9,
    References = 10,
    Payload = 11,
    Segment = 12,
}

impl RowKind {
    pub fn key(self) -> RowKey {
        RowKey(SmallVec::from([self as u8]))
    }

    pub fn key_for(self, number: u64) -> RowKey {
        self.key().with_number(number)
    }

    pub fn key_range(self) -> Range<RowKey> {
        self.key().key_range()
    }
}

/// A row's key, or a prefix of several keys.
#[derive(Clone, Debug)]
pub struct RowKey(SmallVec<u8, 32>);

impl RowKey {
    pub fn with_number(self, number: u64) -> Self {
        self.with_name(&number.to_be_bytes())
    }

    pub fn with_name(mut self, name: &[u8]) -> Self {
        self.0.extend_from_slice_copy(name);
        self
    }

    /// The keys that have this prefix.
    pub fn key_range(self) -> Range<Self> {
        let end = self.prefix_end();
        self..end
    }

    /// The first key after all keys that have this prefix.
    pub fn prefix_end(&self) -> Self {
        let mut bytes = self.0.clone();
        while let Some(last) = bytes.pop() {
            if let Some(next) = last.checked_add(1) {
                bytes.push(next);
                break;
            }
        }
        Self(bytes)
    }
}

impl Deref for RowKey {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// The keys of the segments of queue `id` that have a message with sequence number `seq` or later.
pub fn get_segment_range(id: u64, seq: u64) -> Range<RowKey> {
    RowKind::Segment.key_for(id).with_number(seq).prefix_end()
        ..RowKind::Segment.key_for(id).prefix_end()
}

pub fn to_millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// The bytes that a row of `len` bytes, including its key, adds to [`Totals::used`]. redb rounds a
/// large row up to a power of two of pages, and splits full pages of small rows, which leaves them
/// half empty.
pub fn estimate_footprint(len: usize) -> u64 {
    const PAGE: u64 = 4096;
    let len = len as u64 + 12;
    if len > PAGE / 2 {
        len.next_power_of_two()
    } else {
        len * 2
    }
}
