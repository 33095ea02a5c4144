//! The Keep Alive timer of one connection (section 3.1.2.10).

use std::time::{Duration, Instant};

pub struct KeepAlive {
    /// One and a half Keep Alive periods [MQTT-3.1.2-24], or `None` if the timer is disabled.
    timeout: Option<Duration>,
    last_activity: Instant,
}

impl KeepAlive {
    pub fn new(period_seconds: u16, now: Instant) -> Self {
        let period = Duration::from_secs(period_seconds.into());
        Self {
            timeout: (!period.is_zero()).then(|| period * 3 / 2),
            last_activity: now,
        }
    }

    pub fn reset(&mut self, now: Instant) {
        self.last_activity = now;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timeout.map(|timeout| self.last_activity + timeout)
    }

    /// Returns the timeout if it has passed at `now`.
    pub fn get_expired_timeout(&self, now: Instant) -> Option<Duration> {
        self.timeout
            .filter(|&timeout| self.last_activity + timeout <= now)
    }
}
