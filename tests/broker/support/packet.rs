//! The packets of every version, and the encoding of those that a client sends.

use super::wire::{encode_field, encode_frame};
use super::{Connect, Message, Property, Version};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Packet {
    Connect(Connect),
    ConnAck {
        session_present: bool,
        code: u8,
        properties: Vec<Property>,
    },
    Publish(Publish),
    PubAck(u16),
    PubRec(u16),
    PubRel(u16),
    PubComp(u16),
    /// One of the four above, with a reason code other than Success.
    WithReason(Box<Packet>, u8),
    /// Each filter comes with its options, which in MQTT 3 are the QoS alone.
    Subscribe(u16, Vec<(String, u8)>),
    SubscribeWith(u16, Vec<Property>, Vec<(String, u8)>),
    SubAck(u16, Vec<u8>),
    Unsubscribe(u16, Vec<String>),
    UnsubAck(u16, Vec<u8>),
    PingReq,
    PingResp,
    Disconnect,
    DisconnectWith(u8, Vec<Property>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Publish {
    pub message: Message,
    /// 0 when received at QoS 0.
    pub id: u16,
    pub dup: bool,
}

impl Packet {
    /// The CONNACK that refuses an MQTT 3 client, with no session present [MQTT-3.2.2-4].
    pub fn connack_refusal(code: u8) -> Self {
        Self::ConnAck {
            session_present: false,
            code,
            properties: Vec::new(),
        }
    }

    /// This acknowledgement with a reason code.
    pub fn with_reason_code(self, code: u8) -> Self {
        Self::WithReason(Box::new(self), code)
    }

    /// The bytes in MQTT 3.1.1.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_as(Version::V3_1_1)
    }

    pub fn encode_as(&self, version: Version) -> Vec<u8> {
        let with_id = |first_byte, id: &u16, rest: &[u8]| {
            encode_frame(first_byte, &[&id.to_be_bytes(), rest])
        };
        let subscribe = |id, properties: &[Property], requests: &[(String, u8)]| {
            let mut rest = version.properties(properties);
            for (filter, options) in requests {
                rest.extend(encode_field(filter));
                rest.push(*options);
            }
            with_id(0x82, id, &rest)
        };
        match self {
            Self::Connect(connect) => connect.encode(),
            Self::Publish(publish) => publish.encode_as(version),
            Self::PubAck(id) => with_id(0x40, id, &[]),
            Self::PubRec(id) => with_id(0x50, id, &[]),
            Self::PubRel(id) => with_id(0x62, id, &[]),
            Self::PubComp(id) => with_id(0x70, id, &[]),
            Self::WithReason(ack, code) => {
                let plain = ack.encode_as(version);
                encode_frame(plain[0], &[&plain[2..], &[*code]])
            }
            Self::Subscribe(id, requests) => subscribe(id, &[], requests),
            Self::SubscribeWith(id, properties, requests) => subscribe(id, properties, requests),
            Self::Unsubscribe(id, filters) => {
                let mut rest = version.properties(&[]);
                rest.extend(filters.iter().flat_map(encode_field));
                with_id(0xa2, id, &rest)
            }
            Self::PingReq => encode_frame(0xc0, &[]),
            Self::Disconnect => encode_frame(0xe0, &[]),
            Self::DisconnectWith(code, properties) => {
                encode_frame(0xe0, &[&[*code], &version.properties(properties)])
            }
            _ => panic!("only a server sends {self:?}"),
        }
    }
}

impl Publish {
    fn encode_as(&self, version: Version) -> Vec<u8> {
        let Self { message, id, dup } = self;
        let flags = u8::from(*dup) << 3 | message.qos << 1 | u8::from(message.retain);
        let id = id.to_be_bytes();
        let id: &[u8] = if message.qos > 0 { &id } else { &[] };
        let (topic, properties) = (
            encode_field(&message.topic),
            version.properties(&message.properties),
        );
        encode_frame(0x30 | flags, &[&topic, id, &properties, &message.payload])
    }
}
