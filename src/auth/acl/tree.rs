//! A trie of ACL rules, with one filter level on each edge.

use std::iter;
use std::num::NonZeroUsize;

use ahash::AHashMap;
use smallvec::SmallVec;

use super::template::{PlaceholderValues, Template};
use crate::mqtt::topic::FilterLevel;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Deny,
}

/// The keyword of a rule's line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleKind {
    Topic,
    Pattern,
}

/// The line number of a rule.
pub type LineNumber = NonZeroUsize;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    literals: AHashMap<Box<[u8]>, Node>,
    templates: Vec<(Template, Node)>,
    /// The child for a `+` level.
    single_level_child: Option<Box<Node>>,
    /// The first rule that ends at this node, indexed by [`Access`].
    exact_rules: [Option<LineNumber>; 3],
    /// The first rule that ends in `#` after this node, indexed by [`Access`].
    multi_level_rules: [Option<LineNumber>; 3],
    /// Whether this subtree has any rule, indexed by [`Access`].
    has_rules: [bool; 3],
}

/// The parameters of a search for the rules with one kind of access.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub access: Access,
    pub values: PlaceholderValues<'a>,
}

impl Node {
    pub fn insert<'a>(
        &mut self,
        levels: impl IntoIterator<Item = FilterLevel<'a>>,
        rule_kind: RuleKind,
        access: Access,
        line: usize,
    ) {
        let (mut node, access_index) = (self, access as usize);
        for level in levels {
            node.has_rules[access_index] = true;
            node = match level {
                FilterLevel::Literal(literal) => node.get_or_insert_child(literal, rule_kind),
                FilterLevel::SingleLevel => node.single_level_child.get_or_insert_default(),
                FilterLevel::MultiLevel => {
                    node.multi_level_rules[access_index] =
                        node.multi_level_rules[access_index].or(LineNumber::new(line));
                    return;
                }
            };
        }
        node.has_rules[access_index] = true;
        node.exact_rules[access_index] = node.exact_rules[access_index].or(LineNumber::new(line));
    }

    fn get_or_insert_child(&mut self, level: &[u8], rule_kind: RuleKind) -> &mut Self {
        match Template::parse(level).filter(|_| rule_kind == RuleKind::Pattern) {
            Some(template) => self.get_or_insert_template(template),
            None => self.literals.entry(level.into()).or_default(),
        }
    }

    fn get_or_insert_template(&mut self, template: Template) -> &mut Self {
        let existing_index = self
            .templates
            .iter()
            .position(|(other, _)| *other == template);
        let index = existing_index.unwrap_or_else(|| {
            self.templates.push((template, Self::default()));
            self.templates.len() - 1
        });
        &mut self.templates[index].1
    }

    pub fn merge_deny_rules(&mut self, other: &Self) {
        let access_index = Access::Deny as usize;
        self.has_rules[access_index] |= other.has_rules[access_index];
        self.exact_rules[access_index] =
            self.exact_rules[access_index].or(other.exact_rules[access_index]);
        self.multi_level_rules[access_index] =
            self.multi_level_rules[access_index].or(other.multi_level_rules[access_index]);
        for (level, child) in other
            .literals
            .iter()
            .filter(|(_, child)| child.has_rules[access_index])
        {
            self.literals
                .entry(level.clone())
                .or_default()
                .merge_deny_rules(child);
        }
        for (template, child) in other
            .templates
            .iter()
            .filter(|(_, child)| child.has_rules[access_index])
        {
            self.get_or_insert_template(template.clone())
                .merge_deny_rules(child);
        }
        if let Some(child) = other
            .single_level_child
            .as_deref()
            .filter(|child| child.has_rules[access_index])
        {
            self.single_level_child
                .get_or_insert_default()
                .merge_deny_rules(child);
        }
    }

    /// Finds a rule that matches `topic`. Only a literal first level matches a `$` topic.
    #[inline]
    pub fn find(&self, topic: &[u8], query: Query<'_>) -> Option<LineNumber> {
        if topic.starts_with(b"$") {
            let (first, rest) = split_first_level(topic);
            self.literals.get(first)?.find_in_subtree(rest, query)
        } else {
            self.find_in_subtree(Some(topic), query)
        }
    }

    fn find_in_subtree(&self, levels: Option<&[u8]>, query: Query<'_>) -> Option<LineNumber> {
        let access_index = query.access as usize;
        if !self.has_rules[access_index] || self.multi_level_rules[access_index].is_some() {
            return self.multi_level_rules[access_index];
        }
        let Some((level, rest)) = levels.map(split_first_level) else {
            return self.exact_rules[access_index];
        };
        self.iter_matching_children(level, query.values)
            .find_map(|child| child.find_in_subtree(rest, query))
    }

    fn iter_matching_children(
        &self,
        level: &[u8],
        values: PlaceholderValues<'_>,
    ) -> impl Iterator<Item = &Self> {
        let substituted = self.templates.iter().filter_map(move |(template, child)| {
            (*template.substitute(values)? == *level).then_some(child)
        });
        let any = self.single_level_child.as_deref();
        self.literals
            .get(level)
            .into_iter()
            .chain(any)
            .chain(substituted)
    }

    /// Whether `predicate` is true for any overlap. An overlap is the intersection of `filter` with
    /// one rule, expressed as a topic filter.
    pub fn any_overlap(
        &self,
        filter: &[u8],
        query: Query<'_>,
        predicate: &mut dyn FnMut(&[u8]) -> bool,
    ) -> bool {
        let mut search = OverlapSearch {
            query,
            path: Vec::new(),
            predicate,
        };
        match split_first_level(filter) {
            (first, rest) if first.starts_with(b"$") => {
                (self.literals.get(first)).is_some_and(|child| search.descend(first, child, rest))
            }
            _ => search.visit(self, Some(filter)),
        }
    }
}

