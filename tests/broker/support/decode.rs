//! The decoding of what a server sends.
//!
//! It is strict, so every test also checks the form of what the broker writes.

use super::wire::{take, take_string, take_u16};
use super::{Message, Packet, Property, Publish, Version};

/// The properties that each packet may have, by identifier. Acknowledgements get
/// none, which keeps [MQTT-3.1.2-29], and PUBLISH no topic alias [MQTT-3.1.2-27].
const IN_CONNACK: &[u8] = &[0x11, 0x12, 0x13, 0x1f, 0x21, 0x22, 0x26, 0x27];
const IN_PUBLISH: &[u8] = &[0x01, 0x02, 0x03, 0x08, 0x09, 0x0b, 0x26];
const IN_DISCONNECT: &[u8] = &[0x1f, 0x26];

impl Packet {
    /// Reserved flags must have their listed values [MQTT-2.2.2-1].
    pub fn decode(version: Version, first_byte: u8, mut body: &[u8]) -> Self {
        let is_v5 = version == Version::V5;
        let properties = |body: &mut &[u8], allowed| match is_v5 {
            true => Property::take_list(body, allowed),
            false => Vec::new(),
        };
        let body = &mut body;
        let packet = match first_byte {
            0x20 => {
                let [flags, code] = take(body);
                let may_be_present = code == 0 && version != Version::V3_1;
                assert!(flags <= may_be_present.into(), "CONNACK flags {flags:#04x}");
                Self::ConnAck {
                    session_present: flags == 1,
                    code,
                    properties: properties(body, IN_CONNACK),
                }
            }
            0x30..=0x3f => {
                let (dup, qos) = (first_byte & 8 != 0, first_byte >> 1 & 3);
                assert!(qos < 3, "[MQTT-3.3.1-4] QoS 3");
                assert!(qos > 0 || !dup, "[MQTT-3.3.1-2] DUP at QoS 0");
                let topic = take_string(body);
                let id = if qos > 0 { take_id(body) } else { 0 };
                let message = Message {
                    topic,
                    qos,
                    retain: first_byte & 1 != 0,
                    properties: properties(body, IN_PUBLISH),
                    payload: take_rest(body),
                };
                Self::Publish(Publish { message, id, dup })
            }
            0x40 => Self::PubAck(take_id(body)).with_any_reason(version, body),
            0x50 => Self::PubRec(take_id(body)).with_any_reason(version, body),
            0x62 => Self::PubRel(take_id(body)).with_any_reason(version, body),
            0x70 => Self::PubComp(take_id(body)).with_any_reason(version, body),
            0x90 => {
                let (id, _, codes) = (take_id(body), properties(body, &[]), take_rest(body));
                let is_code = |code: &u8| is_v5 || matches!(code, 0..=2 | 0x80);
                assert!(codes.iter().all(is_code), "[MQTT-3.9.3-2] {codes:02x?}");
                Self::SubAck(id, codes)
            }
            0xb0 => {
                let (id, _, codes) = (take_id(body), properties(body, &[]), take_rest(body));
                assert_eq!(codes.is_empty(), !is_v5, "UNSUBACK with {codes:02x?}");
                Self::UnsubAck(id, codes)
            }
            0xd0 => Self::PingResp,
            0xe0 if is_v5 => {
                let [code] = take(body);
                Self::DisconnectWith(code, properties(body, IN_DISCONNECT))
            }
            _ => panic!("no server may send {first_byte:#04x} {body:02x?}"),
        };
        assert!(body.is_empty(), "{body:02x?} after {packet:?}");
        packet
    }

    fn with_any_reason(self, version: Version, body: &mut &[u8]) -> Self {
        if version != Version::V5 {
            return self;
        }
        match take_rest(body)[..] {
            [] | [0] | [0, 0] => self,
            [code] | [code, 0] => self.with_reason_code(code),
            ref rest => panic!("{self:?} ends with {rest:02x?}"),
        }
    }
}

fn take_id(bytes: &mut &[u8]) -> u16 {
    let id = take_u16(bytes);
    assert_ne!(id, 0, "[MQTT-2.3.1-1] packet id 0");
    id
}

fn take_rest(bytes: &mut &[u8]) -> Vec<u8> {
    std::mem::take(bytes).into()
}
