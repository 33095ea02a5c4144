//! The four backpressure strategies.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use super::value::{self, InvalidValue, MIB};

/// What a flow does when its subscriber falls behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Drops no message: paces the publishers, then queues, and disconnects the subscriber only
    /// when the flow is full.
    #[default]
    Buffer,
    /// Drops new messages while the flow is full.
    Drop,
    /// While the flow is full, a new message replaces the queued messages with the same topic.
    Latest,
    /// Disconnects the subscriber when the flow is full.
    Error,
}

impl Strategy {
    pub(super) const ALL: [Self; 4] = [Self::Buffer, Self::Drop, Self::Latest, Self::Error];

    /// Returns the capacity of a flow for which `max_bytes` is not configured.
    pub const fn default_max_bytes(self) -> usize {
        match self {
            Self::Buffer => 64 * MIB,
            Self::Drop | Self::Latest | Self::Error => MIB,
        }
    }

    /// Whether the strategy drops messages instead of disconnecting the subscriber.
    pub const fn is_lossy(self) -> bool {
        matches!(self, Self::Drop | Self::Latest)
    }

    /// Returns the name that the configuration uses.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Buffer => "buffer",
            Self::Drop => "drop",
            Self::Latest => "latest",
            Self::Error => "error",
        }
    }

    fn from_value(value: toml::Value) -> Result<Self, InvalidValue> {
        value::parse_keyword(
            value,
            &Self::ALL.map(|strategy| (strategy.name(), strategy)),
        )
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Strategy {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        Self::from_value(text.into())
    }
}

impl<'de> Deserialize<'de> for Strategy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        value::deserialize_with(deserializer, Self::from_value)
    }
}
