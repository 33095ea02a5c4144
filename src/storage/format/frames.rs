//! Stored PUBLISH packets: raw in the file, base64 in an export.
//!
//! The rest of the broker does not validate the frames of a chunk, so stored frames are parsed
//! again here.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::mqtt::codec::{Frame, Layout, Packet, PacketFormat, Version};
use crate::mqtt::topic::TopicName;

#[derive(Debug)]
pub struct Frames<'a>(pub Cow<'a, [u8]>);

impl Serialize for Frames<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&STANDARD.encode(&self.0))
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Frames<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let bytes = STANDARD.decode(String::deserialize(deserializer)?);
            let bytes = bytes.map_err(|error| D::Error::custom(format!("bad base64: {error}")))?;
            Ok(Self(bytes.into()))
        } else {
            Ok(Self(<&[u8]>::deserialize(deserializer)?.into()))
        }
    }
}

/// Counts the packets in `frames`. Returns `None` if one is not a valid PUBLISH with `layout`.
pub fn count_packets(mut frames: &[u8], layout: Layout) -> Option<u32> {
    let version = match layout.format {
        PacketFormat::V3 => Version::V3_1_1,
        PacketFormat::V5 => Version::V5,
    };
    let (mut count, mut checked_topic) = (0, None);
    while !frames.is_empty() {
        let frame = Frame::first(frames, usize::MAX).ok()??;
        let Ok(Packet::Publish(publish)) = Packet::parse(frame, version) else {
            return None;
        };
        let topic = publish.topic;
        let is_valid_topic =
            checked_topic == Some(topic) || TopicName::parse(topic, usize::MAX).is_ok();
        if publish.layout != layout || !is_valid_topic {
            return None;
        }
        (count, checked_topic) = (count + 1, Some(topic));
        frames = &frames[frame.as_bytes().len()..];
    }
    Some(count)
}
