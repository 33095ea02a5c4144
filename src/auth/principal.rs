//! The owner of a session with its permissions, and the topics that a publisher may write.

use std::mem::replace;
use std::sync::Arc;

use super::acl::{Denial, Permissions};
use super::identity::Identity;
use crate::mqtt::message::PermissionsGeneration;
use crate::mqtt::topic::TopicName;

/// The topic prefix of the broker's statistics.
pub const SYS_PREFIX: &str = "$SYS/broker/";

/// The prefix below [`SYS_PREFIX`] at which a Mosquitto bridge publishes its connection state.
const BRIDGE_STATE_PREFIX: &[u8] = b"connection/";

/// Who owns a session, and what that owner may do.
///
/// Read access is checked when a message is routed, so that a denied message uses no capacity.
/// A chunk that was matched before the last change of the permissions is checked when it is sent.
#[derive(Debug, Clone, Default)]
pub struct Principal {
    identity: Identity,
    /// `None` allows every topic.
    permissions: Option<Arc<Permissions>>,
    /// Chunks up to this generation may have been routed under other permissions.
    stale_generation: PermissionsGeneration,
    /// Set while the session can be resumed only by a user who is not yet known.
    is_provisional: bool,
}

impl Principal {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn set_identity(&mut self, identity: Identity) {
        self.identity = identity;
    }

    pub fn permissions(&self) -> Option<&Arc<Permissions>> {
        self.permissions.as_ref()
    }

    /// The permissions that apply when a message is routed. Provisional ones deny nothing yet.
    pub fn routing_permissions(&self) -> Option<&Arc<Permissions>> {
        self.permissions().filter(|_| !self.is_provisional)
    }

    /// Returns the previous arguments. If those differ, the caller updates the session's routes
    /// and then calls [`set_stale_generation`](Self::set_stale_generation).
    pub fn replace_permissions(
        &mut self,
        permissions: Option<Arc<Permissions>>,
        is_provisional: bool,
    ) -> (Option<Arc<Permissions>>, bool) {
        (
            replace(&mut self.permissions, permissions),
            replace(&mut self.is_provisional, is_provisional),
        )
    }

    pub fn set_stale_generation(&mut self, generation: PermissionsGeneration) {
        self.stale_generation = generation;
    }

    /// Whether a chunk of `generation` may contain a message that the permissions deny.
    pub fn needs_check(&self, generation: PermissionsGeneration) -> bool {
        self.permissions.is_some() && generation <= self.stale_generation
    }
}

#[derive(Clone, Copy)]
pub enum WriteAccess<'a> {
    Broker,
    /// `None` means that no ACL applies.
    Client(Option<&'a Permissions>),
}

impl WriteAccess<'_> {
    #[inline]
    pub fn check_write(self, topic: TopicName<'_>) -> Result<(), Denial> {
        let Self::Client(permissions) = self else {
            return Ok(());
        };
        match topic.as_bytes().strip_prefix(SYS_PREFIX.as_bytes()) {
            Some(suffix) if !suffix.starts_with(BRIDGE_STATE_PREFIX) => Err(Denial::Reserved),
            _ => permissions.map_or(Ok(()), |permissions| permissions.check_write(topic)),
        }
    }
}
