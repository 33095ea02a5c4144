//! Checks topics and filters against a direct implementation of the specification.

use crate::mqtt::topic::model::reference_match;
use crate::mqtt::topic::{Mapping, TopicFilter, TopicName};
use crate::routing::subscriptions::Subscriptions;

const MAX_LEVELS: usize = 12;
const MAX_LINES: usize = 16;

/// Each line is parsed both as a topic and as a filter.
pub fn topics(input: &[u8]) {
    let (mut names, mut filters) = (Vec::new(), Vec::new());
    for line in input.split(|&byte| byte == b'\n').take(MAX_LINES) {
        let text = str::from_utf8(line).ok().filter(|text| is_valid_text(text));
        let name = TopicName::parse(line, MAX_LEVELS).ok();
        let filter = TopicFilter::parse(line, MAX_LEVELS).ok();
        assert_eq!(name.is_some(), text.is_some_and(is_valid_name));
        assert_eq!(filter.is_some(), text.is_some_and(is_valid_filter));
        names.extend(name);
        filters.extend(filter.as_ref().map(TopicFilter::without_share_prefix));
    }
    let index = Subscriptions::default();
    for (key, filter) in filters.iter().enumerate() {
        index.insert(filter, key, ());
    }
    let mut matcher = index.matcher();
    for &name in &names {
        let mut matched_keys: Vec<usize> = Vec::new();
        matcher.matches(name, |all| {
            matched_keys.extend(all.iter().map(|(key, ())| key))
        });
        for (key, filter) in filters.iter().enumerate() {
            let matches = reference_match(filter.as_str(), name.as_str());
            assert_eq!(filter.matches(name), matches);
            let match_count = matched_keys.iter().filter(|&&other| other == key).count();
            assert_eq!(match_count, usize::from(matches));
            assert!(
                !matches
                    || matched_keys
                        .iter()
                        .all(|&other| filter.overlaps(&filters[other]))
            );
        }
    }
    if let ([filter, ..], [from, to, rest @ ..]) = (&filters[..], &names[..])
        && let Ok(mapping) = Mapping::new(filter.as_str(), from.as_str(), to.as_str())
    {
        for name in rest.iter().filter(|&&name| mapping.covers(name)) {
            TopicName::parse(mapping.rename(name.as_bytes(), &mut Vec::new()), usize::MAX).unwrap();
        }
    }
}

fn is_valid_text(text: &str) -> bool {
    !text.is_empty() && !text.contains('\0') && text.split('/').count() <= MAX_LEVELS
}

fn is_valid_name(text: &str) -> bool {
    !text.contains(['+', '#'])
}

fn is_valid_filter(text: &str) -> bool {
    let levels = Vec::from_iter(text.split('/'));
    let fixed = levels.strip_suffix(&["#"]).unwrap_or(&levels);
    let is_invalid_share = matches!(
        levels[..],
        ["$share", _] | ["$share", _, ""] | ["$share", "" | "+", ..]
    );
    !is_invalid_share
        && fixed
            .iter()
            .all(|&level| level == "+" || is_valid_name(level))
}
