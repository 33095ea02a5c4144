//! Which clients may resume or replace a session.
//!
//! A session belongs to the user who created it, for as long as the settings allow that user to
//! log in. The users of a custom authenticator are unknown here, so their sessions always do.

use super::identity::{AuthMethod, Identity};
use super::passwords::Passwords;
use crate::config::Config;

/// The result of connecting with the client id of an existing session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TakeoverDecision {
    Resume,
    /// The client gets the client id, and the existing session is discarded.
    CleanStart,
    Reject,
}

/// Decides whether the client `claimant` may take over a session of `owner`.
pub fn decide_takeover(
    config: &Config,
    passwords: &Passwords,
    owner: &Identity,
    claimant: &Identity,
) -> TakeoverDecision {
    let Some(user) = owner.user() else {
        return TakeoverDecision::Resume;
    };
    // Passwords and certificates share their user names. A custom authenticator has its own.
    let is_custom = |identity: &Identity| identity.auth_method == AuthMethod::Custom;
    if claimant.user() == Some(user) && is_custom(claimant) == is_custom(owner) {
        return TakeoverDecision::Resume;
    }
    match owner.auth_method {
        AuthMethod::Custom if config.auth.has_custom_authenticator => TakeoverDecision::Reject,
        AuthMethod::Custom => TakeoverDecision::CleanStart,
        AuthMethod::Certificate if has_certificate_users(config) => TakeoverDecision::Reject,
        _ if !config.auth.has_passwords() => TakeoverDecision::Resume,
        _ if passwords.contains(user) => TakeoverDecision::Reject,
        _ => TakeoverDecision::CleanStart,
    }
}

/// Whether a session of `owner` predates authentication, so that its client can return only as a
/// user whose permissions are not yet known.
pub fn has_unknown_owner(config: &Config, owner: &Identity) -> bool {
    let auth = &config.auth;
    let allows_anonymous = auth.allow_anonymous == Some(true)
        || (config.listeners.iter()).any(|listener| auth.allows_anonymous(listener));
    owner.auth_method == AuthMethod::None
        && auth.has_passwords()
        && (owner.username.is_some() || !allows_anonymous)
}

/// Whether any listener takes user names from client certificates.
pub fn has_certificate_users(config: &Config) -> bool {
    let mut tls_configs = config.listeners.iter().flat_map(|listener| &listener.tls);
    tls_configs.any(|tls| tls.certificate_as_username)
}
