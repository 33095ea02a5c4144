//! Listeners, outbound connections, and the task that drives one
//! [`Connection`](crate::protocol::Connection) on each socket.
//!
//! An idle connection owns no buffers. It borrows thread-local buffers for one poll, and keeps only
//! incomplete input and unsent output.

mod buffered;
mod connection;
mod error;
mod handshake;
pub mod health_probe;
mod layers;
mod lifecycle;
mod listener;
mod login;
mod outbound;
mod pending;
#[cfg(test)]
pub mod pipe;
mod preamble;
mod reader;
mod send_log;
mod socket;
mod stream;
mod tcp;
pub mod tls;
mod websocket;
mod writer;

pub use lifecycle::{Lifecycle, Phase, ShutdownGuard};
pub use listener::Listener;
pub use outbound::{ConnectError, OutboundConnection};
#[cfg(any(test, fuzzing))]
pub use websocket::Decoder;
