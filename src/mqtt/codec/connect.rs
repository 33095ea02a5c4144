//! Parses CONNECT (section 3.1). MQTT 3 flags are converted to their MQTT 5 equivalents.

use bytes::BytesMut;

use super::error::ProtocolError::{self, Malformed, Violation};
use super::frame::Frame;
use super::properties::{self, Properties, PropertyScope};
use super::publish::{Layout, Publish};
use super::reader::Reader;
use super::types::{PacketId, QoS, SessionExpiry};
use super::version::{EncoderConfig, PacketFormat, Version};
use crate::mqtt::topic::TopicName;

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
pub(super) const PASSWORD: u8 = 0x40;
pub(super) const USERNAME: u8 = 0x80;

/// The bit that Mosquitto's bridge sets in the protocol level.
pub(super) const BRIDGE: u8 = 0x80;

/// A parsed CONNECT packet. It omits `Debug`, which would expose the password.
pub struct Connect<'a> {
    /// The length of the whole packet.
    pub size: usize,
    pub encoder_config: EncoderConfig,
    /// Whether every subscription has No Local and Retain As Published.
    pub is_bridge: bool,
    pub client_id: &'a str,
    pub clean_start: bool,
    pub session_expiry: SessionExpiry,
    /// In seconds; 0 disables Keep Alive.
    pub keep_alive: u16,
    pub receive_maximum: u16,
    pub will: Option<Will>,
    pub username: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    properties: Properties<'a>,
}

#[derive(Debug)]
pub struct Will {
    /// The Will Message, encoded as a PUBLISH packet.
    pub frame: BytesMut,
    pub layout: Layout,
    /// In seconds.
    pub delay: u32,
}

impl<'a> Connect<'a> {
    /// Fits five fields of the maximum length, and bounds the memory of an unauthenticated peer.
    const MAX_SIZE: usize = 384 * 1024;

    /// Returns the CONNECT frame at the start of `stream`, or `None` if it is incomplete.
    pub fn find_frame(
        stream: &'a [u8],
        max_size: usize,
    ) -> Result<Option<Frame<'a>>, ProtocolError> {
        if stream.first().is_some_and(|&byte| byte != 0x10) {
            return Err(Violation("the first packet is not CONNECT")); // [MQTT-3.1.0-1]
        }
        match Frame::first(stream, max_size.min(Self::MAX_SIZE)) {
            Err(ProtocolError::TooLarge) if max_size > Self::MAX_SIZE => {
                Err(Violation("CONNECT is larger than 384 KiB"))
            }
            other => other,
        }
    }

    /// Returns the protocol version of a possibly incomplete or invalid CONNECT, so that a refusal
    /// can be encoded for that version.
    pub fn peek_version(stream: &[u8]) -> Option<Version> {
        let rest = stream.strip_prefix(&[0x10])?;
        // The Remaining Length is skipped without validation, because it may be the invalid field.
        let last_length_index = rest.iter().take(4).position(|&byte| byte < 0x80)?;
        let mut body = Reader::new(&rest[last_length_index + 1..]);
        read_protocol_version(&mut body)
            .ok()
            .map(|(version, _)| version)
    }

    pub fn parse(frame: Frame<'a>, max_levels: usize) -> Result<Self, ProtocolError> {
        let mut body = frame.body();
        let (version, is_bridge) = read_protocol_version(&mut body)?;
        let format = version.packet_format();
        frame.check_length(format)?;
        let flags = body.read_u8()?;
        if flags & RESERVED != 0 {
            return Err(Malformed("reserved flag in CONNECT")); // [MQTT-3.1.2-3]
        }
        if format == PacketFormat::V3 && flags & (USERNAME | PASSWORD) == PASSWORD {
            return Err(Violation("password without user name")); // [MQTT-3.1.2-22]
        }
        let keep_alive = body.read_u16()?;
        let properties = Properties::read_if_v5(&mut body, format, PropertyScope::Connect)?;
        if properties.contains(properties::AUTHENTICATION_DATA)
            && !properties.contains(properties::AUTHENTICATION_METHOD)
        {
            return Err(Violation("authentication data without a method"));
        }
        let client_id = body.read_string()?;
        let will = Will::parse(flags, &mut body, format, max_levels)?;
        // MQTT 3.1 allows the packet to end before the credentials that its flags declare.
        let has_field = |flag, body: &Reader<'_>| {
            flags & flag != 0 && !(version == Version::V3_1 && body.is_empty())
        };
        let username = has_field(USERNAME, &body)
            .then(|| body.read_string())
            .transpose()?;
        let password = has_field(PASSWORD, &body)
            .then(|| body.read_binary())
            .transpose()?;
        body.finish()?;

        let clean_start = flags & CLEAN_START != 0;
        Ok(Self {
            size: frame.as_bytes().len(),
            encoder_config: EncoderConfig::from(version)
                .with_max_packet_size(properties.get_integer(properties::MAXIMUM_PACKET_SIZE)),
            is_bridge,
            client_id,
            clean_start,
            session_expiry: match format {
                PacketFormat::V3 if !clean_start => SessionExpiry::NEVER,
                _ => SessionExpiry(
                    properties
                        .get_integer(properties::SESSION_EXPIRY)
                        .unwrap_or(0),
                ),
            },
            keep_alive,
            receive_maximum: properties
                .get_integer(properties::RECEIVE_MAXIMUM)
                .map_or(u16::MAX, |max| max as u16),
            will,
            username,
            password,
            properties,
        })
    }

    /// Whether the server may assign an identifier if `client_id` is empty [MQTT-3.1.3-8].
    pub fn may_be_assigned_id(&self) -> bool {
        match self.encoder_config.version {
            Version::V3_1 => false,
            Version::V3_1_1 => self.clean_start,
            Version::V5 => true,
        }
    }

    pub fn has_authentication_method(&self) -> bool {
        self.properties.contains(properties::AUTHENTICATION_METHOD)
    }

    pub fn get_user_property(&self, name: &str) -> Option<&'a str> {
        self.properties.get_user_property(name)
    }
}

