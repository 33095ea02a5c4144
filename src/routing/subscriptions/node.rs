//! The nodes of the CTrie. All but the indirection node are immutable.

use std::hash::Hash;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Snapshot;
use super::cell::CasCell;

pub type INode<K, V> = CasCell<MainNode<K, V>>;

pub enum MainNode<K: Eq + Hash, V> {
    Content(CNode<K, V>),
    Tombstone,
}

#[derive(Clone)]
pub struct CNode<K: Eq + Hash, V> {
    literal: Literals<Arc<INode<K, V>>>,
    plus: Option<Arc<INode<K, V>>>,
    /// Subscribers of the filter that ends at this node.
    pub exact_subscribers: Snapshot<K, V>,
    /// Subscribers of that filter followed by `#`, which needs no node.
    pub multi_level_subscribers: Snapshot<K, V>,
}

#[derive(Clone, Copy)]
pub enum Edge<'a> {
    Literal(&'a [u8]),
    Plus,
}

/// Children by name. In a large trie each pointer costs about one cache miss, so a single child and
/// a short name are stored inline.
#[derive(Clone)]
enum Literals<T> {
    Single(Level, T),
    Map(Snapshot<Level, T>),
}

type Level = SmallVec<u8, 16>;

impl<K: Clone + Eq + Hash, V: Clone> CNode<K, V> {
    pub fn empty() -> Self {
        Self {
            literal: Literals::Map(Snapshot::default()),
            plus: None,
            exact_subscribers: Snapshot::default(),
            multi_level_subscribers: Snapshot::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.literal, Literals::Map(children) if children.is_empty())
            && self.plus.is_none()
            && self.exact_subscribers.is_empty()
            && self.multi_level_subscribers.is_empty()
    }

    pub fn into_inode(self) -> Arc<INode<K, V>> {
        Arc::new(CasCell::new(MainNode::Content(self)))
    }

    #[inline]
    pub fn child(&self, edge: Edge<'_>) -> Option<&Arc<INode<K, V>>> {
        match (edge, &self.literal) {
            (Edge::Literal(name), Literals::Single(only, child)) => {
                (**only == *name).then_some(child)
            }
            (Edge::Literal(name), Literals::Map(children)) => children.get(name),
            (Edge::Plus, _) => self.plus.as_ref(),
        }
    }

    pub fn with_child(&self, edge: Edge<'_>, child: Option<Arc<INode<K, V>>>) -> Self {
        let mut node = self.clone();
        match edge {
            Edge::Literal(name) => node.literal = node.literal.with(name, child),
            Edge::Plus => node.plus = child,
        }
        node
    }

    /// Returns a copy with a new branch along `edges`, whose leaf `init_leaf` initializes. The
    /// branch is complete before it is published, so no reader sees it empty.
    pub fn with_branch(&self, edges: &[Edge<'_>], init_leaf: impl FnOnce(&mut Self)) -> Self {
        match edges.split_first() {
            Some((&edge, rest)) => self.with_child(
                edge,
                Some(Self::empty().with_branch(rest, init_leaf).into_inode()),
            ),
            None => {
                let mut node = self.clone();
                init_leaf(&mut node);
                node
            }
        }
    }

    #[cfg(test)]
    pub fn children(&self) -> Vec<Arc<INode<K, V>>> {
        let literal = self.literal.clone().into_snapshot();
        literal
            .iter()
            .map(|(_, child)| child)
            .chain(&self.plus)
            .cloned()
            .collect()
    }
}

impl<T: Clone> Literals<T> {
    fn with(self, name: &[u8], child: Option<T>) -> Self {
        let children = match child {
            Some(child) => self.into_snapshot().with(name.into(), child),
            None => self.into_snapshot().without(name),
        };
        match children.only() {
            Some((name, child)) => Self::Single(name.clone(), child.clone()),
            None => Self::Map(children),
        }
    }

    fn into_snapshot(self) -> Snapshot<Level, T> {
        match self {
            Self::Single(name, child) => Snapshot::default().with(name, child),
            Self::Map(children) => children,
        }
    }
}
