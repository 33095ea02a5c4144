//! `[auth]`: authentication and authorization.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Listener, Problem, Secret};

/// The `[auth]` section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [auth] section")]
pub struct Auth {
    /// Whether clients may connect without credentials.
    pub allow_anonymous: Option<bool>,
    /// A file of user names and password hashes, in Mosquitto's format.
    pub password_file: Option<PathBuf>,
    /// A file of ACL rules, in Mosquitto's format. Without it, clients may use every topic.
    pub acl_file: Option<PathBuf>,
    /// An additional user, whose password is `password` or the content of `secret_file`.
    pub username: Option<String>,
    /// The password of `username`.
    pub password: Option<Secret>,
    /// A file that contains the password of `username`. It conflicts with `password`.
    pub secret_file: Option<PathBuf>,
    /// Whether the embedding application has an authenticator. Starting the server sets this.
    #[serde(skip)]
    pub has_custom_authenticator: bool,
}

impl Auth {
    /// Whether a user name in CONNECT is checked against a password.
    pub fn has_passwords(&self) -> bool {
        self.password_file.is_some() || self.username.is_some() || self.has_custom_authenticator
    }

    /// Whether a client of `listener` may connect without a user name and password.
    pub fn allows_anonymous(&self, listener: &Listener) -> bool {
        let configured = listener.allow_anonymous.or(self.allow_anonymous);
        match self.has_passwords() {
            true => configured.unwrap_or(false),
            false => {
                listener.requires_client_certificate() || configured.unwrap_or(listener.is_local())
            }
        }
    }

    /// Returns the paths of the configured password, ACL and secret files.
    pub fn iter_files(&self) -> impl Iterator<Item = &Path> {
        let files = [&self.password_file, &self.acl_file, &self.secret_file];
        files.into_iter().filter_map(Option::as_deref)
    }

    /// Validates `username`, `password` and `secret_file`. Returns the offending key with the
    /// problem.
    pub(super) fn find_problem(&self) -> Option<(&'static str, Problem)> {
        let missing_dependency =
            |key, dependency| Some((key, Problem::MissingDependency(key, dependency)));
        match (&self.username, &self.password, &self.secret_file) {
            (_, Some(_), Some(_)) => Some((
                "password",
                Problem::ConflictingKeys("password", "secret_file"),
            )),
            (Some(_), None, None) => missing_dependency("username", "`password` or `secret_file`"),
            (None, Some(_), _) => missing_dependency("password", "`username`"),
            (None, _, Some(_)) => missing_dependency("secret_file", "`username`"),
            _ => None,
        }
    }

    pub(super) fn iter_paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [
            &mut self.password_file,
            &mut self.acl_file,
            &mut self.secret_file,
        ]
        .into_iter()
        .flatten()
    }
}
