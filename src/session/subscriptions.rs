//! A session's subscriptions, kept consistent with the router and the memory limit.

use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;
use tokio::runtime::Handle;

use super::filter_shapes::{FilterShapes, MAX_SHAPES};
use crate::auth::{FilterAccess, Permissions};
use crate::config::Limits;
use crate::flow::{ConsumerReadiness, SessionHandle};
use crate::memory::{Budget, Charge};
use crate::mqtt::codec::{ClientId, EncoderConfig, RetainHandling, SubscriptionOptions};
use crate::mqtt::message::QuotaError;
use crate::mqtt::topic::TopicFilter;
use crate::routing::{AclCheck, Group, MemberLimits, Router};

/// The bytes that a session, a subscription and a level of the CTrie count against
/// `limits.max_state_memory`, in addition to their text.
const SESSION_COST: usize = 1536;
const SUBSCRIPTION_COST: usize = 224;
const WILDCARD_LEVEL_COST: usize = 224;

/// The routes of a session with more subscriptions are removed on a blocking thread when it ends.
const MAX_INLINE_REMOVALS: usize = 4096;

/// The limit that refuses a session or a subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SessionFull {
    #[error("limits.max_sessions is reached (limit {0})")]
    Sessions(usize),
    #[error("limits.max_subscriptions_per_client is reached (limit {0})")]
    Subscriptions(usize),
    #[error("limits.max_groups_per_client is reached (limit {0})")]
    Groups(usize),
    #[error("the client's filters have too many different positions of `+` (limit {MAX_SHAPES})")]
    Shapes,
    #[error(
        "one client may use a quarter of limits.max_state_memory (limit {limit}, needed {needed})"
    )]
    MemoryShare { limit: usize, needed: usize },
    #[error(transparent)]
    Quota(#[from] QuotaError),
}

pub struct Subscriptions {
    by_filter: AHashMap<TopicFilter, SubscriptionOptions>,
    /// The shared subscriptions among `by_filter`, in the order in which they are served next.
    groups: Vec<(TopicFilter, Arc<Group>)>,
    /// The version and Maximum Packet Size of the current or last connection, which limit what a
    /// group gives this member.
    encoder_config: Option<EncoderConfig>,
    /// Counted only once the session has enough filters to reach the limit.
    shapes: Option<Box<FilterShapes>>,
    /// Covers the session itself too.
    charge: Charge,
}

impl Subscriptions {
    pub fn new(client_id: &ClientId, state_memory: &Budget) -> Self {
        Self {
            by_filter: AHashMap::new(),
            groups: Vec::new(),
            encoder_config: None,
            shapes: None,
            charge: state_memory.charge(get_session_cost(client_id)),
        }
    }

    pub fn get(&self, filter: &TopicFilter) -> Option<&SubscriptionOptions> {
        self.by_filter.get(filter)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TopicFilter, &SubscriptionOptions)> {
        self.by_filter.iter()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().map(|(_, group)| group)
    }

    /// Moves the first `count` groups behind the others.
    pub fn rotate_groups(&mut self, count: usize) {
        self.groups.rotate_left(count);
    }

    pub fn set_encoder_config(&mut self, config: Option<EncoderConfig>) {
        self.encoder_config = config;
    }

    /// Whether a subscription with these `options` receives retained messages [MQTT-3.3.1-10].
    pub fn needs_replay(&self, filter: &TopicFilter, options: SubscriptionOptions) -> bool {
        match options.retain_handling {
            RetainHandling::Always => true,
            RetainHandling::IfNew => !self.by_filter.contains_key(filter),
            RetainHandling::Never => false,
        }
    }

