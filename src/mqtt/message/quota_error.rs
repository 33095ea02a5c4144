//! The error for data that exceeds a quota.

use crate::memory::Budget;

/// The limit that prevents the broker from retaining or persisting a message or a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum QuotaError {
    #[error("limits.max_retained_messages is reached (limit {limit})")]
    Messages { limit: usize },
    #[error("limits.max_retained_bytes is reached (limit {limit}, needed {needed})")]
    Bytes { limit: usize, needed: usize },
    #[error("limits.max_state_memory is reached (limit {limit}, needed {needed})")]
    Memory { limit: usize, needed: usize },
    #[error("the store is full or failing: see storage.max_bytes and storage.min_free_disk")]
    Store,
}

impl QuotaError {
    /// Checks that `bytes` more fit in `state_memory`.
    pub fn check_memory(state_memory: &Budget, bytes: usize) -> Result<(), Self> {
        if state_memory.has_capacity(bytes) {
            return Ok(());
        }
        Err(Self::Memory {
            limit: state_memory.limit(),
            needed: state_memory.used() + bytes,
        })
    }
}
