//! `[[bridge.topics]]`: the topics that a bridge forwards, with their direction and prefix mapping.

use serde::{Deserialize, Deserializer};

use super::value::{self, InvalidValue};
use crate::mqtt::topic::{Mapping, TopicError};

/// One `[[bridge.topics]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "RawBridgeTopic")]
pub struct BridgeTopic {
    /// Maps local topics to remote topics, if `direction` is `out` or `both`.
    pub(crate) outbound: Option<Mapping>,
    /// Maps remote topics to local topics, if `direction` is `in` or `both`.
    pub(crate) inbound: Option<Mapping>,
    /// The mapping with the remote filter, regardless of `direction`.
    pub(crate) remote: Mapping,
    /// The maximum QoS at which messages are forwarded.
    pub qos: u8,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = r#"a table such as { filter = "site/#", direction = "out" }"#
)]
struct RawBridgeTopic {
    filter: String,
    #[serde(deserialize_with = "deserialize_direction")]
    direction: Direction,
    #[serde(default = "default_qos", deserialize_with = "deserialize_qos")]
    qos: u8,
    #[serde(default)]
    local_prefix: String,
    #[serde(default)]
    remote_prefix: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    In,
    Out,
    Both,
}

#[derive(Debug, thiserror::Error)]
enum BridgeTopicError {
    #[error(
        "the filter, with or without its prefix, is invalid: {0}; a prefix usually ends in `/`"
    )]
    Filter(#[from] TopicError),
    #[error("a bridge cannot have a shared subscription")]
    Shared,
    #[error("the filter is longer than the 65,535 bytes that MQTT allows")]
    TooLong,
}

impl TryFrom<RawBridgeTopic> for BridgeTopic {
    type Error = BridgeTopicError;

    fn try_from(topic: RawBridgeTopic) -> Result<Self, BridgeTopicError> {
        let local = Mapping::new(&topic.filter, &topic.local_prefix, &topic.remote_prefix)?;
        let remote = Mapping::new(&topic.filter, &topic.remote_prefix, &topic.local_prefix)?;
        if local.filter().is_shared() || remote.filter().is_shared() {
            return Err(BridgeTopicError::Shared);
        } else if remote.filter().as_bytes().len() > u16::MAX.into() {
            return Err(BridgeTopicError::TooLong);
        }
        Ok(Self {
            outbound: (topic.direction != Direction::In).then_some(local),
            inbound: (topic.direction != Direction::Out).then(|| remote.clone()),
            remote,
            qos: topic.qos,
        })
    }
}

fn default_qos() -> u8 {
    1
}

fn deserialize_direction<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Direction, D::Error> {
    let directions = [
        ("in", Direction::In),
        ("out", Direction::Out),
        ("both", Direction::Both),
    ];
    value::deserialize_keyword(deserializer, &directions)
}

fn deserialize_qos<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    value::deserialize_with(deserializer, |value| match value.as_integer() {
        Some(qos @ 0..=2) => Ok(qos as u8),
        _ => Err(InvalidValue::new("0, 1 or 2", value)),
    })
}
