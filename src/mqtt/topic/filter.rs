//! Topic filters: validation, and matching against a single topic.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use super::{TopicError, TopicName, is_wildcard, levels, validate_topic};

const SHARE_PREFIX: &[u8] = b"$share/";

/// A validated, reference-counted topic filter.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicFilter(Arc<[u8]>);

/// One level of a [`TopicFilter`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FilterLevel<'a> {
    Literal(&'a [u8]),
    /// `+`: any one level.
    SingleLevel,
    /// `#`: the parent level and everything below it.
    MultiLevel,
}

impl TopicFilter {
    pub fn parse(bytes: &[u8], max_levels: usize) -> Result<Self, TopicError> {
        if validate_topic(bytes, max_levels)? {
            let mut from_last = levels(bytes).rev().enumerate();
            // [MQTT-4.7.1-2] [MQTT-4.7.1-3]
            let are_wildcards_valid = from_last.all(|(index, level)| match level {
                b"+" => true,
                b"#" => index == 0,
                _ => !level.iter().copied().any(is_wildcard),
            });
            if !are_wildcards_valid {
                return Err(TopicError::MisplacedWildcard);
            }
        }
        let filter = Self(bytes.into());
        if filter.is_shared() && filter.strip_share_prefix().is_none() {
            return Err(TopicError::Share);
        }
        Ok(filter)
    }

    /// Whether this is `$share/GROUP/FILTER`.
    pub fn is_shared(&self) -> bool {
        self.0.starts_with(SHARE_PREFIX)
    }

    /// The part that is matched against topics.
    pub fn without_share_prefix(&self) -> Self {
        self.strip_share_prefix()
            .map_or_else(|| self.clone(), |filter| Self(filter.into()))
    }

    /// The filter after `$share/GROUP/`, if the group name is valid [MQTT-4.8.2-1] [MQTT-4.8.2-2].
    fn strip_share_prefix(&self) -> Option<&[u8]> {
        let rest = self.0.strip_prefix(SHARE_PREFIX)?;
        let group = levels(rest)
            .next()
            .filter(|&group| !matches!(group, b"" | b"+"))?;
        rest.get(group.len() + 1..)
            .filter(|filter| !filter.is_empty())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("validated as UTF-8 by `parse`")
    }

    /// Whether the filter matches `topic`. Routing uses the subscription index instead.
    pub fn matches(&self, topic: TopicName<'_>) -> bool {
        let mut levels = topic.levels();
        for (depth, expected) in self.levels().enumerate() {
            match (expected, levels.next()) {
                (FilterLevel::Literal(literal), Some(level)) if level == literal => {}
                _ if depth == 0 && topic.is_reserved() => return false, // [MQTT-4.7.2-1]
                (FilterLevel::SingleLevel, Some(_)) => {}
                (expected, _) => return expected == FilterLevel::MultiLevel,
            }
        }
        levels.next().is_none()
    }

    /// Whether some topic may match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        use FilterLevel::{Literal, MultiLevel};
        let (mut levels_a, mut levels_b) = (self.levels(), other.levels());
        loop {
            match (levels_a.next(), levels_b.next()) {
                (None, None) | (Some(MultiLevel), _) | (_, Some(MultiLevel)) => return true,
                (Some(Literal(a)), Some(Literal(b))) if a != b => return false,
                (None, _) | (_, None) => return false,
                _ => {}
            }
        }
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.iter().copied().any(is_wildcard)
    }

    pub fn levels(&self) -> impl DoubleEndedIterator<Item = FilterLevel<'_>> {
        levels(&self.0).map(|level| match level {
            b"+" => FilterLevel::SingleLevel,
            b"#" => FilterLevel::MultiLevel,
            literal => FilterLevel::Literal(literal),
        })
    }
}

impl Borrow<[u8]> for TopicFilter {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for TopicFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_overlap_if_a_topic_matches_both() {
        let filter = |text: &str| TopicFilter::parse(text.as_bytes(), 8).unwrap();
        for (a, b, overlap) in [
            ("a/#", "a", true),
            ("a/+/c", "+/b/#", true),
            ("a/+", "a", false),
            ("a/in/#", "a/out/#", false),
        ] {
            assert_eq!(filter(a).overlaps(&filter(b)), overlap, "{a} {b}");
            assert_eq!(filter(b).overlaps(&filter(a)), overlap, "{b} {a}");
        }
    }

    #[test]
    fn a_shared_filter_has_a_group_and_a_filter() {
        let shared = TopicFilter::parse(b"$share/g/a/#", 8).unwrap();
        assert_eq!(shared.without_share_prefix().as_bytes(), b"a/#");
        for invalid in [
            "$share/",
            "$share/g",
            "$share/g/",
            "$share//a",
            "$share/+/a",
            "$share/#",
        ] {
            assert_eq!(
                TopicFilter::parse(invalid.as_bytes(), 8),
                Err(TopicError::Share),
                "{invalid}"
            );
        }
    }

    #[test]
    fn wildcards_are_whole_levels() {
        for valid in ["#", "+", "+/+/#", "/+", "é/+", "a//#", "$SYS/#"] {
            assert!(TopicFilter::parse(valid.as_bytes(), 8).is_ok(), "{valid}");
        }
        for invalid in ["a+/b", "+a", "a#", "#/a", "a/#/", "##", "++"] {
            let parsed = TopicFilter::parse(invalid.as_bytes(), 8);
            assert_eq!(parsed, Err(TopicError::MisplacedWildcard), "{invalid}");
        }
    }
}
