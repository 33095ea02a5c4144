//! The Session Expiry, Will Delay and requeue timers of offline sessions, ordered by deadline.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::flow::{SessionHandle, SubscriberId};

#[derive(Default)]
pub struct TimerQueue {
    timers: Mutex<BTreeMap<(Instant, SubscriberId), Arc<SessionHandle>>>,
    deadline_changed: Notify,
}

struct TimerWaker {
    queue: Arc<TimerQueue>,
    deadline: Instant,
    handle: Weak<SessionHandle>,
}

impl Wake for TimerWaker {
    fn wake(self: Arc<Self>) {
        if let Some(handle) = self.handle.upgrade() {
            self.queue.set(self.deadline, handle);
        }
    }
}

impl TimerQueue {
    pub(super) fn set(&self, deadline: Instant, handle: Arc<SessionHandle>) {
        let mut timers = self.timers.lock();
        if timers
            .keys()
            .next()
            .is_none_or(|&(first, _)| deadline < first)
        {
            self.deadline_changed.notify_one();
        }
        timers.insert((deadline, handle.id()), handle);
    }

    /// Creates a waker that sets a timer for `handle`, with the past deadline `deadline`.
    pub(super) fn create_waker(
        self: &Arc<Self>,
        deadline: Instant,
        handle: &Arc<SessionHandle>,
    ) -> Waker {
        Arc::new(TimerWaker {
            queue: self.clone(),
            deadline,
            handle: Arc::downgrade(handle),
        })
        .into()
    }

    pub(super) fn cancel(&self, deadline: Instant, handle: &SessionHandle) {
        self.timers.lock().remove(&(deadline, handle.id()));
    }

    pub fn next(&self) -> Option<Instant> {
        self.timers
            .lock()
            .keys()
            .next()
            .map(|&(deadline, _)| deadline)
    }

    /// Waits until [`next`](Self::next) may have become earlier.
    pub async fn wait_deadline_changed(&self) {
        self.deadline_changed.notified().await;
    }

    /// Removes the first timer if `is_due` accepts its deadline.
    pub fn pop(&self, is_due: impl FnOnce(Instant) -> bool) -> Option<Arc<SessionHandle>> {
        let mut timers = self.timers.lock();
        timers
            .first_entry()
            .filter(|first| is_due(first.key().0))
            .map(|first| first.remove())
    }
}
