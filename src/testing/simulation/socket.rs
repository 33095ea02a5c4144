//! The client's end of an in-memory pipe, which reads in random sizes.

use std::iter;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use super::mqtt::{Packet, Version, take_packet};
use super::rng::choose;
use super::trace::trace_event;

const MAX_READ_BYTES: usize = 8192;

pub struct Socket {
    client: usize,
    pipe: DuplexStream,
    version: Version,
    unread: Vec<u8>,
    unsent: Vec<u8>,
}

impl Socket {
    pub fn new(client: usize, pipe: DuplexStream, version: Version) -> Self {
        Self {
            client,
            pipe,
            version,
            unread: Vec::new(),
            unsent: Vec::new(),
        }
    }

    pub fn send(&mut self, packet: &Packet) {
        trace_event!("c{} -> {packet:?}", self.client);
        self.unsent.extend(packet.encode_as(self.version));
    }

    /// Writes as much as the pipe accepts. A write error is ignored, because the next read detects
    /// it.
    pub fn flush(&mut self, cx: &mut Context<'_>) {
        while !self.unsent.is_empty()
            && let Poll::Ready(Ok(count)) = Pin::new(&mut self.pipe).poll_write(cx, &self.unsent)
        {
            self.unsent.drain(..count);
        }
    }

    /// The packets that one read completes, or `None` once the broker has closed.
    pub fn receive(&mut self, cx: &mut Context<'_>) -> Option<Vec<Packet>> {
        let mut buffer = [0; MAX_READ_BYTES];
        let mut buffer = ReadBuf::new(&mut buffer[..choose(&[60, 700, MAX_READ_BYTES])]);
        if Pin::new(&mut self.pipe)
            .poll_read(cx, &mut buffer)
            .is_pending()
        {
            return Some(Vec::new());
        }
        cx.waker().wake_by_ref();
        self.unread.extend_from_slice(buffer.filled());
        let packets = iter::from_fn(|| take_packet(&mut self.unread, self.version));
        let packets = packets.inspect(|packet| trace_event!("c{} <- {packet:?}", self.client));
        (!buffer.filled().is_empty()).then(|| packets.collect())
    }
}