    /// Checks the limits for a subscription to `filter`. Replacing one always succeeds.
    pub fn check_limits(
        &self,
        filter: &TopicFilter,
        limits: &Limits,
        is_store_full: bool,
    ) -> Result<(), SessionFull> {
        let (budget, cost) = (self.charge.budget(), get_subscription_cost(filter));
        let (limit, needed) = (budget.limit() / 4, self.charge.bytes() + cost);
        let full = if self.by_filter.len() >= limits.max_subscriptions_per_client {
            SessionFull::Subscriptions(limits.max_subscriptions_per_client)
        } else if filter.is_shared() && self.groups.len() >= limits.max_groups_per_client {
            SessionFull::Groups(limits.max_groups_per_client)
        } else if let Err(error) = QuotaError::check_memory(budget, cost) {
            error.into()
        } else if needed > limit {
            SessionFull::MemoryShare { limit, needed }
        } else if self
            .shapes
            .as_ref()
            .is_some_and(|shapes| !shapes.has_capacity_for(filter))
        {
            SessionFull::Shapes
        } else if is_store_full {
            QuotaError::Store.into()
        } else {
            return Ok(());
        };
        self.get(filter).map(drop).ok_or(full)
    }

    /// Adds or replaces a subscription that is not shared. Returns whether a replay was queued.
    pub fn subscribe(
        &mut self,
        handle: &Arc<SessionHandle>,
        filter: &TopicFilter,
        mut options: SubscriptionOptions,
        router: &Router,
        now: Instant,
    ) -> bool {
        let needs_replay = self.needs_replay(filter, options);
        self.insert(handle, filter, options);
        if !needs_replay {
            options.retain_handling = RetainHandling::Never;
        }
        let acl_check = get_acl_check(handle.permissions().as_deref(), filter);
        router.subscribe(handle, filter, options, acl_check, now)
    }

    /// Joins a group or updates the membership. A new group gets its handle from `create_handle`.
    pub fn join_group(
        &mut self,
        handle: &Arc<SessionHandle>,
        filter: &TopicFilter,
        options: SubscriptionOptions,
        create_handle: impl FnOnce() -> SessionHandle,
        router: &Router,
        now: Instant,
    ) -> Arc<Group> {
        let limits = self.get_member_limits(handle, filter);
        let group = router.join_group(handle, filter, options, limits, create_handle, now);
        if self.insert(handle, filter, options) {
            self.groups.push((filter.clone(), group.clone()));
        }
        group
    }

    /// Returns whether the subscription existed.
    pub fn remove(
        &mut self,
        handle: &SessionHandle,
        filter: &TopicFilter,
        router: &Router,
        now: Instant,
    ) -> bool {
        if self.by_filter.remove(filter).is_none() {
            return false;
        }
        remove_route(handle, filter, router, now);
        if let Some(shapes) = &mut self.shapes {
            shapes.remove(filter);
        }
        if filter.is_shared() {
            self.groups.retain(|(shared, _)| shared != filter);
        }
        self.charge
            .resize(self.charge.bytes() - get_subscription_cost(filter));
        handle.set_subscription_count(self.by_filter.len());
        if self.by_filter.capacity() > 8 * self.by_filter.len() {
            self.by_filter.shrink_to_fit();
        }
        true
    }

    /// For a session that ends. Its subscriptions stay charged until their routes are removed.
    pub fn remove_all_routes(
        &mut self,
        handle: &Arc<SessionHandle>,
        router: &Arc<Router>,
        now: Instant,
    ) {
        for (filter, _) in &self.groups {
            router.leave_group(handle.id(), filter, now);
        }
        let filters = take(&mut self.by_filter);
        // A new session that replaces this one must fit at once.
        let subscription_bytes = self.charge.bytes() - get_session_cost(handle.client_id());
        self.charge.resize(0);
        let charge = self.charge.budget().charge(subscription_bytes);
        let is_large = filters.len() > MAX_INLINE_REMOVALS;
        if is_large {
            handle.ignore_pushes();
        }
        let (handle, router) = (handle.clone(), router.clone());
        let remove_routes = move || {
            for filter in filters.into_keys().filter(|filter| !filter.is_shared()) {
                router.unsubscribe(&handle, &filter);
            }
            drop(charge);
        };
        match Handle::try_current() {
            Ok(runtime) if is_large => drop(runtime.spawn_blocking(remove_routes)),
            _ => remove_routes(),
        }
    }

