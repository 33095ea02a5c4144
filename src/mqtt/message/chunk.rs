//! Consecutive messages for one subscriber, and their encoding for that subscriber.

use std::iter;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;

use super::batch::Batch;
use super::delivery_options::DeliveryOptions;
use super::origin::MessageOrigin;
use crate::memory::{Block, Budget};
use crate::mqtt::codec::{
    EncoderConfig, Frame, Layout, Output, PacketFormat, PacketId, Publish, QoS, TooLarge,
};
use crate::mqtt::topic::{Mapping, TopicName};

/// Validated PUBLISH frames with the same layout and delivery options. Clones share the frames. As
/// an iterator, it yields one single-message chunk at a time.
#[derive(Debug, Clone)]
pub struct MessageChunk {
    frames: Block,
    count: u32,
    layout: Layout,
    options: DeliveryOptions,
    received: Instant,
    /// The sequence number of the first message in its flow's stored queue, if it is stored.
    seq: Option<NonZeroU64>,
    origin: Option<Arc<MessageOrigin>>,
    /// Zero for a chunk that no permissions were applied to, such as one from disk.
    generation: PermissionsGeneration,
}

/// Counts the changes of any subscriber's permissions. A chunk carries the value from before it
/// was matched, so it has passed every check that earlier changes require.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PermissionsGeneration(pub u64);

/// The parameters for encoding messages for one client.
#[derive(Debug, Clone, Copy)]
pub struct Recipient {
    pub encoder_config: EncoderConfig,
    pub now: Instant,
}

impl MessageChunk {
    /// The memory overhead of a chunk in bytes, excluding its frames.
    pub const OVERHEAD: usize = Block::OVERHEAD + size_of::<Self>();

    /// Creates a chunk with the QoS and RETAIN flag with which it was published.
    pub fn new(frames: Block, count: usize, layout: Layout, received: Instant) -> Self {
        Self {
            frames,
            count: count as u32, // A block is smaller than 4 GiB.
            layout,
            options: DeliveryOptions::as_published(layout),
            received,
            seq: None,
            origin: None,
            generation: PermissionsGeneration::default(),
        }
    }