struct OverlapSearch<'a> {
    query: Query<'a>,
    /// The visited levels, each followed by a separator.
    path: Vec<u8>,
    predicate: &'a mut dyn FnMut(&[u8]) -> bool,
}

impl OverlapSearch<'_> {
    fn visit(&mut self, node: &Node, levels: Option<&[u8]>) -> bool {
        let (access_index, values) = (self.query.access as usize, self.query.values);
        if !node.has_rules[access_index] {
            return false;
        }
        if node.multi_level_rules[access_index].is_some() {
            return self.test_overlap(levels);
        }
        if matches!(levels, None | Some(b"#"))
            && node.exact_rules[access_index].is_some()
            && self.test_overlap(None)
        {
            return true;
        }
        match levels.map(split_first_level) {
            None => false,
            Some((b"#", _)) => self.descend_all(node, levels),
            Some((b"+", rest)) => self.descend_all(node, rest),
            Some((level, rest)) => (node.iter_matching_children(level, values))
                .any(|child| self.descend(level, child, rest)),
        }
    }

    fn descend_all(&mut self, node: &Node, rest: Option<&[u8]>) -> bool {
        let (values, is_first) = (self.query.values, self.path.is_empty());
        let any = iter::once(b"+"[..].into()).zip(node.single_level_child.as_deref());
        let literals = (node.literals.iter()).map(|(level, child)| (level[..].into(), child));
        let substituted = (node.templates.iter())
            .filter_map(|(template, child)| Some((template.substitute(values)?, child)));
        any.chain(substituted)
            .chain(literals)
            .filter(|(level, _): &(SmallVec<_, _>, _)| !(is_first && level.starts_with(b"$")))
            .any(|(level, child)| self.descend(&level, child, rest))
    }

    fn descend(&mut self, level: &[u8], child: &Node, rest: Option<&[u8]>) -> bool {
        let parent_len = self.path.len();
        self.path.extend(level.iter().chain(b"/"));
        let found = self.visit(child, rest);
        self.path.truncate(parent_len);
        found
    }

    fn test_overlap(&mut self, rest: Option<&[u8]>) -> bool {
        match rest {
            Some(rest) => (self.predicate)(&[&self.path, rest].concat()),
            None => (self.predicate)(self.path.strip_suffix(b"/").unwrap_or_default()),
        }
    }
}

/// Returns the first level, and the remaining levels if there are any.
#[inline]
fn split_first_level(levels: &[u8]) -> (&[u8], Option<&[u8]>) {
    match levels.iter().position(|&byte| byte == b'/') {
        Some(index) => (&levels[..index], Some(&levels[index + 1..])),
        None => (levels, None),
    }
}
