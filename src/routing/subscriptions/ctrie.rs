//! A concurrent trie of wildcard filters, with one topic level per node.
//!
//! An indirection node ([`INode`]) points to an immutable content node ([`CNode`]) or to a
//! tombstone. An update copies one content node and swaps it in, retrying on conflict. Matching
//! only loads pointers.
//!
//! - A swap expects the node that it copied, so no update overwrites another.
//! - A non-root node that would become empty becomes a tombstone in the same swap. A tombstone is
//!   final: an insert that encounters one unlinks it, then retries.
//! - The thread that creates a tombstone prunes up to the root, so a quiescent trie has no empty
//!   node except the root.

use std::hash::Hash;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Snapshot;
use super::cursor::TrieCursor;
use super::node::{CNode, Edge, INode, MainNode};
use crate::mqtt::topic::{FilterLevel, TopicFilter};

pub struct CTrie<K: Eq + Hash, V> {
    root: Arc<INode<K, V>>,
}

/// The edges from the root to a filter's node, and which subscriber set of that node it uses.
struct FilterPath<'a> {
    edges: SmallVec<Edge<'a>, 8>,
    is_multi_level: bool,
}

/// The existing nodes along a [`FilterPath`], starting at the root.
type NodePath<K, V> = SmallVec<Arc<INode<K, V>>, 8>;

impl<K: Clone + Eq + Hash, V: Clone> CTrie<K, V> {
    pub fn new() -> Self {
        Self {
            root: CNode::empty().into_inode(),
        }
    }

    pub fn insert(&self, filter: &TopicFilter, key: &K, value: &V) {
        let filter_path = FilterPath::new(filter);
        loop {
            let path = self.find_path(&filter_path);
            let (last, missing) = (&path[path.len() - 1], &filter_path.edges[path.len() - 1..]);
            let expected = last.load();
            let MainNode::Content(node) = &**expected else {
                self.prune(&path, &filter_path);
                continue;
            };
            if missing
                .first()
                .is_some_and(|&edge| node.child(edge).is_some())
            {
                continue; // Another insert has just created the next node.
            }
            let updated = node.with_branch(missing, |leaf| {
                let subscribers = filter_path.subscribers(leaf);
                *subscribers = subscribers.with(key.clone(), value.clone());
            });
            if last.compare_and_swap(&expected, MainNode::Content(updated)) {
                return;
            }
        }
    }

    pub fn remove(&self, filter: &TopicFilter, key: &K) {
        let filter_path = FilterPath::new(filter);
        let path = self.find_path(&filter_path);
        if let Some(last) = path.get(filter_path.edges.len()) {
            self.update_node(last, |node| {
                let mut node = node.clone();
                let subscribers = filter_path.subscribers(&mut node);
                subscribers.get(key)?;
                *subscribers = subscribers.without(key);
                Some(node)
            });
            self.prune(&path, &filter_path);
        }
    }

    pub fn cursor<'t>(&self) -> TrieCursor<'t, K, V> {
        TrieCursor::new(&self.root)
    }

    fn find_path(&self, filter_path: &FilterPath<'_>) -> NodePath<K, V> {
        let mut path = NodePath::from_iter([self.root.clone()]);
        for &edge in &filter_path.edges {
            let child = match &**path[path.len() - 1].load() {
                MainNode::Content(node) => node.child(edge).cloned(),
                MainNode::Tombstone => None,
            };
            let Some(child) = child else { break };
            path.push(child);
        }
        path
    }

    /// Unlinks the tombstones at the end of `path`. Each removal may turn the parent into a
    /// tombstone.
    fn prune(&self, path: &[Arc<INode<K, V>>], filter_path: &FilterPath<'_>) {
        for (pair, &edge) in path.windows(2).zip(&filter_path.edges).rev() {
            let (parent, child) = (&pair[0], &pair[1]);
            if !matches!(**child.load(), MainNode::Tombstone) {
                return;
            }
            self.update_node(parent, |node| {
                let is_linked = Arc::ptr_eq(node.child(edge)?, child);
                is_linked.then(|| node.with_child(edge, None))
            });
        }
    }

    /// Replaces a node with the result of `update`, unless that is `None`. An empty node other than
    /// the root becomes a tombstone.
    fn update_node(
        &self,
        inode: &Arc<INode<K, V>>,
        update: impl Fn(&CNode<K, V>) -> Option<CNode<K, V>>,
    ) {
        loop {
            let expected = inode.load();
            let MainNode::Content(node) = &**expected else {
                return;
            };
            let new = match update(node) {
                None => return,
                Some(node) if node.is_empty() && !Arc::ptr_eq(inode, &self.root) => {
                    MainNode::Tombstone
                }
                Some(node) => MainNode::Content(node),
            };
            if inode.compare_and_swap(&expected, new) {
                return;
            }
        }
    }

    #[cfg(test)]
    pub fn node_count(&self) -> usize {
        let mut unvisited = vec![self.root.clone()];
        let mut count = 0;
        while let Some(inode) = unvisited.pop() {
            count += 1;
            if let MainNode::Content(node) = &**inode.load() {
                unvisited.extend(node.children());
            }
        }
        count
    }
}

impl<'a> FilterPath<'a> {
    fn new(filter: &'a TopicFilter) -> Self {
        let mut filter_path = Self {
            edges: SmallVec::new(),
            is_multi_level: false,
        };
        for level in filter.levels() {
            match level {
                FilterLevel::Literal(name) => filter_path.edges.push(Edge::Literal(name)),
                FilterLevel::SingleLevel => filter_path.edges.push(Edge::Plus),
                FilterLevel::MultiLevel => filter_path.is_multi_level = true,
            }
        }
        filter_path
    }

    fn subscribers<'n, K: Eq + Hash, V>(
        &self,
        node: &'n mut CNode<K, V>,
    ) -> &'n mut Snapshot<K, V> {
        if self.is_multi_level {
            &mut node.multi_level_subscribers
        } else {
            &mut node.exact_subscribers
        }
    }
}
