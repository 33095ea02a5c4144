//! Encodes, tags and validates a workload's messages.
//!
//! A payload is a [`SequenceTag`] followed by filler. A payload that is too short for a tag is all
//! filler, and such messages can only be counted.

use crate::decode::Message;
use crate::error::LoadError;
use crate::packet::{self, Content, Qos, Retain, Version};
use crate::sequence::SequenceTag;
use crate::workload::Workload;

/// What all of a workload's messages have in common.
pub struct Template {
    properties: Vec<u8>,
    payload: Vec<u8>,
}

impl Template {
    pub fn new(workload: &Workload) -> Self {
        Self {
            properties: packet::encode_user_properties(workload.properties),
            // A prime period, so that a block copied from the wrong offset is unlikely to match.
            payload: (0..251).cycle().take(workload.payload).collect(),
        }
    }

    /// Encodes a PUBLISH whose tag and packet identifier are written later.
    pub fn encode(
        &self,
        version: Version,
        topic: &str,
        qos: Qos,
        retain: Retain,
    ) -> PublishTemplate {
        let content = Content {
            properties: &self.properties,
            payload: &self.payload,
        };
        let bytes = packet::encode_publish(version, topic, qos, retain, &content);
        let content_offset = bytes.len() - content.encoded_len(version);
        let id_offset = (qos != Qos::AtMostOnce).then_some(content_offset - 2);
        let layout = Layout {
            topic_offset: id_offset.unwrap_or(content_offset) - topic.len(),
            id_offset,
            tag_offset: (self.payload.len() >= SequenceTag::LEN)
                .then(|| bytes.len() - self.payload.len()),
        };
        PublishTemplate { bytes, layout }
    }

    /// Checks that `message` is unchanged, and returns its tag if the payload has one.
    #[inline]
    pub fn check(
        &self,
        message: &Message,
        version: Version,
    ) -> Result<Option<SequenceTag>, LoadError> {
        let content = &message.content;
        // A broker may add properties of its own, as FlashMQ adds an expiry to retained messages.
        if version == Version::V5 && !content.properties.ends_with(&self.properties) {
            return Err(LoadError::Corrupted);
        }
        match (
            content.payload.split_first_chunk(),
            self.payload.get(SequenceTag::LEN..),
        ) {
            (Some((tag, rest)), Some(filler)) if rest == filler => {
                Ok(Some(SequenceTag::from_bytes(*tag)))
            }
            (None, None) if content.payload == self.payload => Ok(None),
            _ => Err(LoadError::Corrupted),
        }
    }
}

pub struct PublishTemplate {
    pub bytes: Vec<u8>,
    pub layout: Layout,
}

/// The offsets of the variable fields in a PUBLISH.
#[derive(Clone, Copy)]
pub struct Layout {
    pub topic_offset: usize,
    id_offset: Option<usize>,
    tag_offset: Option<usize>,
}

impl Layout {
    /// Writes `tag`, and the packet identifier for its sequence number.
    #[inline]
    pub fn write_tag(self, packet: &mut [u8], tag: SequenceTag) {
        if let Some(offset) = self.tag_offset {
            packet[offset..][..SequenceTag::LEN].copy_from_slice(&tag.to_bytes());
        }
        if let Some(offset) = self.id_offset {
            packet[offset..][..2].copy_from_slice(&packet::get_packet_id(tag.number).to_be_bytes());
        }
    }
}
