//! The tasks that wait for a commit.
//!
//! tokio's `watch` and `Notify` register a waiter only through a future that the waiter keeps, and
//! callers of `poll_committed` have only a waker.
//!
//! A waker keeps its task allocated even after the task has ended. To bound that memory while syncs
//! fail or hang, a new waiter wakes all others once per [`SWEEP_INTERVAL`], and only live tasks
//! register again. Wakers are returned so that they are woken with no lock held.

use std::task::Waker;
use std::time::{Duration, Instant};

use ahash::HashMap;

use super::interface::CommitSeq;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Waiters {
    /// Keyed by the waker's data and vtable addresses, so that each task has one entry.
    tasks: HashMap<(usize, usize), (CommitSeq, Waker)>,
    /// When the first task registered after the last sync or sweep.
    since: Option<Instant>,
}

impl Waiters {
    /// Registers `waker` for `commit_seq`, and returns the wakers that a sweep removed.
    pub fn add(&mut self, commit_seq: CommitSeq, waker: &Waker, now: Instant) -> Vec<Waker> {
        let task = (
            waker.data().addr(),
            std::ptr::from_ref(waker.vtable()).addr(),
        );
        if let Some((earliest, _)) = self.tasks.get_mut(&task) {
            *earliest = commit_seq.min(*earliest);
            return Vec::new();
        }
        let swept = match self.since {
            Some(since) if now >= since + SWEEP_INTERVAL => self.take(|_| true),
            _ => Vec::new(),
        };
        self.since.get_or_insert(now);
        self.tasks.insert(task, (commit_seq, waker.clone()));
        swept
    }

    /// Removes and returns the wakers whose sequence number satisfies `is_due`.
    pub fn take(&mut self, is_due: impl Fn(CommitSeq) -> bool) -> Vec<Waker> {
        self.since = None;
        let due = self
            .tasks
            .extract_if(|_, (commit_seq, _)| is_due(*commit_seq));
        due.map(|(_, (_, waker))| waker).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Task(AtomicBool);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    #[test]
    fn the_waiter_count_is_bounded_while_nothing_syncs() {
        let (mut waiters, start) = (Waiters::default(), Instant::now());
        let task = Arc::<Task>::default();
        let long_lived = Waker::from(task.clone());
        waiters.add(CommitSeq::OPENED, &long_lived, start);
        for step in 0..100 {
            let now = start + SWEEP_INTERVAL / 10 * step;
            let short_lived = Waker::from(Arc::<Task>::default());
            let swept = waiters.add(CommitSeq::OPENED, &short_lived, now);
            swept.into_iter().for_each(Waker::wake);
            if task.0.swap(false, Relaxed) {
                assert!(waiters.add(CommitSeq::OPENED, &long_lived, now).is_empty());
            }
            assert!(waiters.tasks.len() <= 11);
        }
        waiters.take(|_| true).into_iter().for_each(Waker::wake);
        assert!(task.0.load(Relaxed));
    }
}
