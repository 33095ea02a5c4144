//! A plaintext or TLS socket that buffers unsent bytes.
//!
//! It blocks until it is registered with a poll. There is no separate TLS handshake step: rustls
//! buffers early writes, and reads advance the handshake.

use std::collections::VecDeque;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{self, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Registry, Token};
use rustls::{ClientConfig, ClientConnection};
use socket2::SockRef;

use crate::error::LoadError;

/// The maximum wait for an expected response from the broker.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Stream {
    socket: TcpStream,
    layer: Layer,
}

enum Layer {
    Plaintext { unsent: VecDeque<u8> },
    Tls(Box<ClientConnection>),
}

impl Stream {
    pub fn open(address: SocketAddr, tls: Option<&Arc<ClientConfig>>) -> Result<Self, LoadError> {
        let socket = net::TcpStream::connect_timeout(&address, RESPONSE_TIMEOUT)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        socket.set_write_timeout(Some(RESPONSE_TIMEOUT))?;
        // Close with a reset: a few large runs would leave every local port in TIME_WAIT.
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        let layer = match tls {
            None => Layer::Plaintext {
                unsent: VecDeque::new(),
            },
            Some(config) => {
                let mut tls = ClientConnection::new(config.clone(), address.ip().into())?;
                tls.set_buffer_limit(None);
                Layer::Tls(Box::new(tls))
            }
        };
        let socket = TcpStream::from_std(socket);
        Ok(Self { socket, layer })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> Result<(), LoadError> {
        SockRef::from(&self.socket).set_nonblocking(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        Ok(registry.register(&mut self.socket, token, interest)?)
    }

    /// Reads once, passes the plaintext to `handle`, and returns the number of bytes read.
    #[inline]
    pub fn read(
        &mut self,
        buffer: &mut [u8],
        handle: &mut dyn FnMut(&[u8]) -> Result<(), LoadError>,
    ) -> Result<usize, LoadError> {
        let filled = match try_io(|| self.socket.read(buffer))? {
            None => return Ok(0),
            Some(0) => return Err(LoadError::Closed),
            Some(filled) => filled,
        };
        let mut bytes = &buffer[..filled];
        let Layer::Tls(tls) = &mut self.layer else {
            handle(bytes)?;
            return Ok(filled);
        };
        while !bytes.is_empty() {
            tls.read_tls(&mut bytes)?;
            let state = tls.process_new_packets()?;
            let mut reader = tls.reader();
            while let Ok(text @ [_, ..]) = reader.fill_buf() {
                let length = text.len();
                handle(text)?;
                reader.consume(length);
            }
            if state.peer_has_closed() {
                return Err(LoadError::Closed);
            }
        }
        self.flush()?;
        Ok(filled)
    }

    /// Sends `bytes` in one write, unless the socket is full.
    pub fn send(&mut self, mut bytes: &[u8]) -> Result<(), LoadError> {
        match &mut self.layer {
            Layer::Plaintext { unsent } => {
                if unsent.is_empty() {
                    write_some(&self.socket, &mut bytes)?;
                }
                unsent.extend(bytes);
                Ok(())
            }
            Layer::Tls(tls) => {
                tls.writer().write_all(bytes)?;
                self.flush()
            }
        }
    }

    /// Writes the buffered unsent bytes.
    pub fn flush(&mut self) -> Result<(), LoadError> {
        match &mut self.layer {
            Layer::Plaintext { unsent } => write_some(&self.socket, unsent),
            Layer::Tls(tls) => {
                while tls.wants_write() && try_io(|| tls.write_tls(&mut self.socket))?.is_some() {}
                Ok(())
            }
        }
    }
}

/// Waits until a registered stream has an event, or for `timeout`.
pub fn wait_for_events(
    poll: &mut Poll,
    events: &mut Events,
    timeout: Duration,
) -> Result<(), LoadError> {
    try_io(|| poll.poll(events, Some(timeout))).map(drop)
}

/// Writes from `source` until it is empty or the socket would block.
fn write_some(mut socket: &TcpStream, source: &mut impl BufRead) -> Result<(), LoadError> {
    while let bytes @ [_, ..] = source.fill_buf()?
        && let Some(written) = try_io(|| socket.write(bytes))?
    {
        source.consume(written);
    }
    Ok(())
}

/// Runs `call`, retrying on EINTR. Returns `None` if it would block.
fn try_io<T>(mut call: impl FnMut() -> io::Result<T>) -> Result<Option<T>, LoadError> {
    loop {
        return match call() {
            Ok(output) => Ok(Some(output)),
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => continue,
                ErrorKind::WouldBlock => Ok(None),
                ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Err(LoadError::Closed),
                _ => Err(error.into()),
            },
        };
    }
}
