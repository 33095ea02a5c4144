//! Test helpers that build chunks of numbered messages.

use std::time::Instant;

use bytes::BytesMut;

use super::MessageChunk;
use crate::memory::{Block, Budget};
use crate::mqtt::codec::{Layout, PacketFormat, PacketId, Publish, QoS};

/// The property, whose value is written from the layout.
const MESSAGE_EXPIRY: [u8; 5] = [0x02, 0, 0, 0, 0];

pub fn layout(qos: QoS, retain: bool) -> Layout {
    Layout {
        qos,
        retain,
        format: PacketFormat::V3,
        padded: false,
        expiry: None,
    }
}

pub fn encode(topic: &str, payload: &[u8], layout: Layout, out: &mut BytesMut) {
    let publish = Publish {
        layout,
        dup: false,
        id: layout.qos.is_acknowledged().then_some(PacketId::FIRST),
        topic: topic.as_bytes(),
        properties: layout.expiry.map_or(&[], |_| &MESSAGE_EXPIRY),
        subscription_ids: &[],
        payload,
    };
    publish.write(out);
}

/// Builds a chunk with one message for each topic and number.
pub fn create_numbered_chunk<'a>(
    messages: impl IntoIterator<Item = (&'a str, u32)>,
    qos: QoS,
    budget: &Budget,
) -> MessageChunk {
    let layout = layout(qos, false);
    let mut frames = BytesMut::new();
    let mut count = 0;
    for (topic, number) in messages {
        encode(topic, &number.to_be_bytes(), layout, &mut frames);
        count += 1;
    }
    MessageChunk::new(
        Block::copy_of(&frames, budget),
        count,
        layout,
        Instant::now(),
    )
}

pub fn iter_numbers(chunk: MessageChunk) -> impl Iterator<Item = u32> {
    chunk.map(|message| u32::from_be_bytes(message.first().payload.try_into().unwrap()))
}