/// Returns the protocol version, and whether the bridge flag is set.
fn read_protocol_version(body: &mut Reader<'_>) -> Result<(Version, bool), ProtocolError> {
    let (name, level) = (body.read_binary()?, body.read_u8()?);
    let version = match (name, level & !BRIDGE) {
        (b"MQIsdp", 3) => Version::V3_1,
        (b"MQTT", 4) => Version::V3_1_1,
        (b"MQTT", 5) if level & BRIDGE == 0 => Version::V5,
        (b"MQTT" | b"MQIsdp", _) => return Err(ProtocolError::UnsupportedVersion(level)),
        _ => return Err(Malformed("not MQTT")), // [MQTT-3.1.2-1]
    };
    Ok((version, level & BRIDGE != 0))
}

impl Will {
    fn parse(
        flags: u8,
        body: &mut Reader<'_>,
        format: PacketFormat,
        max_levels: usize,
    ) -> Result<Option<Self>, ProtocolError> {
        if flags & WILL == 0 {
            // [MQTT-3.1.2-13] [MQTT-3.1.2-15]
            return match flags & (WILL_QOS | WILL_RETAIN) {
                0 => Ok(None),
                _ => Err(Malformed("will flags without a will")),
            };
        }
        let qos = QoS::from_bits(flags >> 3)?;
        let property_bytes = if format == PacketFormat::V5 {
            body.read_varint_prefixed()?
        } else {
            &[]
        };
        let will_properties = Properties::check(property_bytes, PropertyScope::Will)?;
        let topic =
            TopicName::parse(body.read_binary()?, max_levels).map_err(ProtocolError::TopicName)?;
        let publish = Publish {
            layout: Layout {
                qos,
                retain: flags & WILL_RETAIN != 0,
                format,
                padded: false,
                expiry: will_properties.get_integer(properties::MESSAGE_EXPIRY),
            },
            dup: false,
            id: qos.is_acknowledged().then_some(PacketId::FIRST),
            topic: topic.as_bytes(),
            properties: &properties::copy_without(
                property_bytes,
                PropertyScope::Will,
                properties::WILL_DELAY,
            ),
            subscription_ids: &[],
            payload: body.read_binary()?,
        };
        let mut frame = BytesMut::with_capacity(publish.size());
        publish.write(&mut frame);
        Ok(Some(Self {
            frame,
            layout: publish.layout,
            delay: will_properties
                .get_integer(properties::WILL_DELAY)
                .unwrap_or(0),
        }))
    }
}
