//! The versions of MQTT, for tests to loop over.

use super::Property;
use super::wire::encode_property_list;

/// Each has the value of its protocol level.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V3_1 = 3,
    V3_1_1 = 4,
    V5 = 5,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V3_1, Self::V3_1_1, Self::V5];
    pub const OLDER: [Self; 2] = [Self::V3_1, Self::V3_1_1];

    /// Every sender's version with every receiver's.
    pub fn pairs() -> impl Iterator<Item = (Self, Self)> {
        let from = |sender| Self::ALL.map(|receiver| (sender, receiver));
        Self::ALL.into_iter().flat_map(from)
    }

    pub(super) fn protocol_name(self) -> &'static str {
        match self {
            Self::V3_1 => "MQIsdp",
            Self::V3_1_1 | Self::V5 => "MQTT",
        }
    }

    /// An encoded list of properties, of which MQTT 3 writes nothing.
    pub(super) fn properties(self, list: &[Property]) -> Vec<u8> {
        match self {
            Self::V3_1 | Self::V3_1_1 => Vec::new(),
            Self::V5 => {
                encode_property_list(&list.iter().flat_map(Property::encode).collect::<Vec<_>>())
            }
        }
    }
}
