//! Topic names and filters, valid by construction (section 4.7 of MQTT 3.1.1).
//!
//! Both are UTF-8, but are kept as bytes: matching compares bytes, and so an
//! ASCII name is checked in one pass.

mod filter;
mod mapping;
mod name;

pub use filter::{FilterLevel, TopicFilter};
pub use mapping::Mapping;
pub use name::TopicName;

/// The reason that a topic name or filter is invalid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("the topic is empty")]
    Empty,
    #[error("the topic is not UTF-8, or contains NUL")]
    InvalidUtf8,
    #[error("the topic contains a wildcard")]
    Wildcard,
    #[error("a wildcard must be a whole level, and `#` the last")]
    MisplacedWildcard,
    #[error("a shared filter is $share/GROUP/FILTER")]
    Share,
    #[error("the topic has more levels than limits.max_topic_levels")]
    TooManyLevels,
}

const SEPARATOR: u8 = b'/';

fn levels(topic: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    topic.split(|&byte| byte == SEPARATOR)
}

/// Truncates a topic or another client-supplied string to 128 bytes for logging.
pub fn truncate_for_log(name: &str) -> &str {
    &name[..name.floor_char_boundary(128)]
}

fn is_wildcard(byte: u8) -> bool {
    (byte == b'+') | (byte == b'#')
}

/// Checks the rules common to names and filters. Returns whether `topic` contains a wildcard.
fn validate_topic(topic: &[u8], max_levels: usize) -> Result<bool, TopicError> {
    if topic.is_empty() {
        return Err(TopicError::Empty); // [MQTT-4.7.3-1]
    }
    // No early exit, so that the loop compiles to vector instructions.
    let is_plain_ascii = topic.iter().fold(true, |is_plain_ascii, &byte| {
        is_plain_ascii & (byte != 0) & byte.is_ascii() & !is_wildcard(byte)
    });
    if !is_plain_ascii && (topic.contains(&0) || str::from_utf8(topic).is_err()) {
        return Err(TopicError::InvalidUtf8); // [MQTT-4.7.3-2]
    }
    let separators = || {
        topic
            .iter()
            .map(|&byte| u32::from(byte == SEPARATOR))
            .sum::<u32>()
    };
    if topic.len() >= max_levels && separators() as usize >= max_levels {
        return Err(TopicError::TooManyLevels);
    }
    Ok(!is_plain_ascii && topic.iter().copied().any(is_wildcard))
}

#[cfg(any(test, fuzzing))]
pub(crate) mod model;
#[cfg(test)]
pub(crate) mod testing;
