//! The MQTT protocol on one connection, from an accepted CONNECT to its close.
//!
//! A [`Connection`] has no socket and reads no clock. Its inputs are bytes and the current time,
//! and its outputs are bytes, the next deadline and finally a [`CloseReason`].

mod aliases;
mod auth_state;
mod bridge_client;
mod claim;
mod commit_barrier;
mod connection;
mod deferred;
mod inbound;
mod keep_alive;
mod reason;
mod request;
mod step;
mod subscribe;

pub use self::bridge_client::{
    BridgeParameters, Import, RemoteSessionState, build_bridge_subscription,
};
pub use self::connection::{Connection, WriteReport};
pub use self::reason::CloseReason;
pub use self::request::{AuthenticatedConnect, ConnectRequest};
