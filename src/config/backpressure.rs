//! `[backpressure]` and its rules: the strategy and capacity of each client's flow.
//!
//! `max_bytes` and `max_messages` apply to the strategy that they were configured with. A rule that
//! keeps the section's strategy inherits them, and a rule that changes it uses that strategy's
//! defaults.

use std::time::Duration;

use serde::Deserialize;

use super::rule::Rule;
use super::strategy::Strategy;
use super::value;

/// Longer than a scheduling delay or a TCP retransmission, and short enough that a stalled
/// subscriber barely delays its publishers.
const DEFAULT_MAX_STALL: Duration = Duration::from_millis(250);

/// The strategy and limits of one client's flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// What happens when the subscriber falls behind.
    pub strategy: Strategy,
    /// The capacity of the flow in bytes.
    pub max_bytes: usize,
    /// The capacity of the flow in messages, or `usize::MAX` if unlimited.
    pub max_messages: usize,
    /// Under `buffer`, how long a stalled subscriber may block its publishers.
    pub max_stall: Duration,
    /// The maximum size of the backlog on disk in bytes, or `usize::MAX` if only the store limits
    /// it.
    pub max_backlog: usize,
    /// The maximum session expiry interval, if one is configured.
    pub max_offline: Option<Duration>,
    /// Whether a retained QoS 0 message is sent at QoS 1, so that it survives an outage.
    pub upgrades_retained: bool,
}

/// The `[backpressure]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [backpressure] section")]
pub struct Backpressure {
    strategy: Strategy,
    #[serde(deserialize_with = "value::deserialize_size")]
    max_bytes: Option<usize>,
    #[serde(deserialize_with = "value::deserialize_count")]
    max_messages: Option<usize>,
    #[serde(deserialize_with = "value::deserialize_duration")]
    max_stall: Duration,
    #[serde(rename = "rule", deserialize_with = "value::deserialize_tables")]
    pub(super) rules: Vec<Rule>,
}

impl Default for Backpressure {
    fn default() -> Self {
        Self {
            strategy: Strategy::default(),
            max_bytes: None,
            max_messages: None,
            max_stall: DEFAULT_MAX_STALL,
            rules: Vec::new(),
        }
    }
}

impl Backpressure {
    /// Returns the policy of the first rule that matches the client, or else the section's policy.
    pub fn resolve_client_policy(&self, client_id: &str, username: Option<&str>) -> Policy {
        self.resolve_requested_policy(client_id, username, None)
    }

    /// Returns the policy for a client that may have requested a strategy in CONNECT. A rule that
    /// sets `strategy` overrides the request, and a request never increases the capacity.
    pub fn resolve_requested_policy(
        &self,
        client_id: &str,
        username: Option<&str>,
        requested_strategy: Option<Strategy>,
    ) -> Policy {
        let default_rule = Rule::default();
        let mut rules = self.rules.iter();
        let rule = rules
            .find(|rule| rule.matches(client_id, username))
            .unwrap_or(&default_rule);
        let policy = self.resolve_policy(rule);
        let Some(strategy) = requested_strategy.filter(|_| rule.strategy.is_none()) else {
            return policy;
        };
        let max_bytes = rule
            .max_bytes
            .or(self.max_bytes)
            .unwrap_or(strategy.default_max_bytes());
        Policy {
            strategy,
            max_bytes: max_bytes.min(policy.max_bytes),
            ..policy
        }
    }

    pub(super) fn resolve_policy(&self, rule: &Rule) -> Policy {
        let base = self.build_base_policy(rule.strategy.unwrap_or(self.strategy));
        Policy {
            strategy: base.strategy,
            max_bytes: rule.max_bytes.unwrap_or(base.max_bytes),
            max_messages: rule.max_messages.unwrap_or(base.max_messages),
            max_stall: rule.max_stall.unwrap_or(base.max_stall),
            max_backlog: rule.max_backlog.unwrap_or(base.max_backlog),
            max_offline: rule.max_offline,
            upgrades_retained: false,
        }
    }

    /// Returns the policy for `strategy` before any rule is applied.
    fn build_base_policy(&self, strategy: Strategy) -> Policy {
        let inherit = |capacity: Option<usize>| capacity.filter(|_| strategy == self.strategy);
        Policy {
            strategy,
            max_bytes: inherit(self.max_bytes).unwrap_or(strategy.default_max_bytes()),
            max_messages: inherit(self.max_messages).unwrap_or(usize::MAX),
            max_stall: self.max_stall,
            max_backlog: usize::MAX,
            max_offline: None,
            upgrades_retained: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::value::MIB;

    const SECTION: &str = "
        max_bytes = '32MiB'
        max_messages = 500
        max_stall = '1s'
        rule = [
            { client_id = 'other', strategy = 'Latest' },
            { client_id = 'same', strategy = 'buffer' },
            { client_id = 'own', max_bytes = 10, max_messages = 20, max_stall = '30s' },
            { client_id = 'o*', strategy = 'drop' },
        ]";

    fn get_policy(section: &str, client_id: &str) -> (Strategy, usize, usize, u64) {
        let backpressure: Backpressure = toml::from_str(section).unwrap();
        let policy = backpressure.resolve_client_policy(client_id, None);
        let stall_seconds = policy.max_stall.as_secs();
        (
            policy.strategy,
            policy.max_bytes,
            policy.max_messages,
            stall_seconds,
        )
    }

    #[test]
    fn the_default_capacity_depends_on_the_strategy() {
        assert_eq!(get_policy("", "a").1, 64 * MIB);
        assert_eq!(get_policy("strategy = 'drop'", "a").1, MIB);
    }

    #[test]
    fn a_rule_with_the_section_strategy_inherits_its_capacity() {
        let section = (Strategy::Buffer, 32 * MIB, 500, 1);
        assert_eq!(get_policy(SECTION, "unmatched"), section);
        assert_eq!(get_policy(SECTION, "same"), section);
    }

    #[test]
    fn a_rule_with_another_strategy_uses_its_default_capacity() {
        let latest = (Strategy::Latest, MIB, usize::MAX, 1);
        assert_eq!(get_policy(SECTION, "other"), latest);
    }

    #[test]
    fn only_the_first_matching_rule_applies() {
        assert_eq!(get_policy(SECTION, "own"), (Strategy::Buffer, 10, 20, 30));
        assert_eq!(get_policy(SECTION, "owl").0, Strategy::Drop);
    }

    #[test]
    fn a_strategy_parses_from_its_display() {
        for strategy in Strategy::ALL {
            assert_eq!(strategy.to_string().parse(), Ok(strategy));
        }
    }
}
