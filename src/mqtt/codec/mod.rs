//! The MQTT 3.1, 3.1.1 and 5 codec. Parsing is strict, and borrows from the input buffer.
//!
//! `mqttbytes` finds packet boundaries and writes MQTT 3's control packets. It
//! is lenient about what it reads (reserved bits, NUL, packet id 0, trailing
//! bytes) and allocates as it goes, so the packets that clients send are parsed
//! here. Nothing outside this module depends on it.
//!
//! Normative statements are cited from MQTT 3.1.1, or from MQTT 5 for features that only MQTT 5
//! has.

mod client_id;
mod client_packet;
mod connect;
mod error;
mod frame;
mod output;
mod packet;
mod properties;
mod publish;
mod reader;
mod reason;
mod remote_packet;
mod server_packet;
mod subscribe;
mod types;
mod version;
mod writer;

pub use client_id::ClientId;
pub use client_packet::{ClientPacket, OutboundConnect};
pub use connect::{Connect, Will};
pub use error::ProtocolError;
pub use frame::Frame;
pub use output::{Output, TooLarge};
pub use packet::{Disconnect, Packet};
pub use publish::{Layout, Publish};
pub use reason::Reason;
pub use remote_packet::{ReasonWithString, RemoteConnAck, RemotePacket};
pub use server_packet::{ConnAck, ServerPacket};
pub use subscribe::{RetainHandling, Subscribe, SubscriptionOptions, Unsubscribe};
pub use types::{Ack, PacketId, QoS, SessionExpiry};
pub use version::{EncoderConfig, PacketFormat, Version};

#[cfg(test)]
mod tests;
