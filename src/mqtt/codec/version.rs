//! Protocol versions, and the per-connection encoder settings.

/// The maximum Remaining Length plus the fixed header.
const MAX_PACKET_SIZE: u32 = 268_435_455 + 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V3_1,
    V3_1_1,
    V5,
}

/// Whether packets carry properties and reason codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PacketFormat {
    V3,
    V5,
}

impl Version {
    pub fn packet_format(self) -> PacketFormat {
        match self {
            Self::V3_1 | Self::V3_1_1 => PacketFormat::V3,
            Self::V5 => PacketFormat::V5,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V3_1 => "3.1",
            Self::V3_1_1 => "3.1.1",
            Self::V5 => "5",
        }
    }
}

/// The protocol version and Maximum Packet Size of the peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EncoderConfig {
    pub version: Version,
    pub max_packet_size: u32,
}

impl From<Version> for EncoderConfig {
    fn from(version: Version) -> Self {
        Self {
            version,
            max_packet_size: MAX_PACKET_SIZE,
        }
    }
}

impl EncoderConfig {
    pub fn with_max_packet_size(self, max_packet_size: Option<u32>) -> Self {
        Self {
            max_packet_size: max_packet_size
                .unwrap_or(u32::MAX)
                .min(self.max_packet_size),
            ..self
        }
    }

    pub fn accepts(self, packet_size: usize) -> bool {
        packet_size <= self.max_packet_size as usize
    }
}
