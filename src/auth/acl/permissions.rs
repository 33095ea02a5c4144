//! Evaluates the ACL for one client: which topics it may read and write.

use std::fmt;
use std::sync::Arc;

use super::Acl;
use super::template::PlaceholderValues;
use super::tree::{Access, LineNumber, Node, Query};
use crate::mqtt::codec::ClientId;
use crate::mqtt::topic::{TopicFilter, TopicName};

/// The ACL rules that apply to one client id and user name.
#[derive(Debug)]
pub struct Permissions {
    acl: Arc<Acl>,
    /// The `topic` rules that apply.
    topic_rules: Option<Arc<Node>>,
    client: ClientId,
    user: Option<Arc<str>>,
    /// Whether each name is one level without wildcards, so that a template can match it.
    is_client_plain: bool,
    is_user_plain: bool,
    /// The `pattern deny` rules with the names substituted, if templates could miss a match.
    expanded_denials: Option<Box<Node>>,
    /// The level count of the longest filter.
    depth: usize,
}

/// The reason why access is denied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Denial {
    NotGranted,
    Denied(LineNumber),
    Reserved,
}

/// Whether a client may read none, some or all of the topics that a filter matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FilterAccess {
    None(Denial),
    /// Each message must be checked individually.
    Partial,
    Full,
}

impl Permissions {
    pub fn new(acl: &Arc<Acl>, client: &ClientId, user: Option<&str>) -> Self {
        let is_plain = |name: &str| !name.contains(['+', '#', '/']);
        let values = PlaceholderValues {
            client: Some(client.as_str()),
            user,
        };
        // A template in the first level matches no `$` topic.
        let needs_expansion = |name: &str| !is_plain(name) || name.starts_with('$');
        let (mut expanded_denials, mut depth) = (None::<Box<Node>>, acl.depth);
        if needs_expansion(client.as_str()) || user.is_some_and(needs_expansion) {
            for pattern in &acl.deny_patterns {
                depth = depth
                    .max(pattern.expand_into(expanded_denials.get_or_insert_default(), values));
            }
        }
        Self {
            acl: acl.clone(),
            topic_rules: user
                .map_or(Some(&acl.anonymous), |user| acl.users.get(user))
                .cloned(),
            client: client.clone(),
            user: user.map(Arc::from),
            is_client_plain: is_plain(client.as_str()),
            is_user_plain: user.is_some_and(is_plain),
            expanded_denials,
            depth,
        }
    }

    pub fn may_read(&self, topic: TopicName<'_>) -> bool {
        self.check_access(topic.as_bytes(), Access::Read).is_ok()
    }

    pub fn check_write(&self, topic: TopicName<'_>) -> Result<(), Denial> {
        self.check_access(topic.as_bytes(), Access::Write)
    }

    /// Returns the read access to `filter`, ignoring any `$share/GROUP/` prefix.
    pub fn get_filter_access(&self, filter: &TopicFilter) -> FilterAccess {
        let filter = filter.without_share_prefix();
        let filter = filter.as_bytes();
        let is_readable = |topic: &[u8]| self.check_access(topic, Access::Read).is_ok();
        if !self.any_sample_topic(filter, |topic| !is_readable(topic))
            && !self.any_overlap(filter, Access::Deny, &mut |_| true)
        {
            return FilterAccess::Full;
        }
        let mut denial = Denial::NotGranted;
        let mut has_readable = |overlap: &[u8]| {
            self.any_sample_topic(overlap, |topic| {
                let result = self.check_access(topic, Access::Read);
                denial = result.err().unwrap_or(denial);
                result.is_ok()
            })
        };
        match self.any_overlap(filter, Access::Read, &mut has_readable) {
            true => FilterAccess::Partial,
            false => FilterAccess::None(denial),
        }
    }

    fn check_access(&self, topic: &[u8], access: Access) -> Result<(), Denial> {
        let find = |access| {
            let query = self.build_query(access);
            self.iter_trees(access)
                .find_map(|tree| tree.find(topic, query))
        };
        match find(Access::Deny) {
            Some(line) => Err(Denial::Denied(line)),
            None => find(access).map(drop).ok_or(Denial::NotGranted),
        }
    }

    fn any_overlap(
        &self,
        filter: &[u8],
        access: Access,
        predicate: &mut dyn FnMut(&[u8]) -> bool,
    ) -> bool {
        self.iter_trees(access)
            .any(|tree| tree.any_overlap(filter, self.build_query(access), predicate))
    }

    /// Whether `predicate` is true for any sample topic of `filter`. There is one sample for each
    /// level count, in which `+` acts as a level that no rule names. Rules that match every sample
    /// therefore match every topic that `filter` matches.
    fn any_sample_topic(&self, filter: &[u8], mut predicate: impl FnMut(&[u8]) -> bool) -> bool {
        let Some(parent) = filter.strip_suffix(b"#") else {
            return predicate(filter);
        };
        let mut topic = parent.to_vec();
        (0..=self.depth + 1).any(|_| {
            let is_match =
                matches!(&topic[..], [sample @ .., _] if !sample.is_empty() && predicate(sample));
            topic.extend(b"+/");
            is_match
        })
    }

    fn iter_trees(&self, access: Access) -> impl Iterator<Item = &Node> {
        let denials = self
            .expanded_denials
            .as_deref()
            .filter(|_| access == Access::Deny);
        self.topic_rules
            .as_deref()
            .into_iter()
            .chain([&self.acl.patterns])
            .chain(denials)
    }

    fn build_query(&self, access: Access) -> Query<'_> {
        let client = self.is_client_plain.then(|| self.client.as_str());
        let user = self.user.as_deref().filter(|_| self.is_user_plain);
        Query {
            access,
            values: PlaceholderValues { client, user },
        }
    }
}

/// Permissions are equal if they have the same client id, user name and [`Acl`] instance.
impl PartialEq for Permissions {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.acl, &other.acl)
            && (&self.client, &self.user) == (&other.client, &other.user)
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotGranted => f.write_str("no line of the ACL file grants it"),
            Self::Reserved => f.write_str("the topic is reserved for the broker's statistics"),
            Self::Denied(line) => write!(f, "line {line} of the ACL file denies it"),
        }
    }
}
