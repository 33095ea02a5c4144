//! One version of the password file with the configured user, and what a change to them means
//! for existing connections and sessions.

use std::ops::Deref;
use std::sync::Arc;

use ahash::AHashMap;

use super::identity::{AuthMethod, Identity};
use super::login::{Login, Rejection};
use super::passwords::{PasswordHash, Passwords};
use crate::config::{self, FileError};

pub struct PasswordTable {
    passwords: Arc<Passwords>,
    /// If the password file was still growing when it was read, the user count of its last
    /// complete version. Until it has as many users again, a missing user may still be written.
    complete_user_count: Option<usize>,
}

/// The state of the user who owns a session, under the current settings.
pub enum OwnerStatus<'a> {
    /// The session does not depend on a password.
    Unchecked,
    Present(&'a Arc<PasswordHash>),
    /// The user is not in a password file that is still being written.
    Unknown,
    Removed,
}

/// The state of a login that a reload has not revoked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginStatus {
    Valid,
    /// The user has a new hash, against which the password must be verified.
    NeedsReauthentication,
}

impl PasswordTable {
    /// Reads the files that `auth` names. This blocks.
    pub fn load(auth: &config::Auth) -> Result<Self, FileError> {
        Ok(Self {
            passwords: Arc::new(Passwords::load(auth)?),
            complete_user_count: None,
        })
    }

    /// Returns the next version. `is_partial` says whether the file was still growing.
    pub fn with_passwords(&self, passwords: Arc<Passwords>, is_partial: bool) -> Self {
        let complete_user_count = self.complete_user_count.unwrap_or(self.len());
        Self {
            passwords,
            complete_user_count: is_partial.then_some(complete_user_count),
        }
    }

    pub(super) fn passwords(&self) -> &Arc<Passwords> {
        &self.passwords
    }

    pub fn get_owner_status(&self, auth: &config::Auth, owner: &Identity) -> OwnerStatus<'_> {
        let is_checked = owner.auth_method == AuthMethod::Password && auth.has_passwords();
        let Some(user) = owner.user().filter(|_| is_checked) else {
            return OwnerStatus::Unchecked;
        };
        match self.get_hash(user) {
            Some(hash) => OwnerStatus::Present(hash),
            None if self.complete_user_count > Some(self.len()) => OwnerStatus::Unknown,
            None => OwnerStatus::Removed,
        }
    }

    /// Checks, without hashing, a `login` that was valid under the `previous` version.
    pub fn check_login(
        &self,
        auth: &config::Auth,
        login: &Login,
        previous: &Self,
    ) -> Result<LoginStatus, Rejection> {
        login.check(auth)?;
        match login.credentials().filter(|_| auth.has_passwords()) {
            Some((user, _)) if !self.contains(user) => Err(Rejection::Revoked),
            Some((user, _)) if !self.is_unchanged(user, previous) => {
                Ok(LoginStatus::NeedsReauthentication)
            }
            _ => Ok(LoginStatus::Valid),
        }
    }

    /// Revokes each login whose password no longer matches, and passes its value to `on_revoked`.
    /// This blocks for one hash per distinct user name and password.
    pub fn reauthenticate<T>(&self, logins: &[(Arc<Login>, T)], on_revoked: impl Fn(&T)) {
        let mut results = AHashMap::new();
        for (login, value) in logins {
            let is_valid = login.credentials().is_some_and(|key @ (user, password)| {
                *(results.entry(key)).or_insert_with(|| self.verify(user, password))
            });
            if !is_valid {
                login.revoke();
                on_revoked(value);
            }
        }
    }
}

impl Deref for PasswordTable {
    type Target = Passwords;

    fn deref(&self) -> &Passwords {
        &self.passwords
    }
}
