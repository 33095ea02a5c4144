//! The QoS 0 messages that a connection has encoded and its peer's TCP has not acknowledged.
//!
//! The kernel takes megabytes for a client that has stopped reading, and no MQTT packet
//! acknowledges them. This log maps positions in the socket's byte stream to messages, so that
//! those count as lag, and as lost if the connection ends. It exists only while it has entries.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::session::SentBatch;

/// How often the kernel is asked for the acknowledged position.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Younger messages are in transit, and not stuck.
const MIN_STUCK_AGE: Duration = Duration::from_secs(1);

/// An entry takes in later batches for this long, or for a sixteenth of the oldest entry's age if
/// that is longer. So the entry count grows with the logarithm of the lag.
const MIN_ENTRY_SPAN: Duration = Duration::from_millis(100);

pub struct SendLog {
    entries: VecDeque<Entry>,
    next_check_at: Instant,
    stuck_lag_start: Option<Instant>,
    /// Whether the output that holds the last batch has yet to be flushed.
    is_flushing: bool,
}

struct Entry {
    /// The messages' positions in the byte stream.
    range: Range<u64>,
    batch: SentBatch,
    first_sent_at: Instant,
    /// Until when later batches are merged into this entry.
    open_until: Instant,
}

impl SendLog {
    pub fn new(now: Instant) -> Self {
        Self {
            entries: VecDeque::new(),
            next_check_at: now + CHECK_INTERVAL,
            stuck_lag_start: None,
            is_flushing: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn next_check_at(&self) -> Instant {
        self.next_check_at
    }

    /// When the oldest message in this log was sent.
    pub fn get_first_sent_at(&self) -> Option<Instant> {
        self.entries.front().map(|first| first.first_sent_at)
    }

    /// The lag start of the oldest message that the last check found stuck.
    pub fn stuck_lag_start(&self) -> Option<Instant> {
        self.stuck_lag_start
    }

    /// Records `batch`, which takes `byte_count` bytes from `position` on, or from the end of the
    /// previous batch if that was never written.
    #[inline]
    pub fn record_batch(
        &mut self,
        batch: SentBatch,
        position: u64,
        byte_count: usize,
        now: Instant,
    ) {
        let start = (self.entries.back()).map_or(position, |last| last.range.end.max(position));
        let end = start + byte_count as u64;
        self.is_flushing = true;
        if let Some(last) = self.entries.back_mut().filter(|last| now < last.open_until) {
            last.range.end = end;
            return last.batch.merge(batch);
        }
        let age = (self.entries.front()).map_or(Duration::ZERO, |first| now - first.open_until);
        self.entries.push_back(Entry {
            range: start..end,
            first_sent_at: now,
            batch,
            open_until: now + MIN_ENTRY_SPAN.max(age / 16),
        });
    }

    /// Notes a write up to `position`. TLS and WebSocket framing add to the last batch until its
    /// output `is_flushed`.
    #[inline]
    pub fn record_write(&mut self, position: u64, is_flushed: bool) {
        if let Some(last) = self.entries.back_mut().filter(|_| self.is_flushing) {
            last.range.end = last.range.end.max(position);
        }
        self.is_flushing &= !is_flushed;
    }

    /// Removes the entries that end at or before `acknowledged_position`.
    pub fn check_progress(&mut self, acknowledged_position: u64, now: Instant) {
        let is_acknowledged = |entry: &mut Entry| entry.range.end <= acknowledged_position;
        while self.entries.pop_front_if(is_acknowledged).is_some() {}
        let stuck = (self.entries.front()).filter(|first| first.open_until + MIN_STUCK_AGE <= now);
        self.stuck_lag_start = stuck.map(|first| first.batch.lag_start);
        self.next_check_at = now + CHECK_INTERVAL;
    }

    /// Counts the messages that end after `acknowledged_position`. Within the entry that holds
    /// that position, the messages are taken to be of equal size.
    pub fn count_unacknowledged(&self, acknowledged_position: u64) -> usize {
        let count_in_entry = |Entry { range, batch, .. }: &Entry| {
            let length = (range.end - range.start).max(1);
            let unacknowledged = range.end.saturating_sub(acknowledged_position).min(length);
            (batch.message_count as u128 * u128::from(unacknowledged)).div_ceil(length.into())
        };
        self.entries.iter().map(count_in_entry).sum::<u128>() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records `batch_count` batches of 10 messages in 1,000 bytes, one each `interval`.
    fn build_log(start: Instant, batch_count: u32, interval: Duration) -> SendLog {
        let mut log = SendLog::new(start);
        for index in 0..batch_count {
            let now = start + interval * index;
            let batch = SentBatch {
                message_count: 10,
                lag_start: now,
            };
            log.record_batch(batch, u64::from(index) * 1000, 1000, now);
        }
        log
    }

    #[test]
    fn a_message_is_unacknowledged_until_its_last_byte_is_acknowledged() {
        let log = build_log(Instant::now(), 3, Duration::from_secs(1));
        let counts = [0, 999, 1000, 1550, 3000].map(|position| log.count_unacknowledged(position));
        assert_eq!(counts, [30, 21, 20, 15, 0]);
    }

    #[test]
    fn only_messages_that_are_no_longer_in_transit_are_lag() {
        let start = Instant::now();
        let mut log = build_log(start, 3, Duration::from_secs(1));
        let now = start + Duration::from_millis(2500);
        log.check_progress(1000, now);
        assert_eq!(log.stuck_lag_start(), Some(start + Duration::from_secs(1)));
        log.check_progress(2000, now);
        assert_eq!((log.stuck_lag_start(), log.is_empty()), (None, false));
        log.check_progress(3000, now);
        assert!(log.is_empty());
    }

    #[test]
    fn writes_after_a_batch_is_flushed_do_not_extend_it() {
        let mut log = build_log(Instant::now(), 1, Duration::ZERO);
        log.record_write(600, false);
        log.record_write(1100, true);
        log.record_write(50_000, false);
        assert_eq!(
            [1000, 1100].map(|position| log.count_unacknowledged(position)),
            [1, 0]
        );
    }

    #[test]
    fn a_day_of_stuck_batches_takes_few_entries() {
        let log = build_log(Instant::now(), 864_000, Duration::from_millis(100));
        assert!(log.entries.len() < 256, "{}", log.entries.len());
        assert_eq!(log.count_unacknowledged(0), 8_640_000);
    }
}
