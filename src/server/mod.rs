//! The running broker, from binding its listeners to its shutdown.
//!
//! `handle` is the public API. It runs an `instance` on a thread and a Tokio runtime of its own,
//! so that blocking work never reaches the caller's runtime, and no task outlives the broker.

mod error;
mod handle;
mod instance;
mod listeners;
mod message;
mod publisher;
pub(crate) mod reaper;
pub(crate) mod recovery;
pub(crate) mod shutdown;
mod subscription;
pub(crate) mod timers;

#[cfg(test)]
mod tests;

pub use error::{Error, PublishError, SubscriptionError};
pub use handle::{Builder, Server};
pub use instance::check_files;
pub use listeners::DEFAULT_PORT;
pub use message::{Message, QoS, Sender};
pub use publisher::Publisher;
pub use subscription::Subscription;
