//! An incremental decoder that unmasks a client's WebSocket frames in place.
//!
//! A frame's declared length causes no allocation.

use std::io::Cursor;
use std::mem;

use smallvec::SmallVec;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_PAYLOAD: u64 = 125;

const MALFORMED: End = End::ProtocolError(
    CloseCode::Protocol,
    "WebSocket: the client sent a malformed frame",
);
/// [MQTT-6.0.0-1]
const TEXT_FRAME: End = End::ProtocolError(
    CloseCode::Unsupported,
    "WebSocket: the client sent a text frame, but MQTT requires binary frames",
);

/// The reason that the stream ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Closed,
    ProtocolError(CloseCode, &'static str),
}

#[derive(Default)]
pub struct Decoder {
    /// The received bytes of an incomplete header.
    header: SmallVec<u8, MAX_HEADER_BYTES>,
    frame: Option<Frame>,
    /// Whether the last data frame announced a continuation.
    is_in_message: bool,
    control_payload: Vec<u8>,
    /// The payload of the last ping. Earlier pings need no pong (RFC 6455, 5.5.3).
    pub ping: Option<Vec<u8>>,
    pub end: Option<End>,
}

struct Frame {
    opcode: OpCode,
    /// Rotated so that index 0 applies to the next payload byte.
    mask: [u8; 4],
    remaining_len: u64,
}

impl Decoder {
    /// Moves the payload in `bytes` to their start, and returns its length.
    pub fn decode(&mut self, bytes: &mut [u8]) -> usize {
        let (mut read, mut payload_len) = (0, 0);
        while read < bytes.len() && self.end.is_none() {
            if self.frame.is_none() {
                match self.read_header(&bytes[read..]) {
                    Ok(consumed_len) => read += consumed_len,
                    Err(end) => self.end = Some(end),
                }
            }
            let Some(frame) = &mut self.frame else { break };
            let len = frame.remaining_len.min((bytes.len() - read) as u64) as usize;
            bytes.copy_within(read..read + len, payload_len);
            read += len;
            let payload = &mut bytes[payload_len..payload_len + len];
            frame.unmask(payload);
            match frame.opcode {
                OpCode::Data(_) => payload_len += len,
                OpCode::Control(_) => self.control_payload.extend_from_slice(payload),
            }
            if let Some(frame) = self.frame.take_if(|frame| frame.remaining_len == 0)
                && let OpCode::Control(kind) = frame.opcode
            {
                self.handle_control_frame(kind);
            }
        }
        payload_len
    }

    /// Starts a frame if `bytes` complete its header. Returns how many were used.
    fn read_header(&mut self, bytes: &[u8]) -> Result<usize, End> {
        let buffered_len = self.header.len();
        let copied_len = bytes.len().min(MAX_HEADER_BYTES - buffered_len);
        self.header.extend_from_slice_copy(&bytes[..copied_len]);
        let mut cursor = Cursor::new(&self.header);
        let Some((header, len)) = FrameHeader::parse(&mut cursor).or(Err(MALFORMED))? else {
            return Ok(copied_len);
        };
        let consumed_len = cursor.position() as usize - buffered_len;
        self.header.clear();

        let is_in_order = match header.opcode {
            OpCode::Data(Data::Text) => return Err(TEXT_FRAME),
            OpCode::Data(kind) => {
                mem::replace(&mut self.is_in_message, !header.is_final) == (kind == Data::Continue)
            }
            OpCode::Control(_) => header.is_final && len <= MAX_CONTROL_PAYLOAD,
        };
        let has_extension = header.rsv1 || header.rsv2 || header.rsv3;
        let mask = header.mask.filter(|_| is_in_order && !has_extension);
        self.frame = Some(Frame {
            opcode: header.opcode,
            mask: mask.ok_or(MALFORMED)?,
            remaining_len: len,
        });
        Ok(consumed_len)
    }

