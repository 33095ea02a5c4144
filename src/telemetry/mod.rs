//! The broker's log and counters.

pub mod logging;
pub(crate) mod stats;
