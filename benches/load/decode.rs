//! Parses the broker's packets. This runs once per delivery, so results borrow from the read
//! buffer.

use crate::error::LoadError;
use crate::packet::{self, Content, Qos, Version};

/// A packet from the broker, borrowed from the read buffer.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub header: u8,
    pub body: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Removes and returns the first packet in `bytes`, if it is complete.
    #[inline]
    pub fn parse_next(bytes: &mut &'a [u8]) -> Result<Option<Self>, LoadError> {
        let Some((&header, rest)) = bytes.split_first() else {
            return Ok(None);
        };
        let Some((body, rest)) = split_length_prefixed(rest)? else {
            return Ok(None);
        };
        *bytes = rest;
        Ok(Some(Self { header, body }))
    }

    /// A lower bound on the bytes needed to complete the packet that starts with `partial`.
    pub fn count_missing_bytes(partial: &[u8]) -> Result<usize, LoadError> {
        let Some(after_header) = partial.get(1..) else {
            return Ok(0);
        };
        Ok(split_length(after_header)?.map_or(1, |(length, body)| length - body.len()))
    }

    /// Returns the Session Present flag of a successful CONNACK.
    pub fn parse_session_present(self) -> Result<bool, LoadError> {
        let request = "CONNECT";
        match *self.body {
            [flags, 0, ..] => Ok(flags == 1),
            [_, code, ..] => Err(LoadError::Refused { request, code }),
            _ => Err(LoadError::Malformed),
        }
    }

    /// The packet identifier of a PUBACK, PUBREC, PUBREL or PUBCOMP that reports no error.
    #[inline]
    pub fn parse_ack_id(self) -> Result<u16, LoadError> {
        match split_u16(self.body)? {
            (_, &[code @ 0x80..=0xff, ..]) => Err(LoadError::Refused {
                request: "PUBLISH",
                code,
            }),
            (id, _) => Ok(id),
        }
    }

    /// Checks that this acknowledges message `number`, and returns its packet identifier.
    /// Acknowledgements are in message order [MQTT-4.6.0-2] [MQTT-4.6.0-3].
    #[inline]
    pub fn check_ack(self, number: u64) -> Result<u16, LoadError> {
        match (packet::get_packet_id(number), self.parse_ack_id()?) {
            (expected, actual) if actual != expected => {
                Err(LoadError::WrongAck { expected, actual })
            }
            (id, _) => Ok(id),
        }
    }

    /// Checks that a SUBACK grants each of its filters at `qos`, and counts them.
    pub fn check_suback(self, version: Version, qos: Qos) -> Result<usize, LoadError> {
        let (_id, rest) = split_u16(self.body)?;
        let (_properties, codes) = split_properties(rest, version)?;
        let request = "SUBSCRIBE";
        match codes.iter().find(|&&code| code != qos as u8) {
            Some(&code) => Err(LoadError::Refused { request, code }),
            None => Ok(codes.len()),
        }
    }

    /// The parts of a PUBLISH.
    #[inline]
    pub fn parse_publish(self, version: Version, qos: Qos) -> Result<Message<'a>, LoadError> {
        let (topic_len, rest) = split_u16(self.body)?;
        let Some((topic, rest)) = rest.split_at_checked(topic_len.into()) else {
            return Err(LoadError::Malformed);
        };
        let (id, rest) = match qos {
            Qos::AtMostOnce => (0, rest),
            Qos::AtLeastOnce | Qos::ExactlyOnce => split_u16(rest)?,
        };
        let (properties, payload) = split_properties(rest, version)?;
        let content = Content {
            properties,
            payload,
        };
        Ok(Message { topic, id, content })
    }
}

pub struct Message<'a> {
    pub topic: &'a [u8],
    /// Zero at QoS 0.
    pub id: u16,
    pub content: Content<'a>,
}

/// A field, and the bytes that follow it.
type Split<'a, T> = (T, &'a [u8]);

#[inline]
fn split_u16(bytes: &[u8]) -> Result<Split<'_, u16>, LoadError> {
    match bytes.split_first_chunk() {
        Some((value, rest)) => Ok((u16::from_be_bytes(*value), rest)),
        None => Err(LoadError::Malformed),
    }
}

#[inline]
fn split_properties(bytes: &[u8], version: Version) -> Result<Split<'_, &[u8]>, LoadError> {
    match version {
        Version::V311 => Ok((&[], bytes)),
        Version::V5 => split_length_prefixed(bytes)?.ok_or(LoadError::Malformed),
    }
}

/// Splits off a field with a Variable Byte Integer length prefix, if it is complete.
#[inline]
fn split_length_prefixed(bytes: &[u8]) -> Result<Option<Split<'_, &[u8]>>, LoadError> {
    Ok(split_length(bytes)?.and_then(|(length, rest)| rest.split_at_checked(length)))
}

/// Splits off a Variable Byte Integer, if it is complete.
#[inline]
fn split_length(bytes: &[u8]) -> Result<Option<Split<'_, usize>>, LoadError> {
    let mut length = 0;
    for index in 0..4 {
        let Some(&byte) = bytes.get(index) else {
            return Ok(None);
        };
        length |= usize::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((length, &bytes[index + 1..])));
        }
    }
    Err(LoadError::Malformed)
}
