//! Value types that several packet types use.

use std::num::NonZeroU16;
use std::time::Duration;

use super::error::ProtocolError;

/// Quality of service, ordered from the weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QoS {
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl QoS {
    /// Reads the lowest two bits.
    pub fn from_bits(bits: u8) -> Result<Self, ProtocolError> {
        match bits & 0b11 {
            0 => Ok(Self::AtMostOnce),
            1 => Ok(Self::AtLeastOnce),
            2 => Ok(Self::ExactlyOnce),
            _ => Err(ProtocolError::Malformed("QoS 3")), // [MQTT-3.3.1-4]
        }
    }

    pub fn is_acknowledged(self) -> bool {
        self != Self::AtMostOnce
    }
}

/// A packet identifier, which is never 0 [MQTT-2.3.1-1].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PacketId(NonZeroU16);

impl PacketId {
    pub const FIRST: Self = Self(NonZeroU16::MIN);

    pub fn new(id: u16) -> Option<Self> {
        NonZeroU16::new(id).map(Self)
    }

    pub fn get(self) -> u16 {
        self.0.get()
    }

    /// Adds `count`, saturating at the maximum identifier.
    #[inline]
    pub fn advance_by(self, count: usize) -> Self {
        Self(self.0.saturating_add(count.try_into().unwrap_or(u16::MAX)))
    }

    /// The next identifier, or `None` at the maximum.
    pub fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
    }
}

/// The Session Expiry Interval, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionExpiry(pub u32);

impl SessionExpiry {
    pub const NEVER: Self = Self(u32::MAX);

    pub fn is_persistent(self) -> bool {
        self.0 > 0
    }

    pub fn clamp_to(self, limit: Option<Duration>) -> Self {
        let limit = limit.and_then(|limit| limit.as_secs().try_into().ok());
        Self(self.0.min(limit.unwrap_or(u32::MAX)))
    }

    pub fn duration(self) -> Option<Duration> {
        (self != Self::NEVER).then(|| Duration::from_secs(self.0.into()))
    }
}

/// The acknowledgement packet types of QoS 1 and 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ack {
    PubAck,
    PubRec,
    PubRel,
    PubComp,
}
