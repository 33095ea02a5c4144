//! Packets that have been read and are not yet handled, in their order of arrival.

use std::collections::VecDeque;

use crate::memory::Block;
use crate::mqtt::codec::Frame;

/// The limit on deferred bytes. A client that waits for acknowledgements sends less than this.
const MAX_BYTES: usize = 16 * 1024 * 1024;

/// The queue is `None` while it is empty, so that an idle connection has no allocation.
#[derive(Default)]
pub struct DeferredPackets(Option<Box<Queue>>);

#[derive(Default)]
struct Queue {
    blocks: VecDeque<Block>,
    bytes: usize,
}

impl DeferredPackets {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn memory(&self) -> usize {
        self.0.as_ref().map_or(0, |queue| queue.bytes)
    }

    pub fn remaining_capacity(&self) -> usize {
        MAX_BYTES.saturating_sub(self.memory())
    }

    pub fn push_back(&mut self, packets: Block) {
        self.reserve_for(&packets).push_back(packets);
    }

    /// Defers the complete packets in `input[start..]`, before all others. Returns their end.
    /// With `is_complete`, that is known, so repeated deferrals of one block take linear time.
    pub fn push_front(
        &mut self,
        input: &Block,
        start: usize,
        is_complete: bool,
        max_packet_size: usize,
    ) -> usize {
        let mut end = if is_complete { input.len() } else { start };
        while let Some(frame) = Frame::first(&input[end..], max_packet_size).transpose() {
            end = frame.map_or(input.len(), |frame| end + frame.as_bytes().len());
        }
        if end > start {
            let packets = input.extract(start..end);
            self.reserve_for(&packets).push_front(packets);
        }
        end
    }

    pub fn pop_front(&mut self) -> Option<Block> {
        let queue = self.0.as_mut()?;
        let packets = queue.blocks.pop_front()?;
        queue.bytes -= packets.len() + Block::OVERHEAD;
        self.0.take_if(|queue| queue.blocks.is_empty());
        Some(packets)
    }

    pub fn take_all(&mut self) -> VecDeque<Block> {
        self.0.take().map(|queue| queue.blocks).unwrap_or_default()
    }

    fn reserve_for(&mut self, packets: &Block) -> &mut VecDeque<Block> {
        let queue = self.0.get_or_insert_default();
        queue.bytes += packets.len() + Block::OVERHEAD;
        &mut queue.blocks
    }
}
