//! Parses the packets that a remote broker sends to a bridge.

use std::fmt;

use super::error::ProtocolError::{self, Violation};
use super::frame::Frame;
use super::packet::Packet;
use super::packet::read_reason_and_properties;
use super::properties::{self, Properties, PropertyScope};
use super::publish::Publish;
use super::reason::Reason;
use super::types::{Ack, PacketId, QoS, SessionExpiry};
use super::version::Version;
use crate::mqtt::topic;

const PACKET_ID_IN_USE: u8 = 0x91;

/// A packet that the remote broker sends after CONNACK.
#[derive(Debug)]
pub enum RemotePacket<'a> {
    Publish(Publish<'a>),
    /// A PUBLISH with invalid properties. Mosquitto forwards some properties without validation.
    InvalidPublish(Publish<'a>, ProtocolError),
    Ack(Ack, PacketId),
    /// A PUBACK or PUBREC that reports a failure.
    Rejection(Ack, PacketId, ReasonWithString),
    /// A SUBACK for a single filter.
    SubAck(PacketId, Result<QoS, ReasonWithString>),
    UnsubAck(PacketId),
    PingResp,
    Disconnect(ReasonWithString),
}

/// The parameters in a successful CONNACK from the remote broker.
#[derive(Debug, Clone, Copy)]
pub struct RemoteConnAck {
    pub session_present: bool,
    pub session_expiry: SessionExpiry,
    pub keep_alive: Option<u16>,
    pub receive_maximum: Option<u16>,
    pub max_packet_size: Option<u32>,
    pub max_qos: QoS,
    pub has_retain: bool,
}

/// An MQTT 5 Reason Code with its optional Reason String.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReasonWithString {
    code: u8,
    text: Option<Box<str>>,
}

impl<'a> RemotePacket<'a> {
    #[inline]
    pub fn parse(frame: Frame<'a>, version: Version) -> Result<Self, ProtocolError> {
        let (mut body, format) = (frame.body(), version.packet_format());
        match frame.first_byte() {
            first_byte @ (0x40 | 0x50) => {
                let (ack, id) = (
                    if first_byte == 0x40 {
                        Ack::PubAck
                    } else {
                        Ack::PubRec
                    },
                    body.read_packet_id()?,
                );
                Ok(
                    match read_reason_and_properties(body, format, PropertyScope::Ack)? {
                        (..0x80, _) => Self::Ack(ack, id),
                        // EMQX sends this code for a QoS 2 message that it has already received.
                        (PACKET_ID_IN_USE, _) if ack == Ack::PubRec => Self::Ack(ack, id),
                        (code, properties) => {
                            Self::Rejection(ack, id, ReasonWithString::new(code, properties))
                        }
                    },
                )
            }
            0x90 => {
                let (id, properties) = (
                    body.read_packet_id()?,
                    Properties::read_if_v5(&mut body, format, PropertyScope::Ack)?,
                );
                Ok(Self::SubAck(
                    id,
                    match body.read_u8()? {
                        granted @ ..3 => Ok(QoS::from_bits(granted)?),
                        code => Err(ReasonWithString::new(code, properties)),
                    },
                ))
            }
            0xb0 => body.read_packet_id().map(Self::UnsubAck),
            0xd0 => body.finish().map(|()| Self::PingResp),
            0xe0 => read_reason_and_properties(body, format, PropertyScope::Disconnect).map(
                |(code, properties)| Self::Disconnect(ReasonWithString::new(code, properties)),
            ),
            first_byte => match Packet::parse(frame, version) {
                Ok(Packet::Publish(publish)) => Ok(Self::Publish(publish)),
                Ok(Packet::Ack(ack, id)) => Ok(Self::Ack(ack, id)),
                Err(error) if first_byte >> 4 == 3 => Publish::parse(frame, format)
                    .map(|publish| Self::InvalidPublish(publish, error)),
                Err(error) => Err(error),
                Ok(_) => Err(Violation(
                    "a topic alias, or a packet that only clients send",
                )),
            },
        }
    }
}

