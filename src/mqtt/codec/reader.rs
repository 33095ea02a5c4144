//! A cursor that decodes the MQTT data types (section 1.5) from a byte slice.

use super::error::ProtocolError;
use super::types::PacketId;

const TRUNCATED: ProtocolError =
    ProtocolError::Malformed("a field extends past the end of the packet");

#[derive(Debug, Clone, Copy)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remaining(self) -> &'a [u8] {
        self.0
    }

    pub fn finish(self) -> Result<(), ProtocolError> {
        match self.0 {
            [] => Ok(()),
            _ => Err(ProtocolError::Malformed("bytes after the last field")),
        }
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], ProtocolError> {
        let (array, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn read_u8(&mut self) -> Result<u8, ProtocolError> {
        self.read_array().map(u8::from_be_bytes)
    }

    pub fn read_u16(&mut self) -> Result<u16, ProtocolError> {
        self.read_array().map(u16::from_be_bytes)
    }

    pub fn read_u32(&mut self) -> Result<u32, ProtocolError> {
        self.read_array().map(u32::from_be_bytes)
    }

    /// Reads a Variable Byte Integer, which must have its shortest encoding [MQTT-1.5.5-1].
    #[inline]
    pub fn read_varint(&mut self) -> Result<u32, ProtocolError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.read_u8()?;
            value |= u32::from(byte & 0x7f) << shift;
            match byte {
                0 if shift > 0 => break,
                0..0x80 => return Ok(value),
                _ => {}
            }
        }
        Err(ProtocolError::Malformed(
            "a Variable Byte Integer is padded or longer than 4 bytes",
        ))
    }

    /// Reads bytes that are prefixed with their length as a Variable Byte Integer.
    #[inline]
    pub fn read_varint_prefixed(&mut self) -> Result<&'a [u8], ProtocolError> {
        let len = self.read_varint()?;
        self.0.split_off(..len as usize).ok_or(TRUNCATED)
    }

    pub fn read_packet_id(&mut self) -> Result<PacketId, ProtocolError> {
        PacketId::new(self.read_u16()?).ok_or(ProtocolError::Violation("packet id 0"))
    }

    /// Reads bytes that are prefixed with a two-byte length.
    pub fn read_binary(&mut self) -> Result<&'a [u8], ProtocolError> {
        let len = self.read_u16()?;
        self.0.split_off(..usize::from(len)).ok_or(TRUNCATED)
    }

    /// Validates a string and discards it, with a fast path for ASCII.
    #[inline]
    pub fn skip_string(&mut self) -> Result<(), ProtocolError> {
        let mut checkpoint = *self;
        match self
            .read_binary()?
            .iter()
            .all(|byte| (1..0x80).contains(byte))
        {
            true => Ok(()),
            false => checkpoint.read_string().map(drop),
        }
    }

    /// Reads a string, which must be UTF-8 [MQTT-1.5.3-1] without NUL [MQTT-1.5.3-2].
    pub fn read_string(&mut self) -> Result<&'a str, ProtocolError> {
        str::from_utf8(self.read_binary()?)
            .ok()
            .filter(|text| !text.contains('\0'))
            .ok_or(ProtocolError::Malformed(
                "a string is not UTF-8, or contains NUL",
            ))
    }
}
