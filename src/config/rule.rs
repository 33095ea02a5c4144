//! `[[backpressure.rule]]`: settings for the clients whose id or username matches a glob.

use std::time::Duration;

use serde::Deserialize;

use super::pattern::{self, Pattern};
use super::{Strategy, value};

/// One `[[backpressure.rule]]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "a [[backpressure.rule]] table")]
pub(super) struct Rule {
    client_id: Option<Pattern>,
    username: Option<Pattern>,
    pub(super) strategy: Option<Strategy>,
    #[serde(deserialize_with = "value::deserialize_size")]
    pub(super) max_bytes: Option<usize>,
    #[serde(deserialize_with = "value::deserialize_count")]
    pub(super) max_messages: Option<usize>,
    #[serde(deserialize_with = "value::deserialize_duration")]
    pub(super) max_stall: Option<Duration>,
    #[serde(deserialize_with = "value::deserialize_size")]
    pub(super) max_backlog: Option<usize>,
    #[serde(deserialize_with = "value::deserialize_long_duration")]
    pub(super) max_offline: Option<Duration>,
}

impl Rule {
    /// Whether the rule has a `client_id` or `username` pattern.
    pub(super) fn has_pattern(&self) -> bool {
        self.client_id.is_some() || self.username.is_some()
    }

    /// Whether every pattern of the rule matches. A `username` pattern never matches an anonymous
    /// client.
    pub(super) fn matches(&self, client_id: &str, username: Option<&str>) -> bool {
        pattern::matches_optional(&self.client_id, Some(client_id))
            && pattern::matches_optional(&self.username, username)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_rule(text: &str) -> Rule {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn an_asterisk_matches_any_character() {
        let rule = parse_rule("client_id = 'site-*'");
        for id in ["site-", "site-1/a/b", "site-é", "site-\n", "site-/.."] {
            assert!(rule.matches(id, None), "{id:?}");
        }
    }

    #[test]
    fn a_pattern_is_anchored_and_case_sensitive() {
        let rule = parse_rule("client_id = 'site-[0-9]'");
        assert!(rule.matches("site-1", None));
        for id in ["Site-1", "site-10", "my/site-1", ""] {
            assert!(!rule.matches(id, None), "{id:?}");
        }
    }

    #[test]
    fn a_rule_with_both_patterns_needs_both_to_match() {
        let rule = parse_rule("client_id = 'a*'\nusername = '{ops,dev}'");
        assert!(rule.matches("a1", Some("ops")));
        assert!(!rule.matches("b1", Some("ops")));
        assert!(!rule.matches("a1", Some("guest")));
    }

    #[test]
    fn a_username_pattern_never_matches_a_client_without_one() {
        assert!(!parse_rule("username = '*'").matches("a", None));
    }
}
