//! Encodes the control packets that the broker sends, which are modelled as in MQTT 5.
//!
//! For MQTT 3, fields and packets that the version does not support are omitted.

use bytes::{BufMut, BytesMut};
use mqttbytes::v4;

use super::properties;
use super::reason::Reason;
use super::types::{Ack, PacketId, SessionExpiry};
use super::version::{EncoderConfig, PacketFormat, Version};
use super::writer::{put_binary, put_varint, varint_len};

#[derive(Debug, Clone, Copy)]
pub enum ServerPacket<'a> {
    Accepted(&'a ConnAck<'a>),
    /// A CONNACK that refuses the connection, with a Reason String.
    Refused(Reason, &'a str),
    Ack(Ack, PacketId, Reason),
    SubAck(PacketId, &'a [Reason]),
    UnsubAck(PacketId, &'a [Reason]),
    PingResp,
    Disconnect(Reason, &'a str),
}

/// The parameters of a successful CONNACK.
#[derive(Debug)]
pub struct ConnAck<'a> {
    pub session_present: bool,
    pub assigned_client_id: Option<&'a str>,
    /// Set if it differs from the interval that the client requested.
    pub session_expiry: Option<SessionExpiry>,
    pub server_keep_alive: Option<u16>,
    pub receive_maximum: u16,
    pub max_packet_size: u32,
    pub topic_alias_maximum: u16,
    pub user_property: Option<(&'a str, &'a str)>,
}

impl ServerPacket<'_> {
    #[inline]
    pub(super) fn write(self, config: EncoderConfig, out: &mut BytesMut) {
        match (self, config.version.packet_format()) {
            // Success without properties has the same encoding in every version.
            (Self::Ack(_, _, Reason::Success) | Self::PingResp, _) | (_, PacketFormat::V3) => {
                self.write_v3(config.version, out);
            }
            _ => self.write_v5(config, out),
        }
    }

    #[inline]
    fn write_v3(self, version: Version, out: &mut BytesMut) {
        use v4::ConnectReturnCode as Code;
        let result = match self {
            Self::Accepted(connack) => {
                let session_present = connack.session_present && version != Version::V3_1;
                v4::ConnAck::new(Code::Success, session_present).write(out)
            }
            Self::Refused(reason, _) => {
                let code = match reason {
                    Reason::UnsupportedProtocolVersion => Code::RefusedProtocolVersion,
                    Reason::ClientIdNotValid => Code::BadClientId,
                    Reason::ServerUnavailable | Reason::QuotaExceeded => Code::ServiceUnavailable,
                    Reason::BadUserNameOrPassword => Code::BadUserNamePassword,
                    Reason::NotAuthorized => Code::NotAuthorized,
                    _ => return, // A malformed CONNECT gets no CONNACK [MQTT-3.1.4-1].
                };
                v4::ConnAck::new(code, false).write(out) // [MQTT-3.2.2-4]
            }
            Self::Ack(Ack::PubAck, id, _) => v4::PubAck::new(id.get()).write(out),
            Self::Ack(Ack::PubRec, id, _) => v4::PubRec::new(id.get()).write(out),
            Self::Ack(Ack::PubRel, id, _) => v4::PubRel::new(id.get()).write(out),
            Self::Ack(Ack::PubComp, id, _) => v4::PubComp::new(id.get()).write(out),
            Self::SubAck(id, reasons) => {
                let code = |&reason| {
                    v4::SubscribeReasonCode::try_from(reason as u8)
                        .unwrap_or(v4::SubscribeReasonCode::Failure)
                };
                v4::SubAck::new(id.get(), reasons.iter().map(code).collect()).write(out)
            }
            Self::UnsubAck(id, _) => v4::UnsubAck::new(id.get()).write(out),
            Self::PingResp => v4::PingResp.write(out),
            Self::Disconnect(..) => return,
        };
        result.expect("a response is no longer than its request");
    }

    fn write_v5(self, config: EncoderConfig, out: &mut BytesMut) {
        let packet = |first_byte, variable_header| V5Packet {
            first_byte,
            variable_header,
            properties: BytesMut::new(),
            optional_properties: BytesMut::new(),
            codes: &[],
        };
        match self {
            Self::Accepted(connack) => {
                let variable_header = [connack.session_present.into(), Reason::Success as u8];
                connack
                    .add_properties(packet(0x20, &variable_header))
                    .write(config, out);
            }
            Self::Refused(reason, text) => packet(0x20, &[0, reason as u8])
                .with_reason_string(text)
                .write(config, out),
            Self::Disconnect(reason, text) => packet(0xe0, &[reason as u8])
                .with_reason_string(text)
                .write(config, out),
            Self::Ack(ack, id, reason) => {
                let first_byte = match ack {
                    Ack::PubAck => 0x40,
                    Ack::PubRec => 0x50,
                    Ack::PubRel => 0x62,
                    Ack::PubComp => 0x70,
                };
                let [high, low] = id.get().to_be_bytes();
                out.put_slice(&[first_byte, 3, high, low, reason as u8]);
            }
            Self::SubAck(id, codes) => V5Packet {
                codes,
                ..packet(0x90, &id.get().to_be_bytes())
            }
            .write(config, out),
            Self::UnsubAck(id, codes) => V5Packet {
                codes,
                ..packet(0xb0, &id.get().to_be_bytes())
            }
            .write(config, out),
            Self::PingResp => self.write_v3(config.version, out),
        }
    }
}

struct V5Packet<'a> {
    first_byte: u8,
    variable_header: &'a [u8],
    properties: BytesMut,
    /// Omitted if the packet would exceed the client's Maximum Packet Size [MQTT-3.2.2-19]
    /// [MQTT-3.2.2-20].
    optional_properties: BytesMut,
    codes: &'a [Reason],
}

