//! A limit on bytes, shared between threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

/// A shared byte limit, and the total of the [`Charge`]s against it.
#[derive(Debug, Clone)]
pub struct Budget(Arc<BudgetState>);

#[derive(Debug)]
struct BudgetState {
    limit: AtomicUsize,
    used: AtomicUsize,
    limit_exceeded: Notify,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(BudgetState {
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
            limit_exceeded: Notify::new(),
        }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: usize) {
        self.0.limit.store(limit, Relaxed);
        self.0.limit_exceeded.notify_waiters();
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    pub fn is_limit_exceeded(&self) -> bool {
        self.used() > self.limit()
    }

    /// Whether usage is below both a quarter of the limit and 16 MiB, so that optional buffering is
    /// allowed.
    pub fn is_below_low_watermark(&self) -> bool {
        self.used() < (self.limit() / 4).min(16 << 20)
    }

    /// Whether `bytes` more would fit. Concurrent callers may exceed the limit by one request each.
    pub fn has_capacity(&self, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.limit()
    }

    /// Charges `bytes`, even if that exceeds the limit.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge {
            budget: self.clone(),
            bytes: 0,
        };
        charge.resize(bytes);
        charge
    }

    /// Waits until more than the limit is in use.
    pub async fn wait_limit_exceeded(&self) {
        // The future is created before the check, so that no notification is lost between the two.
        while let notified = self.0.limit_exceeded.notified()
            && !self.is_limit_exceeded()
        {
            notified.await;
        }
    }
}

/// Bytes counted against a [`Budget`] until this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Changes the amount. An unchanged amount touches no shared memory.
    pub fn resize(&mut self, bytes: usize) {
        let state = &self.budget.0;
        if bytes > self.bytes {
            let increase = bytes - self.bytes;
            if state.used.fetch_add(increase, Relaxed) + increase > self.budget.limit() {
                state.limit_exceeded.notify_waiters();
            }
        } else if bytes < self.bytes {
            state.used.fetch_sub(self.bytes - bytes, Relaxed);
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_counts_until_it_is_dropped() {
        let budget = Budget::new(100);
        let mut charge = budget.charge(60);
        assert!(budget.has_capacity(40) && !budget.has_capacity(41));
        charge.resize(101);
        assert!(budget.is_limit_exceeded());
        drop(charge);
        assert_eq!(budget.used(), 0);
    }
}
