//! The clock for connections, sessions and the store.
//!
//! It reads tokio's clock, so it agrees with timers, including in tests that pause time.

use std::time::Instant;

#[inline]
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
