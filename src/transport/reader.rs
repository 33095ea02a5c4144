//! Reads from a stream, and buffers incomplete packets between reads.
//!
//! A read uses a thread-local buffer, and the connection keeps only an incomplete packet. That
//! buffer grows with the received bytes, never with the packet's declared length.

use std::cell::Cell;
use std::mem;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::stream::to_close_reason;
use crate::memory::{Block, Budget};
use crate::protocol::CloseReason;

/// The read limit of one poll, which bounds how long the task delays other tasks.
const MAX_READ_BYTES: usize = 256 * 1024;

/// An incomplete packet up to this size is copied to the thread-local buffer before the next read.
/// A larger one is completed in its own buffer.
const MAX_COPIED_BYTES: usize = 72 * 1024;

const BUFFER_BYTES: usize = MAX_READ_BYTES + MAX_COPIED_BYTES;

thread_local! {
    static THREAD_BUFFER: Cell<BytesMut> = Cell::default();
}

#[derive(Default)]
pub struct Reader {
    unconsumed: BytesMut,
    /// Whether `unconsumed` may contain complete packets, such as those pipelined after CONNECT.
    has_unprocessed: bool,
    close_reason: Option<CloseReason>,
}

/// The bytes to handle now, and whether the socket may have more.
pub struct ReadResult {
    pub bytes: Option<Block>,
    pub has_more: bool,
}

impl Reader {
    /// The reason that the stream ended, once all received bytes have been returned.
    pub fn close_reason(&self) -> Option<CloseReason> {
        self.close_reason
    }

    pub fn memory(&self) -> usize {
        self.unconsumed.capacity()
    }

    /// Reads up to `limit` bytes. Unless `has_more` is set, the task is woken when more arrive.
    pub fn poll_read(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        limit: usize,
        memory: &Budget,
    ) -> ReadResult {
        let limit = limit.min(MAX_READ_BYTES);
        let mut buffer = self.take_buffer(limit);
        let mut read_len = 0;
        while read_len < limit && self.close_reason.is_none() {
            let mut limited = (&mut buffer).limit(limit - read_len);
            match pin!(stream.read_buf(&mut limited)).poll(cx) {
                Poll::Ready(Ok(0)) => self.close_reason = Some(CloseReason::ClosedByPeer),
                Poll::Ready(Ok(count)) => read_len += count,
                Poll::Ready(Err(error)) => self.close_reason = Some(to_close_reason(error)),
                Poll::Pending => break,
            }
        }
        let bytes = if mem::take(&mut self.has_unprocessed) || read_len > 0 {
            Some(Block::new(buffer, memory))
        } else {
            self.store_unconsumed(buffer, 0);
            None
        };
        ReadResult {
            bytes,
            has_more: read_len == limit,
        }
    }

    /// Returns the buffer of a read, of which the first `consumed_len` bytes have been processed.
    pub fn return_buffer(&mut self, bytes: Block, consumed_len: usize) {
        match bytes.reclaim() {
            Ok(buffer) => self.store_unconsumed(buffer, consumed_len),
            Err(shared) => self.unconsumed = BytesMut::from(&shared[consumed_len..]),
        }
    }

    /// Makes the next read return the unconsumed bytes, even if no new bytes have arrived.
    pub fn mark_unprocessed(&mut self) {
        self.has_unprocessed = !self.unconsumed.is_empty();
    }

    /// Returns a buffer that starts with the unconsumed bytes and has capacity for `limit` more.
    fn take_buffer(&mut self, limit: usize) -> BytesMut {
        let mut unconsumed = mem::take(&mut self.unconsumed);
        if unconsumed.len() > MAX_COPIED_BYTES {
            unconsumed.reserve(limit);
            return unconsumed;
        }
        let mut buffer = THREAD_BUFFER.take();
        buffer.reserve(BUFFER_BYTES);
        buffer.extend_from_slice(&unconsumed);
        buffer
    }

    fn store_unconsumed(&mut self, mut buffer: BytesMut, consumed_len: usize) {
        if consumed_len == 0 && buffer.len() > MAX_COPIED_BYTES {
            self.unconsumed = buffer;
            return;
        }
        self.unconsumed = BytesMut::from(&buffer[consumed_len..]);
        if buffer.capacity() == BUFFER_BYTES {
            buffer.clear();
            THREAD_BUFFER.set(buffer);
        }
    }
}
