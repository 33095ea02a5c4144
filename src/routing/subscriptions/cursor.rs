//! Matches a sequence of topics against the CTrie without locking.
//!
//! Each topic reuses the nodes that the previous topic loaded, as long as its levels lead to the
//! same nodes. Topics that differ only under a `+` load no new node.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arc_swap::Guard;
use smallvec::SmallVec;

use super::Snapshot;
use super::node::{CNode, Edge, INode, MainNode};
use crate::mqtt::topic::TopicName;

pub struct TrieCursor<'t, K: Eq + Hash, V> {
    /// The root, then the nodes that match one level, then two, and so on.
    nodes: SmallVec<LoadedNode<K, V>, 8>,
    /// The levels of the previous topic, each with the range in `nodes` that it matched.
    levels: SmallVec<(&'t [u8], Range<usize>), 8>,
}

struct LoadedNode<K: Eq + Hash, V> {
    /// The address of its indirection node, which its loaded parent keeps alive.
    address: usize,
    node: Guard<Arc<MainNode<K, V>>>,
}

impl<K: Eq + Hash, V> LoadedNode<K, V> {
    fn new(inode: &INode<K, V>) -> Self {
        Self {
            address: get_address(inode),
            node: inode.load(),
        }
    }
}

fn get_address<K: Eq + Hash, V>(inode: &INode<K, V>) -> usize {
    std::ptr::from_ref(inode).addr()
}

impl<'t, K: Clone + Eq + Hash, V: Clone> TrieCursor<'t, K, V> {
    pub fn new(root: &INode<K, V>) -> Self {
        Self {
            nodes: SmallVec::from_iter([LoadedNode::new(root)]),
            levels: SmallVec::new(),
        }
    }

    pub fn matches(&mut self, topic: TopicName<'t>, mut on_match: impl FnMut(&Snapshot<K, V>)) {
        let mut reached = 0..1;
        for (depth, level) in topic.levels().enumerate() {
            let wildcards_match = depth > 0 || !topic.is_reserved();
            if wildcards_match {
                self.visit_subscribers(
                    reached.clone(),
                    |node| &node.multi_level_subscribers,
                    &mut on_match,
                );
            }
            reached = match self.levels.get(depth) {
                Some((cached_level, next)) if *cached_level == level => next.clone(),
                _ => self.descend(reached, depth, level, wildcards_match),
            };
            if reached.is_empty() {
                return;
            }
        }
        self.visit_subscribers(
            reached.clone(),
            |node| &node.multi_level_subscribers,
            &mut on_match,
        );
        self.visit_subscribers(reached, |node| &node.exact_subscribers, &mut on_match);
    }

    /// Replaces the nodes after `parents` with their children that match `level`. If those are
    /// unchanged, the cached deeper levels stay valid.
    fn descend(
        &mut self,
        parents: Range<usize>,
        depth: usize,
        level: &'t [u8],
        plus_matches: bool,
    ) -> Range<usize> {
        let mut cached_end = self.levels.get(depth).map(|(_, next)| next.end);
        let mut end = parents.end;
        for parent in parents.clone() {
            for edge in [Edge::Literal(level), Edge::Plus] {
                let MainNode::Content(node) = &**self.nodes[parent].node else {
                    continue;
                };
                let Some(child) = node
                    .child(edge)
                    .filter(|_| plus_matches || !matches!(edge, Edge::Plus))
                else {
                    continue;
                };
                cached_end = cached_end.filter(|&cached_end| {
                    end < cached_end && self.nodes[end].address == get_address(child)
                });
                if cached_end.is_none() {
                    let child = LoadedNode::new(child);
                    self.nodes.truncate(end);
                    self.nodes.push(child);
                }
                end += 1;
            }
        }
        if cached_end == Some(end) {
            self.levels[depth].0 = level;
        } else {
            self.nodes.truncate(end);
            self.levels.truncate(depth);
            self.levels.push((level, parents.end..end));
        }
        parents.end..end
    }

    fn visit_subscribers(
        &self,
        nodes: Range<usize>,
        subscribers: impl Fn(&CNode<K, V>) -> &Snapshot<K, V>,
        on_match: &mut impl FnMut(&Snapshot<K, V>),
    ) {
        for LoadedNode { node, .. } in &self.nodes[nodes] {
            if let MainNode::Content(node) = &***node
                && !subscribers(node).is_empty()
            {
                on_match(subscribers(node));
            }
        }
    }
}
