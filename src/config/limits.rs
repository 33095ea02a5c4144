//! `[limits]`: resource limits.
//!
//! The defaults are above the needs of typical deployments. No limit can be zero.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::value::{self, MIB};
use super::{Quota, machine};

/// The limit of MQTT's Remaining Length field.
const MAX_PACKET_SIZE: usize = 256 * MIB;
/// Half of the packet identifier space, so that the search for an unused identifier is short.
const MAX_INFLIGHT: usize = 32_767;
/// Bounds the depth of the subscription trie, and so the recursion depth of its traversals.
const MAX_TOPIC_LEVELS: usize = 1024;

/// The `[limits]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [limits] section")]
pub struct Limits {
    /// The maximum size in bytes of a packet from a client, including its header.
    #[serde(deserialize_with = "deserialize_packet_size")]
    pub max_packet_size: usize,
    /// The maximum number of unacknowledged QoS 1 and 2 messages to one client.
    #[serde(deserialize_with = "deserialize_max_inflight")]
    pub max_inflight: u16,
    /// The maximum number of topic aliases that an MQTT 5 client may set.
    #[serde(deserialize_with = "deserialize_aliases")]
    pub max_topic_aliases: u16,
    /// The maximum Keep Alive of an MQTT 5 client, in seconds.
    #[serde(deserialize_with = "deserialize_keep_alive")]
    pub max_keep_alive: Option<u16>,
    /// The maximum number of levels in a topic name or filter.
    #[serde(deserialize_with = "deserialize_topic_levels")]
    pub max_topic_levels: usize,
    /// The maximum number of authenticated connections, across all listeners.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_connections: usize,
    /// The maximum number of connections that have not authenticated yet.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_pending_connections: usize,
    /// The maximum number of sessions, connected and offline.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_sessions: usize,
    /// The maximum number of subscriptions in one session.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_subscriptions_per_client: usize,
    /// The maximum number of shared subscriptions in one session.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_groups_per_client: usize,
    /// The maximum number of retained messages.
    #[serde(deserialize_with = "value::deserialize_count")]
    pub max_retained_messages: usize,
    /// The maximum total size of retained messages, in bytes.
    #[serde(deserialize_with = "value::deserialize_size")]
    pub max_retained_bytes: usize,
    /// The timeout for a new connection to complete its handshakes and send CONNECT.
    #[serde(deserialize_with = "value::deserialize_duration")]
    pub connect_timeout: Duration,
    /// The memory limit in bytes for flows, partial packets and pending replies.
    #[serde(deserialize_with = "deserialize_memory")]
    pub max_memory: usize,
    /// The memory limit in bytes for connections, subscriptions, sessions and retained messages.
    #[serde(deserialize_with = "value::deserialize_size")]
    pub max_state_memory: usize,
    /// `[[limits.rule]]`: quotas for matching clients. The first matching rule applies.
    #[serde(rename = "rule", deserialize_with = "value::deserialize_tables")]
    pub rules: Vec<Quota>,
}

impl Default for Limits {
    fn default() -> Self {
        let quarter_of_memory = machine::get_memory_limit() / 4;
        Self {
            max_packet_size: 16 * MIB,
            max_inflight: 1024,
            max_topic_aliases: 1024,
            max_keep_alive: None,
            max_topic_levels: 128,
            max_connections: 1_000_000,
            max_pending_connections: default_max_pending_connections(machine::get_memory_limit()),
            max_sessions: 10_000_000,
            max_subscriptions_per_client: 1_000_000,
            max_groups_per_client: 1000,
            max_retained_messages: 10_000_000,
            max_retained_bytes: MIB.saturating_mul(4096),
            connect_timeout: Duration::from_secs(10),
            max_memory: quarter_of_memory,
            max_state_memory: quarter_of_memory,
            rules: Vec::new(),
        }
    }
}

/// A connection that stalls in a TLS handshake uses up to 32 KiB, so this allows an eighth of
/// `memory`.
fn default_max_pending_connections(memory: usize) -> usize {
    (memory / (256 * 1024)).clamp(1, 8192)
}

pub(super) fn deserialize_packet_size<'de, D: Deserializer<'de>, T: From<usize>>(
    deserializer: D,
) -> Result<T, D::Error> {
    value::deserialize_size_in(deserializer, 1..=MAX_PACKET_SIZE)
}

pub(super) fn deserialize_max_inflight<'de, D: Deserializer<'de>, T: From<u16>>(
    deserializer: D,
) -> Result<T, D::Error> {
    value::deserialize_count_up_to(deserializer, MAX_INFLIGHT).map(|count| T::from(count as u16))
}

fn deserialize_aliases<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    let count = value::deserialize_count_up_to(deserializer, u16::MAX.into())?;
    count.try_into().map_err(D::Error::custom)
}

pub(super) fn deserialize_keep_alive<'de, D: Deserializer<'de>, T: From<u16>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let duration = value::deserialize_with(deserializer, value::parse_duration)?;
    match duration.as_secs().try_into() {
        Ok(seconds @ 1u16..) => Ok(seconds.into()),
        _ => Err(D::Error::custom(
            "expected a keep-alive from \"1s\" to \"18h\"",
        )),
    }
}

fn deserialize_topic_levels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    value::deserialize_count_up_to(deserializer, MAX_TOPIC_LEVELS)
}

fn deserialize_memory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    value::deserialize_size_in(deserializer, MIB..=usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(key: &str, value: &str) -> bool {
        toml::from_str::<Limits>(&format!("{key} = {value}")).is_ok()
    }

    #[test]
    fn the_default_pending_connection_limit_scales_with_memory() {
        let sizes = [256 * MIB, 2048 * MIB, usize::MAX];
        assert_eq!(
            sizes.map(default_max_pending_connections),
            [1024, 8192, 8192]
        );
    }

    #[test]
    fn each_range_has_its_documented_bounds() {
        for (key, in_range, out_of_range) in [
            ("max_packet_size", "'256MiB'", "268435457"),
            ("max_inflight", "32767", "32768"),
            ("max_topic_aliases", "65535", "65536"),
            ("max_keep_alive", "'18h'", "'19h'"),
            ("max_keep_alive", "'1s'", "'900ms'"),
            ("max_topic_levels", "1024", "1025"),
            ("max_connections", "1", "0"),
            ("max_sessions", "1", "0"),
            ("max_subscriptions_per_client", "1", "0"),
            ("max_groups_per_client", "1", "0"),
            ("max_retained_messages", "1", "0"),
            ("max_retained_bytes", "1", "0"),
            ("connect_timeout", "'1ms'", "'0s'"),
            ("max_memory", "'1MiB'", "1048575"),
            ("max_state_memory", "1", "0"),
        ] {
            assert!(is_accepted(key, in_range), "{key} = {in_range}");
            assert!(!is_accepted(key, out_of_range), "{key} = {out_of_range}");
        }
    }
}
