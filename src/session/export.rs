//! Maps the messages of a bridge's session to the remote's topics and capabilities.
//!
//! Messages are queued under their local topics, so the store holds each payload once, and a
//! changed prefix applies to the backlog too.

use std::fmt::Display;
use std::time::Instant;

use tracing::warn;

use crate::flow::{DropReason, SessionHandle};
use crate::mqtt::codec::QoS;
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::mqtt::topic::{Mapping, TopicName};

pub struct Export {
    /// The first mapping that covers a topic applies.
    pub mappings: Vec<Mapping>,
    /// The remote's Maximum QoS.
    pub max_qos: QoS,
    pub has_retain: bool,
}

impl Export {
    pub(super) fn supports(&self, options: &DeliveryOptions) -> bool {
        options.qos <= self.max_qos && (self.has_retain || !options.retain)
    }

    /// Splits `chunk` into parts for the remote. A part that no mapping covers is an error.
    pub(super) fn map_chunk(
        &self,
        chunk: MessageChunk,
    ) -> impl Iterator<Item = Result<MessageChunk, MessageChunk>> {
        let options = DeliveryOptions {
            qos: chunk.qos().min(self.max_qos),
            retain: chunk.options().retain && self.has_retain,
            ..chunk.options().clone()
        };
        let find_mapping = |topic: TopicName<'_>| {
            self.mappings
                .iter()
                .position(|mapping| mapping.covers(topic))
        };
        let parts = chunk.with_options(options).chunk_by_topic(find_mapping);
        parts.map(
            |(index, part)| match index.map(|index| &self.mappings[index]) {
                Some(mapping) if mapping.renames() => Ok(part.map_topics(mapping)),
                Some(_) => Ok(part),
                None => Err(part),
            },
        )
    }
}

/// Counts and logs messages that a bridge can never forward.
pub fn report_unforwardable(
    handle: &SessionHandle,
    chunk: &MessageChunk,
    reason: &dyn Display,
    now: Instant,
) {
    let (client, topic) = (handle.client_id().for_log(), chunk.topic().for_log());
    let messages = chunk.message_count();
    handle.count_drops(DropReason::Rejected, messages, now);
    warn!(client, topic, messages, %reason, "dropped: the bridge cannot forward it");
}