impl V5Packet<'_> {
    fn with_reason_string(mut self, text: &str) -> Self {
        self.optional_properties.put_u8(properties::REASON_STRING);
        put_binary(&mut self.optional_properties, text.as_bytes());
        self
    }

    /// Writes the packet, without `optional_properties` if necessary. Writes nothing if it still
    /// exceeds the client's Maximum Packet Size [MQTT-3.1.2-24].
    fn write(self, config: EncoderConfig, out: &mut BytesMut) {
        for optional_properties in [&self.optional_properties[..], &[]] {
            let properties = self.properties.len() + optional_properties.len();
            let body =
                self.variable_header.len() + varint_len(properties) + properties + self.codes.len();
            if config.accepts(1 + varint_len(body) + body) {
                out.put_u8(self.first_byte);
                put_varint(out, body);
                out.put_slice(self.variable_header);
                put_varint(out, properties);
                out.put_slice(&self.properties);
                out.put_slice(optional_properties);
                out.extend(self.codes.iter().map(|&code| code as u8));
                return;
            }
        }
    }
}

impl ConnAck<'_> {
    fn add_properties<'p>(&self, mut packet: V5Packet<'p>) -> V5Packet<'p> {
        let list = &mut packet.properties;
        for (id, value) in [
            (properties::RECEIVE_MAXIMUM, Some(self.receive_maximum)),
            (
                properties::TOPIC_ALIAS_MAXIMUM,
                Some(self.topic_alias_maximum),
            ),
            (properties::SERVER_KEEP_ALIVE, self.server_keep_alive),
        ] {
            if let Some(value) = value {
                list.put_u8(id);
                list.put_u16(value);
            }
        }
        list.put_u8(properties::MAXIMUM_PACKET_SIZE);
        list.put_u32(self.max_packet_size);
        if let Some(SessionExpiry(seconds)) = self.session_expiry {
            list.put_u8(properties::SESSION_EXPIRY);
            list.put_u32(seconds);
        }
        if let Some(id) = self.assigned_client_id {
            list.put_u8(properties::ASSIGNED_CLIENT_ID);
            put_binary(list, id.as_bytes());
        }
        if let Some((name, value)) = self.user_property {
            packet.optional_properties.put_u8(properties::USER_PROPERTY);
            put_binary(&mut packet.optional_properties, name.as_bytes());
            put_binary(&mut packet.optional_properties, value.as_bytes());
        }
        packet
    }
}
