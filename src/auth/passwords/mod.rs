//! Users, their password hashes, and login verification.
//!
//! [`Passwords`] is an immutable snapshot of the configured credentials. [`LoginVerifier`] lives as
//! long as the broker, and schedules the verification of each login attempt.

mod cache;
mod edit;
mod hash;
mod known_clients;
mod limiter;
mod verifier;

#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, hint};

use crate::auth::characters::{QUOTES, find_hidden_line_break, find_invisible};
use crate::config::{self, FileError, Secret, Snapshots, iter_significant_lines, trim_line};
pub use edit::{PasswordFile, PasswordFileLock, find_name_violation};
pub use hash::{PasswordHash, hash_password};
pub use verifier::LoginVerifier;

/// The password hash of every user.
#[derive(Clone, Default)]
pub struct Passwords {
    users: HashMap<Box<str>, Arc<PasswordHash>>,
    /// The measured duration of the slowest hash.
    max_hash_duration: Duration,
}

impl Passwords {
    /// Reads the files that `auth` names. Blocks on file I/O and on the computation of one hash.
    pub fn load(auth: &config::Auth) -> Result<Self, FileError> {
        let mut passwords = Self::default();
        if let Some(path) = &auth.password_file {
            passwords.read_file(path, &Snapshots::default(), auth.username.as_deref())?;
        }
        if let Some(secret) = Secret::load(auth.password.as_ref(), auth.secret_file.as_deref())? {
            passwords.set_secret(auth, &secret);
        }
        passwords.measure_slowest_hash();
        Ok(passwords)
    }

    /// Returns a copy with `auth.password_file` reloaded. The password of `auth.username` is kept.
    pub fn reload_password_file(
        &self,
        auth: &config::Auth,
        snapshots: &Snapshots,
    ) -> Result<Self, FileError> {
        let (mut passwords, reserved_user) = (Self::default(), auth.username.as_deref());
        if let Some(path) = &auth.password_file {
            passwords.read_file(path, snapshots, reserved_user)?;
        }
        if let Some((user, hash)) = reserved_user.and_then(|user| self.users.get_key_value(user)) {
            passwords.users.insert(user.clone(), hash.clone());
        }
        // A measurement can take seconds, which would delay the reload.
        let get_max_cost = |passwords: &Self| {
            passwords
                .users
                .values()
                .map(|hash| hash.estimate_cost())
                .max()
        };
        if get_max_cost(&passwords) == get_max_cost(self) {
            passwords.max_hash_duration = self.max_hash_duration;
        } else {
            passwords.measure_slowest_hash();
        }
        Ok(passwords)
    }

    /// Returns a copy with `auth.secret_file` reloaded.
    pub fn reload_secret_file(
        &self,
        auth: &config::Auth,
        snapshots: &Snapshots,
    ) -> Result<Self, FileError> {
        let mut passwords = self.clone();
        if let Some(path) = &auth.secret_file {
            passwords.set_secret(
                auth,
                &Secret::parse_file(path, &snapshots.read_text(path)?)?,
            );
        }
        Ok(passwords)
    }

    fn set_secret(&mut self, auth: &config::Auth, secret: &Secret) {
        if let Some(user) = &auth.username {
            let hash = PasswordHash::from_secret(secret.expose().as_bytes());
            self.users.insert(user.as_str().into(), Arc::new(hash));
        }
    }

    fn measure_slowest_hash(&mut self) {
        if let Some(slowest_hash) = self.users.values().max_by_key(|hash| hash.estimate_cost()) {
            let start = Instant::now();
            hint::black_box(slowest_hash.matches(b""));
            self.max_hash_duration = start.elapsed();
        }
    }

    fn read_file(
        &mut self,
        path: &Path,
        snapshots: &Snapshots,
        reserved_user: Option<&str>,
    ) -> Result<(), FileError> {
        let text = snapshots.read_text(path)?;
        if let Some((line_number, character)) = find_hidden_line_break(&text) {
            let problem = format!(
                "the comment contains {character}, which hides the text after it; \
                 replace it with a newline"
            );
            return Err(FileError::line(path, line_number, problem));
        }
        for (line_number, line) in iter_significant_lines(&text) {
            let error = |problem: &dyn fmt::Display| FileError::line(path, line_number, problem);
            let (user, hash) = split_line(line).ok_or_else(|| error(&"expected `user:hash`"))?;
            check_user_name(user).map_err(|problem| error(&problem))?;
            let hash = PasswordHash::parse(hash).map_err(|problem| error(&problem))?;
            if reserved_user == Some(user) {
                return Err(error(&format_args!(
                    "{user:?} is also `auth.username`; remove one of the two"
                )));
            }
            if self.users.insert(user.into(), Arc::new(hash)).is_some() {
                return Err(error(&format_args!(
                    "{user:?} is on an earlier line too; remove one of the two"
                )));
            }
        }
        Ok(())
    }

    /// Creates a table with only `user`. `hash_text` is the output of [`PasswordHash::to_text`].
    pub fn from_single_hash(user: &str, hash_text: &str) -> Self {
        let hash = PasswordHash::parse(hash_text).ok();
        Self {
            users: HashMap::from_iter(hash.map(|hash| (user.into(), Arc::new(hash)))),
            max_hash_duration: Duration::ZERO,
        }
    }

    pub fn get_hash(&self, user: &str) -> Option<&Arc<PasswordHash>> {
        self.users.get(user)
    }

    pub fn contains(&self, user: &str) -> bool {
        self.users.contains_key(user)
    }

    pub fn len(&self) -> usize {
        self.users.len()
    }

    /// Whether `user` has the same hash or secret in `self` and `previous`.
    pub fn is_unchanged(&self, user: &str, previous: &Self) -> bool {
        (self.users.get(user)).is_some_and(|hash| previous.users.get(user) == Some(hash))
    }

    /// Whether `password` is valid for `user`. Blocks, and the duration reveals whether the user
    /// exists, so credentials from a client must go through [`LoginVerifier::check`].
    ///
    /// An absent or empty password is always wrong, as in Mosquitto, although
    /// `mosquitto_passwd` can write a hash of the empty string.
    pub fn verify(&self, user: &str, password: &[u8]) -> bool {
        !password.is_empty() && (self.users.get(user)).is_some_and(|hash| hash.matches(password))
    }
}

impl fmt::Debug for Passwords {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<{} passwords>", self.len())
    }
}

/// Comment markers of other formats. If one were parsed as part of a name, the password of a
/// commented-out user would stay valid.
const COMMENT_MARKERS: [&str; 5] = [";", "//", "/*", "--", "<!--"];

/// Rejects a name that differs from the one that the line appears to define.
fn check_user_name(user: &str) -> Result<(), String> {
    if let Some(character) = find_invisible(user) {
        Err(format!(
            "the user name contains {character}; delete it, or replace it with a plain space"
        ))
    } else if COMMENT_MARKERS
        .iter()
        .any(|marker| user.starts_with(marker))
    {
        Err("only `#` starts a comment".into())
    } else if user.starts_with(QUOTES) {
        Err("quotes would be part of the user name; remove them".into())
    } else {
        Ok(())
    }
}

/// Splits a line into its user name and hash. Returns `None` for a comment or a blank line.
fn split_line(line: &str) -> Option<(&str, &str)> {
    let (user, hash) = line.split_once(':')?;
    let user = trim_line(user);
    (!user.is_empty() && !user.starts_with('#')).then_some((user, hash.trim()))
}
