//! The properties of MQTT 5 (section 2.2.2), checked against one table.
//!
//! Properties stay encoded, so a message's properties are forwarded in order without being decoded.

use smallvec::SmallVec;

use super::error::ProtocolError::{self, Malformed, Violation};
use super::reader::Reader;
use super::version::PacketFormat;
use crate::mqtt::topic::TopicName;

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0b;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
pub const SERVER_KEEP_ALIVE: u8 = 0x13;
pub const AUTHENTICATION_METHOD: u8 = 0x15;
pub const AUTHENTICATION_DATA: u8 = 0x16;
pub const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
pub const WILL_DELAY: u8 = 0x18;
pub const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
pub const RESPONSE_INFORMATION: u8 = 0x1a;
pub const SERVER_REFERENCE: u8 = 0x1c;
pub const REASON_STRING: u8 = 0x1f;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub const TOPIC_ALIAS: u8 = 0x23;
pub const MAXIMUM_QOS: u8 = 0x24;
pub const RETAIN_AVAILABLE: u8 = 0x25;
pub const USER_PROPERTY: u8 = 0x26;
pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
pub const WILDCARDS_AVAILABLE: u8 = 0x28;
pub const SUBSCRIPTION_IDS_AVAILABLE: u8 = 0x29;
pub const SHARING_AVAILABLE: u8 = 0x2a;

/// The packet, or part of a packet, that contains a property list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PropertyScope {
    Connect,
    ConnAck,
    Will,
    Publish,
    Ack,
    Subscribe,
    Unsubscribe,
    Disconnect,
}

#[derive(Clone, Copy)]
enum DataType {
    Flag,
    U16,
    U32,
    Varint,
    String,
    Binary,
    StringPair,
}

/// Returns the data type of property `id`, and whether it is allowed in `scope`.
#[inline]
fn get_definition(id: u8, scope: PropertyScope) -> Option<(DataType, bool)> {
    let in_message = matches!(scope, PropertyScope::Publish | PropertyScope::Will);
    let (in_connect, in_connack) = (
        scope == PropertyScope::Connect,
        scope == PropertyScope::ConnAck,
    );
    let in_connect_or_connack = in_connect || in_connack;
    Some(match id {
        USER_PROPERTY => (DataType::StringPair, true),
        PAYLOAD_FORMAT => (DataType::Flag, in_message),
        MESSAGE_EXPIRY => (DataType::U32, in_message),
        CONTENT_TYPE | RESPONSE_TOPIC => (DataType::String, in_message),
        CORRELATION_DATA => (DataType::Binary, in_message),
        TOPIC_ALIAS => (DataType::U16, scope == PropertyScope::Publish),
        SUBSCRIPTION_ID => (
            DataType::Varint,
            matches!(scope, PropertyScope::Subscribe | PropertyScope::Publish),
        ),
        WILL_DELAY => (DataType::U32, scope == PropertyScope::Will),
        SESSION_EXPIRY => (
            DataType::U32,
            in_connect_or_connack || scope == PropertyScope::Disconnect,
        ),
        AUTHENTICATION_METHOD => (DataType::String, in_connect_or_connack),
        AUTHENTICATION_DATA => (DataType::Binary, in_connect_or_connack),
        REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION => (DataType::Flag, in_connect),
        RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM => (DataType::U16, in_connect_or_connack),
        MAXIMUM_PACKET_SIZE => (DataType::U32, in_connect_or_connack),
        REASON_STRING => (
            DataType::String,
            in_connack || matches!(scope, PropertyScope::Ack | PropertyScope::Disconnect),
        ),
        SERVER_REFERENCE => (
            DataType::String,
            in_connack || scope == PropertyScope::Disconnect,
        ),
        ASSIGNED_CLIENT_ID | RESPONSE_INFORMATION => (DataType::String, in_connack),
        SERVER_KEEP_ALIVE => (DataType::U16, in_connack),
        MAXIMUM_QOS
        | RETAIN_AVAILABLE
        | WILDCARDS_AVAILABLE
        | SUBSCRIPTION_IDS_AVAILABLE
        | SHARING_AVAILABLE => (DataType::Flag, in_connack),
        _ => return None,
    })
}

/// A validated property list.
#[derive(Debug, Clone, Copy)]
pub struct Properties<'a> {
    bytes: &'a [u8],
    scope: PropertyScope,
    /// A bit for each identifier in the list.
    present_mask: u64,
}

pub struct Property<'a> {
    pub id: u8,
    /// The encoded value, without the identifier.
    pub value: &'a [u8],
    /// The identifier and the value.
    pub encoded: &'a [u8],
    integer: u32,
}

impl<'a> Properties<'a> {
    pub const NONE: Self = Self {
        bytes: &[],
        scope: PropertyScope::Ack,
        present_mask: 0,
    };

