//! Limits the work that one client's filters can add to every publish.
//!
//! A filter's shape is the set of levels at which it has `+`. Of all filters with one shape, a topic
//! follows only one path in the CTrie, so the cost of matching grows with the number of shapes and
//! not with the number of filters.

use std::sync::LazyLock;

use ahash::{AHashMap, RandomState};
use smallvec::SmallVec;

use crate::mqtt::topic::{FilterLevel, TopicFilter};

/// Enough for every placement of `+` in topics of seven levels.
pub const MAX_SHAPES: usize = 128;

/// Keyed, so that a client cannot choose shapes that collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The number of filters of each shape, by the shape's hash.
#[derive(Default)]
pub struct FilterShapes(AHashMap<u64, usize>);

impl FilterShapes {
    pub fn has_capacity_for(&self, filter: &TopicFilter) -> bool {
        self.0.len() < MAX_SHAPES
            || hash_shape(filter).is_none_or(|shape| self.0.contains_key(&shape))
    }

    pub fn insert(&mut self, filter: &TopicFilter) {
        if let Some(shape) = hash_shape(filter) {
            *self.0.entry(shape).or_default() += 1;
        }
    }

    pub fn remove(&mut self, filter: &TopicFilter) {
        if let Some(shape) = hash_shape(filter)
            && let Some(count) = self.0.get_mut(&shape)
        {
            *count -= 1;
            if *count == 0 {
                self.0.remove(&shape);
            }
        }
    }
}

/// Returns `None` for a filter without `+`.
fn hash_shape(filter: &TopicFilter) -> Option<u64> {
    if !filter.as_bytes().contains(&b'+') {
        return None;
    }
    let positions = filter
        .levels()
        .enumerate()
        .filter(|(_, level)| matches!(level, FilterLevel::SingleLevel));
    let positions: SmallVec<usize, 8> = positions.map(|(index, _)| index).collect();
    Some(HASHER.hash_one(&*positions))
}
