//! An application message, as a test publishes it and expects it back.

use std::fmt;

use super::{Packet, Property, Publish, Version};

/// The number of payload bytes that a failed assertion shows.
const SHOWN_BYTES: usize = 32;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Message {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
    /// Only MQTT 5 writes these.
    pub properties: Vec<Property>,
}

impl Message {
    /// A message with QoS 0 that is not retained.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self {
            topic: topic.into(),
            payload: payload.into(),
            qos: 0,
            retain: false,
            properties: Vec::new(),
        }
    }

    pub fn qos(self, qos: u8) -> Self {
        Self { qos, ..self }
    }

    pub fn retained(mut self) -> Self {
        self.retain = true;
        self
    }

    /// Appends `properties`.
    pub fn with(mut self, properties: impl IntoIterator<Item = Property>) -> Self {
        self.properties.extend(properties);
        self
    }

    /// Returns this message without the parts that `version` cannot encode.
    pub fn for_version(mut self, version: Version) -> Self {
        if version != Version::V5 {
            self.properties.clear();
        }
        self
    }

    /// The PUBLISH of a first attempt. At QoS 0 the id is left out.
    pub fn packet(&self, id: u16) -> Packet {
        self.build_publish(id, false)
    }

    /// The PUBLISH of a later attempt, which has DUP set.
    pub fn duplicate(&self, id: u16) -> Packet {
        self.build_publish(id, true)
    }

    fn build_publish(&self, id: u16, dup: bool) -> Packet {
        let message = self.clone();
        Packet::Publish(Publish { message, id, dup })
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, qos, length) = (&self.topic, self.qos, self.payload.len());
        let start = self.payload[..length.min(SHOWN_BYTES)].escape_ascii();
        let retained = if self.retain { ", retained" } else { "" };
        write!(f, "{topic:?}: {start} ({length} B, QoS {qos}{retained})")?;
        self.properties.iter().try_for_each(|p| write!(f, " {p:?}"))
    }
}
