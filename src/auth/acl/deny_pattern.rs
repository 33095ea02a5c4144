//! `pattern deny` rules for client ids and user names that contain `/`, `+` or `#`.

use super::template::{PlaceholderValues, Template};
use super::tree::{Access, Node, RuleKind};
use crate::mqtt::topic::{FilterLevel, TopicFilter};

/// The levels that substitution may add to a `deny` filter. Beyond them the filter ends in `#`,
/// which denies more, and bounds the memory and recursion that a client id can cause.
const MAX_ADDED_LEVELS: usize = 32;

/// A `pattern deny` rule with a placeholder, for values that a [`Template`] cannot match.
#[derive(Debug, Clone, PartialEq)]
pub struct DenyPattern {
    filter: Template,
    level_count: usize,
    line: usize,
}

impl DenyPattern {
    /// Returns `None` if `filter` has no placeholder.
    pub fn new(filter: &TopicFilter, line: usize) -> Option<Self> {
        Some(Self {
            filter: Template::parse(filter.as_bytes())?,
            level_count: filter.levels().count(),
            line,
        })
    }

    /// Inserts the rule into `tree` with `values` substituted, and returns its level count. A `/`
    /// in a value separates levels, and a level that contains a wildcard becomes that wildcard.
    pub fn expand_into(&self, tree: &mut Node, values: PlaceholderValues<'_>) -> usize {
        let Some(filter) = self.filter.substitute(values) else {
            return 0;
        };
        let mut levels = Vec::new();
        for level in filter.split(|&byte| byte == b'/') {
            if level.contains(&b'#') || levels.len() == self.level_count + MAX_ADDED_LEVELS {
                levels.push(FilterLevel::MultiLevel);
                break;
            }
            levels.push(match level.contains(&b'+') {
                true => FilterLevel::SingleLevel,
                false => FilterLevel::Literal(level),
            });
        }
        let level_count = levels.len();
        tree.insert(levels, RuleKind::Topic, Access::Deny, self.line);
        level_count
    }
}
