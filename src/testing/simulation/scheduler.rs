//! Runs tasks in an order that the seed chooses.
//!
//! The choice depends on the set of woken tasks and not on their wake order, so hash map iteration
//! order cannot affect a run. The runtime provides only the clock, which advances to the next timer
//! when no task is ready.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use tokio::task::coop::unconstrained;

use super::rng::{choose, one_in};
use crate::clock;

/// More steps than this at one virtual instant mean that a task is in a busy loop.
const MAX_STEPS_PER_INSTANT: usize = 200_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The run ends when this task does.
    Scenario,
    Client,
    /// A background task, which ends when the broker starts to shut down.
    Background,
    /// A task that ends with the broker's process.
    Broker,
}

#[derive(Default)]
pub struct Scheduler {
    /// All tasks except the running one.
    tasks: RefCell<Vec<Task>>,
    runtime: Arc<AtomicWaker>,
}

struct Task {
    role: Role,
    future: Pin<Box<dyn Future<Output = ()>>>,
    signal: Arc<Signal>,
}

struct Signal {
    is_woken: AtomicBool,
    runtime: Arc<AtomicWaker>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
        self.runtime.wake();
    }
}

impl Scheduler {
    pub fn spawn(&self, role: Role, future: impl Future<Output = ()> + 'static) {
        self.tasks.borrow_mut().push(Task {
            role,
            future: Box::pin(future),
            signal: Arc::new(Signal {
                is_woken: AtomicBool::new(true),
                runtime: self.runtime.clone(),
            }),
        });
    }

    pub fn kill(&self, should_kill: impl Fn(Role) -> bool) {
        self.tasks
            .borrow_mut()
            .retain(|task| !should_kill(task.role));
    }

    /// Runs until the scenario's task ends.
    pub async fn run(&self, after_step: impl Fn()) {
        let (mut instant, mut steps) = (clock::now(), 0);
        let run = poll_fn(|cx| {
            self.runtime.register(cx.waker());
            if clock::now() > instant {
                (instant, steps) = (clock::now(), 0);
            }
            while let Some(mut task) = self.take_woken() {
                steps += 1;
                assert!(
                    steps < MAX_STEPS_PER_INSTANT,
                    "busy loop: {steps} steps at one instant"
                );
                let waker = Waker::from(task.signal.clone());
                match task.future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(()) if task.role == Role::Scenario => return Poll::Ready(()),
                    Poll::Ready(()) => drop(task),
                    Poll::Pending => self.tasks.borrow_mut().push(task),
                }
                after_step();
                // Only the runtime wakes a task that has yielded.
                if one_in(4) {
                    cx.waker().wake_by_ref();
                    break;
                }
            }
            Poll::Pending
        });
        unconstrained(run).await;
        self.kill(|_| true);
    }

    fn take_woken(&self) -> Option<Task> {
        let mut tasks = self.tasks.borrow_mut();
        let is_woken = |&index: &usize| tasks[index].signal.is_woken.load(Relaxed);
        let woken: Vec<_> = (0..tasks.len()).filter(is_woken).collect();
        let task = tasks.swap_remove((!woken.is_empty()).then(|| choose(&woken))?);
        task.signal.is_woken.store(false, Relaxed);
        Some(task)
    }
}
