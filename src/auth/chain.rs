//! The broker's authenticators, and the order in which a login consults them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::error;

use super::authenticator::{Authenticator, Credentials, Decision, User};
use super::identity::{AuthMethod, Identity};
use super::login::{Login, Rejection};
use super::password_table::PasswordTable;
use super::passwords::{LoginVerifier, Passwords};
use crate::config;

/// The longest User Name that MQTT can carry.
const MAX_USERNAME_BYTES: usize = u16::MAX as usize;

/// The authentication state that outlives reloads.
#[derive(Default)]
pub struct AuthenticatorChain {
    custom: Option<CustomAuthenticator>,
    verifier: LoginVerifier,
    /// Checks passwords against the hashes of suspended sessions. It is separate from `verifier`
    /// because a result cache holds one hash for each user.
    suspension_verifier: LoginVerifier,
}

impl AuthenticatorChain {
    pub fn new(custom: Option<CustomAuthenticator>) -> Self {
        Self {
            custom,
            ..Self::default()
        }
    }

    /// Authenticates a client. `session_owner` owns the existing session with its client id.
    /// This may wait for a long time, and is cancel-safe.
    pub async fn log_in(
        &self,
        auth: &config::Auth,
        passwords: &PasswordTable,
        credentials: Credentials,
        session_owner: Option<&Identity>,
    ) -> Result<Login, Rejection> {
        if let Some(certificate) = &credentials.origin.certificate {
            certificate.verify_chain()?;
        }
        let mut auth_method = AuthMethod::Certificate;
        let mut decision = CertificateAuthenticator.authenticate(&credentials).await;
        if let (Decision::Skip, Some(custom)) = (&decision, &self.custom) {
            auth_method = AuthMethod::Custom;
            decision = custom.authenticate(&credentials).await;
        }
        // Without passwords, a user name is only a label, which some devices always send.
        if matches!(decision, Decision::Skip) && auth.has_passwords() {
            let authenticator = PasswordAuthenticator {
                passwords: passwords.passwords(),
                verifier: &self.verifier,
                session_owner,
            };
            auth_method = AuthMethod::Password;
            decision = authenticator.authenticate(&credentials).await;
        }
        match decision {
            Decision::Allow(user) => Ok(Login::new(credentials, Some((user, auth_method)))),
            Decision::Deny => Err(Rejection::Credentials),
            Decision::Unavailable => Err(Rejection::Unavailable),
            Decision::Skip => {
                let login = Login::new(credentials, None);
                login.check_anonymous_access(auth).map(|()| login)
            }
        }
    }

    /// Whether the password of `login` matches `hash`, which the suspended session of
    /// `client_id` has kept from before its user was removed.
    pub async fn verify_previous_hash(&self, login: &Login, client_id: &str, hash: &str) -> bool {
        let Some((user, password)) = login.credentials() else {
            return false;
        };
        let previous = Arc::new(Passwords::from_single_hash(user, hash));
        let verifier = &self.suspension_verifier;
        (verifier.verify_login(&previous, login.peer, client_id, user, password)).await
    }
}

/// Takes the user name from the client certificate, on a listener with `certificate_as_username`.
struct CertificateAuthenticator;

impl Authenticator for CertificateAuthenticator {
    async fn authenticate(&self, credentials: &Credentials) -> Decision {
        let name = credentials.origin.certified_name.clone();
        name.map_or(Decision::Skip, |name| Decision::Allow(User::new(name)))
    }
}

/// Checks the users of `auth.password_file`, and the configured user `auth.username`.
struct PasswordAuthenticator<'a> {
    passwords: &'a Arc<Passwords>,
    verifier: &'a LoginVerifier,
    session_owner: Option<&'a Identity>,
}

impl Authenticator for PasswordAuthenticator<'_> {
    async fn authenticate(&self, credentials: &Credentials) -> Decision {
        let Some(user) = credentials.username() else {
            return Decision::Skip;
        };
        let (peer, client_id) = (credentials.origin.peer, credentials.client_id());
        if self.session_owner.and_then(Identity::user) == Some(user) {
            self.verifier.add_known_client(user, client_id);
        }
        let password = &credentials.password;
        match (self
            .verifier
            .verify_login(self.passwords, peer, client_id, user, password))
        .await
        {
            true => Decision::Allow(User::new(user)),
            false => Decision::Deny,
        }
    }
}

/// An embedder's authenticator, whose panics and invalid results refuse only one login.
pub struct CustomAuthenticator(Box<dyn DynAuthenticator>);

impl CustomAuthenticator {
    pub fn new(authenticator: impl Authenticator + 'static) -> Self {
        Self(Box::new(authenticator))
    }
}

impl Authenticator for CustomAuthenticator {
    async fn authenticate(&self, credentials: &Credentials) -> Decision {
        let client = credentials.client_id.for_log();
        let call = AssertUnwindSafe(self.0.authenticate_boxed(credentials));
        match call.catch_unwind().await {
            Ok(Decision::Allow(user)) if !(1..=MAX_USERNAME_BYTES).contains(&user.name.len()) => {
                let (bytes, max_bytes) = (user.name.len(), MAX_USERNAME_BYTES);
                error!(
                    client,
                    bytes, max_bytes, "the authenticator returned an invalid user name"
                );
                Decision::Unavailable
            }
            Ok(decision) => decision,
            Err(_) => {
                error!(client, "the authenticator panicked");
                Decision::Unavailable
            }
        }
    }
}

/// The dyn-compatible form of [`Authenticator`].
trait DynAuthenticator: Send + Sync {
    fn authenticate_boxed<'a>(&'a self, credentials: &'a Credentials) -> BoxFuture<'a, Decision>;
}

impl<A: Authenticator> DynAuthenticator for A {
    fn authenticate_boxed<'a>(&'a self, credentials: &'a Credentials) -> BoxFuture<'a, Decision> {
        // The call is inside the future, so that `catch_unwind` covers it.
        Box::pin(async move { self.authenticate(credentials).await })
    }
}
