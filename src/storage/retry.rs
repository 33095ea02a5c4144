//! The exponential backoff of a failing read or commit.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::clock;

const MAX_DELAY: Duration = Duration::from_secs(2);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(MAX_DELAY)
    .without_max_times();

pub struct Retry {
    pub deadline: Instant,
    backoff: ExponentialBackoff,
}

impl Retry {
    /// Schedules the next attempt. `previous` is `None` after the first failure.
    pub fn schedule_next(previous: Option<Self>) -> Self {
        let mut backoff = previous.map_or_else(|| BACKOFF.build(), |retry| retry.backoff);
        let deadline = clock::now() + backoff.next().unwrap_or(MAX_DELAY);
        Self { deadline, backoff }
    }
}
