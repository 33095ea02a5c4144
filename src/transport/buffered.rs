//! A read buffer below the PROXY, TLS and WebSocket layers, which combines their small reads.
//!
//! rustls reads 4 KiB at a time, which would cost one system call each. Only received bytes that
//! have not been consumed are stored, so an idle socket has no buffer.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::pending::ByteCounter;
use super::stream::{Duplex, Stream};
use super::tcp::TcpSocket;

/// Four TLS records of the maximum size.
const READ_BUFFER_BYTES: usize = 64 * 1024;

/// Reads of at least this size bypass the buffer.
const MIN_UNBUFFERED_READ_BYTES: usize = READ_BUFFER_BYTES / 2;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BUFFER_BYTES]);
}

pub struct Buffered {
    socket: Stream,
    unread: Bytes,
    byte_counter: ByteCounter,
}

impl Buffered {
    /// Every byte read from `socket` is added to `byte_counter`.
    pub fn new(socket: Stream, byte_counter: ByteCounter) -> Self {
        Self {
            socket,
            unread: Bytes::new(),
            byte_counter,
        }
    }

    /// Returns `bytes` to the front of the buffer, so that the next read yields them again.
    pub fn push_front(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    fn poll_socket(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let filled_before = buf.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buf))?;
        self.byte_counter.add(buf.filled().len() - filled_before);
        Poll::Ready(Ok(()))
    }
}

impl Duplex for Buffered {
    fn tcp(&self) -> Option<&TcpSocket> {
        self.socket.tcp()
    }

    fn memory(&self) -> usize {
        self.unread.len()
    }
}

impl AsyncRead for Buffered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            if buf.remaining() >= MIN_UNBUFFERED_READ_BYTES {
                return self.poll_socket(cx, buf);
            }
            self.unread = ready!(SCRATCH.with_borrow_mut(|scratch| {
                let mut read_buffer = ReadBuf::new(scratch);
                let read = self.poll_socket(cx, &mut read_buffer);
                read.map_ok(|()| Bytes::copy_from_slice(read_buffer.filled()))
            }))?;
        }
        let count = buf.remaining().min(self.unread.len());
        buf.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Buffered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
