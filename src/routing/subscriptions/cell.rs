//! The only mutable part of the CTrie: a pointer that is updated by compare-and-swap.
//!
//! shuttle does not instrument `arc-swap`, so in tests each access first yields to its scheduler.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

pub struct CasCell<T>(ArcSwap<T>);

impl<T> CasCell<T> {
    pub fn new(value: T) -> Self {
        Self(ArcSwap::from_pointee(value))
    }

    pub fn load(&self) -> Guard<Arc<T>> {
        #[cfg(test)]
        super::tests::scheduling_point();
        self.0.load()
    }

    /// Stores `new` if the cell still points to `expected`. The caller's reference prevents that
    /// address from being reused.
    pub fn compare_and_swap(&self, expected: &Arc<T>, new: T) -> bool {
        #[cfg(test)]
        super::tests::scheduling_point();
        Arc::ptr_eq(&self.0.compare_and_swap(expected, Arc::new(new)), expected)
    }
}
