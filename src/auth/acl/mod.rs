//! Mosquitto's ACL file format, and the permissions that it gives each client.
//!
//! Access is denied unless a rule grants it, and a `deny` rule overrides every grant. Rules are
//! stored in tries keyed by topic level, so the cost of a check does not depend on the rule count.

mod deny_pattern;
mod lint;
mod parse;
mod permissions;
mod template;
mod tree;

use std::path::Path;
use std::sync::Arc;

use ahash::AHashMap;

use self::deny_pattern::DenyPattern;
pub use self::permissions::{Denial, FilterAccess, Permissions};
use self::tree::Node;
use crate::config::{FileError, Snapshots};

/// The parsed rules of an ACL file.
#[derive(Debug, Default, PartialEq)]
pub struct Acl {
    /// The `topic` lines before the first `user`.
    anonymous: Arc<Node>,
    users: AHashMap<Box<str>, Arc<Node>>,
    patterns: Node,
    /// The `pattern deny` lines that have a placeholder. They are in `patterns` too.
    deny_patterns: Vec<DenyPattern>,
    /// The level count of the longest filter.
    depth: usize,
}

impl Acl {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::load_from(path, &Snapshots::default())
    }

    pub fn load_from(path: &Path, snapshots: &Snapshots) -> Result<Self, FileError> {
        Self::parse(&snapshots.read_text(path)?)
            .map_err(|(line, problem)| FileError::line(path, line, problem))
    }

    /// Adds the `deny` rules of `previous`, for a file that may be only partially written.
    pub fn merge_deny_rules(&mut self, previous: &Self) {
        Arc::make_mut(&mut self.anonymous).merge_deny_rules(&previous.anonymous);
        for (user, rules) in &previous.users {
            Arc::make_mut(self.users.entry(user.clone()).or_default()).merge_deny_rules(rules);
        }
        self.patterns.merge_deny_rules(&previous.patterns);
        for pattern in &previous.deny_patterns {
            if !self.deny_patterns.contains(pattern) {
                self.deny_patterns.push(pattern.clone());
            }
        }
        self.depth = self.depth.max(previous.depth);
    }

    /// Whether any `topic` rule belongs to a named user.
    pub fn has_users(&self) -> bool {
        !self.users.is_empty()
    }
}

#[cfg(test)]
mod tests;
