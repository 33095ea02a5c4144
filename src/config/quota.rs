//! `[[limits.rule]]`: connection and publish rate limits for the clients that match a glob.

use serde::{Deserialize, Deserializer};

use super::pattern::{self, Pattern};
use super::value;

/// One `[[limits.rule]]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[limits.rule]] table")]
pub struct Quota {
    client_id: Option<Pattern>,
    username: Option<Pattern>,
    /// The clients that share one set of limits.
    #[serde(deserialize_with = "deserialize_scope")]
    pub per: Scope,
    /// The maximum number of concurrently connected clients.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_connections: Option<usize>,
    /// The maximum publish rate, in messages per second.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_publish_rate: Option<usize>,
}

/// The clients that share the limits of a [`Quota`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Each client id has separate limits.
    Client,
    /// Each user name has separate limits. All anonymous clients count as one user.
    #[default]
    User,
    /// All clients that match the rule share its limits.
    Rule,
}

impl Quota {
    /// Whether every pattern of the rule matches. A `username` pattern never matches an anonymous
    /// client.
    pub fn matches(&self, client_id: &str, username: Option<&str>) -> bool {
        pattern::matches_optional(&self.client_id, Some(client_id))
            && pattern::matches_optional(&self.username, username)
    }

    pub(super) fn has_pattern(&self) -> bool {
        self.client_id.is_some() || self.username.is_some()
    }
}

fn deserialize_scope<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Scope, D::Error> {
    let scopes = [
        ("client", Scope::Client),
        ("user", Scope::User),
        ("rule", Scope::Rule),
    ];
    value::deserialize_keyword(deserializer, &scopes)
}
