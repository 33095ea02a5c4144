//! A client's side of WebSocket (RFC 6455), without the socket.
//!
//! MQTT treats the frames as one byte stream, and a server's frames are not masked, so payloads are
//! returned in place regardless of read boundaries.

use crate::error::LoadError;

pub const UPGRADE_REQUEST: &[u8] = b"GET /mqtt HTTP/1.1\r\n\
    Host: 127.0.0.1\r\n\
    Upgrade: websocket\r\n\
    Connection: Upgrade\r\n\
    Sec-WebSocket-Key: d2Vpcm1xIGxvYWQgdG9vbA==\r\n\
    Sec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Protocol: mqtt\r\n\r\n";

// The first byte of a frame.
const FINAL: u8 = 0x80;
const OPCODE: u8 = 0x0f;
const CONTINUATION: u8 = 0x0;
const BINARY: u8 = 0x2;
const CLOSE: u8 = 0x8;

// The second byte.
const MASKED: u8 = 0x80;
const LENGTH_IN_2: u8 = 126;
const LENGTH_IN_8: u8 = 127;

/// A constant mask is safe without a proxy. It is not zero, so no broker can skip unmasking.
const MASK: [u8; 4] = [0x5a, 0xc3, 0x96, 0x3c];

/// `bytes` as masked binary frames of less than 64 KiB.
pub fn encode_frames(bytes: &[u8]) -> Vec<u8> {
    let payloads = bytes.chunks(u16::MAX.into());
    let mut out = Vec::with_capacity(bytes.len() + 8 * payloads.len());
    for payload in payloads {
        out.push(FINAL | BINARY);
        match u8::try_from(payload.len()) {
            Ok(length @ ..LENGTH_IN_2) => out.push(MASKED | length),
            _ => {
                out.push(MASKED | LENGTH_IN_2);
                out.extend((payload.len() as u16).to_be_bytes());
            }
        }
        out.extend(MASK);
        let start = out.len();
        out.extend_from_slice(payload);
        let (words, tail) = out[start..].as_chunks_mut();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(MASK)).to_ne_bytes();
        }
        for (byte, mask) in tail.iter_mut().zip(MASK) {
            *byte ^= mask;
        }
    }
    out
}

/// Decodes the response to [`UPGRADE_REQUEST`], and then frames.
#[derive(Default)]
pub struct FrameDecoder {
    upgraded: bool,
    /// The received part of the HTTP response or of a frame header.
    header_bytes: Vec<u8>,
    /// The bytes of the current frame that are still to come.
    remaining: usize,
    is_data: bool,
}

impl FrameDecoder {
    pub fn is_upgraded(&self) -> bool {
        self.upgraded
    }

    /// Removes and returns the next payload slice in `bytes`. Consumes all of `bytes` if there is
    /// none.
    pub fn decode_next<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, LoadError> {
        while let Some(&first) = bytes.first() {
            if self.remaining == 0 {
                *bytes = &bytes[1..];
                self.header_bytes.push(first);
                match self.upgraded {
                    true => self.read_header()?,
                    false => self.read_response()?,
                }
                continue;
            }
            let (payload, rest) = bytes.split_at(self.remaining.min(bytes.len()));
            *bytes = rest;
            self.remaining -= payload.len();
            if self.is_data {
                return Ok(Some(payload));
            }
        }
        Ok(None)
    }

    fn read_response(&mut self) -> Result<(), LoadError> {
        if !self.header_bytes.ends_with(b"\r\n\r\n") {
            return Ok(());
        }
        if !self.header_bytes.starts_with(b"HTTP/1.1 101") {
            let response = String::from_utf8_lossy(&self.header_bytes);
            let status = response.lines().next().unwrap_or_default();
            return Err(LoadError::UpgradeRefused(status.into()));
        }
        self.upgraded = true;
        self.header_bytes.clear();
        Ok(())
    }

    fn read_header(&mut self) -> Result<(), LoadError> {
        self.remaining = match self.header_bytes[1..] {
            [length @ ..LENGTH_IN_2] => length.into(),
            [LENGTH_IN_2, a, b] => u16::from_be_bytes([a, b]).into(),
            [LENGTH_IN_8, 0, 0, 0, 0, a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
            [MASKED..=u8::MAX] | [_, _, _, _, _, _, _, _, _] => return Err(LoadError::Malformed),
            _ => return Ok(()),
        };
        self.is_data = match self.header_bytes[0] & OPCODE {
            CLOSE => return Err(LoadError::Closed),
            opcode => matches!(opcode, CONTINUATION | BINARY),
        };
        self.header_bytes.clear();
        Ok(())
    }
}
