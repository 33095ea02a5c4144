//! Checks the WebSocket decoder against tungstenite's reader.

use std::io;

use tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
use tungstenite::protocol::{Role, WebSocket, WebSocketConfig};
use tungstenite::{Error, Message};

use crate::transport::Decoder;

/// Returns the payload of `frames`, and checks that decoding `read_size` bytes at a time agrees.
pub fn decode_and_check(frames: &[u8], read_size: usize) -> Vec<u8> {
    let (payload, decoder) = decode(frames, usize::MAX);
    let (split_payload, split_decoder) = decode(frames, read_size);
    assert_eq!(split_payload, payload);
    assert_eq!(
        (split_decoder.ping, split_decoder.end),
        (decoder.ping, decoder.end)
    );

    let config = WebSocketConfig::default()
        .read_buffer_size(16)
        .max_frame_size(Some(frames.len()));
    let mut reference =
        WebSocket::from_partially_read(io::empty(), frames.into(), Role::Server, Some(config));
    // tungstenite returns only complete messages, so `payload` may have more bytes.
    let mut remaining = &payload[..];
    loop {
        match reference.read() {
            Ok(Message::Binary(message)) => {
                remaining = remaining.strip_prefix(&message[..]).unwrap()
            }
            Ok(Message::Ping(_) | Message::Pong(_)) => {}
            Err(Error::Protocol(ResetWithoutClosingHandshake) | Error::Capacity(_)) => break,
            _ => break assert!(decoder.end.is_some()),
        }
    }
    payload
}

fn decode(frames: &[u8], read_size: usize) -> (Vec<u8>, Decoder) {
    let (mut payload, mut decoder) = (Vec::new(), Decoder::default());
    for input in frames.to_vec().chunks_mut(read_size) {
        let len = decoder.decode(input);
        payload.extend_from_slice(&input[..len]);
    }
    (payload, decoder)
}
