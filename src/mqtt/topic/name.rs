//! Topic names.

use std::fmt;

use super::{TopicError, levels, truncate_for_log, validate_topic};

/// A borrowed topic name: UTF-8, not empty, with no NUL and no wildcard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TopicName<'a>(&'a [u8]);

impl<'a> TopicName<'a> {
    pub fn parse(bytes: &'a [u8], max_levels: usize) -> Result<Self, TopicError> {
        if validate_topic(bytes, max_levels)? {
            return Err(TopicError::Wildcard); // [MQTT-3.3.2-2]
        }
        Ok(Self(bytes))
    }

    /// Wraps bytes that [`parse`](Self::parse) has accepted before.
    pub(crate) fn from_validated(bytes: &'a [u8]) -> Self {
        debug_assert!(Self::parse(bytes, usize::MAX).is_ok());
        Self(bytes)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn as_str(self) -> &'a str {
        str::from_utf8(self.0).expect("validated as UTF-8 by `parse`")
    }

    pub fn for_log(self) -> &'a str {
        truncate_for_log(self.as_str())
    }

    pub fn levels(self) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        levels(self.0)
    }

    /// Whether the topic starts with `$`, which a leading wildcard does not match [MQTT-4.7.2-1].
    pub fn is_reserved(self) -> bool {
        self.0.starts_with(b"$")
    }
}

impl fmt::Debug for TopicName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_specification() {
        for valid in ["a", "/", "a//b", "$SYS/x", "é/日本", " ", "a/b/c"] {
            assert!(TopicName::parse(valid.as_bytes(), 3).is_ok(), "{valid}");
        }
        for (invalid, error) in [
            (&b""[..], TopicError::Empty),
            (b"a\0", TopicError::InvalidUtf8),
            (b"\xed\xa0\x80", TopicError::InvalidUtf8),
            (b"a/+", TopicError::Wildcard),
            (b"a#", TopicError::Wildcard),
            (b"///", TopicError::TooManyLevels),
        ] {
            assert_eq!(TopicName::parse(invalid, 3), Err(error));
        }
    }
}
