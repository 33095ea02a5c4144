//! The properties of MQTT 5 (section 2.2.2.2) that tests send or expect.

use super::wire::{
    encode_field, encode_varint, take, take_binary, take_string, take_u16, take_u32, take_varint,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    PayloadFormat(u8),
    MessageExpiry(u32),
    ContentType(String),
    ResponseTopic(String),
    CorrelationData(Vec<u8>),
    SubscriptionId(u32),
    SessionExpiry(u32),
    AssignedClientId(String),
    ServerKeepAlive(u16),
    AuthenticationMethod(String),
    RequestProblemInformation(u8),
    WillDelay(u32),
    RequestResponseInformation(u8),
    ReasonString(String),
    ReceiveMaximum(u16),
    TopicAliasMaximum(u16),
    TopicAlias(u16),
    User(String, String),
    MaximumPacketSize(u32),
}

impl Property {
    pub fn user(name: &str, value: &str) -> Self {
        Self::User(name.into(), value.into())
    }

    /// Each property that must reach a subscriber unaltered, in no sorted order.
    pub fn end_to_end() -> [Self; 8] {
        [
            Self::user("z", "first"),
            Self::ContentType("text/plain; é".into()),
            Self::user("a", ""),
            Self::CorrelationData(b"\0\xff".into()),
            Self::PayloadFormat(1),
            Self::user("z", "first"),
            Self::ResponseTopic("reply/here".into()),
            Self::user("z", &"long".repeat(40)),
        ]
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (id, value) = match self {
            Self::PayloadFormat(flag) => (0x01, vec![*flag]),
            Self::MessageExpiry(seconds) => (0x02, seconds.to_be_bytes().into()),
            Self::ContentType(text) => (0x03, encode_field(text)),
            Self::ResponseTopic(topic) => (0x08, encode_field(topic)),
            Self::CorrelationData(data) => (0x09, encode_field(data)),
            Self::SubscriptionId(id) => (0x0b, encode_varint(*id as usize)),
            Self::SessionExpiry(seconds) => (0x11, seconds.to_be_bytes().into()),
            Self::AuthenticationMethod(name) => (0x15, encode_field(name)),
            Self::RequestProblemInformation(flag) => (0x17, vec![*flag]),
            Self::WillDelay(seconds) => (0x18, seconds.to_be_bytes().into()),
            Self::RequestResponseInformation(flag) => (0x19, vec![*flag]),
            Self::ReasonString(text) => (0x1f, encode_field(text)),
            Self::ReceiveMaximum(count) => (0x21, count.to_be_bytes().into()),
            Self::TopicAliasMaximum(count) => (0x22, count.to_be_bytes().into()),
            Self::TopicAlias(alias) => (0x23, alias.to_be_bytes().into()),
            Self::User(name, value) => (0x26, [encode_field(name), encode_field(value)].concat()),
            Self::MaximumPacketSize(size) => (0x27, size.to_be_bytes().into()),
            Self::AssignedClientId(_) | Self::ServerKeepAlive(_) => {
                panic!("only a server sends {self:?}")
            }
        };
        [vec![id], value].concat()
    }

    /// Takes a list off the front of `bytes`. It may hold only the `allowed`
    /// identifiers, and repeat only user properties and subscription identifiers.
    pub(super) fn take_list(bytes: &mut &[u8], allowed: &[u8]) -> Vec<Self> {
        let length = take_varint(bytes);
        let mut list = bytes.split_off(..length).expect("truncated properties");
        let (mut properties, mut seen) = (Vec::new(), Vec::new());
        while !list.is_empty() {
            let [id] = take(&mut list);
            assert!(
                allowed.contains(&id),
                "property {id:#04x} is not allowed in this packet"
            );
            let may_repeat = matches!(id, 0x0b | 0x26);
            assert!(may_repeat || !seen.contains(&id), "{id:#04x} is repeated");
            seen.push(id);
            properties.push(Self::take_value(id, &mut list));
        }
        properties
    }

    fn take_value(id: u8, list: &mut &[u8]) -> Self {
        match id {
            0x01 => Self::PayloadFormat(u8::from_be_bytes(take(list))),
            0x02 => Self::MessageExpiry(take_u32(list)),
            0x03 => Self::ContentType(take_string(list)),
            0x08 => Self::ResponseTopic(take_string(list)),
            0x09 => Self::CorrelationData(take_binary(list)),
            0x0b => Self::SubscriptionId(take_varint(list) as u32),
            0x11 => Self::SessionExpiry(take_u32(list)),
            0x12 => Self::AssignedClientId(take_string(list)),
            0x13 => Self::ServerKeepAlive(take_u16(list)),
            0x1f => Self::ReasonString(take_string(list)),
            0x21 => Self::ReceiveMaximum(take_u16(list)),
            0x22 => Self::TopicAliasMaximum(take_u16(list)),
            0x26 => Self::User(take_string(list), take_string(list)),
            0x27 => Self::MaximumPacketSize(take_u32(list)),
            _ => panic!("no test expects property {id:#04x}"),
        }
    }
}
