//! Finds a filter's matches in one shard, in bounded steps.
//!
//! Topics are visited in byte order. A mismatch determines the next key that can match, so the scan
//! time depends on the number of matches and not on the size of the shard.

use super::shard::{RetainedValue, Shard};
use crate::mqtt::topic::{FilterLevel, TopicFilter, TopicName};

/// The number of topics visited in one step, which bounds how long the shard is locked.
const MAX_STEP_TOPICS: usize = 512;

/// Calls `on_match` for the matches from `start` on. Returns the start of the next step, or `None`
/// at the end of the shard.
pub fn scan_step<'a>(
    shard: &'a Shard,
    filter: &TopicFilter,
    start: &[u8],
    mut on_match: impl FnMut(&'a RetainedValue),
) -> Option<Vec<u8>> {
    if let Some(topics) = find_by_last_level(shard, filter, start) {
        let matches = topics.filter(|topic| compare_topic(filter, topic) == ScanStep::Match);
        matches
            .filter_map(|topic| shard.get(topic))
            .for_each(on_match);
        return None;
    }
    let mut topics = shard.iter_from(start);
    for _ in 0..MAX_STEP_TOPICS {
        let (topic, value) = topics.next()?;
        match compare_topic(filter, topic) {
            ScanStep::Match => on_match(value),
            ScanStep::Next => {}
            ScanStep::SeekTo(next) => topics = shard.iter_from(&next),
            ScanStep::End => return None,
        }
    }
    topics.next().map(|(topic, _)| topic.to_vec())
}

/// Returns the topics with the same last level as `filter`, if they fit in one step. Seeking is
/// ineffective for a literal that follows a `+` with many values.
fn find_by_last_level<'a>(
    shard: &'a Shard,
    filter: &TopicFilter,
    start: &[u8],
) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
    let Some(FilterLevel::Literal(last)) = filter.levels().next_back() else {
        return None;
    };
    let candidates = || shard.iter_by_last_level(last, start);
    (filter.has_wildcard() && candidates().nth(MAX_STEP_TOPICS).is_none()).then(candidates)
}

#[derive(Debug, PartialEq, Eq)]
enum ScanStep {
    Match,
    /// No match, but the next topic may be one.
    Next,
    /// No match before this key.
    SeekTo(Vec<u8>),
    /// No match from here on.
    End,
}

fn compare_topic(filter: &TopicFilter, topic: &[u8]) -> ScanStep {
    let name = TopicName::from_validated(topic);
    if name.is_reserved() && !matches!(filter.levels().next(), Some(FilterLevel::Literal(_))) {
        return ScanStep::SeekTo(vec![b'$' + 1]); // [MQTT-4.7.2-1]
    }
    let mut levels = name.levels();
    // The length of the matched levels with their separators, and that length at the last `+`.
    // After a mismatch, the scan continues at the next value of that `+`.
    let (mut matched_len, mut len_through_plus) = (0, None);
    for filter_level in filter.levels() {
        let level = match (filter_level, levels.next()) {
            (FilterLevel::MultiLevel, _) => return ScanStep::Match,
            (_, None) => return ScanStep::Next,
            (_, Some(level)) => level,
        };
        match filter_level {
            FilterLevel::Literal(literal) if level != literal => {
                let (parent, rest) = topic.split_at(matched_len);
                let children = [literal, b"/"].concat();
                return if rest < literal {
                    ScanStep::SeekTo([parent, literal].concat())
                } else if *rest < *children {
                    ScanStep::SeekTo([parent, &children].concat())
                } else {
                    len_through_plus
                        .map_or(ScanStep::End, |len| seek_past_children(&topic[..len - 1]))
                };
            }
            FilterLevel::SingleLevel => len_through_plus = Some(matched_len + level.len() + 1),
            _ => {}
        }
        matched_len += level.len() + 1;
    }
    match levels.next() {
        None => ScanStep::Match,
        Some(_) => seek_past_children(&topic[..matched_len - 1]),
    }
}

/// Seeks past every topic below `parent`.
fn seek_past_children(parent: &[u8]) -> ScanStep {
    ScanStep::SeekTo([parent, &[b'/' + 1]].concat())
}
