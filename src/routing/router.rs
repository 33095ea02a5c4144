//! The publish entry point, and the changes to subscriptions and shared groups.
//!
//! There is no router task: [`Router::publish`] runs on the publisher's task, so one publisher's
//! messages stay in order without an intermediate queue.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed},
};
use std::time::Instant;

use dashmap::{DashMap, Entry};

use super::admission::{Admission, PublishOutcome, PublishResult, Publisher, Rejection};
use super::delivery::{AclCheck, Delivery, Subscriber, Target};
use super::group::Group;
use super::members::MemberLimits;
use super::retained::RetainedMessages;
use super::subscriptions::Subscriptions;
use crate::flow::{DurableConsumer, SessionHandle, SubscriberId};
use crate::mqtt::codec::{RetainHandling, SubscriptionOptions};
use crate::mqtt::message::{Batch, PermissionsGeneration};
use crate::mqtt::topic::TopicFilter;
use crate::storage::{InflightMessage, Storage};
use crate::telemetry::stats::Stats;

pub struct Router {
    subscriptions: Subscriptions<SubscriberId, Subscriber>,
    /// Keyed by the full filter, `$share/GROUP/FILTER`.
    groups: DashMap<TopicFilter, Arc<Group>, ahash::RandomState>,
    retained: RetainedMessages,
    storage: Option<Arc<dyn Storage>>,
    stats: Stats,
    /// Whether a message with an expiry may be queued or retained.
    needs_expiry_scan: AtomicBool,
    permissions_generation: AtomicU64,
}

impl Router {
    pub fn new(
        retained: RetainedMessages,
        storage: Option<Arc<dyn Storage>>,
        stats: Stats,
    ) -> Self {
        Self {
            subscriptions: Subscriptions::default(),
            groups: DashMap::default(),
            retained,
            storage,
            stats,
            needs_expiry_scan: AtomicBool::new(false),
            permissions_generation: AtomicU64::new(1),
        }
    }

    pub fn retained(&self) -> &RetainedMessages {
        &self.retained
    }

    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// The generation for chunks whose subscriptions and permissions are looked up after this call.
    pub fn permissions_generation(&self) -> PermissionsGeneration {
        PermissionsGeneration(self.permissions_generation.load(Acquire))
    }

    /// Called after a subscriber's routes have been updated for new permissions. Returns the last
    /// generation that may have been routed under the old ones.
    pub fn advance_permissions_generation(&self) -> PermissionsGeneration {
        PermissionsGeneration(self.permissions_generation.fetch_add(1, AcqRel))
    }

    /// The entry point for every message. Each subscriber receives its part of `batch` under one
    /// lock, with one wake-up.
    pub fn publish(
        &self,
        batch: &Batch<'_>,
        publisher: Publisher<'_>,
        now: Instant,
    ) -> PublishResult {
        let storage = self.storage.as_deref();
        let admission = Admission::new(&publisher, storage);
        let retained_entries = batch.entries().iter().filter(|entry| entry.retain);
        let retained = self.retained.write(
            retained_entries.map(|entry| entry.topic),
            admission.is_store_full(),
        );
        let mut delivery = Delivery::new(
            batch,
            publisher,
            retained,
            self.permissions_generation(),
            self.subscriptions.matcher(),
            storage,
            now,
        );
        let mut result = PublishResult::default();
        for (index, entry) in batch.entries().iter().enumerate() {
            let outcome = admission
                .check_entry(entry, || delivery.has_durable_subscriber(entry))
                .and_then(|()| delivery.add_entry(index, entry).map_err(Rejection::Refused));
            result.outcomes.push(match outcome {
                Ok(outcome) => outcome,
                Err(Rejection::Denied(denial)) => {
                    result.denial.get_or_insert((index, denial));
                    PublishOutcome::Denied
                }
                Err(Rejection::Refused(refusal)) if admission.can_report_refusal(entry) => {
                    result.refusal.get_or_insert(refusal);
                    PublishOutcome::Refused
                }
                Err(Rejection::Refused(refusal)) => {
                    result.fatal_refusal = Some(refusal);
                    break;
                }
            });
        }
        result.store_effect = delivery.finish();
        if batch
            .entries()
            .iter()
            .any(|entry| entry.layout.expiry.is_some())
        {
            self.schedule_expiry_scan();
        }
        result
    }

    /// Records that a message with an expiry may be queued or retained.
    pub fn schedule_expiry_scan(&self) {
        if !self.needs_expiry_scan.load(Relaxed) {
            self.needs_expiry_scan.store(true, Relaxed);
        }
    }

    /// Returns and clears whether a scan for expired messages could find any.
    pub fn take_expiry_scan_request(&self) -> bool {
        self.needs_expiry_scan.swap(false, Relaxed)
    }

    /// Frees the index memory of removed subscriptions.
    pub fn shrink_index(&self) {
        self.subscriptions.shrink();
    }

