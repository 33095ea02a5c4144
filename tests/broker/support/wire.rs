//! The framing and the field types that every version of MQTT shares.

use std::io::{self, Read};

/// A whole packet, from its first byte and the parts of its body.
pub fn encode_frame(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let mut packet = encode_header(first_byte, body.len());
    packet.extend_from_slice(&body);
    packet
}

/// A fixed header that declares a body of `length` bytes.
pub fn encode_header(first_byte: u8, length: usize) -> Vec<u8> {
    [vec![first_byte], encode_varint(length)].concat()
}

/// A variable byte integer.
pub fn encode_varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// A length-prefixed list of properties.
pub fn encode_property_list(list: &[u8]) -> Vec<u8> {
    [&encode_varint(list.len()), list].concat()
}

/// A length-prefixed string or binary field.
pub fn encode_field(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    let length = u16::try_from(bytes.len()).unwrap();
    [&length.to_be_bytes(), bytes].concat()
}

/// Reads one packet, as its first byte and its body.
pub fn read_frame(reader: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let first_byte = read_byte(reader)?;
    let mut body = vec![0; read_varint(reader)?];
    reader.read_exact(&mut body)?;
    Ok((first_byte, body))
}

/// Takes `N` bytes off the front of `bytes`.
pub fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (taken, rest) = bytes.split_first_chunk().expect("a truncated packet");
    *bytes = rest;
    *taken
}

pub fn take_u16(bytes: &mut &[u8]) -> u16 {
    u16::from_be_bytes(take(bytes))
}

pub fn take_u32(bytes: &mut &[u8]) -> u32 {
    u32::from_be_bytes(take(bytes))
}

pub fn take_varint(bytes: &mut &[u8]) -> usize {
    read_varint(bytes).expect("a truncated packet")
}

pub fn take_binary(bytes: &mut &[u8]) -> Vec<u8> {
    let length = usize::from(take_u16(bytes));
    bytes.split_off(..length).expect("a truncated field").into()
}

/// A string must be UTF-8 [MQTT-1.5.3-1].
pub fn take_string(bytes: &mut &[u8]) -> String {
    String::from_utf8(take_binary(bytes)).unwrap()
}

/// No version gets a padded integer, which MQTT 5 forbids [MQTT-1.5.5-1].
fn read_varint(reader: &mut impl Read) -> io::Result<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = read_byte(reader)?;
        assert!(shift == 0 || byte != 0, "a padded integer");
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    panic!("an integer of more than four bytes");
}

fn read_byte(reader: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    reader.read_exact(&mut byte)?;
    Ok(byte[0])
}
