//! The errors of a connection's PROXY, TLS and WebSocket handshakes.

use std::io;

use super::{stream, tls};
use crate::protocol::CloseReason;
use crate::telemetry::stats::ConnectRefusalReason;

/// The reason that a connection failed before its MQTT handshake completed.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Closed(#[from] CloseReason),
    #[error("PROXY: {0}")]
    Proxy(&'static str),
    #[error("TLS: {0}")]
    Tls(String),
    #[error("WebSocket: {0}")]
    WebSocket(String),
}

impl HandshakeError {
    /// The metric label for this error, or `None` if the peer only closed the connection.
    pub fn to_refusal_reason(&self) -> Option<ConnectRefusalReason> {
        match self {
            Self::Closed(reason) => reason.to_refusal_reason(),
            _ => Some(ConnectRefusalReason::Transport),
        }
    }
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        tls::describe_error(&error).map_or_else(|| stream::to_close_reason(error).into(), Self::Tls)
    }
}
