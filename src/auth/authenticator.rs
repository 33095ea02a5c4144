//! The [`Authenticator`] trait, with its input and its result.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use super::identity::{Origin, Peer};
use crate::config;
use crate::mqtt::codec::ClientId;

/// Decides which user, if any, a connecting client is.
///
/// The broker asks its authenticators in this order, until one does not return
/// [`Decision::Skip`]: the client certificate, the one given to
/// [`Builder::authenticator`](crate::Builder::authenticator), and the password file with the
/// configured user. A client that all of them skip is anonymous.
///
/// ```
/// use weirmq::{Authenticator, Credentials, Decision, User};
///
/// /// Admits every client of a Unix socket as the user `local`.
/// struct UnixSocketAuthenticator;
///
/// impl Authenticator for UnixSocketAuthenticator {
///     async fn authenticate(&self, credentials: &Credentials) -> Decision {
///         match credentials.peer_address() {
///             None => Decision::Allow(User::new("local")),
///             Some(_) => Decision::Skip,
///         }
///     }
/// }
/// ```
pub trait Authenticator: Send + Sync {
    /// Checks the `credentials` of one CONNECT packet.
    ///
    /// Calls run concurrently on the broker's Tokio runtime, so they must not block. The future
    /// is dropped if `limits.connect_timeout` expires or the broker stops. A panic counts as
    /// [`Decision::Unavailable`].
    fn authenticate(&self, credentials: &Credentials) -> impl Future<Output = Decision> + Send;
}

/// The result of [`Authenticator::authenticate`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Decision {
    /// Admits the client as this user, whatever user name its CONNECT packet has.
    Allow(User),
    /// Refuses the client with Bad User Name or Password.
    Deny,
    /// Refuses the client with Server Unavailable, because the credentials could not be checked.
    Unavailable,
    /// Leaves the decision to the next authenticator.
    Skip,
}

/// An authenticated user.
#[derive(Debug, Clone)]
pub struct User {
    pub(super) name: Arc<str>,
}

impl User {
    /// Creates a user whose `name` selects its ACL rules and owns its sessions. A client that is
    /// allowed with an empty `name`, or one over 65,535 bytes, is refused.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into() }
    }
}

/// What a client has presented in its CONNECT packet and its transport handshake.
pub struct Credentials {
    pub(crate) client_id: ClientId,
    pub(crate) username: Option<Arc<str>>,
    pub(crate) password: Box<[u8]>,
    pub(crate) origin: Origin,
}

impl Credentials {
    /// The Client Identifier, which the broker has assigned if the client sent none.
    pub fn client_id(&self) -> &str {
        self.client_id.as_str()
    }

    /// The User Name, unless it is absent or empty.
    pub fn username(&self) -> Option<&str> {
        self.username.as_deref().filter(|name| !name.is_empty())
    }

    /// The Password, unless it is absent or empty.
    pub fn password(&self) -> Option<&[u8]> {
        Some(&*self.password).filter(|password| !password.is_empty())
    }

    /// The client's address, from the PROXY header if there is one. `None` on a Unix socket.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        match self.origin.peer {
            Peer::Ip(address) => Some(address),
            Peer::Unix => None,
        }
    }

    /// The configuration of the listener that accepted the connection.
    pub fn listener(&self) -> &config::Listener {
        &self.origin.listener
    }
}

/// Omits the password.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("client_id", &self.client_id())
            .field("username", &self.username())
            .field("peer_address", &self.peer_address())
            .finish_non_exhaustive()
    }
}
