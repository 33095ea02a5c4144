//! Each client's bounded outbound queue, and the strategy that applies when it is full.
//!
//! Publishers push message chunks, and the client's task dequeues them as its socket and its send
//! quota allow. [`Flow`] is that logic without a lock, a clock or logging. [`SessionHandle`]
//! adds the lock, the wake-ups and the logging, and is the only way to change a flow. [`Pacer`] is the publisher's side: it waits for the
//! flows that require it.
//!
//! Every pushed message is dequeued, queued or counted in [`Flow::stats`], and dequeued messages
//! keep their order. `docs/backpressure.md` describes the strategies.

mod buffer;
mod client;
mod conflated;
mod consumer;
mod durable_consumer;
mod handle;
mod item;
mod journal;
mod logging;
mod pacing;
mod queue;
mod replay;
mod state;
mod stats;
mod strategy;
mod suspension;

pub use client::{ClientInfo, DisconnectInfo, SubscriberId};
pub use consumer::{ConsumerReadiness, Eviction};
pub use durable_consumer::{DeliveryTag, DurableConsumer};
pub use handle::{Pacer, SessionHandle};
pub use item::{Demand, Dequeued, Selection};
pub use replay::{Replay, ReplayScope};
pub use state::{Condition, Flow};

pub use crate::telemetry::stats::DropReason;

#[cfg(test)]
mod tests;
