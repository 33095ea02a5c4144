//! MQTT in the binary frames of a WebSocket (RFC 6455), as a plain stream of bytes.
//!
//! Payloads are not buffered. Frames are unmasked in the caller's read buffer, and each write
//! becomes one frame whose payload is the caller's slices.

mod decoder;
mod upgrade;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::stream::{Duplex, Stream};
use super::tcp::TcpSocket;
use crate::protocol::CloseReason;
pub use decoder::Decoder;
use decoder::End;
pub use upgrade::accept;

/// The task yields when framing bytes exceed payload bytes by this amount. The read limit counts
/// only payload, so pings and empty frames would otherwise starve other tasks.
const MAX_OVERHEAD_BYTES: usize = 256 * 1024;

struct WebSocket {
    stream: Stream,
    decoder: Decoder,
    overhead: usize,
    /// Control frames and a data frame header, which are written before any more payload.
    pending_headers: Vec<u8>,
    /// The unwritten payload bytes of the current frame. No other frame can start until it is 0.
    remaining_payload_len: usize,
    has_sent_close: bool,
}

impl WebSocket {
    fn new(stream: Stream) -> Self {
        Self {
            stream,
            decoder: Decoder::default(),
            overhead: 0,
            pending_headers: Vec::new(),
            remaining_payload_len: 0,
            has_sent_close: false,
        }
    }

    fn start_frame(&mut self, opcode: OpCode, len: usize) -> io::Result<()> {
        let header = FrameHeader {
            opcode,
            ..FrameHeader::default()
        };
        let written = header.format(len as u64, &mut self.pending_headers);
        written.map_err(io::Error::other)
    }

    fn queue_control(&mut self, kind: Control, payload: &[u8]) -> io::Result<()> {
        self.start_frame(OpCode::Control(kind), payload.len())?;
        self.pending_headers.extend_from_slice(payload);
        Ok(())
    }

    fn queue_pong(&mut self) -> io::Result<()> {
        let ping = self.decoder.ping.take();
        ping.map_or(Ok(()), |ping| self.queue_control(Control::Pong, &ping))
    }

    /// Writes `pending_headers`, then up to `remaining_payload_len` bytes of `payload`. Returns the
    /// number of payload bytes written.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        payload: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut slices: SmallVec<_, 16> = SmallVec::from([IoSlice::new(&self.pending_headers)]);
        let mut remaining_len = self.remaining_payload_len;
        for slice in payload {
            let len = slice.len().min(remaining_len);
            slices.extend((len > 0).then(|| IoSlice::new(&slice[..len])));
            remaining_len -= len;
        }
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, &slices))?;
        drop(slices);
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let sent = written
            - self
                .pending_headers
                .drain(..written.min(self.pending_headers.len()))
                .len();
        self.remaining_payload_len -= sent;
        Poll::Ready(Ok(sent))
    }
}

impl Duplex for WebSocket {
    fn tcp(&self) -> Option<&TcpSocket> {
        self.stream.tcp()
    }

    fn memory(&self) -> usize {
        self.stream.memory()
    }

    fn state(&self) -> usize {
        self.stream.state()
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.has_sent_close {
            // After the close frame, input is only drained to EOF, so it is not decoded.
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let start = buf.filled().len();
        while buf.filled().len() == start {
            match self.decoder.end {
                Some(End::Closed) => break,
                Some(End::ProtocolError(_, reason)) => {
                    return Poll::Ready(Err(io::Error::other(CloseReason::Transport(reason))));
                }
                None if self.overhead > MAX_OVERHEAD_BYTES => {
                    self.overhead = 0;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                None => ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?,
            }
            let frames = &mut buf.filled_mut()[start..];
            if frames.is_empty() {
                break;
            }
            let payload = self.decoder.decode(frames);
            let framing = frames.len() - payload;
            self.overhead = (self.overhead + framing).saturating_sub(payload);
            buf.set_filled(start + payload);
            if self.decoder.ping.is_some() {
                // Nothing else flushes before CONNECT. The next write reports any error.
                let _ = self.as_mut().poll_flush(cx);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total_len = slices.iter().map(|slice| slice.len()).sum();
        if self.remaining_payload_len == 0 && total_len > 0 {
            self.queue_pong()?;
            self.start_frame(OpCode::Data(Data::Binary), total_len)?;
            self.remaining_payload_len = total_len;
        }
        let mut sent = 0;
        while sent == 0 && total_len > 0 {
            sent = ready!(self.poll_send(cx, slices))?;
        }
        Poll::Ready(Ok(sent))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.remaining_payload_len == 0
            && (!self.pending_headers.is_empty() || self.decoder.ping.is_some())
        {
            if self.pending_headers.is_empty() {
                self.queue_pong()?;
            }
            ready!(self.poll_send(cx, &[]))?;
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.remaining_payload_len == 0 && !self.has_sent_close {
            let code = match self.decoder.end {
                Some(End::ProtocolError(code, _)) => code,
                _ => CloseCode::Normal,
            };
            self.queue_pong()?;
            self.queue_control(Control::Close, &u16::from(code).to_be_bytes())?;
            self.has_sent_close = true;
        }
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
