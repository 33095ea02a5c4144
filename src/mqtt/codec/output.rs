//! The write buffer of one connection.
//!
//! Small slices are copied into one buffer. Large slices stay in their shared [`Block`], and a
//! vectored write interleaves the two in order.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;

use bytes::BytesMut;

use super::client_packet::ClientPacket;
use super::error::ProtocolError;
use super::frame::Frame;
use super::publish::Publish;
use super::server_packet::ServerPacket;
use super::types::PacketId;
use super::version::EncoderConfig;
use crate::memory::Block;

/// From this length on, another entry in a vectored write costs less than a copy.
const MIN_SHARED_BYTES: usize = 2048;

/// A message is larger than the client's Maximum Packet Size.
#[derive(Debug)]
pub struct TooLarge;

#[derive(Debug, Clone, Copy)]
pub struct OutputPosition {
    copied: usize,
    shared: usize,
}

/// Counters of the encoded control packets and messages.
#[derive(Debug, Default, Clone, Copy)]
pub struct EncodedCounts {
    pub control_packets: usize,
    pub messages: usize,
    pub message_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Output {
    encoded: EncodedCounts,
    copied: BytesMut,
    /// The number of bytes of `copied` that have been written to the stream.
    sent_len: usize,
    /// Each shared block, with the offset in `copied` at which it is inserted.
    shared: VecDeque<(usize, Block)>,
    shared_len: usize,
}

impl Output {
    pub fn len(&self) -> usize {
        self.copied.len() - self.sent_len + self.shared_len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The allocated bytes, excluding shared blocks, which carry their own memory charge.
    pub fn capacity(&self) -> usize {
        self.copied.capacity() + self.shared.capacity() * size_of::<(usize, Block)>()
    }

    /// Reallocates the buffer if its unsent bytes use less than a quarter of its capacity.
    pub fn shrink(&mut self) {
        let unsent = &self.copied[self.sent_len..];
        if self.copied.capacity() > 4 * unsent.len().max(64) {
            self.copied = BytesMut::from(unsent);
            self.shared
                .iter_mut()
                .for_each(|(offset, _)| *offset -= self.sent_len);
            self.sent_len = 0;
        }
    }

    #[inline]
    pub fn write_server_packet(&mut self, config: EncoderConfig, packet: ServerPacket<'_>) {
        self.encoded.control_packets += 1;
        packet.write(config, &mut self.copied);
    }

    pub fn write_client_packet(&mut self, config: EncoderConfig, packet: ClientPacket<'_>) {
        self.encoded.control_packets += 1;
        packet.write(config.version.packet_format(), &mut self.copied);
    }

    /// Appends a mandatory response. Fails if it exceeds the client's Maximum Packet Size.
    pub fn write_required_response(
        &mut self,
        config: EncoderConfig,
        packet: ServerPacket<'_>,
    ) -> Result<(), ProtocolError> {
        let before = self.copied.len();
        self.write_server_packet(config, packet);
        if self.copied.len() > before {
            Ok(())
        } else {
            Err(ProtocolError::ResponseTooLarge)
        }
    }

    /// Appends `publish`, whose payload ends at `end` in `frames`.
    #[inline]
    pub fn write_publish(
        &mut self,
        config: EncoderConfig,
        publish: &Publish<'_>,
        frames: &Block,
        end: usize,
    ) -> Result<(), TooLarge> {
        let size = publish.size();
        if !config.accepts(size) {
            return Err(TooLarge);
        }
        self.encoded.messages += 1;
        self.encoded.message_bytes += size;
        publish.write_header(&mut self.copied);
        self.copy_or_share(frames, end - publish.payload.len()..end);
        Ok(())
    }

    /// Appends a QoS 1 or 2 PUBLISH that ends at `end` in `frames`, replacing its Packet Identifier
    /// with `id` and its DUP flag with `dup`.
    #[inline]
    pub fn write_with_packet_id(
        &mut self,
        frame: Frame<'_>,
        id: PacketId,
        dup: bool,
        frames: &Block,
        end: usize,
    ) {
        let (start, bytes, id_offset) = (
            self.copied.len(),
            frame.as_bytes(),
            Publish::find_id_offset(frame),
        );
        self.encoded.messages += 1;
        self.encoded.message_bytes += bytes.len();
        if bytes.len() < MIN_SHARED_BYTES {
            self.copied.extend_from_slice(bytes);
        } else {
            self.copied.extend_from_slice(&bytes[..id_offset + 2]);
            self.copy_or_share(frames, end - bytes.len() + id_offset + 2..end);
        }
        Publish::set_packet_id_and_dup(&mut self.copied[start..], id_offset, id, dup);
    }

    /// Returns and resets the counters.
    pub fn take_encoded_counts(&mut self) -> EncodedCounts {
        std::mem::take(&mut self.encoded)
    }

    /// Appends `frames`, which contains `message_count` encoded messages, unchanged.
    pub fn write_encoded(&mut self, frames: &Block, message_count: usize) {
        self.encoded.messages += message_count;
        self.encoded.message_bytes += frames.len();
        self.copy_or_share(frames, 0..frames.len());
    }

    #[inline]
    fn copy_or_share(&mut self, block: &Block, range: Range<usize>) {
        let len = range.len();
        if len < MIN_SHARED_BYTES {
            self.copied.extend_from_slice(&block[range]);
        } else {
            self.shared
                .push_back((self.copied.len(), block.slice(range)));
            self.shared_len += len;
        }
    }

    /// The current end position, for [`split_off`](Self::split_off). A write to the stream
    /// invalidates it.
    pub fn position(&self) -> OutputPosition {
        OutputPosition {
            copied: self.copied.len(),
            shared: self.shared.len(),
        }
    }

    /// Removes and returns all that was appended since `position`.
    pub fn split_off(&mut self, position: OutputPosition) -> Self {
        let mut tail = Self {
            copied: BytesMut::from(&self.copied[position.copied..]),
            ..Self::default()
        };
        self.copied.truncate(position.copied);
        for (offset, block) in self.shared.drain(position.shared..) {
            tail.shared_len += block.len();
            tail.shared.push_back((offset - position.copied, block));
        }
        self.shared_len -= tail.shared_len;
        tail
    }

    /// Appends `other`, of which no bytes may have been sent.
    pub fn append(&mut self, other: Self) {
        let base = self.copied.len();
        self.copied.extend_from_slice(&other.copied);
        self.shared.extend(
            other
                .shared
                .into_iter()
                .map(|(offset, block)| (base + offset, block)),
        );
        self.shared_len += other.shared_len;
    }

    /// The unsent bytes, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let mut start = self.sent_len;
        let last = self
            .shared
            .back()
            .map_or(self.sent_len, |&(offset, _)| offset);
        self.shared
            .iter()
            .flat_map(move |(offset, block)| {
                [
                    &self.copied[std::mem::replace(&mut start, *offset)..*offset],
                    block,
                ]
            })
            .chain([&self.copied[last..]])
            .filter(|bytes| !bytes.is_empty())
            .map(IoSlice::new)
    }

    /// Discards the first `count` bytes, which have been sent.
    pub fn advance(&mut self, mut count: usize) {
        while let Some((offset, block)) = self.shared.front_mut()
            && count > *offset - self.sent_len
        {
            count -= *offset - self.sent_len;
            self.sent_len = *offset;
            let from_block = count.min(block.len());
            count -= from_block;
            self.shared_len -= from_block;
            if from_block == block.len() {
                self.shared.pop_front();
            } else {
                block.advance(from_block);
            }
        }
        self.sent_len += count;
        if self.is_empty() {
            self.copied.clear();
            self.sent_len = 0;
        }
    }
}
