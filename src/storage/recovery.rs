//! Reads the state that the broker needs at startup. For queued messages it reads only the range,
//! size and age. Corruption is an error, except in queued messages.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use super::change::{Change, InflightState, Key, SessionRecord, WillRecord, WriteBatch};
use super::clock::Clock;
use super::error::{EngineError, Result, catch_corruption_panic};
use super::format::{self, Options, Queue, RowKind, Segment, Session, Will, get_segment_range};
use super::rows::{Row, Rows};
use super::{convert, inflight, payloads};
use crate::auth::SessionKind;
use crate::memory::Budget;
use crate::mqtt::codec::SubscriptionOptions;
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::TopicFilter;

/// What the store held when it was opened, in the order of the keys.
#[derive(Debug, Default)]
pub struct RecoveredState {
    pub sessions: Vec<StoredSession>,
    pub wills: Vec<(Key, WillRecord)>,
}

#[derive(Debug)]
pub struct StoredSession {
    pub key: Key,
    pub record: SessionRecord,
    pub subscriptions: Vec<(TopicFilter, SubscriptionOptions)>,
    pub backlog: Backlog,
    pub inflight: InflightState,
    /// The number of in-flight messages not loaded, to save memory. None came from a group.
    pub unloaded_count: usize,
}

/// A summary of the messages in a key's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    /// Ends at the next sequence number to append, which is at least 1, even when empty.
    pub seqs: Range<u64>,
    pub bytes: u64,
    /// The time by which all messages have expired, or `None` if one never expires.
    pub expires_at: Option<Instant>,
    /// When the first message was received, if there is one and it is readable.
    pub oldest_received_at: Option<Instant>,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            seqs: 1..1,
            bytes: 0,
            expires_at: None,
            oldest_received_at: None,
        }
    }
}

impl Backlog {
    /// Leaves the receive time unset, because the queue row does not hold it.
    pub(super) fn from_queue(queue: &Queue, clock: &Clock) -> Self {
        let expires = (queue.non_expiring_end..queue.end).contains(&queue.first);
        Self {
            seqs: queue.first..queue.end,
            bytes: queue.end_offset.saturating_sub(queue.first_offset),
            expires_at: clock.to_instant(queue.expires_at).filter(|_| expires),
            oldest_received_at: None,
        }
    }
}

/// The memory budgets that recovered messages are charged to.
#[derive(Clone, Copy)]
pub struct Budgets<'a> {
    pub inflight: &'a Budget,
    pub state: &'a Budget,
}

/// Reads the stored state. Also returns the changes that delete the unreachable rows of keys that
/// have no session.
pub fn recover(
    rows: &impl Rows,
    budgets: Budgets,
    clock: &Clock,
    mut retained: impl FnMut(MessageChunk),
) -> Result<(RecoveredState, WriteBatch)> {
    let mut state = RecoveryState::default();
    rows.for_each::<EngineError>(RowKind::Session.key_range(), |row| {
        state.recovered.sessions.push(StoredSession {
            key: Key(row.key_number(0)?),
            record: row.decode::<Session>()?.restore(clock),
            subscriptions: Vec::new(),
            backlog: Backlog::default(),
            inflight: InflightState::default(),
            unloaded_count: 0,
        });
        Ok(())
    })?;
    state.attach_rows(rows, RowKind::Subscription, |session, row| {
        let options = row.decode::<Options>()?.restore()?;
        session
            .subscriptions
            .push((convert::parse_filter(row.key_suffix(1))?, options));
        Ok(())
    })?;
    state.attach_rows(rows, RowKind::Queue, |session, row| {
        let queue = row.decode()?;
        session.backlog = Backlog {
            oldest_received_at: read_oldest_time(rows, &queue, clock)?,
            ..Backlog::from_queue(&queue, clock)
        };
        Ok(())
    })?;
    state.attach_rows(rows, RowKind::Inflight, |session, row| {
        let mut record: format::Inflight = row.decode()?;
        let has_no_group_messages = session.record.kind != SessionKind::SharedGroup
            && record.sent.iter().all(|sent| sent.group.is_none());
        if has_no_group_messages && !budgets.inflight.is_below_low_watermark() {
            session.unloaded_count = std::mem::take(&mut record.sent).len();
        }
        session.inflight = record.restore(|serial| {
            inflight::load_message(rows, session.key, serial, budgets.inflight, clock)
        })?;
        Ok(())
    })?;
    rows.for_each::<EngineError>(RowKind::Will.key_range(), |row| {
        let will: Will = row.decode()?;
        let message = payloads::load(rows, &will.message, budgets.state, clock)?;
        state
            .recovered
            .wills
            .push((Key(row.key_number(0)?), will.restore(message)));
        Ok(())
    })?;
    rows.for_each(RowKind::Retained.key_range(), |row| {
        payloads::load(rows, &row.decode()?, budgets.state, clock).map(&mut retained)
    })?;
    Ok(state.finish())
}

/// Reads when the first live message of `queue` was received.
fn read_oldest_time(rows: &impl Rows, queue: &Queue, clock: &Clock) -> Result<Option<Instant>> {
    if queue.first >= queue.end {
        return Ok(None);
    }
    let find = |row: Row| {
        let Segment {
            mut seq, chunks, ..
        } = row.decode()?;
        let first = chunks.iter().find(|messages| {
            seq = seq.saturating_add(messages.count.into());
            seq > queue.first
        });
        Ok(first.map(|messages| clock.to_past_instant(messages.received_at)))
    };
    match catch_corruption_panic(|| rows.read_first(get_segment_range(queue.id, queue.first), find))
    {
        // The corruption is reported when these messages are paged in.
        Err(EngineError::Corrupt(_)) => Ok(None),
        result => result.map(Option::flatten),
    }
}

#[derive(Default)]
struct RecoveryState {
    recovered: RecoveredState,
    orphans: BTreeSet<Key>,
}

impl RecoveryState {
    /// Calls `add` for each row of `kind`, with the session that owns the row.
    fn attach_rows(
        &mut self,
        rows: &impl Rows,
        kind: RowKind,
        mut add: impl FnMut(&mut StoredSession, Row) -> Result<()>,
    ) -> Result<()> {
        let sessions = &mut self.recovered.sessions;
        rows.for_each(kind.key_range(), |row| {
            let key = Key(row.key_number(0)?);
            match sessions.binary_search_by_key(&key, |session| session.key) {
                Ok(index) => add(&mut sessions[index], row),
                Err(_) => {
                    self.orphans.insert(key);
                    // The checksum distinguishes an orphan from a row whose key is corrupt.
                    row.decode::<()>()
                }
            }
        })
    }

    fn finish(self) -> (RecoveredState, WriteBatch) {
        let ends = self.orphans.iter().map(|&key| Change::End(key));
        let wills = self.recovered.wills.iter();
        let preserved_wills = wills
            .filter(|(key, _)| self.orphans.contains(key))
            .map(|(key, will)| Change::Will(*key, Some(will.clone())));
        let cleanup = ends.chain(preserved_wills).collect();
        (self.recovered, cleanup)
    }
}