    /// Replaces the permissions of `handle`, and updates the routes and groups that depend on them.
    pub fn apply_permissions(
        &self,
        handle: &Arc<SessionHandle>,
        permissions: Option<Arc<Permissions>>,
        is_provisional: bool,
        router: &Router,
        now: Instant,
    ) {
        let (previous, was_provisional) =
            handle.replace_permissions(permissions.clone(), is_provisional);
        for (filter, group) in &self.groups {
            group.set_member_limits(handle.id(), self.get_member_limits(handle, filter), now);
        }
        if permissions == previous && is_provisional == was_provisional {
            return;
        }
        for (filter, &options) in self.iter().filter(|(filter, _)| !filter.is_shared()) {
            let acl_check = get_acl_check(permissions.as_deref(), filter);
            if acl_check != get_acl_check(previous.as_deref(), filter) {
                router.replace_subscription(handle, filter, options, acl_check);
            }
        }
        handle.set_stale_generation(router.advance_permissions_generation());
    }

    /// Tells each group whether this member has demand, or with `None` that it is offline.
    pub fn report_to_groups(
        &self,
        handle: &SessionHandle,
        readiness: Option<ConsumerReadiness>,
        now: Instant,
    ) {
        for group in self.groups() {
            group.report_readiness(handle.id(), readiness, now);
        }
    }

    /// Returns whether the subscription is new.
    fn insert(
        &mut self,
        handle: &SessionHandle,
        filter: &TopicFilter,
        options: SubscriptionOptions,
    ) -> bool {
        let is_new = self.by_filter.insert(filter.clone(), options).is_none();
        if is_new {
            self.charge
                .resize(self.charge.bytes() + get_subscription_cost(filter));
            handle.set_subscription_count(self.by_filter.len());
            if let Some(shapes) = &mut self.shapes {
                shapes.insert(filter);
            } else if self.by_filter.len() >= MAX_SHAPES {
                let shapes = self.shapes.insert(Box::default());
                self.by_filter
                    .keys()
                    .for_each(|filter| shapes.insert(filter));
            }
        }
        is_new
    }

    fn get_member_limits(&self, handle: &SessionHandle, filter: &TopicFilter) -> MemberLimits {
        let restricts_filter = |permissions: &Arc<Permissions>| {
            get_acl_check(Some(permissions), filter) == AclCheck::Required
        };
        MemberLimits {
            permissions: handle.routing_permissions().filter(restricts_filter),
            encoder_config: self.encoder_config,
            is_suspended: handle.suspension().is_some(),
        }
    }
}

pub fn get_session_cost(client_id: &ClientId) -> usize {
    SESSION_COST + client_id.as_str().len()
}

fn get_subscription_cost(filter: &TopicFilter) -> usize {
    let level_count = if filter.has_wildcard() {
        filter.levels().count()
    } else {
        0
    };
    let group_cost = if filter.is_shared() { SESSION_COST } else { 0 };
    SUBSCRIPTION_COST + 2 * filter.as_bytes().len() + level_count * WILDCARD_LEVEL_COST + group_cost
}

fn get_acl_check(permissions: Option<&Permissions>, filter: &TopicFilter) -> AclCheck {
    match permissions.map(|permissions| permissions.get_filter_access(filter)) {
        None | Some(FilterAccess::Full) => AclCheck::None,
        Some(FilterAccess::Partial | FilterAccess::None(_)) => AclCheck::Required,
    }
}

fn remove_route(handle: &SessionHandle, filter: &TopicFilter, router: &Router, now: Instant) {
    if filter.is_shared() {
        router.leave_group(handle.id(), filter, now);
    } else {
        router.unsubscribe(handle, filter);
    }
}
