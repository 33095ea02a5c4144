//! A shared subscription: one flow, from which the members dequeue by demand.
//!
//! No message is assigned to a member until that member can send it, so a slow member receives
//! fewer, and one that leaves takes no queued message with it.
//!
//! A message that a member cannot receive, because of its ACL or its Maximum Packet Size, stays at
//! the front for a member that can, which preserves order and pacing. If all such members are
//! stalled or offline, the message is forwarded to the own flow of one of them, so that it blocks
//! no other message.
//!
//! Lock order: the members, then one flow.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::members::{MemberLimits, Members, Recipient};
use crate::config::Policy;
use crate::flow::{
    ConsumerReadiness, DeliveryTag, Demand, DurableConsumer, Eviction, Selection, SessionHandle,
    SubscriberId,
};
use crate::mqtt::codec::{QoS, SubscriptionOptions};
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::storage::{InflightMessage, Key, Storage};

pub struct Group {
    consumer: DurableConsumer,
    members: Mutex<Members>,
}

impl Group {
    pub(super) fn new(consumer: DurableConsumer) -> Self {
        Self {
            consumer,
            members: Mutex::default(),
        }
    }

    pub(super) fn requeue_restored(self: &Arc<Self>, unacked: Vec<InflightMessage>, now: Instant) {
        self.update_members(now, |_| self.consumer.requeue_unacked(unacked, now));
        self.fetch_if_lossy();
    }

    /// Called when a stored session joins.
    pub fn make_durable(&self, storage: &Arc<dyn Storage>, now: Instant) {
        self.consumer.make_durable(storage, now);
    }

    /// The group's key in the store, if it is durable.
    pub fn key(&self) -> Option<Key> {
        self.consumer.key()
    }

    pub fn handle(&self) -> &Arc<SessionHandle> {
        self.consumer.handle()
    }

    pub fn set_policy(self: &Arc<Self>, policy: Policy, now: Instant) {
        if self.update_members(now, |_| self.handle().set_policy(policy, now)) {
            self.fetch_if_lossy();
        }
    }

    /// Drops all queued messages, and returns their count.
    pub fn delete_backlog(&self, now: Instant) -> usize {
        self.update_members(now, |_| self.handle().delete_backlog(now))
    }

    pub fn member_count(&self) -> usize {
        self.members.lock().len()
    }

    pub fn has_other_member(&self, member: SubscriberId) -> bool {
        self.members.lock().contains_other_than(member)
    }

    /// Adds a member, or updates its options.
    pub(super) fn join(
        &self,
        member: &Arc<SessionHandle>,
        options: SubscriptionOptions,
        limits: MemberLimits,
        now: Instant,
    ) {
        self.update_members(now, |members| {
            members.insert(member, options, limits, now);
            self.update_suspension(members, now);
        });
    }

    /// Updates the limits that determine which messages `member` can receive.
    pub fn set_member_limits(&self, member: SubscriberId, limits: MemberLimits, now: Instant) {
        self.update_members(now, |members| {
            members.set_limits(member, limits);
            self.update_suspension(members, now);
        });
    }

    /// Removes `member`, and returns whether the group is now empty.
    pub(super) fn leave(&self, member: SubscriberId, now: Instant) -> bool {
        self.update_members(now, |members| {
            members.remove(member, now);
            self.update_suspension(members, now);
            members.is_empty()
        })
    }

    /// Records the readiness of `member`, or with `None` that it is offline.
    pub fn report_readiness(
        &self,
        member: SubscriberId,
        readiness: Option<ConsumerReadiness>,
        now: Instant,
    ) {
        self.update_members(now, |members| members.set_demand(member, readiness, now));
    }

    /// Schedules the members after an external change to the flow, such as a push.
    pub fn dispatch(&self, now: Instant) {
        self.update_members(now, |_| {});
    }

