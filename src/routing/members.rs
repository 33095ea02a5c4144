//! The members of a shared group, and their round-robin scheduling.
//!
//! A member with demand waits in `ready_queue` until it is woken to dequeue. The counters always
//! match the members' states, because `set_state` makes every transition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;

use crate::auth::Permissions;
use crate::flow::{ConsumerReadiness, DropReason, Eviction, Pacer, SessionHandle, SubscriberId};
use crate::mqtt::codec::{EncoderConfig, Publish, SubscriptionOptions};
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::mqtt::topic::TopicName;

/// The most bytes that encoding for a member adds to a packet: a Property Length, a Subscription
/// Identifier and a longer Remaining Length.
const MAX_PACKET_GROWTH: usize = 8;

#[derive(Default)]
pub struct Members {
    by_id: AHashMap<SubscriberId, Member>,
    /// The members that have demand and have not been woken, in the order of their arrival.
    ready_queue: BTreeMap<u64, SubscriberId>,
    last_queue_seq: u64,
    woken_count: usize,
    /// The number of members that are `Blocked` or `Skipped`.
    blocked_count: usize,
    /// The members that may be `Skipped`, and the time at which to requeue them at the latest.
    skipped: Option<(Vec<SubscriberId>, Instant)>,
}

struct Member {
    handle: Arc<SessionHandle>,
    options: SubscriptionOptions,
    limits: MemberLimits,
    state: MemberState,
    /// Whether the member's own flow may contain messages forwarded from the group, which it must
    /// send before it dequeues more.
    has_forwarded_messages: bool,
}

/// The limits that determine which of the group's messages a member can receive.
#[derive(Default)]
pub struct MemberLimits {
    /// `None` if the member may read everything that the group's filter matches.
    pub permissions: Option<Arc<Permissions>>,
    /// The version and Maximum Packet Size of the current or last connection, if known.
    pub encoder_config: Option<EncoderConfig>,
    /// Whether the member's user has been removed.
    pub is_suspended: bool,
}

impl Member {
    /// Whether the member's limits may exclude any message of `chunk`.
    fn may_exclude(&self, chunk: &MessageChunk) -> bool {
        let max_size = chunk.byte_count() + MAX_PACKET_GROWTH;
        self.limits.permissions.is_some()
            || self
                .limits
                .encoder_config
                .is_some_and(|config| !config.accepts(max_size))
    }

    fn may_read(&self, message: &Publish<'_>) -> bool {
        let topic = TopicName::from_validated(message.topic);
        (self.limits.permissions.as_ref()).is_none_or(|permissions| permissions.may_read(topic))
    }

    fn can_receive(&self, message: &Publish<'_>) -> bool {
        let delivery_options = DeliveryOptions::for_live_message(message.layout, &self.options);
        let is_within_limit = |config: EncoderConfig| {
            config.accepts(delivery_options.get_packet_size(message, config))
        };
        self.limits.encoder_config.is_none_or(is_within_limit) && self.may_read(message)
    }
}

