//! Iterators over one shard in topic order, for the operator's paginated views.
//!
//! The cost of a page is independent of its offset, and each shard lock is held for one bounded
//! step.

use std::iter;

use parking_lot::RwLock;

use super::scan;
use super::shard::{RetainedValue, Shard};
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::TopicFilter;

/// A node of the topic tree.
pub struct Branch {
    /// The sort key: the topic, followed by `/` if it has no value.
    pub key: Vec<u8>,
    pub topic: Vec<u8>,
    pub value: Option<MessageChunk>,
    pub has_children: bool,
}

/// Returns the matches in `shard` whose topics are greater than `after`.
pub fn iter_matches(
    shard: &RwLock<Shard>,
    filter: &TopicFilter,
    after: &[u8],
) -> impl Iterator<Item = MessageChunk> {
    let mut next = Some(get_successor(after));
    let steps = iter::from_fn(move || {
        let (start, mut messages) = (next.take()?, Vec::new());
        let collect = |value: &RetainedValue| messages.push(value.message.clone());
        next = scan::scan_step(&shard.read(), filter, &start, collect);
        Some(messages)
    });
    steps.flatten()
}

/// Returns the topics in `shard` that begin with `prefix`, each truncated after its next `/`.
pub fn iter_branch_keys(
    shard: &RwLock<Shard>,
    prefix: &[u8],
    after: &[u8],
) -> impl Iterator<Item = Vec<u8>> {
    let get_next_start = move |key: &[u8]| match strip_children_suffix(key, prefix) {
        Some(parent) => [parent, &[b'/' + 1]].concat(),
        None => get_successor(key),
    };
    let mut start = get_next_start(after).max(prefix.to_vec());
    iter::from_fn(move || {
        let shard = shard.read();
        let rest = shard.iter_from(&start).next()?.0.strip_prefix(prefix)?;
        let level = rest.split_inclusive(|&byte| byte == b'/').next();
        let key = [prefix, level.unwrap_or_default()].concat();
        start = get_next_start(&key);
        Some(key)
    })
}

/// Returns the parent topic, if `key` represents the children of a level below `prefix`.
pub fn strip_children_suffix<'a>(key: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    key.strip_suffix(b"/").filter(|_| key != prefix)
}

/// The least key that is greater than `key`.
fn get_successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
