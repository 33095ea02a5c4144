//! The control packets that a bridge sends, as a client of another broker.

use bytes::{BufMut, BytesMut};

use super::connect::{BRIDGE, PASSWORD, USERNAME};
use super::properties;
use super::subscribe::SubscriptionOptions;
use super::types::{PacketId, SessionExpiry};
use super::version::PacketFormat;
use super::writer::{put_binary, put_varint};

#[derive(Clone, Copy)]
pub enum ClientPacket<'a> {
    Connect(&'a OutboundConnect<'a>),
    Subscribe(PacketId, &'a [u8], SubscriptionOptions),
    Unsubscribe(PacketId, &'a [u8]),
    Ping,
    Disconnect,
}

/// A CONNECT for a session that never expires. It omits `Debug`, which would expose the password.
pub struct OutboundConnect<'a> {
    /// Whether to set Mosquitto's bridge flag, which requests No Local and Retain As Published in
    /// MQTT 3.1.1.
    pub as_bridge: bool,
    pub client_id: &'a str,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
    pub keep_alive: u16,
    pub receive_maximum: u16,
}

impl ClientPacket<'_> {
    pub(super) fn write(self, format: PacketFormat, out: &mut BytesMut) {
        let mut body = BytesMut::new();
        let mut write_id_and_filter = |id: PacketId, filter| {
            body.put_u16(id.get());
            if format == PacketFormat::V5 {
                body.put_u8(0); // No properties.
            }
            put_binary(&mut body, filter);
        };
        let first_byte = match self {
            Self::Connect(connect) => {
                connect.write(format, &mut body);
                0x10
            }
            Self::Subscribe(id, filter, options) => {
                write_id_and_filter(id, filter);
                body.put_u8(options.to_bits(format));
                0x82
            }
            Self::Unsubscribe(id, filter) => {
                write_id_and_filter(id, filter);
                0xa2
            }
            Self::Ping => 0xc0,
            Self::Disconnect => 0xe0,
        };
        out.put_u8(first_byte);
        put_varint(out, body.len());
        out.put_slice(&body);
    }
}

impl OutboundConnect<'_> {
    fn write(&self, format: PacketFormat, body: &mut BytesMut) {
        put_binary(body, b"MQTT");
        body.put_u8(match format {
            PacketFormat::V3 if self.as_bridge => 4 | BRIDGE,
            PacketFormat::V3 => 4,
            PacketFormat::V5 => 5,
        });
        body.put_u8(self.username.map_or(0, |_| USERNAME) | self.password.map_or(0, |_| PASSWORD));
        body.put_u16(self.keep_alive);
        if format == PacketFormat::V5 {
            // Maximum Packet Size is omitted, because the remote would silently drop larger
            // messages.
            body.put_slice(&[8, properties::SESSION_EXPIRY]);
            body.put_u32(SessionExpiry::NEVER.0);
            body.put_u8(properties::RECEIVE_MAXIMUM);
            body.put_u16(self.receive_maximum);
        }
        for text in [Some(self.client_id), self.username, self.password]
            .into_iter()
            .flatten()
        {
            put_binary(body, text.as_bytes());
        }
    }
}