impl RemoteConnAck {
    /// Returns the CONNACK frame at the start of `stream`, or `None` if it is incomplete.
    pub fn find_frame(stream: &[u8]) -> Result<Option<Frame<'_>>, ProtocolError> {
        match stream.first() {
            Some(0x20) | None => Frame::first(stream, 256 * 1024),
            Some(_) => Err(Violation(
                "the first packet is not CONNACK; does that port speak MQTT, or need `tls`?",
            )),
        }
    }

    /// Accepts both formats: a broker without MQTT 5 support refuses with an MQTT 3 CONNACK.
    pub fn parse(frame: Frame<'_>) -> Result<Result<Self, ReasonWithString>, ProtocolError> {
        let mut body = frame.body();
        let (flags, code) = (body.read_u8()?, body.read_u8()?);
        let properties = match body.is_empty() {
            true => Properties::NONE,
            false => Properties::read(&mut body, PropertyScope::ConnAck)?,
        };
        body.finish()?;
        let get_integer = |id| properties.get_integer(id);
        let code = match code {
            1 => Reason::UnsupportedProtocolVersion as u8,
            2 => Reason::ClientIdNotValid as u8,
            3 => Reason::ServerUnavailable as u8,
            4 => Reason::BadUserNameOrPassword as u8,
            5 => Reason::NotAuthorized as u8,
            code => code,
        };
        if code != 0 {
            return Ok(Err(ReasonWithString::new(code, properties)));
        }
        Ok(Ok(Self {
            session_present: flags & 1 == 1,
            session_expiry: get_integer(properties::SESSION_EXPIRY)
                .map_or(SessionExpiry::NEVER, SessionExpiry),
            keep_alive: get_integer(properties::SERVER_KEEP_ALIVE).map(|seconds| seconds as u16),
            receive_maximum: get_integer(properties::RECEIVE_MAXIMUM).map(|count| count as u16),
            max_packet_size: get_integer(properties::MAXIMUM_PACKET_SIZE),
            max_qos: QoS::from_bits(get_integer(properties::MAXIMUM_QOS).unwrap_or(2) as u8)?,
            has_retain: get_integer(properties::RETAIN_AVAILABLE) != Some(0),
        }))
    }
}

impl ReasonWithString {
    fn new(code: u8, properties: Properties<'_>) -> Self {
        let text = properties.get_string(properties::REASON_STRING);
        Self {
            code,
            text: text.map(topic::truncate_for_log).map(Box::from),
        }
    }

    pub fn is(&self, reason: Reason) -> bool {
        self.code == reason as u8
    }

    /// Whether a retry of the same message may succeed: Quota Exceeded or Packet Identifier In Use.
    pub fn is_retryable(&self) -> bool {
        self.is(Reason::QuotaExceeded) || self.code == PACKET_ID_IN_USE
    }

    /// Whether the code reports an invalid message: its topic, size or payload format.
    pub fn is_message_error(&self) -> bool {
        matches!(self.code, 0x90 | 0x95 | 0x99)
    }
}

impl fmt::Display for ReasonWithString {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.code {
            0x81 => "malformed packet",
            0x82 => "protocol error",
            0x84 => "unsupported protocol version",
            0x85 => "client id not valid",
            0x86 => "bad user name or password",
            0x87 => "not authorized",
            0x88 | 0x89 => "server unavailable",
            0x8a => "banned",
            0x8b => "server shutting down",
            0x8d => "keep-alive timeout",
            0x8e => "session taken over by another client with this client id",
            0x8f | 0x90 => "topic not valid",
            0x93 => "receive maximum exceeded",
            0x95 => "packet too large",
            0x96 | 0x9f => "rate too high",
            0x97 => "quota exceeded",
            0x98 => "administrative action",
            0x99 => "payload format not valid",
            0x9c | 0x9d => "use another server",
            0x9a | 0x9b | 0x9e | 0xa1 | 0xa2 => "feature not supported",
            _ => "unspecified or unknown reason",
        })?;
        write!(f, " ({:#04x}", self.code)?;
        self.text
            .iter()
            .try_for_each(|text| write!(f, ": {text}"))?;
        f.write_str(")")
    }
}
