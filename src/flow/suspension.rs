//! The flow of a session whose user has been removed, or of a group with only such members.
//!
//! A suspended flow keeps its messages and queues no new one. Once it has skipped a QoS 1 or 2
//! message it has a gap, and its session can never be resumed.

use super::journal::Journal;
use crate::storage::{SessionRecord, Suspension};

pub struct Suspended {
    state: Suspension,
    /// The rest of the session's record, if the store has one. A publisher that causes the first
    /// skip saves that under the flow's lock, before its message is acknowledged.
    record: Option<SessionRecord>,
}

impl Suspended {
    pub fn new(state: Suspension) -> Self {
        Self {
            state,
            record: None,
        }
    }

    pub fn state(&self) -> &Suspension {
        &self.state
    }

    pub fn save_record(&mut self, record: SessionRecord, journal: &Journal) {
        let suspension = Some(self.state.clone());
        let suspended_record = SessionRecord {
            suspension,
            ..record.clone()
        };
        journal.save_session_record(suspended_record);
        self.record = Some(record);
    }

    pub fn mark_skipped(&mut self, journal: Option<&Journal>) {
        if !std::mem::replace(&mut self.state.has_skipped, true)
            && let Some((record, journal)) = self.record.take().zip(journal)
        {
            self.save_record(record, journal);
        }
    }

    /// Returns and clears `has_skipped`. A group propagates each skip to its members.
    pub fn take_skipped(&mut self) -> bool {
        std::mem::take(&mut self.state.has_skipped)
    }
}
