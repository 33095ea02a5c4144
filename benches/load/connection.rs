//! One client's connection on any transport. It receives packets and sends bytes.
//!
//! All connections read into one buffer, which stays in the CPU cache. A connection stores only an
//! incomplete packet and its unsent bytes.

use std::mem;

use mio::{Registry, Token};

use crate::decode::Packet;
use crate::error::LoadError;
use crate::stream::Stream;
use crate::websocket::{self, FrameDecoder, UPGRADE_REQUEST};

/// Fits a full window of small messages, and still fits in a per-core cache.
pub const READ_SIZE: usize = 256 * 1024;

pub struct Connection {
    stream: Stream,
    websocket: Option<FrameDecoder>,
    /// Frames that are queued until the WebSocket upgrade completes.
    pending_frames: Vec<u8>,
    partial: Vec<u8>,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            websocket: None,
            pending_frames: Vec::new(),
            partial: Vec::new(),
        }
    }

    pub fn new_websocket(mut stream: Stream) -> Result<Self, LoadError> {
        stream.send(UPGRADE_REQUEST)?;
        Ok(Self {
            websocket: Some(FrameDecoder::default()),
            ..Self::new(stream)
        })
    }

    /// Makes the socket non-blocking, and registers it for events.
    pub fn register(&mut self, registry: &Registry, token: Token) -> Result<(), LoadError> {
        self.stream.register(registry, token)
    }

    /// Drains the socket, and calls `handle` for each complete packet.
    #[inline]
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        mut handle: impl FnMut(Packet) -> Result<(), LoadError>,
    ) -> Result<(), LoadError> {
        // A short read emptied the socket, and bytes that come later raise a new event.
        while self.read(buffer, &mut handle)? == buffer.len() {}
        Ok(())
    }

    /// Reads once, calls `handle` for each complete packet, and returns the number of bytes read.
    #[inline]
    pub fn read(
        &mut self,
        buffer: &mut [u8],
        mut handle: impl FnMut(Packet) -> Result<(), LoadError>,
    ) -> Result<usize, LoadError> {
        let packets: &mut dyn FnMut(&[u8]) -> _ =
            &mut |bytes| split_packets(&mut self.partial, bytes, &mut handle);
        let Some(decoder) = &mut self.websocket else {
            return self.stream.read(buffer, packets);
        };
        let filled = self.stream.read(buffer, &mut |mut bytes| {
            while let Some(data) = decoder.decode_next(&mut bytes)? {
                packets(data)?;
            }
            Ok(())
        })?;
        if !self.pending_frames.is_empty() && decoder.is_upgraded() {
            self.stream.send(&mem::take(&mut self.pending_frames))?;
        }
        Ok(filled)
    }

    /// Sends `bytes` in one write, unless the socket is full.
    pub fn send(&mut self, bytes: &[u8]) -> Result<(), LoadError> {
        match &self.websocket {
            _ if bytes.is_empty() => Ok(()),
            None => self.stream.send(bytes),
            Some(decoder) if decoder.is_upgraded() => {
                self.stream.send(&websocket::encode_frames(bytes))
            }
            Some(_) => {
                self.pending_frames.extend(websocket::encode_frames(bytes));
                Ok(())
            }
        }
    }

    /// Writes the buffered unsent bytes.
    pub fn flush(&mut self) -> Result<(), LoadError> {
        self.stream.flush()
    }
}

/// Completes the `partial` packet from `bytes`, and parses the following packets in place.
#[inline]
fn split_packets(
    partial: &mut Vec<u8>,
    mut bytes: &[u8],
    mut handle: impl FnMut(Packet) -> Result<(), LoadError>,
) -> Result<(), LoadError> {
    while let missing @ 1.. = Packet::count_missing_bytes(partial)? {
        if bytes.is_empty() {
            return Ok(());
        }
        let (prefix, rest) = bytes.split_at(missing.min(bytes.len()));
        partial.extend_from_slice(prefix);
        bytes = rest;
    }
    let mut remaining_len = 0;
    for mut source in [partial.as_slice(), bytes] {
        while let Some(packet) = Packet::parse_next(&mut source)? {
            handle(packet)?;
        }
        remaining_len = source.len();
    }
    partial.clear();
    partial.extend_from_slice(&bytes[bytes.len() - remaining_len..]);
    Ok(())
}
