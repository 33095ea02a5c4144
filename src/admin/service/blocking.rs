//! Runs work on blocking threads, with an optional concurrency limit.
//!
//! Blocking work continues after its caller is cancelled, so the connection limit does not bound
//! it. A caller therefore acquires a permit first, and starts nothing if it is cancelled earlier.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

/// Runs `work` on a blocking thread, and propagates its panic.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => std::future::pending().await, // The runtime is shutting down.
    }
}

/// Limits the number of concurrent calls. Clones share the limit.
#[derive(Clone)]
pub struct BlockingLimiter(Arc<Semaphore>);

impl BlockingLimiter {
    pub fn new(max_concurrency: usize) -> Self {
        Self(Arc::new(Semaphore::new(max_concurrency)))
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.0.clone().acquire_owned().await;
        run_blocking(move || {
            let _permit = permit;
            work()
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn cancelled_work_keeps_its_permit_and_a_cancelled_waiter_starts_no_work() {
        let limiter = BlockingLimiter::new(1);
        let ((finish, finish_signal), (start, started)) = (mpsc::channel::<()>(), mpsc::channel());
        assert!(
            limiter
                .run(move || finish_signal.recv())
                .now_or_never()
                .is_none()
        );
        assert!(limiter.run(move || start.send(())).now_or_never().is_none());
        assert!(started.recv().is_err());
        drop(finish);
        assert_eq!(limiter.run(|| 7).await, 7);
    }
}
