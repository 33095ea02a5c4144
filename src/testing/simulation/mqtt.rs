//! The packet codec of the integration tests, which is independent of the broker's.

#![expect(dead_code, reason = "the integration tests use the rest")]

#[path = "../../../tests/broker/support/connect.rs"]
mod connect;
#[path = "../../../tests/broker/support/decode.rs"]
mod decode;
#[path = "../../../tests/broker/support/message.rs"]
mod message;
#[path = "../../../tests/broker/support/packet.rs"]
mod packet;
#[path = "../../../tests/broker/support/property.rs"]
mod property;
#[path = "../../../tests/broker/support/version.rs"]
mod version;
#[path = "../../../tests/broker/support/wire.rs"]
mod wire;

pub use connect::Connect;
pub use message::Message;
pub use packet::{Packet, Publish};
pub use property::Property;
pub use version::Version;

/// Removes and returns the first packet of `bytes`, if it is complete.
pub fn take_packet(bytes: &mut Vec<u8>, version: Version) -> Option<Packet> {
    let mut rest = &bytes[..];
    let (first_byte, body) = wire::read_frame(&mut rest).ok()?;
    bytes.drain(..bytes.len() - rest.len());
    Some(Packet::decode(version, first_byte, &body))
}
