//! The dequeue, drop and overflow counters of a flow.

use std::mem;
use std::time::{Duration, Instant};

use crate::telemetry::stats::{DropReason, Labelled, Stats};

/// The minimum interval between two periodic log entries about the drops of one flow.
const DROP_LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The counters of one flow. Drops are also added to the broker's counters.
#[derive(Debug)]
pub struct QueueStats {
    pub dequeued_count: u64,
    /// Allocated at the first drop, because most flows never drop a message.
    drops: Option<Box<DropCounts>>,
    /// The number of times that the client was disconnected because its flow was full.
    pub overflow_count: u32,
    broker_stats: Stats,
}

#[derive(Debug, Default)]
struct DropCounts {
    totals: [u64; DropReason::ALL.len()],
    unlogged: [u64; DropReason::ALL.len()],
    next_log_at: Option<Instant>,
}

impl QueueStats {
    pub(super) fn new(stats: &Stats) -> Self {
        Self {
            dequeued_count: 0,
            drops: None,
            overflow_count: 0,
            broker_stats: stats.clone(),
        }
    }

    pub fn dropped(&self, reason: DropReason) -> u64 {
        (self.drops.as_ref()).map_or(0, |drops| drops.totals[reason as usize])
    }

    /// The number of dropped messages, excluding those that the ACL denied.
    pub fn total_dropped(&self) -> u64 {
        let total: u64 = self.drops.iter().flat_map(|drops| drops.totals).sum();
        total - self.dropped(DropReason::Denied)
    }

    /// The number of messages dropped by a lossy strategy or by the backlog limit.
    pub(super) fn dropped_by_policy(&self) -> u64 {
        self.dropped(DropReason::Full)
            + self.dropped(DropReason::Superseded)
            + self.dropped(DropReason::BacklogLimit)
    }

    /// Returns whether unlogged drops are to be logged at `now`, and if so starts the next
    /// interval. The first drops for a reason do not wait for that.
    pub(super) fn claim_log_interval(&mut self, now: Instant) -> bool {
        let Some(drops) = &mut self.drops else {
            return false;
        };
        let has_interval_ended = drops.next_log_at.is_none_or(|at| at <= now);
        let is_due = (drops.unlogged.iter().zip(&drops.totals))
            .any(|(unlogged, total)| *unlogged > 0 && (has_interval_ended || unlogged == total));
        if is_due {
            drops.next_log_at = Some(now + DROP_LOG_INTERVAL);
        }
        is_due
    }

    /// Calls `log` with each reason that has unlogged drops, and their count.
    pub(super) fn take_unlogged(&mut self, mut log: impl FnMut(DropReason, u64)) {
        if let Some(drops) = &mut self.drops {
            for (&reason, count) in DropReason::ALL.iter().zip(mem::take(&mut drops.unlogged)) {
                if count > 0 {
                    log(reason, count);
                }
            }
        }
    }

    pub(super) fn count_drops(&mut self, reason: DropReason, message_count: usize) {
        if message_count > 0 {
            let drops = self.drops.get_or_insert_default();
            drops.totals[reason as usize] += message_count as u64;
            drops.unlogged[reason as usize] += message_count as u64;
            self.broker_stats.count_drops(reason, message_count);
        }
    }
}
