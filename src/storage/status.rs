//! The store's status, for metrics and health checks.
//!
//! The store's threads update it and any thread may read it. The lock is a leaf and is never held
//! during I/O, so the status is available while they are stalled.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{array, mem};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::space::Usage;

/// A thread that spends longer than this on one iteration is reported as failing.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Bucket bounds in seconds, from an NVMe drive to an SD card during garbage collection.
const BUCKET_BOUNDS: [f64; 14] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0,
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// The size of the live data.
    pub used_bytes: u64,
    /// The limit on live data, or `u64::MAX` if no limit is known.
    pub capacity_bytes: u64,
    /// The disk space allocated to the file, or 0 if the file system does not report it.
    pub file_bytes: u64,
    /// New data is refused, because the store is at capacity or writes fail.
    pub is_full: bool,
    /// Writes or reads fail, or a thread of the store has stalled or panicked.
    pub is_failing: bool,
    /// The duration of each commit, including its sync, since the store was opened.
    pub sync_time: Histogram,
}

/// A cumulative histogram of durations in seconds, as in Prometheus.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Histogram {
    /// Pairs of an inclusive upper bound and a cumulative count. `count` is the `+Inf` bucket.
    pub buckets: [(f64, u64); BUCKET_BOUNDS.len()],
    pub sum: f64,
    pub count: u64,
}

/// The counters behind a [`Histogram`]. prometheus-client's histogram cannot replace them, because
/// it does not expose the bucket counts that the admin API returns.
#[derive(Default)]
struct AtomicHistogram {
    /// Not cumulative, so that a concurrent read is still consistent.
    counts: [AtomicU64; BUCKET_BOUNDS.len() + 1],
    sum_nanos: AtomicU64,
}

impl AtomicHistogram {
    fn observe(&self, duration: Duration) {
        let bucket = BUCKET_BOUNDS.partition_point(|&bound| bound < duration.as_secs_f64());
        self.counts[bucket].fetch_add(1, Relaxed);
        self.sum_nanos
            .fetch_add(duration.as_nanos() as u64, Relaxed);
    }

    fn snapshot(&self) -> Histogram {
        let mut count = 0;
        let buckets = array::from_fn(|bucket| {
            count += self.counts[bucket].load(Relaxed);
            (BUCKET_BOUNDS[bucket], count)
        });
        Histogram {
            buckets,
            sum: Duration::from_nanos(self.sum_nanos.load(Relaxed)).as_secs_f64(),
            count: count + self.counts[BUCKET_BOUNDS.len()].load(Relaxed),
        }
    }
}

#[derive(Default)]
pub struct Monitor {
    is_full: AtomicBool,
    has_panicked: AtomicBool,
    state: Mutex<State>,
    sync_time: AtomicHistogram,
}

#[derive(Default)]
struct State {
    usage: Usage,
    /// Indexed by [`Worker`].
    health: [Health; 2],
}

/// A thread of the store.
#[derive(Clone, Copy)]
pub enum Worker {
    Writer,
    Reader,
}

#[derive(Default)]
struct Health {
    is_failing: bool,
    busy_since: Option<Instant>,
}

impl Monitor {
    pub fn get_status(&self, now: Instant) -> Status {
        let state = self.state.lock();
        let is_stalled = |since| now.saturating_duration_since(since) > STALL_TIMEOUT;
        let is_failing =
            |health: &Health| health.is_failing || health.busy_since.is_some_and(is_stalled);
        Status {
            used_bytes: state.usage.used,
            capacity_bytes: state.usage.capacity,
            file_bytes: state.usage.file,
            is_full: self.is_full(),
            is_failing: self.has_panicked.load(Relaxed) || state.health.iter().any(is_failing),
            sync_time: self.sync_time.snapshot(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed) || self.has_panicked.load(Relaxed)
    }

    pub fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, Relaxed);
    }

    pub fn set_usage(&self, usage: Usage) {
        self.state.lock().usage = usage;
    }

    /// Reports the store as full and failing from now on.
    pub fn set_panicked(&self) {
        self.has_panicked.store(true, Relaxed);
    }

    /// Returns the previous value.
    pub fn set_failing(&self, worker: Worker, is_failing: bool) -> bool {
        mem::replace(
            &mut self.state.lock().health[worker as usize].is_failing,
            is_failing,
        )
    }

    pub fn set_busy(&self, worker: Worker, since: Option<Instant>) {
        self.state.lock().health[worker as usize].busy_since = since;
    }

    pub fn record_commit_time(&self, duration: Duration) {
        self.sync_time.observe(duration);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_writer_is_failing_until_its_iteration_ends() {
        let (monitor, start) = (Monitor::default(), Instant::now());
        let is_failing_after = |time| monitor.get_status(start + time).is_failing;
        monitor.set_busy(Worker::Writer, Some(start));
        assert!(!is_failing_after(STALL_TIMEOUT) && is_failing_after(2 * STALL_TIMEOUT));
        monitor.set_busy(Worker::Writer, None);
        assert!(!is_failing_after(2 * STALL_TIMEOUT));
    }

    #[test]
    fn bucket_counts_are_cumulative() {
        let counters = AtomicHistogram::default();
        for millis in [500, 1000, 60_000] {
            counters.observe(Duration::from_millis(millis));
        }
        let histogram = counters.snapshot();
        let top = [(0.25, 0), (0.5, 1), (1.0, 2), (2.5, 2), (10.0, 2)];
        assert!(histogram.buckets.ends_with(&top));
        assert_eq!((histogram.sum, histogram.count), (61.5, 3));
    }
}