    /// Adds or replaces a subscription [MQTT-3.8.4-3]. Unless Retain Handling forbids it, retained
    /// messages are replayed before any live message. Returns whether a replay was queued.
    pub fn subscribe(
        &self,
        handle: &Arc<SessionHandle>,
        filter: &TopicFilter,
        options: SubscriptionOptions,
        acl_check: AclCheck,
        now: Instant,
    ) -> bool {
        let retained = self.retained.read(filter);
        let is_replay_requested = options.retain_handling != RetainHandling::Never;
        let replay = is_replay_requested
            .then(|| retained.replay(filter))
            .flatten();
        let is_replaying = replay
            .map(|replay| handle.push_replay(replay, now))
            .is_some();
        self.replace_subscription(handle, filter, options, acl_check);
        is_replaying
    }

    /// Adds or replaces a subscription without a replay. An existing one misses no message.
    pub fn replace_subscription(
        &self,
        handle: &Arc<SessionHandle>,
        filter: &TopicFilter,
        options: SubscriptionOptions,
        acl_check: AclCheck,
    ) {
        let target = Target::Client(handle.clone(), acl_check);
        self.subscriptions
            .insert(filter, handle.id(), Subscriber { target, options });
    }

    pub fn unsubscribe(&self, handle: &SessionHandle, filter: &TopicFilter) {
        self.subscriptions.remove(filter, &handle.id());
    }

    /// Adds `member` to the group of `shared_filter`, or updates its options. `create_handle` is
    /// called if the group does not exist or has ended.
    pub fn join_group(
        &self,
        member: &Arc<SessionHandle>,
        shared_filter: &TopicFilter,
        options: SubscriptionOptions,
        limits: MemberLimits,
        create_handle: impl FnOnce() -> SessionHandle,
        now: Instant,
    ) -> Arc<Group> {
        let group = match self.groups.entry(shared_filter.clone()) {
            Entry::Occupied(entry) if !entry.get().handle().has_ended() => entry.into_ref(),
            entry => {
                // The members of an ended group may not have left it yet.
                if let Entry::Occupied(ended) = &entry {
                    ended.get().dispatch(now);
                    self.remove_group_subscription(ended.get(), shared_filter);
                }
                entry.insert(Arc::new(Group::new(DurableConsumer::new(create_handle()))))
            }
        };
        group.join(member, options, limits, now);
        let subscriber = Subscriber {
            target: Target::Group(group.clone()),
            // A member's own options apply when it dequeues a message.
            options: SubscriptionOptions::AS_PUBLISHED,
        };
        self.subscriptions.insert(
            &shared_filter.without_share_prefix(),
            group.handle().id(),
            subscriber,
        );
        group.clone()
    }

    /// Restores a stored group, which its stored members then join.
    pub fn restore_group(
        &self,
        shared_filter: TopicFilter,
        consumer: DurableConsumer,
    ) -> Arc<Group> {
        let group = Arc::new(Group::new(consumer));
        self.groups.insert(shared_filter, group.clone());
        group
    }

    /// Completes the restore of `group` after its members have joined: requeues the `unacked`
    /// messages, or removes the group if it has no member.
    pub fn finish_group_restore(
        &self,
        group: &Arc<Group>,
        unacked: Vec<InflightMessage>,
        now: Instant,
    ) {
        group.requeue_restored(unacked, now);
        let shared_filter = group.handle().client_id().as_str().as_bytes();
        let has_ended = |_: &_, group: &Arc<Group>| group.handle().has_ended();
        if let Some((shared_filter, group)) = self.groups.remove_if(shared_filter, has_ended) {
            self.remove_group_subscription(&group, &shared_filter);
        }
    }

    /// Removes `member` from a group. The group ends when its last member leaves.
    pub fn leave_group(&self, member: SubscriberId, shared_filter: &TopicFilter, now: Instant) {
        self.groups.remove_if(shared_filter, |_, group| {
            let is_empty = group.leave(member, now);
            if is_empty {
                self.remove_group_subscription(group, shared_filter);
            }
            is_empty
        });
    }

    /// Removes the subscription of a group whose flow has ended, and logs what it dropped.
    fn remove_group_subscription(&self, group: &Group, shared_filter: &TopicFilter) {
        self.unsubscribe(group.handle(), &shared_filter.without_share_prefix());
        group.handle().log_offline_end();
    }

    pub fn get_group(&self, shared_filter: &str) -> Option<Arc<Group>> {
        Some(self.groups.get(shared_filter.as_bytes())?.clone())
    }

    /// Calls `visit` for each group. `visit` must not join or leave a group, which would deadlock.
    pub fn for_each_group(&self, mut visit: impl FnMut(&Arc<Group>)) {
        self.groups.iter().for_each(|group| visit(&group));
    }
}
