//! Parses the packets that a client sends after CONNECT.

use super::error::ProtocolError::{self, Malformed, Violation};
use super::frame::Frame;
use super::properties::{self, Properties, PropertyScope};
use super::publish::Publish;
use super::reader::Reader;
use super::subscribe::{Subscribe, Unsubscribe};
use super::types::{Ack, PacketId, SessionExpiry};
use super::version::{PacketFormat, Version};

#[derive(Debug)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    /// A PUBLISH with a Topic Alias, which it either defines or uses instead of a topic name.
    Aliased(Publish<'a>, u16),
    Ack(Ack, PacketId),
    /// A PUBACK or PUBREC that reports a failure, and so ends its exchange.
    Rejection(Ack, PacketId),
    Subscribe(Subscribe<'a>),
    Unsubscribe(Unsubscribe<'a>),
    PingReq,
    Disconnect(Disconnect),
}

#[derive(Debug, Clone, Copy)]
pub struct Disconnect {
    /// Only a normal disconnection discards the Will Message [MQTT-3.14.4-3].
    pub is_normal: bool,
    pub session_expiry: Option<SessionExpiry>,
}

const DUP: u8 = 0x08;

impl<'a> Packet<'a> {
    #[inline(always)]
    pub fn parse(frame: Frame<'a>, version: Version) -> Result<Self, ProtocolError> {
        let (body, format) = (frame.body(), version.packet_format());
        frame.check_length(format)?;
        let first_byte = match frame.first_byte() {
            0x30..=0x3f => return parse_publish(frame, format),
            // MQTT 3.1 sets DUP when it retransmits PUBREL, SUBSCRIBE or UNSUBSCRIBE.
            byte @ (0x6a | 0x8a | 0xaa) if version == Version::V3_1 => byte & !DUP,
            byte => byte,
        };
        // Matching the whole byte checks the reserved flags too [MQTT-2.2.2-2].
        match first_byte {
            0x40 => parse_ack(Ack::PubAck, body, format),
            0x50 => parse_ack(Ack::PubRec, body, format),
            0x62 => parse_ack(Ack::PubRel, body, format),
            0x70 => parse_ack(Ack::PubComp, body, format),
            0x82 => Subscribe::parse(body, format).map(Self::Subscribe),
            0xa2 => Unsubscribe::parse(body, format).map(Self::Unsubscribe),
            0xc0 => body.finish().map(|()| Self::PingReq),
            0xe0 => parse_disconnect(body, format),
            0x10 => Err(Violation("a second CONNECT")), // [MQTT-3.1.0-2]
            0x20 | 0x90 | 0xb0 | 0xd0 => Err(Violation("a packet that only servers send")),
            0xf0 if format == PacketFormat::V5 => {
                Err(Violation("AUTH without an authentication method"))
            }
            _ => Err(Malformed("reserved packet type or flags")),
        }
    }
}

#[inline(always)]
fn parse_publish(frame: Frame<'_>, format: PacketFormat) -> Result<Packet<'_>, ProtocolError> {
    let mut publish = Publish::parse(frame, format)?;
    if !publish.properties.is_empty() {
        let properties = Properties::check(publish.properties, PropertyScope::Publish)?;
        publish.layout.expiry = properties.get_integer(properties::MESSAGE_EXPIRY);
        if let Some(alias) = properties.get_integer(properties::TOPIC_ALIAS) {
            return Ok(Packet::Aliased(publish, alias as u16));
        }
    }
    if publish.topic.is_empty() {
        return Err(Violation("PUBLISH without a topic")); // [MQTT-4.7.3-1]
    }
    Ok(Packet::Publish(publish))
}

#[inline(always)]
fn parse_ack(
    ack: Ack,
    mut body: Reader<'_>,
    format: PacketFormat,
) -> Result<Packet<'static>, ProtocolError> {
    let id = body.read_packet_id()?;
    if body.is_empty() {
        return Ok(Packet::Ack(ack, id));
    }
    match (
        ack,
        read_reason_and_properties(body, format, PropertyScope::Ack)?.0,
    ) {
        (_, 0x00) | (Ack::PubAck | Ack::PubRec, 0x10) | (Ack::PubRel | Ack::PubComp, 0x92) => {
            Ok(Packet::Ack(ack, id))
        }
        (Ack::PubAck | Ack::PubRec, 0x80 | 0x83 | 0x87 | 0x90 | 0x91 | 0x97 | 0x99) => {
            Ok(Packet::Rejection(ack, id))
        }
        _ => Err(Violation(
            "the Reason Code is not valid for this packet type",
        )),
    }
}

fn parse_disconnect(
    body: Reader<'_>,
    format: PacketFormat,
) -> Result<Packet<'static>, ProtocolError> {
    let (reason, properties) = read_reason_and_properties(body, format, PropertyScope::Disconnect)?;
    Ok(Packet::Disconnect(Disconnect {
        is_normal: reason == 0,
        session_expiry: properties
            .get_integer(properties::SESSION_EXPIRY)
            .map(SessionExpiry),
    }))
}

/// Reads the trailing Reason Code and properties, both of which are optional in MQTT 5.
pub(super) fn read_reason_and_properties(
    mut body: Reader<'_>,
    format: PacketFormat,
    scope: PropertyScope,
) -> Result<(u8, Properties<'_>), ProtocolError> {
    let (mut reason, mut properties) = (0, Properties::NONE);
    if format == PacketFormat::V5 && !body.is_empty() {
        reason = body.read_u8()?;
        if !body.is_empty() {
            properties = Properties::read(&mut body, scope)?;
        }
    }
    body.finish()?;
    Ok((reason, properties))
}
