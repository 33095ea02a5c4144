//! SUBSCRIBE and UNSUBSCRIBE (sections 3.8 and 3.10).
//!
//! Parsing validates the whole list, except for the syntax of each filter.

use std::num::NonZeroU32;

use super::error::ProtocolError::{self, Malformed, Violation};
use super::properties::{self, Properties, PropertyScope};
use super::reader::Reader;
use super::types::{PacketId, QoS};
use super::version::PacketFormat;

/// How one subscription's messages are delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SubscriptionOptions {
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
    pub id: Option<NonZeroU32>,
}

impl SubscriptionOptions {
    /// Preserves each message's QoS and RETAIN flag, and replays no retained messages.
    pub const AS_PUBLISHED: Self = Self {
        qos: QoS::ExactlyOnce,
        no_local: false,
        retain_as_published: true,
        retain_handling: RetainHandling::Never,
        id: None,
    };

    /// Encodes the Subscription Options byte of SUBSCRIBE.
    pub(super) fn to_bits(self, format: PacketFormat) -> u8 {
        let flags = u8::from(self.no_local) << 2 | u8::from(self.retain_as_published) << 3;
        match format {
            PacketFormat::V3 => self.qos as u8,
            PacketFormat::V5 => self.qos as u8 | flags | (self.retain_handling as u8) << 4,
        }
    }
}

/// When a SUBSCRIBE replays retained messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetainHandling {
    Always,
    IfNew,
    Never,
}

#[derive(Debug)]
pub struct Subscribe<'a> {
    pub id: PacketId,
    subscription_id: Option<NonZeroU32>,
    format: PacketFormat,
    list: Reader<'a>,
}

impl<'a> Subscribe<'a> {
    pub(super) fn parse(mut body: Reader<'a>, format: PacketFormat) -> Result<Self, ProtocolError> {
        let id = body.read_packet_id()?;
        let properties = Properties::read_if_v5(&mut body, format, PropertyScope::Subscribe)?;
        let subscribe = Self {
            id,
            subscription_id: properties
                .get_integer(properties::SUBSCRIPTION_ID)
                .and_then(NonZeroU32::new),
            format,
            list: body,
        };
        check_list(body, |list| subscribe.read_request(list))?;
        Ok(subscribe)
    }

    pub fn requests(&self) -> impl Iterator<Item = (&'a [u8], SubscriptionOptions)> {
        let mut list = self.list;
        std::iter::from_fn(move || self.read_request(&mut list).ok())
    }

    fn read_request(
        &self,
        list: &mut Reader<'a>,
    ) -> Result<(&'a [u8], SubscriptionOptions), ProtocolError> {
        let (filter, bits) = (list.read_string()?, list.read_u8()?);
        let defined_bits = match self.format {
            PacketFormat::V3 => 0b0000_0011,
            PacketFormat::V5 => 0b0011_1111,
        };
        if bits & !defined_bits != 0 {
            return Err(Malformed("reserved subscription options")); // [MQTT-3-8.3-4]
        }
        let options = SubscriptionOptions {
            qos: QoS::from_bits(bits).or(Err(Violation("a subscription requests QoS 3")))?,
            no_local: bits & 0b0100 != 0,
            retain_as_published: bits & 0b1000 != 0,
            retain_handling: match bits >> 4 {
                0 => RetainHandling::Always,
                1 => RetainHandling::IfNew,
                2 => RetainHandling::Never,
                _ => return Err(Violation("Retain Handling 3")),
            },
            id: self.subscription_id,
        };
        Ok((filter.as_bytes(), options))
    }
}

#[derive(Debug)]
pub struct Unsubscribe<'a> {
    pub id: PacketId,
    list: Reader<'a>,
}

impl<'a> Unsubscribe<'a> {
    pub(super) fn parse(mut body: Reader<'a>, format: PacketFormat) -> Result<Self, ProtocolError> {
        let id = body.read_packet_id()?;
        Properties::read_if_v5(&mut body, format, PropertyScope::Unsubscribe)?;
        check_list(body, Reader::read_string)?;
        Ok(Self { id, list: body })
    }

    pub fn filters(&self) -> impl Iterator<Item = &'a [u8]> {
        let mut list = self.list;
        std::iter::from_fn(move || list.read_binary().ok())
    }
}

fn check_list<'a, T>(
    mut list: Reader<'a>,
    read_item: impl Fn(&mut Reader<'a>) -> Result<T, ProtocolError>,
) -> Result<(), ProtocolError> {
    if list.is_empty() {
        return Err(Violation("no topic filter")); // [MQTT-3.8.3-3] [MQTT-3.10.3-2]
    }
    while !list.is_empty() {
        read_item(&mut list)?;
    }
    Ok(())
}