    fn handle_control_frame(&mut self, kind: Control) {
        let payload = mem::take(&mut self.control_payload);
        match kind {
            Control::Ping => self.ping = Some(payload),
            Control::Close => self.end = Some(End::Closed),
            Control::Pong | Control::Reserved(_) => {}
        }
    }
}

impl Frame {
    /// Unmasks the next part of the payload, a word at a time.
    fn unmask(&mut self, payload: &mut [u8]) {
        let mask = u32::from_le_bytes(self.mask);
        self.remaining_len -= payload.len() as u64;
        let (words, rest) = payload.as_chunks_mut();
        for word in words {
            *word = (u32::from_le_bytes(*word) ^ mask).to_le_bytes();
        }
        for (byte, mask) in rest.iter_mut().zip(self.mask) {
            *byte ^= mask;
        }
        self.mask = mask.rotate_right(8 * rest.len() as u32).to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use tungstenite::protocol::frame::Frame;

    use super::*;

    fn encode_masked(mut frame: Frame) -> Vec<u8> {
        frame.header_mut().mask = Some([1, 2, 3, 4]);
        let mut bytes = Vec::new();
        frame.format(&mut bytes).unwrap();
        bytes
    }

    fn encode_data_frame(kind: Data, payload: &[u8], is_final: bool) -> Vec<u8> {
        encode_masked(Frame::message(
            payload.to_vec(),
            OpCode::Data(kind),
            is_final,
        ))
    }

    fn decode(mut bytes: Vec<u8>, chunk_size: usize) -> (Vec<u8>, Decoder) {
        let (mut payload, mut decoder) = (Vec::new(), Decoder::default());
        for chunk in bytes.chunks_mut(chunk_size) {
            let len = decoder.decode(chunk);
            payload.extend_from_slice(&chunk[..len]);
        }
        (payload, decoder)
    }

    #[test]
    fn the_payload_is_independent_of_read_boundaries() {
        let payload: Vec<u8> = (0..70_000_u32).map(|n| (n % 251) as u8).collect();
        let frames = [
            encode_data_frame(Data::Binary, &payload[..5], false),
            encode_masked(Frame::ping(&b"hello"[..])),
            encode_data_frame(Data::Continue, &[], false),
            encode_data_frame(Data::Continue, &payload[5..300], true),
            encode_masked(Frame::pong(&b"unasked"[..])),
            encode_data_frame(Data::Binary, &payload[300..], true),
            encode_masked(Frame::close(None)),
            encode_data_frame(Data::Binary, b"too late", true),
        ];
        for chunk_size in (1..=17).chain([4096, usize::MAX]) {
            let (decoded, decoder) = decode(frames.concat(), chunk_size);
            assert!(decoded == payload, "in chunks of {chunk_size}");
            assert_eq!(decoder.ping.unwrap(), b"hello");
            assert_eq!(decoder.end, Some(End::Closed));
        }
    }

    #[test]
    fn a_malformed_frame_ends_the_stream_after_the_preceding_payload() {
        let unfinished = encode_data_frame(Data::Binary, b"", false);
        for (case, frame) in [
            ("no mask", vec![0x82, 0]),
            ("an extension", vec![0xC2, 0x80, 0, 0, 0, 0]),
            ("a reserved opcode", vec![0x83, 0x80, 0, 0, 0, 0]),
            ("a split ping", vec![0x09, 0x80, 0, 0, 0, 0]),
            ("a long ping", encode_masked(Frame::ping(vec![0; 126]))),
            (
                "a stray continuation",
                encode_data_frame(Data::Continue, b"x", true),
            ),
            ("a message within a message", unfinished.repeat(2)),
        ] {
            let bytes = [encode_data_frame(Data::Binary, b"good", true), frame].concat();
            let (decoded, decoder) = decode(bytes, usize::MAX);
            assert_eq!(decoded, b"good", "{case}");
            assert_eq!(decoder.end, Some(MALFORMED), "{case}");
        }
    }
}
