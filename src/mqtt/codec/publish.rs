//! Parses and encodes PUBLISH (section 3.3). A [`Publish`] borrows from its frame.

use std::num::NonZeroU32;

use bytes::{BufMut, BytesMut};

use super::error::ProtocolError;
use super::frame::Frame;
use super::properties::{self, CONTENT_TYPE, PropertyScope, RESPONSE_TOPIC, USER_PROPERTY};
use super::reader::Reader;
use super::types::{PacketId, QoS};
use super::version::PacketFormat;
use super::writer::{put_binary, put_varint, varint_len};
use crate::mqtt::topic::TopicName;

const PUBLISH: u8 = 0x30;
const DUP: u8 = 0x08;
const RETAIN: u8 = 0x01;

/// The attributes of a PUBLISH that delivery may change. Frames with equal layouts can be processed
/// as one chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub qos: QoS,
    pub retain: bool,
    pub format: PacketFormat,
    /// The Remaining Length has a non-minimal encoding, which other clients may reject.
    pub padded: bool,
    /// The Message Expiry Interval among the properties, in seconds.
    pub expiry: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    pub layout: Layout,
    pub dup: bool,
    /// Present exactly when the QoS is above 0.
    pub id: Option<PacketId>,
    /// Not yet validated, so that a batch can validate a repeated topic once.
    pub topic: &'a [u8],
    /// The encoded property list. MQTT 3 encoding omits this field and `subscription_ids`.
    pub properties: &'a [u8],
    pub subscription_ids: &'a [NonZeroU32],
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// Splits `frame` into fields. The properties are not parsed, so `layout.expiry` is `None`.
    #[inline(always)]
    pub(crate) fn parse(frame: Frame<'a>, format: PacketFormat) -> Result<Self, ProtocolError> {
        let flags = frame.first_byte();
        let qos = QoS::from_bits(flags >> 1)?;
        let dup = flags & DUP != 0;
        if dup && !qos.is_acknowledged() {
            return Err(ProtocolError::Malformed("DUP at QoS 0")); // [MQTT-3.3.1-2]
        }
        let mut body = frame.body();
        Ok(Self {
            layout: Layout {
                qos,
                retain: flags & RETAIN != 0,
                format,
                padded: frame.is_padded(),
                expiry: None,
            },
            dup,
            topic: body.read_binary()?,
            id: qos
                .is_acknowledged()
                .then(|| body.read_packet_id())
                .transpose()?,
            properties: if format == PacketFormat::V5 {
                body.read_varint_prefixed()?
            } else {
                &[]
            },
            subscription_ids: &[],
            payload: body.remaining(),
        })
    }

    /// Parses the first packet in `frames`, which must have been validated with `layout` before.
    #[inline(always)]
    pub(crate) fn from_validated(frames: &'a [u8], layout: Layout) -> Self {
        let publish = Self::parse(Frame::from_validated(frames), layout.format);
        Self {
            layout,
            ..publish.expect("the PUBLISH was accepted when it arrived")
        }
    }

    /// Creates a broker-generated message without properties.
    pub fn new_without_properties(
        topic: TopicName<'a>,
        payload: &'a [u8],
        qos: QoS,
        retain: bool,
    ) -> Self {
        Self {
            layout: Layout {
                qos,
                retain,
                format: PacketFormat::V3,
                padded: false,
                expiry: None,
            },
            dup: false,
            id: qos.is_acknowledged().then_some(PacketId::FIRST),
            topic: topic.as_bytes(),
            properties: &[],
            subscription_ids: &[],
            payload,
        }
    }

    /// Whether the topic or properties contain a control character or a noncharacter, for which a
    /// receiver may close the connection (section 1.5.4).
    pub fn has_discouraged_text(&self) -> bool {
        let is_discouraged = |c: char| {
            c.is_control() || matches!(c, '\u{fdd0}'..='\u{fdef}') || c as u32 & 0xfffe == 0xfffe
        };
        let string_properties =
            properties::iter_properties(self.properties, PropertyScope::Publish).filter(
                |property| matches!(property.id, CONTENT_TYPE | RESPONSE_TOPIC | USER_PROPERTY),
            );
        let strings = string_properties.flat_map(|property| {
            let mut value = Reader::new(property.value);
            std::iter::from_fn(move || value.read_string().ok())
        });
        strings
            .chain(str::from_utf8(self.topic))
            .any(|text| text.contains(is_discouraged))
    }

    /// The length of the whole packet.
    #[inline]
    pub fn size(&self) -> usize {
        let body = self.body_len();
        1 + varint_len(body) + body
    }

    pub fn write(&self, out: &mut BytesMut) {
        self.write_header(out);
        out.put_slice(self.payload);
    }

    /// Encodes the packet with `topic` and without its Topic Alias property.
    pub fn write_unaliased(&self, topic: &[u8], out: &mut BytesMut) {
        let properties = &properties::copy_without(
            self.properties,
            PropertyScope::Publish,
            properties::TOPIC_ALIAS,
        );
        Publish {
            topic,
            properties,
            ..*self
        }
        .write(out);
    }

    /// Returns the offset of the Packet Identifier in a validated QoS 1 or 2 PUBLISH.
    #[inline]
    pub(super) fn find_id_offset(frame: Frame<'_>) -> usize {
        let mut body = frame.body();
        let _topic = body.read_binary();
        frame.as_bytes().len() - body.remaining().len()
    }

    /// Overwrites the Packet Identifier and the DUP flag in an encoded `packet`.
    #[inline]
    pub(super) fn set_packet_id_and_dup(
        packet: &mut [u8],
        id_offset: usize,
        id: PacketId,
        dup: bool,
    ) {
        packet[0] = packet[0] & !DUP | (u8::from(dup) * DUP);
        packet[id_offset..id_offset + 2].copy_from_slice(&id.get().to_be_bytes());
    }

    /// Writes everything before the payload, which the caller copies or shares.
    #[inline(always)]
    pub(super) fn write_header(&self, out: &mut BytesMut) {
        let Layout {
            qos,
            retain,
            format,
            ..
        } = self.layout;
        let flags = (u8::from(self.dup) * DUP) | (qos as u8) << 1 | (u8::from(retain) * RETAIN);
        out.put_u8(PUBLISH | flags);
        put_varint(out, self.body_len());
        put_binary(out, self.topic);
        if let Some(id) = self.id {
            out.put_u16(id.get());
        }
        if format == PacketFormat::V5 {
            self.write_properties(out);
        }
    }

    fn write_properties(&self, out: &mut BytesMut) {
        put_varint(out, self.properties_len());
        match self.layout.expiry {
            None => out.put_slice(self.properties),
            Some(seconds) => {
                for property in properties::iter_properties(self.properties, PropertyScope::Publish)
                {
                    if property.id == properties::MESSAGE_EXPIRY {
                        out.put_u8(property.id);
                        out.put_u32(seconds);
                    } else {
                        out.put_slice(property.encoded);
                    }
                }
            }
        }
        for id in self.subscription_ids {
            out.put_u8(properties::SUBSCRIPTION_ID);
            put_varint(out, id.get() as usize);
        }
    }

    #[inline]
    fn body_len(&self) -> usize {
        let id = if self.id.is_some() { 2 } else { 0 };
        let properties = match self.layout.format {
            PacketFormat::V3 => 0,
            PacketFormat::V5 => varint_len(self.properties_len()) + self.properties_len(),
        };
        2 + self.topic.len() + id + properties + self.payload.len()
    }

    #[inline]
    fn properties_len(&self) -> usize {
        let ids = self
            .subscription_ids
            .iter()
            .map(|id| 1 + varint_len(id.get() as usize));
        self.properties.len() + ids.sum::<usize>()
    }
}
