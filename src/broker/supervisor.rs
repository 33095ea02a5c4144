//! Stops the broker when a task that it depends on has failed.
//!
//! A broker without one of its background tasks, or with a session that a panic has left
//! locked, would look healthy and be wrong. A restart recovers from the store.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::SetOnce;

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the {task} task has failed, so the broker stops; this is a bug in weirmq")]
pub struct TaskFailure {
    pub task: &'static str,
}

#[derive(Default)]
pub struct Supervisor {
    first_failure: SetOnce<TaskFailure>,
}

impl Supervisor {
    /// Runs `work`. If it panics, reports that as a failure of `task` and returns `None`.
    pub fn catch_panic<F: Future>(
        &self,
        task: &'static str,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> {
        let result = AssertUnwindSafe(work).catch_unwind();
        result.map(move |result| result.inspect_err(|_| self.report_failure(task)).ok())
    }

    pub fn report_failure(&self, task: &'static str) {
        let _ = self.first_failure.set(TaskFailure { task });
    }

    pub async fn wait_for_failure(&self) -> TaskFailure {
        *self.first_failure.wait().await
    }
}
