//! Topic aliases from a client (section 3.3.2.3.4 of MQTT 5).
//!
//! An alias means nothing beyond its connection, so aliased publishes are
//! written out in full and then handled like any others.

use bytes::BytesMut;

use crate::config::Limits;
use crate::mqtt::codec::{Frame, Packet, ProtocolError, Publish, Version};
use crate::mqtt::topic::TopicName;

/// The limit on one expansion, since an alias of a few bytes can stand for a 64 KiB topic.
const MAX_EXPANDED_BYTES: usize = 512 * 1024;

/// The topic of each alias, which is empty until it is set.
#[derive(Default)]
pub struct Aliases {
    topics: Vec<Box<[u8]>>,
    bytes: usize,
}

impl Aliases {
    pub fn memory(&self) -> usize {
        self.bytes + self.topics.capacity() * size_of::<Box<[u8]>>()
    }

    /// Copies the packets at the start of `stream` to `out` with no alias left in
    /// them, and returns how much of `stream` that was. It stops before a bad
    /// packet, unless that is the first.
    pub fn expand(
        &mut self,
        stream: &[u8],
        limits: &Limits,
        out: &mut BytesMut,
    ) -> Result<usize, ProtocolError> {
        let mut consumed = 0;
        while out.len() < MAX_EXPANDED_BYTES
            && let Ok(Some(frame)) = Frame::first(&stream[consumed..], limits.max_packet_size)
        {
            match Packet::parse(frame, Version::V5) {
                Ok(Packet::Aliased(publish, alias)) => {
                    match self.resolve(&publish, alias, limits) {
                        Ok(topic) => publish.write_unaliased(topic, out),
                        Err(error) if consumed == 0 => return Err(error),
                        Err(_) => break,
                    }
                }
                _ => out.extend_from_slice(frame.as_bytes()),
            }
            consumed += frame.as_bytes().len();
        }
        Ok(consumed)
    }

    fn resolve(
        &mut self,
        publish: &Publish<'_>,
        alias: u16,
        limits: &Limits,
    ) -> Result<&[u8], ProtocolError> {
        if alias == 0 || alias > limits.max_topic_aliases {
            return Err(ProtocolError::TopicAlias); // [MQTT-3.3.2-8] [MQTT-3.3.2-9]
        }
        let index = usize::from(alias - 1);
        if !publish.topic.is_empty() {
            TopicName::parse(publish.topic, limits.max_topic_levels)
                .map_err(ProtocolError::TopicName)?;
            self.topics
                .resize(self.topics.len().max(index + 1), Box::default());
            self.bytes = self.bytes - self.topics[index].len() + publish.topic.len();
            self.topics[index] = publish.topic.into();
        }
        match self.topics.get(index).filter(|topic| !topic.is_empty()) {
            None => Err(ProtocolError::Violation("a topic alias that was never set")),
            Some(topic)
                if publish.size() - publish.topic.len() + topic.len() > limits.max_packet_size =>
            {
                Err(ProtocolError::TooLarge)
            }
            Some(topic) => Ok(topic),
        }
    }
}
