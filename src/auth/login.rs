//! The result of authentication, kept with its connection so that a reload can check it again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::authenticator::{Credentials, User};
use super::identity::{AuthMethod, ChainError, ClientCertificate, Identity, Peer};
use crate::config;
use crate::mqtt::topic::truncate_for_log;

pub struct Login {
    pub identity: Identity,
    pub peer: Peer,
    /// `None` for a bridge.
    listener: Option<Arc<config::Listener>>,
    /// Kept because a new hash does not show whether the password has changed.
    password: Box<[u8]>,
    certificate: Option<Arc<dyn ClientCertificate>>,
    is_revoked: AtomicBool,
}

/// Why a client is refused, or is disconnected after a reload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("CONNECT has no user name, and allow_anonymous is false for this listener")]
    Anonymous,
    #[error("bad user name or password")]
    Credentials,
    #[error("the authenticator could not check the credentials")]
    Unavailable,
    #[error("the client id belongs to another user")]
    NotOwner,
    #[error("the user was removed, or the password was changed")]
    Revoked,
    #[error("the client certificate is revoked")]
    CertificateRevoked,
    #[error("the client certificate is no longer signed by a CA in client_ca")]
    CertificateUntrusted,
}

impl From<ChainError> for Rejection {
    fn from(error: ChainError) -> Self {
        match error {
            ChainError::Revoked => Self::CertificateRevoked,
            ChainError::Untrusted => Self::CertificateUntrusted,
        }
    }
}

impl Login {
    /// The login of an authenticated `user`, or with `None` of an anonymous client.
    pub(super) fn new(credentials: Credentials, user: Option<(User, AuthMethod)>) -> Self {
        let Credentials {
            username,
            password,
            origin,
            ..
        } = credentials;
        let (username, auth_method) = match user {
            Some((user, auth_method)) => (Some(user.name), auth_method),
            // A session stores the unverified name, so its length is limited.
            None => (
                username.as_deref().map(truncate_for_log).map(Arc::from),
                AuthMethod::None,
            ),
        };
        Self {
            identity: Identity {
                username,
                auth_method,
            },
            peer: origin.peer,
            listener: Some(origin.listener),
            certificate: origin.certificate,
            password: match auth_method {
                AuthMethod::Password => password,
                _ => Box::default(),
            },
            is_revoked: AtomicBool::new(false),
        }
    }

    /// The login of one of this broker's bridges, which is connected to `peer`.
    pub fn for_bridge(identity: Identity, peer: Peer) -> Self {
        Self {
            identity,
            peer,
            listener: None,
            certificate: None,
            password: Box::default(),
            is_revoked: AtomicBool::new(false),
        }
    }

    /// Whether a listener has accepted the connection, which is false for a bridge.
    pub fn is_incoming(&self) -> bool {
        self.listener.is_some()
    }

    /// The user name and password, if the password table has authenticated them.
    pub(super) fn credentials(&self) -> Option<(&str, &[u8])> {
        let user = self.identity.user()?;
        (self.identity.auth_method == AuthMethod::Password).then_some((user, &self.password))
    }

    pub(super) fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    /// Checks that the client is still allowed, without consulting an authenticator.
    pub(super) fn check(&self, auth: &config::Auth) -> Result<(), Rejection> {
        self.check_anonymous_access(auth)?;
        if self.is_revoked.load(Relaxed) {
            return Err(Rejection::Revoked);
        }
        let certificate = self.certificate.as_ref();
        Ok(certificate.map_or(Ok(()), |certificate| certificate.verify_chain())?)
    }

    pub(super) fn check_anonymous_access(&self, auth: &config::Auth) -> Result<(), Rejection> {
        let is_anonymous = match self.identity.auth_method {
            AuthMethod::None => true,
            AuthMethod::Password => !auth.has_passwords(),
            AuthMethod::Certificate | AuthMethod::Custom => false,
        };
        let is_refused = |listener: &Arc<_>| !auth.allows_anonymous(listener);
        if is_anonymous && self.listener.as_ref().is_some_and(is_refused) {
            return Err(Rejection::Anonymous);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::Origin;

    #[test]
    fn an_unverified_user_name_is_truncated() {
        let bind = config::Bind::Unix("socket".into());
        let origin = Origin {
            peer: Peer::Unix,
            listener: Arc::new(config::Listener::plain(bind)),
            certified_name: None,
            certificate: None,
        };
        let credentials = Credentials {
            client_id: "client".into(),
            username: Some("u".repeat(60_000).into()),
            password: Box::default(),
            origin,
        };
        let login = Login::new(credentials, None);
        assert_eq!(*login.identity.username.unwrap(), "u".repeat(128));
    }
}
