//! Why a connection ends, as a log message, an MQTT 5 reason code and a metric label.

use std::io;
use std::time::Duration;

use crate::auth::Rejection;
use crate::flow::Eviction;
use crate::mqtt::codec::{EncoderConfig, Output, ProtocolError, Reason, ServerPacket};
use crate::mqtt::message::QuotaError;
use crate::session::{AcquireError, SessionFull, UnreadableInflight};
use crate::telemetry::stats::{ConnectRefusalReason, DisconnectReason};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CloseReason {
    #[error("the client sent DISCONNECT")]
    Disconnect,
    #[error("the client closed the connection without DISCONNECT")]
    ClosedByPeer,
    #[error("network error: {0}")]
    Io(io::ErrorKind),
    /// An error below MQTT: in a PROXY header, TLS or a WebSocket.
    #[error("{0}")]
    Transport(&'static str),
    #[error("too many logins are waiting to be checked within limits.connect_timeout")]
    LoginTimeout,
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("max_connections of the client's [[limits.rule]] is reached (limit {0})")]
    Quota(usize),
    /// The remote of a bridge has refused a message, which is resent on the next connection.
    #[error("the remote can't take a message for now")]
    Postponed,
    #[error("keep-alive timeout (limit {0:?})")]
    KeepAlive(Duration),
    #[error("the broker is stopping")]
    Shutdown,
    #[error(transparent)]
    Evicted(#[from] Eviction),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("the message can't be kept: {0}")]
    QuotaExceeded(#[from] QuotaError),
    #[error(transparent)]
    SessionFull(#[from] SessionFull),
    #[error("limits.max_connections is reached (limit {0})")]
    TooManyConnections(usize),
    #[error("too many large handshakes or CONNECT packets are unfinished")]
    HandshakeMemory,
    #[error("no CONNECT within limits.connect_timeout (limit {0:?})")]
    ConnectTimeout(Duration),
    #[error("CONNECT needs a client id")]
    NoClientId,
    #[error("CONNECT names an authentication method, and none is offered")]
    AuthenticationMethod,
    #[error("weirmq-backpressure must be buffer, drop, latest or error")]
    UnknownStrategy,
    #[error(transparent)]
    Unreadable(#[from] UnreadableInflight),
    #[error("internal error: the connection's task panicked; this is a bug in weirmq")]
    Panic,
}

impl CloseReason {
    /// Whether the close is expected in normal operation, and so is logged at INFO.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::Disconnect
                | Self::ClosedByPeer
                | Self::Io(_)
                | Self::Shutdown
                | Self::Evicted(Eviction::TakenOver)
        )
    }

    /// The reason code to send, or `None` if the peer cannot receive one.
    pub fn code(self) -> Option<Reason> {
        Some(match self {
            Self::Disconnect
            | Self::ClosedByPeer
            | Self::Io(_)
            | Self::Transport(_)
            | Self::ConnectTimeout(_) => return None,
            Self::LoginTimeout | Self::Unreadable(_) => Reason::ServerUnavailable,
            Self::Panic => Reason::UnspecifiedError,
            Self::Rejected(Rejection::Credentials) => Reason::BadUserNameOrPassword,
            Self::Rejected(Rejection::Unavailable) => Reason::ServerUnavailable,
            Self::Rejected(_) => Reason::NotAuthorized,
            Self::KeepAlive(_) => Reason::KeepAliveTimeout,
            Self::Shutdown => Reason::ServerShuttingDown,
            Self::Evicted(Eviction::TakenOver) => Reason::SessionTakenOver,
            Self::Evicted(Eviction::Operator | Eviction::Reconfigured) => {
                Reason::AdministrativeAction
            }
            Self::Evicted(Eviction::SlowConsumer | Eviction::Memory)
            | Self::QuotaExceeded(_)
            | Self::SessionFull(_)
            | Self::HandshakeMemory
            | Self::Quota(_)
            | Self::Postponed
            | Self::TooManyConnections(_) => Reason::QuotaExceeded,
            Self::Protocol(error) => error.reason(),
            Self::NoClientId => Reason::ClientIdNotValid,
            Self::AuthenticationMethod => Reason::BadAuthenticationMethod,
            Self::UnknownStrategy => Reason::ImplementationSpecific,
        })
    }

    /// The metric label for a client that was connected.
    pub fn to_disconnect_reason(self) -> DisconnectReason {
        match self {
            Self::Disconnect => DisconnectReason::Disconnect,
            Self::ClosedByPeer => DisconnectReason::ClosedByPeer,
            Self::Io(_) | Self::Transport(_) => DisconnectReason::Network,
            Self::KeepAlive(_) => DisconnectReason::KeepAlive,
            Self::Shutdown => DisconnectReason::Shutdown,
            Self::Evicted(Eviction::TakenOver) => DisconnectReason::TakenOver,
            Self::Evicted(Eviction::SlowConsumer) => DisconnectReason::SlowConsumer,
            Self::Evicted(Eviction::Memory) => DisconnectReason::Memory,
            Self::Evicted(Eviction::Operator | Eviction::Reconfigured) => {
                DisconnectReason::Operator
            }
            Self::Rejected(_) => DisconnectReason::Revoked,
            Self::QuotaExceeded(_) | Self::Postponed => DisconnectReason::Limit,
            Self::Panic => DisconnectReason::InternalError,
            _ => DisconnectReason::Protocol,
        }
    }

    /// The metric label for a refused CONNECT, or `None` if the client closed the connection.
    pub fn to_refusal_reason(self) -> Option<ConnectRefusalReason> {
        Some(match self {
            _ if self.is_routine() => return None,
            Self::Rejected(Rejection::Anonymous) => ConnectRefusalReason::Anonymous,
            Self::Rejected(Rejection::NotOwner) => ConnectRefusalReason::NotOwner,
            Self::Rejected(Rejection::Unavailable) => ConnectRefusalReason::Timeout,
            Self::Rejected(_) => ConnectRefusalReason::Credentials,
            Self::Quota(_) => ConnectRefusalReason::Quota,
            Self::ConnectTimeout(_) | Self::LoginTimeout | Self::Unreadable(_) => {
                ConnectRefusalReason::Timeout
            }
            Self::Transport(_) => ConnectRefusalReason::Transport,
            _ if self.code() == Some(Reason::QuotaExceeded) => ConnectRefusalReason::Limit,
            _ => ConnectRefusalReason::Protocol,
        })
    }

    /// Writes a CONNACK that refuses the connection, if the protocol version has a code for it.
    pub fn refuse(self, encoder: EncoderConfig, out: &mut Output) {
        let code = match self.code() {
            Some(Reason::ServerShuttingDown) => Reason::ServerUnavailable,
            Some(code) => code,
            None => return,
        };
        out.write_server_packet(encoder, ServerPacket::Refused(code, &self.to_string()));
    }
}

impl From<io::Error> for CloseReason {
    fn from(error: io::Error) -> Self {
        Self::Io(error.kind())
    }
}

impl From<AcquireError> for CloseReason {
    fn from(error: AcquireError) -> Self {
        match error {
            AcquireError::NotOwner => Rejection::NotOwner.into(),
            AcquireError::Full(limit) => limit.into(),
            AcquireError::Unreadable(error) => error.into(),
        }
    }
}
