//! Splits a byte stream into packets by their Remaining Length.

use mqttbytes::Error;

use super::error::ProtocolError;
use super::reader::Reader;
use super::version::PacketFormat;

/// The bytes of one complete packet.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    bytes: &'a [u8],
    header_len: usize,
}

impl<'a> Frame<'a> {
    /// Returns the packet at the start of `stream`, or `None` if it is incomplete. A packet larger
    /// than `max_size` is rejected as soon as its fixed header is available.
    #[inline(always)]
    pub fn first(stream: &'a [u8], max_size: usize) -> Result<Option<Self>, ProtocolError> {
        let len = match mqttbytes::check(stream.iter(), max_size) {
            Ok(header) if header.frame_length() <= max_size => header.frame_length(),
            Err(Error::InsufficientBytes(missing_len))
                if stream.len() + missing_len <= max_size =>
            {
                return Ok(None);
            }
            Ok(_) | Err(Error::InsufficientBytes(_) | Error::PayloadSizeLimitExceeded(_)) => {
                return Err(ProtocolError::TooLarge);
            }
            Err(_) => {
                return Err(ProtocolError::Malformed(
                    "the Remaining Length is longer than 4 bytes",
                ));
            }
        };
        let bytes = &stream[..len];
        let header_len = 2 + bytes[1..].iter().take_while(|&&byte| byte >= 0x80).count();
        Ok(Some(Self { bytes, header_len }))
    }

    /// Returns the first frame in `frames`, which must have been validated before.
    #[inline]
    pub(crate) fn from_validated(frames: &'a [u8]) -> Self {
        let frame = Self::first(frames, usize::MAX).ok().flatten();
        frame.expect("the frame was accepted when it arrived")
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Whether the Remaining Length has a non-minimal encoding, which only MQTT 5 forbids
    /// [MQTT-1.5.5-1].
    #[inline]
    pub(super) fn is_padded(self) -> bool {
        self.header_len > 2 && self.bytes[self.header_len - 1] == 0
    }

    #[inline]
    pub(super) fn check_length(self, format: PacketFormat) -> Result<(), ProtocolError> {
        match format == PacketFormat::V5 && self.is_padded() {
            true => Err(ProtocolError::Malformed(
                "the Remaining Length is padded with zeros",
            )),
            false => Ok(()),
        }
    }

    /// The packet type and its flags.
    pub(super) fn first_byte(self) -> u8 {
        self.bytes[0]
    }

    pub(super) fn body(self) -> Reader<'a> {
        Reader::new(&self.bytes[self.header_len..])
    }
}
