//! Encoders for the MQTT data types (section 1.5).

use bytes::{BufMut, BytesMut};

#[inline]
pub fn put_varint(out: &mut BytesMut, mut value: usize) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[inline]
pub fn varint_len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// Writes `bytes`, which must be shorter than 64 KiB, with a two-byte length prefix.
#[inline]
pub fn put_binary(out: &mut BytesMut, bytes: &[u8]) {
    out.put_u16(bytes.len() as u16);
    out.put_slice(bytes);
}