    /// Reads the property list of an MQTT 5 packet. An MQTT 3 packet has none.
    pub fn read_if_v5(
        body: &mut Reader<'a>,
        format: PacketFormat,
        scope: PropertyScope,
    ) -> Result<Self, ProtocolError> {
        match format {
            PacketFormat::V3 => Ok(Self::NONE),
            PacketFormat::V5 => Self::read(body, scope),
        }
    }

    /// Reads and validates a length-prefixed property list.
    pub fn read(body: &mut Reader<'a>, scope: PropertyScope) -> Result<Self, ProtocolError> {
        Self::check(body.read_varint_prefixed()?, scope)
    }

    #[inline]
    pub fn check(bytes: &'a [u8], scope: PropertyScope) -> Result<Self, ProtocolError> {
        let (mut reader, mut present_mask) = (Reader::new(bytes), 0);
        while !reader.is_empty() {
            let property = Property::read(&mut reader, scope)?;
            if present_mask >> property.id & 1 == 1 && property.id != USER_PROPERTY {
                return Err(Violation("a property is repeated"));
            }
            present_mask |= 1 << property.id;
            property.check_range(scope)?;
        }
        Ok(Self {
            bytes,
            scope,
            present_mask,
        })
    }

    pub fn contains(self, id: u8) -> bool {
        self.present_mask >> id & 1 == 1
    }

    pub fn get_integer(self, id: u8) -> Option<u32> {
        let find = || iter_properties(self.bytes, self.scope).find(|property| property.id == id);
        self.contains(id)
            .then(find)?
            .map(|property| property.integer)
    }

    pub fn get_string(self, id: u8) -> Option<&'a str> {
        let property =
            iter_properties(self.bytes, self.scope).find(|property| property.id == id)?;
        Reader::new(property.value).read_string().ok()
    }

    /// The value of the last user property called `name`.
    pub fn get_user_property(self, name: &str) -> Option<&'a str> {
        let pairs =
            iter_properties(self.bytes, self.scope).filter(|property| property.id == USER_PROPERTY);
        let values = pairs.filter_map(|property| {
            let mut pair = Reader::new(property.value);
            (pair.read_string() == Ok(name)).then(|| pair.read_string().ok())?
        });
        values.last()
    }
}

/// Iterates over a validated property list.
pub fn iter_properties(bytes: &[u8], scope: PropertyScope) -> impl Iterator<Item = Property<'_>> {
    let mut reader = Reader::new(bytes);
    std::iter::from_fn(move || Property::read(&mut reader, scope).ok())
}

/// Copies a validated property list, omitting property `id`.
pub fn copy_without(bytes: &[u8], scope: PropertyScope, id: u8) -> SmallVec<u8, 64> {
    let mut rest = SmallVec::new();
    for property in iter_properties(bytes, scope).filter(|property| property.id != id) {
        rest.extend_from_slice_copy(property.encoded);
    }
    rest
}

impl<'a> Property<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>, scope: PropertyScope) -> Result<Self, ProtocolError> {
        let start = reader.remaining();
        let id = reader.read_u8()?;
        let Some((data_type, true)) = get_definition(id, scope) else {
            return Err(Malformed(
                "a property is unknown or not allowed in this packet type",
            ));
        };
        let integer = match data_type {
            DataType::Flag => match reader.read_u8()? {
                flag @ (0 | 1) => flag.into(),
                _ => return Err(Violation("a property is neither 0 nor 1")),
            },
            DataType::U16 => reader.read_u16()?.into(),
            DataType::U32 => reader.read_u32()?,
            DataType::Varint => reader.read_varint()?,
            DataType::String => reader.skip_string().map(|()| 0)?,
            DataType::Binary => reader.read_binary().map(|_| 0)?,
            DataType::StringPair => reader.skip_string().and(reader.skip_string()).map(|()| 0)?,
        };
        let encoded = &start[..start.len() - reader.remaining().len()];
        Ok(Self {
            id,
            value: &encoded[1..],
            encoded,
            integer,
        })
    }

    #[inline]
    fn check_range(&self, scope: PropertyScope) -> Result<(), ProtocolError> {
        match (self.id, self.integer) {
            (SUBSCRIPTION_ID, _) if scope == PropertyScope::Publish => {
                Err(Violation("a subscription identifier in PUBLISH")) // [MQTT-3.3.4-6]
            }
            (SUBSCRIPTION_ID | RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE, 0) => Err(Violation(
                "Subscription Identifier, Receive Maximum or Maximum Packet Size is 0",
            )),
            (RESPONSE_TOPIC, _) if TopicName::parse(&self.value[2..], usize::MAX).is_err() => {
                Err(Violation("the response topic is not a topic name")) // [MQTT-3.3.2-14]
            }
            _ => Ok(()),
        }
    }
}