/// The member that is to receive a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recipient {
    Current,
    /// Another member, which has demand or soon will.
    OtherReady,
    /// Another member, which is stalled or offline.
    OtherStalled(SubscriberId),
    /// No member can receive it, for this reason.
    Nobody(DropReason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum MemberState {
    Offline,
    /// The member has had no demand since this time.
    Blocked(Instant),
    /// The member has demand, but cannot receive the next message.
    Skipped,
    Queued(u64),
    /// The member has been woken to dequeue its share.
    Woken,
}

/// The parameters of one member's dequeue operation.
pub struct DequeueGrant {
    pub options: SubscriptionOptions,
    /// The number of members that share the queued messages, or `None` if this member must first
    /// send the messages that were forwarded to it.
    pub consumer_count: Option<usize>,
    /// Whether the member's own flow is durable.
    pub is_durable: bool,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn contains_other_than(&self, member: SubscriberId) -> bool {
        self.by_id.keys().any(|&other| other != member)
    }

    pub fn are_all_suspended(&self) -> bool {
        self.by_id.values().all(|member| member.limits.is_suspended)
    }

    /// Adds a member that has demand, or updates the options of an existing one.
    pub fn insert(
        &mut self,
        handle: &Arc<SessionHandle>,
        options: SubscriptionOptions,
        limits: MemberLimits,
        now: Instant,
    ) {
        let member = Member {
            handle: handle.clone(),
            options,
            limits,
            state: MemberState::Offline,
            has_forwarded_messages: false,
        };
        self.by_id.entry(handle.id()).or_insert(member).options = options;
        self.set_demand(handle.id(), Some(ConsumerReadiness::Ready), now);
    }

    pub fn remove(&mut self, member: SubscriberId, now: Instant) {
        self.set_demand(member, None, now);
        self.by_id.remove(&member);
    }

    pub fn set_limits(&mut self, member: SubscriberId, limits: MemberLimits) {
        if let Some(member) = self.by_id.get_mut(&member) {
            member.limits = limits;
        }
        self.requeue_skipped();
    }

    /// Returns the parameters for a dequeue by `handle`, or `None` if it is not scheduled.
    pub fn begin_dequeue(&mut self, handle: &SessionHandle) -> Option<DequeueGrant> {
        let consumer_count = match self.state(handle.id())? {
            MemberState::Woken => self.woken_count,
            // The member has just regained demand, which its own flow would otherwise use up.
            MemberState::Blocked(_) => self.ready_count() + 1,
            _ => return None,
        };
        let member = self.by_id.get_mut(&handle.id())?;
        member.has_forwarded_messages = member.has_forwarded_messages && !handle.is_empty();
        Some(DequeueGrant {
            options: member.options,
            consumer_count: (!member.has_forwarded_messages).then_some(consumer_count),
            is_durable: handle.is_durable(),
        })
    }

    /// Selects the recipient of the first message of `chunk`, when `member_id` dequeues. Also
    /// returns how many leading messages, up to `max_count`, have that recipient.
    pub fn select_for_chunk(
        &self,
        chunk: &MessageChunk,
        max_count: usize,
        member_id: SubscriberId,
        max_stall: Duration,
        now: Instant,
    ) -> (Recipient, usize) {
        if !self.by_id[&member_id].may_exclude(chunk) {
            return (Recipient::Current, max_count);
        }
        let mut recipients = (chunk.iter_messages().take(max_count))
            .map(|message| self.select_recipient(&message, member_id, max_stall, now));
        let first = recipients.next().expect("a queued chunk is not empty");
        (
            first,
            1 + recipients.take_while(|&next| next == first).count(),
        )
    }

    /// Pushes `chunk` to the own flow of `recipient`, which `select_for_chunk` has returned.
    pub fn forward_chunk(
        &mut self,
        recipient: SubscriberId,
        mut chunk: MessageChunk,
        now: Instant,
    ) {
        chunk.compact();
        let member = self
            .by_id
            .get_mut(&recipient)
            .expect("the recipient was selected under the same lock");
        let options = DeliveryOptions::for_live_message(chunk.layout(), &member.options);
        Pacer::new_non_blocking(now).enqueue_chunks(
            &member.handle,
            &[chunk.with_options(options)],
            now,
        );
        member.has_forwarded_messages = true;
    }

    /// Wakes members until one per queued message is awake, or no other member has demand.
    pub fn wake_members(&mut self, queued_count: usize) {
        while self.woken_count < queued_count && self.wake_next_member() {}
    }

    /// Disconnects every member. With `ends_sessions`, also ends their sessions and removes them.
    pub fn evict_all(&mut self, eviction: Eviction, ends_sessions: bool, now: Instant) {
        let mut by_id = std::mem::take(self).by_id;
        for member in by_id.values_mut() {
            match ends_sessions {
                true => member.handle.end(Some(eviction), now),
                false => member.handle.evict(eviction, now),
            }
            member.state = MemberState::Offline;
        }
        if !ends_sessions {
            self.by_id = by_id;
        }
    }

    fn state(&self, member: SubscriberId) -> Option<MemberState> {
        self.by_id.get(&member).map(|member| member.state)
    }

    fn select_recipient(
        &self,
        message: &Publish<'_>,
        member_id: SubscriberId,
        max_stall: Duration,
        now: Instant,
    ) -> Recipient {
        if self.by_id[&member_id].can_receive(message) {
            return Recipient::Current;
        }
        let is_stalled = |member: &Member| match member.state {
            MemberState::Offline => true,
            MemberState::Blocked(since) => {
                member.has_forwarded_messages || since + max_stall <= now
            }
            MemberState::Skipped | MemberState::Queued(_) | MemberState::Woken => false,
        };
        let rank = |member: &&Member| {
            (
                is_stalled(member),
                member.state == MemberState::Offline,
                member.limits.is_suspended,
                member.handle.id(),
            )
        };
        let members = self.by_id.values();
        let candidates = members.clone().filter(|member| member.can_receive(message));
        // A forwarded message cannot return to the group, and an offline member may reconnect with
        // any Maximum Packet Size. A message that is too large for `member_id` therefore stays in
        // the group's flow if several other members can receive it.
        let must_wait = message.layout.qos.is_acknowledged()
            && self.by_id[&member_id].may_read(message)
            && candidates.clone().nth(1).is_some();
        match candidates.min_by_key(rank) {
            Some(member) if is_stalled(member) && !must_wait => {
                Recipient::OtherStalled(member.handle.id())
            }
            Some(_) => Recipient::OtherReady,
            None if members.clone().any(|member| member.may_read(message)) => {
                Recipient::Nobody(DropReason::TooLarge)
            }
            None => Recipient::Nobody(DropReason::Denied),
        }
    }

    /// Removes `member` from the ready queue until the front of the flow changes, or until
    /// `retry_at`.
    pub fn skip_member(&mut self, member: SubscriberId, retry_at: Instant) {
        self.set_state(member, MemberState::Skipped);
        self.skipped
            .get_or_insert((Vec::new(), retry_at))
            .0
            .push(member);
    }

    pub fn is_requeue_due(&self, now: Instant) -> bool {
        self.skipped
            .as_ref()
            .is_some_and(|&(_, retry_at)| retry_at <= now)
    }

    pub fn requeue_skipped(&mut self) {
        for member in self.skipped.take().into_iter().flat_map(|(ids, _)| ids) {
            if self.state(member) == Some(MemberState::Skipped) {
                self.enqueue_ready(member);
            }
        }
    }

    /// Tells each member's session that the suspended group has skipped a message.
    #[cold]
    pub fn mark_skipped(&self, now: Instant) {
        for member in self.by_id.values() {
            member.handle.mark_skipped(now);
        }
    }

    /// The number of members that have demand.
    fn ready_count(&self) -> usize {
        self.woken_count + self.ready_queue.len()
    }

    /// Wakes the first member in the ready queue. Returns false if the queue is empty.
    fn wake_next_member(&mut self) -> bool {
        let Some(&member) = self.ready_queue.values().next() else {
            return false;
        };
        self.set_state(member, MemberState::Woken);
        self.by_id[&member].handle.wake_consumer();
        true
    }

    /// The readiness of all members as one consumer, or `None` if all are offline.
    pub fn combined_readiness(&self) -> Option<ConsumerReadiness> {
        if self.ready_count() > 0 {
            Some(ConsumerReadiness::Ready)
        } else {
            (self.blocked_count > 0).then_some(ConsumerReadiness::Blocked)
        }
    }

    pub fn set_demand(
        &mut self,
        member: SubscriberId,
        readiness: Option<ConsumerReadiness>,
        now: Instant,
    ) {
        match (readiness, self.state(member)) {
            (None, _) => {
                self.set_state(member, MemberState::Offline);
                self.requeue_skipped();
            }
            (Some(ConsumerReadiness::Blocked), Some(MemberState::Blocked(_))) => {}
            (Some(ConsumerReadiness::Blocked), _) => {
                self.set_state(member, MemberState::Blocked(now))
            }
            (
                Some(ConsumerReadiness::Ready),
                Some(MemberState::Offline | MemberState::Blocked(_)),
            ) => self.enqueue_ready(member),
            (Some(ConsumerReadiness::Ready), _) => {}
        }
    }

    pub fn enqueue_ready(&mut self, member: SubscriberId) {
        self.last_queue_seq += 1;
        self.set_state(member, MemberState::Queued(self.last_queue_seq));
    }

    fn set_state(&mut self, member: SubscriberId, new_state: MemberState) {
        let Some(Member { state, .. }) = self.by_id.get_mut(&member) else {
            return;
        };
        match std::mem::replace(state, new_state) {
            MemberState::Offline => {}
            MemberState::Blocked(_) | MemberState::Skipped => self.blocked_count -= 1,
            MemberState::Queued(queue_seq) => drop(self.ready_queue.remove(&queue_seq)),
            MemberState::Woken => self.woken_count -= 1,
        }
        match new_state {
            MemberState::Offline => {}
            MemberState::Blocked(_) | MemberState::Skipped => self.blocked_count += 1,
            MemberState::Queued(queue_seq) => drop(self.ready_queue.insert(queue_seq, member)),
            MemberState::Woken => self.woken_count += 1,
        }
    }
}
