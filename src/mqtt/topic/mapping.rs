//! Topic prefix mapping between the two brokers of a bridge.

use super::{TopicError, TopicFilter, TopicName};

/// The longest string that a packet can hold.
const MAX_LEN: usize = u16::MAX as usize;

/// Replaces one prefix by another in the topics that match a filter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mapping {
    filter: TopicFilter,
    from: Box<str>,
    to: Box<str>,
}

impl Mapping {
    /// Creates a mapping for the topics that match `from` followed by `filter`.
    pub fn new(filter: &str, from: &str, to: &str) -> Result<Self, TopicError> {
        for prefix in [from, to].into_iter().filter(|prefix| !prefix.is_empty()) {
            TopicName::parse(prefix.as_bytes(), usize::MAX)?;
        }
        Ok(Self {
            filter: TopicFilter::parse([from, filter].concat().as_bytes(), usize::MAX)?,
            from: from.into(),
            to: to.into(),
        })
    }

    /// The filter, including the `from` prefix.
    pub fn filter(&self) -> &TopicFilter {
        &self.filter
    }

    pub fn renames(&self) -> bool {
        self.from != self.to
    }

    /// Whether `topic` matches the filter, and the mapped topic has a valid length.
    pub fn covers(&self, topic: TopicName<'_>) -> bool {
        let rest = topic.as_bytes().strip_prefix(self.from.as_bytes());
        rest.is_some_and(|rest| (1..=MAX_LEN).contains(&(self.to.len() + rest.len())))
            && self.filter.matches(topic)
    }

    /// Writes the mapped name of `topic`, which the mapping must cover, to `buffer`.
    pub fn rename<'b>(&self, topic: &[u8], buffer: &'b mut Vec<u8>) -> &'b [u8] {
        buffer.clear();
        buffer.extend_from_slice(self.to.as_bytes());
        buffer.extend_from_slice(&topic[self.from.len()..]);
        buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_covered_only_if_it_has_a_name_on_both_sides() {
        let mapping = Mapping::new("#", "site/", "").unwrap();
        let covers = |topic: &str| mapping.covers(TopicName::from_validated(topic.as_bytes()));
        assert!(covers("site/a") && !covers("other/a"));
        assert!(!covers("site") && !covers("site/"));
        assert_eq!(mapping.rename(b"site/a/b", &mut Vec::new()), b"a/b");
    }
}
