//! A client's transport origin and its authenticated identity.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::config;
use crate::mqtt::topic;

/// The remote end of a connection. Behind a proxy, this is the proxy's client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Ip(SocketAddr),
    Unix,
}

/// The certificate chain that a client has presented.
pub trait ClientCertificate: fmt::Debug + Send + Sync {
    /// Checks the chain against the current CAs and revocation lists of its listener.
    fn verify_chain(&self) -> Result<(), ChainError>;
}

/// Why a chain that passed its handshake is no longer accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChainError {
    Revoked,
    Untrusted,
}

/// What the transport handshake has established about a client.
#[derive(Debug, Clone)]
pub struct Origin {
    pub peer: Peer,
    pub listener: Arc<config::Listener>,
    /// The name in its certificate, on a listener with `certificate_as_username`.
    pub certified_name: Option<Arc<str>>,
    /// The certificate itself, on a listener with `client_ca`.
    pub certificate: Option<Arc<dyn ClientCertificate>>,
}

/// How a user name was authenticated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AuthMethod {
    /// The client is anonymous, whatever user name it has sent.
    #[default]
    None,
    Password,
    Certificate,
    /// The authenticator of the application that embeds the broker.
    Custom,
}

/// What consumes the messages of a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    Client,
    SharedGroup,
    /// One of this broker's bridges.
    Bridge,
    /// A subscriber inside this process, which is never stored.
    Local,
}

/// The owner of a session.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    pub username: Option<Arc<str>>,
    pub auth_method: AuthMethod,
}

impl Identity {
    /// The user name, if it is authenticated.
    pub fn user(&self) -> Option<&str> {
        self.username
            .as_deref()
            .filter(|_| self.auth_method != AuthMethod::None)
    }

    /// The authenticated user name, truncated for the log.
    pub fn for_log(&self) -> Option<&str> {
        self.user().map(topic::truncate_for_log)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix => f.write_str("unix"),
        }
    }
}
