//! Persistence for sessions, their queues, wills and retained messages.
//!
//! The broker uses the [`Storage`] trait, whose guarantees are in `interface`. [`Store`] implements
//! it with a redb file, and never modifies a file that it cannot open.
//!
//! A change goes from `store` through the `write_queue` to the `writer`, which merges it into a
//! `batch`. The `engine` uses `commit` to write that as `rows`, in the layout of `format`, to the
//! `disk`. `recovery` reads the rows back at startup, and the `reader` later uses `page` and
//! `inflight`.

mod batch;
mod change;
mod clock;
mod commit;
mod convert;
mod data_directory;
mod database;
mod disk;
mod engine;
mod error;
mod format;
mod inflight;
mod interface;
mod newest_time;
pub mod offline;
mod page;
mod payloads;
mod pending_inflight;
mod permissions;
mod reader;
mod recovery;
mod retry;
mod rows;
#[cfg(test)]
pub mod simulated;
mod space;
mod status;
mod store;
mod system_clock;
mod transaction;
mod waiters;
mod write_queue;
mod writer;

pub use change::{
    Change, InflightChange, InflightDelta, InflightMessage, InflightState, Key, SessionRecord,
    Suspension, WillRecord, WriteBatch,
};
pub use error::Error;
pub use interface::{CommitSeq, Page, Storage};
pub use recovery::{Backlog, RecoveredState, StoredSession};
pub use status::Status;
pub use store::Store;
pub use transaction::Transaction;

#[cfg(test)]
mod tests;
