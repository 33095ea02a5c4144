//! Authenticates a parsed CONNECT packet.

use crate::auth::Origin;
use crate::broker::Broker;
use crate::clock;
use crate::protocol::{AuthenticatedConnect, CloseReason, ConnectRequest};

/// Identifies the client. This may wait for a long time, and is cancel-safe.
pub async fn log_in(
    broker: &Broker,
    mut request: ConnectRequest,
    origin: Origin,
) -> Result<AuthenticatedConnect, CloseReason> {
    let (settings, authenticators) = (broker.settings(), &broker.authenticators);
    let credentials = request.take_credentials(origin);
    let session = broker.sessions.get(request.client());
    let owner = session.as_ref().map(|session| session.identity());
    let (auth, passwords) = (&settings.config.auth, &settings.passwords);
    let login = (authenticators.log_in(auth, passwords, credentials, owner.as_ref())).await?;

    // A suspended session can be resumed only with the password that its user had.
    let mut previous_hash = session
        .filter(|session| session.identity().user() == login.identity.user())
        .and_then(|session| {
            session
                .suspension()
                .filter(|suspension| !suspension.has_skipped)?
                .password_hash
        });
    let client_id = request.client().as_str();
    if let Some(hash) = &previous_hash
        && !(authenticators.verify_previous_hash(&login, client_id, hash)).await
    {
        previous_hash = None;
    }
    let mut connect = request.accept_login(login, settings, broker, clock::now())?;
    connect.verified_previous_hash = previous_hash;
    Ok(connect)
}
