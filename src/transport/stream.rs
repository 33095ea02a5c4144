//! The byte stream of a connection, on any transport.
//!
//! Each layer wraps a stream and implements the same trait, so all transports share one connection
//! task. The cost is one dynamic call per batch, and none per message.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_rustls::TlsStream;

use super::tcp::TcpSocket;
use crate::protocol::CloseReason;

/// The limit on ciphertext that rustls buffers for writing.
const TLS_SEND_BUFFER_BYTES: usize = 64 * 1024;

/// The size of rustls's state with a maximum-size record. rustls does not report its actual use.
const TLS_STATE_BYTES: usize = 32 * 1024;

pub type Stream = Box<dyn Duplex>;

/// A socket, or a layer over one. Written bytes may be buffered until a flush. After a partial
/// write, the caller must pass the same remaining bytes again.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {
    /// The underlying TCP socket, if there is one.
    fn tcp(&self) -> Option<&TcpSocket>;

    /// The bytes that are currently buffered in the layers.
    fn memory(&self) -> usize {
        0
    }

    /// The fixed memory cost of the layers, in bytes.
    fn state(&self) -> usize {
        0
    }
}

impl Duplex for TcpSocket {
    fn tcp(&self) -> Option<&TcpSocket> {
        Some(self)
    }
}

impl Duplex for UnixStream {
    fn tcp(&self) -> Option<&TcpSocket> {
        None
    }
}

impl<S: Duplex> Duplex for TlsStream<S> {
    fn tcp(&self) -> Option<&TcpSocket> {
        self.get_ref().0.tcp()
    }

    fn memory(&self) -> usize {
        let (inner, tls) = self.get_ref();
        inner.memory()
            + if tls.wants_write() {
                TLS_SEND_BUFFER_BYTES
            } else {
                0
            }
    }

    fn state(&self) -> usize {
        TLS_STATE_BYTES
    }
}

/// Boxes a client or server TLS stream.
pub fn from_tls<S: Duplex + 'static>(tls: impl Into<TlsStream<S>>) -> Stream {
    Box::new(tls.into())
}

/// Converts a read error. A layer may have wrapped a `CloseReason` in `error`.
pub fn to_close_reason(error: io::Error) -> CloseReason {
    match error.downcast::<CloseReason>() {
        Ok(reason) => reason,
        Err(error) => match error.kind() {
            // Most clients close a TLS connection without sending `close_notify`.
            io::ErrorKind::UnexpectedEof => CloseReason::ClosedByPeer,
            io::ErrorKind::InvalidData => {
                CloseReason::Transport("TLS: the peer sent an invalid record or a fatal alert")
            }
            _ => error.into(),
        },
    }
}