    /// Encodes broker-generated `messages`, which must have the same layout.
    pub fn encode<'a>(
        messages: impl IntoIterator<Item = Publish<'a>>,
        memory: &Budget,
        now: Instant,
    ) -> Option<Self> {
        let (mut frames, mut count, mut layout) = (BytesMut::new(), 0, None);
        for message in messages {
            message.write(&mut frames);
            (count, layout) = (count + 1, Some(message.layout));
        }
        Some(Self::new(Block::new(frames, memory), count, layout?, now))
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch::from_validated(&self.frames, self.layout)
    }

    pub fn with_options(self, options: DeliveryOptions) -> Self {
        Self { options, ..self }
    }

    pub fn with_origin(self, origin: Option<Arc<MessageOrigin>>) -> Self {
        Self { origin, ..self }
    }

    pub fn origin(&self) -> Option<&MessageOrigin> {
        self.origin.as_deref()
    }

    pub fn generation(&self) -> PermissionsGeneration {
        self.generation
    }

    pub fn with_generation(self, generation: PermissionsGeneration) -> Self {
        Self { generation, ..self }
    }

    /// Sets the sequence number of the first message. A `seq` of 0 clears it.
    pub fn set_seq(&mut self, seq: u64) {
        self.seq = NonZeroU64::new(seq);
    }

    pub fn seq(&self) -> Option<u64> {
        self.seq.map(NonZeroU64::get)
    }

    pub fn frames(&self) -> &Block {
        &self.frames
    }

    pub fn options(&self) -> &DeliveryOptions {
        &self.options
    }

    pub fn received(&self) -> Instant {
        self.received
    }

    /// Returns the time from which a subscriber's lag on this chunk is measured. Time spent as a
    /// retained message, or in a shared group's queue, does not count.
    pub fn get_lag_start(&self, is_from_group: bool, now: Instant) -> Instant {
        if is_from_group || self.options.retain {
            now
        } else {
            self.received
        }
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn message_count(&self) -> usize {
        self.count as usize
    }

    pub fn byte_count(&self) -> usize {
        self.frames.len()
    }

    /// The QoS of delivery.
    pub fn qos(&self) -> QoS {
        self.options.qos
    }

    /// The topic of the first message.
    pub fn topic(&self) -> TopicName<'_> {
        TopicName::from_validated(self.first().topic)
    }

    /// When the messages expire [MQTT-3.3.2-5]. An interval of 0 is extended to 100 ms, so that
    /// subscribers without a backlog still receive them.
    pub fn expires_at(&self) -> Option<Instant> {
        let lifetime =
            |seconds: u32| Duration::from_secs(seconds.into()).max(Duration::from_millis(100));
        self.layout
            .expiry
            .map(|seconds| self.received + lifetime(seconds))
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.expires_at().is_some_and(|deadline| deadline <= now)
    }

    /// Removes and returns as many leading messages as fit both limits.
    pub fn split_to(&mut self, max_messages: usize, max_bytes: usize) -> Self {
        let (mut count, mut len) = (0, 0);
        if self.message_count() <= max_messages && self.byte_count() <= max_bytes {
            (count, len) = (self.message_count(), self.byte_count());
        }
        while count < max_messages.min(self.message_count()) {
            let end = len + Frame::from_validated(&self.frames[len..]).as_bytes().len();
            if end > max_bytes {
                break;
            }
            (count, len) = (count + 1, end);
        }
        self.split_at(count, len)
    }

    /// Discards the first message, and returns its length.
    #[inline]
    pub fn drop_first(&mut self) -> usize {
        let len = Frame::from_validated(&self.frames).as_bytes().len();
        self.frames.advance(len);
        self.seq = self.seq.map(|seq| seq.saturating_add(1));
        self.count -= 1;
        len
    }

    /// Splits the chunk into groups of adjacent messages for whose topics `get_key` returns the
    /// same value.
    pub fn chunk_by_topic<T: Copy + PartialEq>(
        mut self,
        mut get_key: impl FnMut(TopicName<'_>) -> T,
    ) -> impl Iterator<Item = (T, Self)> {
        iter::from_fn(move || {
            let mut previous_topic = (self.count > 0).then(|| self.topic())?;
            let (key, mut count, mut len) = (get_key(previous_topic), 0, 0);
            while count < self.message_count() {
                let frame = Frame::from_validated(&self.frames[len..]).as_bytes();
                let topic =
                    TopicName::from_validated(Publish::from_validated(frame, self.layout).topic);
                if topic != previous_topic && get_key(topic) != key {
                    break;
                }
                (previous_topic, count, len) = (topic, count + 1, len + frame.len());
            }
            Some((key, self.split_at(count, len)))
        })
    }

    #[inline(always)]
    fn split_at(&mut self, count: usize, len: usize) -> Self {
        let seq = self.seq;
        self.seq = seq.map(|seq| seq.saturating_add(count as u64));
        self.count -= count as u32;
        Self {
            frames: self.frames.split_to(len),
            count: count as u32,
            options: self.options.clone(),
            origin: self.origin.clone(),
            seq,
            ..*self
        }
    }

    /// Re-encodes the messages with the topics that `mapping` produces. `mapping` must cover every
    /// topic.
    pub fn map_topics(self, mapping: &Mapping) -> Self {
        let (mut frames, mut topic) = (BytesMut::with_capacity(self.byte_count()), Vec::new());
        for message in self.clone() {
            let publish = message.first();
            let topic = mapping.rename(publish.topic, &mut topic);
            Publish { topic, ..publish }.write(&mut frames);
        }
        Self {
            frames: Block::new(frames, self.frames.budget()),
            layout: Layout {
                padded: false,
                ..self.layout
            },
            ..self
        }
    }

    /// Copies the frames if they use less than half of their buffer, so that a long-lived chunk
    /// does not keep the whole buffer allocated.
    pub fn compact(&mut self) {
        self.frames = self.frames.extract(0..self.frames.len());
    }

    /// Parses each message in place, as it was published.
    pub fn iter_messages(&self) -> impl Iterator<Item = Publish<'_>> {
        let mut frames = &self.frames[..];
        (0..self.count).map(move |_| {
            let frame = Frame::from_validated(frames).as_bytes();
            frames = &frames[frame.len()..];
            Publish::from_validated(frame, self.layout)
        })
    }

    pub fn first(&self) -> Publish<'_> {
        Publish::from_validated(&self.frames, self.layout)
    }

    /// Encodes the chunk at QoS 0. Frames that need no change are not parsed again. Returns the
    /// number of messages that were skipped for exceeding the client's Maximum Packet Size.
    pub fn write_all(&self, recipient: Recipient, out: &mut Output) -> usize {
        if self.can_send_unchanged(recipient) {
            out.write_encoded(&self.frames, self.message_count());
            return 0;
        }
        let (mut start, mut too_large_count) = (0, 0);
        while start < self.byte_count() {
            let end = start
                + Frame::from_validated(&self.frames[start..])
                    .as_bytes()
                    .len();
            too_large_count +=
                usize::from(self.write(start..end, None, false, recipient, out).is_err());
            start = end;
        }
        too_large_count
    }

    /// Encodes up to `max_count` messages at QoS 1 or 2, with consecutive Packet Identifiers from
    /// `first_id`. Stops before a message that exceeds the client's Maximum Packet Size, and
    /// returns the number encoded.
    #[inline]
    pub fn write_with_packet_ids(
        &self,
        first_id: PacketId,
        max_count: usize,
        dup: bool,
        recipient: Recipient,
        out: &mut Output,
    ) -> usize {
        let (is_unchanged, mut start) = (self.can_send_unchanged(recipient), 0);
        let count = max_count.min(self.message_count());
        for offset in 0..count {
            let (id, frame) = (
                first_id.advance_by(offset),
                Frame::from_validated(&self.frames[start..]),
            );
            let range = start..start + frame.as_bytes().len();
            start = range.end;
            if is_unchanged {
                out.write_with_packet_id(frame, id, dup, &self.frames, range.end);
            } else if self.write(range, Some(id), dup, recipient, out).is_err() {
                return offset;
            }
        }
        count
    }

    /// Whether the frames can be sent unchanged, except for their Packet Identifiers.
    fn can_send_unchanged(&self, recipient: Recipient) -> bool {
        let adds_ids =
            self.layout.format == PacketFormat::V5 && !self.options.ids.as_slice().is_empty();
        self.layout == self.get_delivery_layout(recipient)
            && !adds_ids
            && recipient.encoder_config.accepts(self.byte_count())
    }

    #[inline(always)]
    fn write(
        &self,
        frame: Range<usize>,
        id: Option<PacketId>,
        dup: bool,
        recipient: Recipient,
        out: &mut Output,
    ) -> Result<(), TooLarge> {
        let publish = Publish {
            layout: self.get_delivery_layout(recipient),
            dup,
            id,
            subscription_ids: self.options.ids.as_slice(),
            ..Publish::from_validated(&self.frames[frame.clone()], self.layout)
        };
        out.write_publish(recipient.encoder_config, &publish, &self.frames, frame.end)
    }

    #[inline]
    fn get_delivery_layout(&self, recipient: Recipient) -> Layout {
        let elapsed_seconds = || {
            recipient
                .now
                .saturating_duration_since(self.received)
                .as_secs()
        };
        let remaining_seconds =
            |seconds: u32| u64::from(seconds).saturating_sub(elapsed_seconds()) as u32;
        Layout {
            qos: self.options.qos,
            retain: self.options.retain,
            format: recipient.encoder_config.version.packet_format(),
            padded: false,
            expiry: self.layout.expiry.map(remaining_seconds), // [MQTT-3.3.2-6]
        }
    }
}

impl Iterator for MessageChunk {
    type Item = Self;

    #[inline(always)]
    fn next(&mut self) -> Option<Self> {
        if self.count == 0 {
            return None;
        }
        Some(self.split_at(1, Frame::from_validated(&self.frames).as_bytes().len()))
    }
}
