//! Session state (section 4.1), and the life cycle of all sessions.
//!
//! A [`Session`] has one owner at a time: the holder of its [`SessionGuard`], or the
//! [`SessionManager`] while it is offline. Other tasks share only its handle.

mod commands;
mod ended;
mod export;
mod filter_shapes;
mod id_set;
mod inflight;
mod manager;
mod outbound;
mod owner;
mod persistence;
mod registry;
mod replays;
mod state;
mod subscriptions;
mod timers;
mod will;

pub use commands::SessionCommand;
pub use export::{Export, report_unforwardable};
pub use inflight::Inflight;
pub use manager::{AcquireError, SessionClaim, SessionGuard, SessionManager, SessionStart};
pub use outbound::{DrainOutput, Drained, SendLimits, SentBatch};
pub use persistence::UnreadableInflight;
pub use state::{ConnectOptions, Session};
pub use subscriptions::SessionFull;
pub use will::Will;