    /// Dequeues the share of `member` within `demand`, with the member's subscription options
    /// applied.
    pub fn dequeue(
        self: &Arc<Self>,
        member: &SessionHandle,
        mut demand: Demand,
        now: Instant,
    ) -> Vec<(MessageChunk, Arc<SharedDelivery>)> {
        let (mut members, member_id) = (self.members.lock(), member.id());
        let Some(grant) = members.begin_dequeue(member) else {
            return Vec::new();
        };
        if !grant.options.qos.is_acknowledged() {
            demand.send_quota = usize::MAX;
        }
        let (max_stall, mut is_skipped) = (self.handle().policy().max_stall, false);
        let select = |front: &MessageChunk, max_count| {
            let (recipient, message_count) =
                members.select_for_chunk(front, max_count, member_id, max_stall, now);
            is_skipped = recipient == Recipient::OtherReady;
            let target = match recipient {
                Recipient::Current => Ok(member_id),
                Recipient::OtherStalled(other) => Ok(other),
                Recipient::Nobody(reason) => Err(reason),
                Recipient::OtherReady => return None,
            };
            Some(Selection {
                message_count,
                target,
            })
        };
        let batch = (grant.consumer_count).map_or_else(Vec::new, |count| {
            self.consumer.poll_batch(demand, count, select, now)
        });
        if !batch.is_empty() {
            members.requeue_skipped();
        }
        let (mut deliveries, mut dequeued_bytes) = (Vec::new(), 0);
        for (recipient, chunk) in batch {
            if recipient != member_id {
                members.forward_chunk(recipient, chunk, now);
                continue;
            }
            let options = DeliveryOptions::for_live_message(chunk.layout(), &grant.options);
            // A stored session saves its own messages in flight.
            let is_tracked = options.qos == QoS::AtLeastOnce && !grant.is_durable;
            let tag = is_tracked.then(|| self.consumer.track(&chunk)).flatten();
            dequeued_bytes += chunk.byte_count();
            deliveries.push((
                chunk.with_options(options),
                SharedDelivery::new(self.clone(), tag),
            ));
        }
        self.consumer.finish_batch(now, self.create_dispatcher());
        if is_skipped {
            members.skip_member(member_id, now + max_stall);
        } else {
            members.enqueue_ready(member_id);
        }
        self.schedule_members(&mut members, dequeued_bytes, now);
        deliveries
    }

    /// Requeues `messages` that a member will never acknowledge. Returns false if the group has
    /// ended, in which case the member must count them as dropped.
    pub fn requeue_messages(
        &self,
        messages: impl DoubleEndedIterator<Item = MessageChunk>,
        now: Instant,
    ) -> bool {
        self.update_members(now, |_| self.consumer.requeue(messages, now))
    }

    /// Pages in the backlog if the strategy is lossy, which needs all messages in memory.
    fn fetch_if_lossy(self: &Arc<Self>) {
        if self.handle().policy().strategy.is_lossy() {
            self.handle().fetch_page(self.create_dispatcher());
        }
    }

    /// Returns the callback for the end of a read from disk.
    fn create_dispatcher(self: &Arc<Self>) -> impl FnOnce(Instant) + Send + 'static {
        let group = self.clone();
        move |now| group.dispatch(now)
    }

    fn update_members<T>(&self, now: Instant, update: impl FnOnce(&mut Members) -> T) -> T {
        let mut members = self.members.lock();
        self.propagate_eviction(&mut members, now);
        let result = update(&mut members);
        self.schedule_members(&mut members, 0, now);
        result
    }

    /// Suspends the flow while all members are suspended.
    fn update_suspension(&self, members: &Members, now: Instant) {
        if self
            .handle()
            .set_group_suspended(members.are_all_suspended(), now)
        {
            members.mark_skipped(now);
        }
    }

    /// Reports the members' combined readiness to the flow, and wakes one member per queued
    /// message.
    fn schedule_members(&self, members: &mut Members, dequeued_bytes: usize, now: Instant) {
        if members.is_requeue_due(now) {
            members.requeue_skipped();
        }
        if members.is_empty() {
            self.handle().end(None, now);
        }
        let queued_count = (self.handle()).report_group_progress(
            dequeued_bytes,
            members.combined_readiness(),
            now,
        );
        self.propagate_eviction(members, now);
        members.wake_members(queued_count);
    }

    /// If the group's flow was evicted, disconnects every member. If the flow was discarded, also
    /// ends each member's session, so that it receives Session Present 0.
    fn propagate_eviction(&self, members: &mut Members, now: Instant) {
        let events = self.handle().take_group_events(now);
        if events.has_skipped {
            members.mark_skipped(now);
        }
        if events.eviction.is_some() || events.has_ended {
            members.evict_all(
                events.eviction.unwrap_or(Eviction::SlowConsumer),
                events.has_ended,
                now,
            );
        }
    }
}

/// A chunk that a member has dequeued from a group. Its messages share this value until each is
/// acknowledged or requeued.
pub struct SharedDelivery {
    group: Arc<Group>,
    /// Set if the group has stored the chunk, because the member's session is not durable.
    tag: Option<DeliveryTag>,
}

impl SharedDelivery {
    pub fn new(group: Arc<Group>, tag: Option<DeliveryTag>) -> Arc<Self> {
        Arc::new(Self { group, tag })
    }

    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }
}

impl Drop for SharedDelivery {
    fn drop(&mut self) {
        if let Some(tag) = self.tag {
            self.group.consumer.ack(tag);
        }
    }
}
