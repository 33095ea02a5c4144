//! The part of a session that other tasks share: its flow and its principal, behind one lock.
//!
//! Every update compares the flow's state before and after to decide which tasks to wake and what
//! to log. Wakers are stored under the same lock, so no wake-up is lost.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::client::{ClientInfo, DisconnectInfo, SubscriberId};
use super::consumer::{ConsumerReadiness, Eviction};
use super::item::{Demand, Dequeued, Selection};
use super::logging::{log_condition, log_drops, log_offline_end};
use super::pacing::{
    BlockedPublishers, CapacityPoll, PacedSubscriber, Pressure, PublisherPacer, PushResult,
};
use super::replay::Replay;
use super::state::Flow;
use crate::auth::{Identity, Peer, Permissions, Principal, SessionKind};
use crate::clock;
use crate::config::Policy;
use crate::mqtt::codec::{ClientId, Version};
use crate::mqtt::message::{MessageChunk, PermissionsGeneration};
use crate::storage::{Key, SessionRecord, Storage, Suspension, WriteBatch};
use crate::telemetry::stats::DropReason;

pub type Pacer = PublisherPacer<SessionHandle>;

pub struct SessionHandle {
    id: SubscriberId,
    client_id: ClientId,
    kind: SessionKind,
    shared: Mutex<Shared>,
    /// The bytes that the client uses outside its flow: I/O buffers and in-flight messages.
    external_bytes: AtomicU32,
    subscription_count: AtomicU32,
    inflight_count: AtomicU32,
    has_pending_commands: AtomicBool,
    ignores_pushes: AtomicBool,
}

struct Shared {
    flow: Flow,
    info: ClientInfo,
    principal: Principal,
    consumer_waker: Option<Waker>,
    /// Woken when the session ends while it is offline.
    cleanup_waker: Option<Waker>,
    /// Allocated when the first publisher blocks, which most flows never cause.
    blocked_publishers: Option<Box<BlockedPublishers>>,
}

/// What has happened to a group's flow, and must be propagated to its members.
pub struct GroupEvents {
    pub eviction: Option<Eviction>,
    pub has_ended: bool,
    pub has_skipped: bool,
}

impl SessionHandle {
    pub fn new(client_id: ClientId, kind: SessionKind, flow: Flow) -> Self {
        Self {
            id: SubscriberId::allocate(),
            client_id,
            kind,
            external_bytes: AtomicU32::new(0),
            subscription_count: AtomicU32::new(0),
            inflight_count: AtomicU32::new(0),
            has_pending_commands: AtomicBool::new(false),
            ignores_pushes: AtomicBool::new(false),
            shared: Mutex::new(Shared {
                flow,
                info: ClientInfo::default(),
                principal: Principal::default(),
                consumer_waker: None,
                cleanup_waker: None,
                blocked_publishers: None,
            }),
        }
    }

    pub fn id(&self) -> SubscriberId {
        self.id
    }

    pub fn client_id(&self) -> &ClientId {
        &self.client_id
    }

    pub fn kind(&self) -> SessionKind {
        self.kind
    }

    // The principal

    pub fn identity(&self) -> Identity {
        self.shared.lock().principal.identity().clone()
    }

    pub fn set_identity(&self, identity: Identity) {
        self.shared.lock().principal.set_identity(identity);
    }

    pub fn permissions(&self) -> Option<Arc<Permissions>> {
        self.shared.lock().principal.permissions().cloned()
    }

    /// See [`Principal::routing_permissions`].
    pub fn routing_permissions(&self) -> Option<Arc<Permissions>> {
        self.shared.lock().principal.routing_permissions().cloned()
    }

    /// See [`Principal::replace_permissions`].
    pub fn replace_permissions(
        &self,
        permissions: Option<Arc<Permissions>>,
        is_provisional: bool,
    ) -> (Option<Arc<Permissions>>, bool) {
        self.shared
            .lock()
            .principal
            .replace_permissions(permissions, is_provisional)
    }

    pub fn set_stale_generation(&self, generation: PermissionsGeneration) {
        self.shared
            .lock()
            .principal
            .set_stale_generation(generation);
    }

    /// Returns the messages of `chunks` that `permissions` allow, and counts the others as dropped.
    pub fn filter_authorized(
        &self,
        chunks: impl IntoIterator<Item = MessageChunk>,
        permissions: Option<&Permissions>,
        now: Instant,
    ) -> SmallVec<MessageChunk, 2> {
        let Some(permissions) = permissions else {
            return chunks.into_iter().collect();
        };
        let (mut readable, mut denied_count) = (SmallVec::<MessageChunk, 2>::new(), 0);
        let split_by_access =
            |chunk: MessageChunk| chunk.chunk_by_topic(|topic| permissions.may_read(topic));
        for (may_read, chunk) in chunks.into_iter().flat_map(split_by_access) {
            if may_read {
                readable.push(chunk);
            } else {
                denied_count += chunk.message_count();
            }
        }
        if denied_count > 0 {
            readable.iter_mut().for_each(MessageChunk::compact);
            self.count_drops(DropReason::Denied, denied_count, now);
        }
        readable
    }

    // State that operators see

    /// Reads a consistent view for a report.
    pub fn inspect<T>(&self, read: impl FnOnce(&Flow, &ClientInfo, &Identity) -> T) -> T {
        let shared = self.shared.lock();
        read(&shared.flow, &shared.info, shared.principal.identity())
    }

    pub fn set_connection(&self, peer: Peer, version: Version, now: Instant) {
        self.shared.lock().info.connection = Some((peer, version, now));
    }

    pub fn set_last_disconnect(&self, disconnect: DisconnectInfo) {
        self.shared.lock().info.last_disconnect = Some(Box::new(disconnect));
    }

    pub fn set_subscription_count(&self, count: usize) {
        self.subscription_count.store(count as u32, Relaxed);
    }

    pub fn subscription_count(&self) -> usize {
        self.subscription_count.load(Relaxed) as usize
    }

    /// The number of sent messages that are not yet acknowledged.
    pub fn inflight_count(&self) -> usize {
        self.inflight_count.load(Relaxed) as usize
    }

    /// Records the messages in flight, and the bytes that the client uses outside its flow.
    pub fn set_external_usage(&self, inflight_count: usize, bytes: usize) {
        self.inflight_count.store(inflight_count as u32, Relaxed);
        self.external_bytes
            .store(bytes.try_into().unwrap_or(u32::MAX), Relaxed);
    }

    /// The bytes of memory that this client keeps allocated.
    pub fn memory_bytes(&self) -> usize {
        self.external_bytes.load(Relaxed) as usize + self.shared.lock().flow.memory_bytes()
    }

    // The state of the flow

    pub fn policy(&self) -> Policy {
        *self.shared.lock().flow.policy()
    }

    pub fn max_bytes_in_flight(&self) -> usize {
        self.shared.lock().flow.max_bytes_in_flight()
    }

    pub fn is_connected(&self) -> bool {
        self.shared.lock().flow.consumer_readiness().is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.shared.lock().flow.has_ended()
    }

    pub fn is_durable(&self) -> bool {
        self.shared.lock().flow.is_durable()
    }

    pub fn is_empty(&self) -> bool {
        self.shared.lock().flow.is_empty()
    }

    pub fn queued_messages(&self) -> usize {
        self.shared.lock().flow.queued_messages()
    }

    pub fn accepts_all(&self, chunks: &[MessageChunk]) -> bool {
        let flow = &self.shared.lock().flow;
        chunks.iter().all(|chunk| flow.accepts(chunk))
    }

    pub fn suspension(&self) -> Option<Suspension> {
        self.shared.lock().flow.suspension().cloned()
    }

    /// Returns a pending eviction as an error, and otherwise whether a checkpoint is needed.
    pub fn poll_status(&self) -> Result<bool, Eviction> {
        let flow = &self.shared.lock().flow;
        flow.eviction().map_or(Ok(flow.needs_checkpoint()), Err)
    }

    // Wake-ups

    /// Sets `has_pending_commands` and wakes the connection task. If the session is offline, its
    /// next connection sees the flag.
    pub fn notify_commands(&self) {
        self.has_pending_commands.store(true, Release);
        self.wake_consumer();
    }

    pub fn take_pending_commands(&self) -> bool {
        self.has_pending_commands.load(Relaxed) && self.has_pending_commands.swap(false, Acquire)
    }

    /// Sets the task that is woken by messages and evictions.
    pub fn set_consumer_waker(&self, waker: Option<Waker>) {
        self.shared.lock().consumer_waker = waker;
    }

    pub fn set_cleanup_waker(&self, waker: Option<Waker>) {
        self.shared.lock().cleanup_waker = waker;
    }

    pub fn wake_consumer(&self) {
        self.shared.lock().wake_consumer();
    }

    // Messages. The operations without a comment are those of `Flow`.

    #[inline]
    pub fn dequeue(&self, demand: Demand, now: Instant) -> Dequeued {
        let shared = &mut *self.shared.lock();
        if shared.flow.is_empty() {
            return Dequeued::Empty;
        }
        match self.update_locked(shared, now, |shared| shared.flow.dequeue(demand, now)) {
            Dequeued::Chunk(chunk) if shared.principal.needs_check(chunk.generation()) => {
                Dequeued::Unchecked(chunk)
            }
            dequeued => dequeued,
        }
    }

    /// For a consumer that hands whole batches to a channel: dequeues up to `demand`, or up to a
    /// replay, which is returned too. The consumer has demand only after an empty result.
    pub fn dequeue_batch(
        &self,
        demand: Demand,
        now: Instant,
    ) -> (Vec<MessageChunk>, Option<Box<Replay>>) {
        self.update_flow(now, |flow| {
            let (mut chunks, mut replay, mut bytes) = (Vec::new(), None, 0);
            while replay.is_none() && bytes < demand.bytes {
                match flow.dequeue(demand, now) {
                    Dequeued::Chunk(chunk) => {
                        bytes += chunk.byte_count();
                        chunks.push(chunk);
                    }
                    Dequeued::Replay(next) => replay = Some(next),
                    _ => break,
                }
            }
            let readiness = match chunks.is_empty() {
                true => ConsumerReadiness::Ready,
                false => ConsumerReadiness::Blocked,
            };
            flow.report_progress(bytes, readiness, now);
            (chunks, replay)
        })
    }

    /// See [`DurableConsumer::poll_batch`](super::DurableConsumer::poll_batch).
    pub(super) fn dequeue_selected<T>(
        &self,
        mut demand: Demand,
        consumer_count: usize,
        mut select: impl FnMut(&MessageChunk, usize) -> Option<Selection<T>>,
        now: Instant,
    ) -> Vec<(T, MessageChunk)> {
        self.update_flow(now, |flow| {
            let mut selected = Vec::new();
            demand.messages = flow.queued_messages().div_ceil(consumer_count);
            while demand.messages > 0
                && demand.bytes > 0
                && let Some(front) = flow.front(now)
                && let Some(Selection {
                    message_count: messages,
                    target,
                }) = select(front, demand.messages)
                && let Dequeued::Chunk(mut chunk) = flow.dequeue(Demand { messages, ..demand }, now)
            {
                demand.reduce_by(&chunk);
                chunk.set_seq(0);
                match target {
                    Ok(recipient) => selected.push((recipient, chunk)),
                    Err(reason) => flow.count_drops(reason, chunk.message_count()),
                }
            }
            selected
        })
    }

    /// Records the result of a write, and the lag start of the undelivered messages that have
    /// left the flow. Returns whether messages are still queued.
    pub fn report_progress(
        &self,
        bytes: usize,
        readiness: ConsumerReadiness,
        lag_start: Option<Instant>,
        now: Instant,
    ) -> bool {
        self.update_flow(now, |flow| {
            flow.set_oldest_sent(lag_start);
            flow.report_progress(bytes, readiness, now);
            !flow.is_empty()
        })
    }

    pub fn set_lag_start(&self, lag_start: Option<Instant>) {
        self.shared.lock().flow.set_oldest_sent(lag_start);
    }

    pub(super) fn requeue(
        &self,
        chunks: impl DoubleEndedIterator<Item = MessageChunk>,
        now: Instant,
    ) -> bool {
        self.update_flow(now, |flow| flow.requeue(chunks, now))
    }

    pub fn push_replay(&self, replay: Replay, now: Instant) {
        self.update_flow(now, |flow| flow.push_replay(replay, now));
    }

    pub fn retain_replays(&self, update: fn(&mut Replay) -> bool, now: Instant) {
        self.update_flow(now, |flow| flow.retain_replays(now, update));
    }

    pub fn count_drops(&self, reason: DropReason, message_count: usize, now: Instant) {
        self.update_flow(now, |flow| flow.count_drops(reason, message_count));
    }

    pub fn remove_expired(&self, now: Instant) -> bool {
        self.update_flow(now, |flow| flow.remove_expired(now))
    }

    pub fn delete_backlog(&self, now: Instant) -> usize {
        self.update_flow(now, |flow| flow.delete_backlog(now))
    }

    // The life cycle of the consumer

    pub fn attach(&self, policy: Policy, is_persistent: bool, now: Instant) -> bool {
        self.update_flow(now, |flow| flow.attach(policy, is_persistent))
    }

    pub fn detach(&self, now: Instant) {
        self.update_flow(now, |flow| flow.detach(now));
    }

    pub fn set_policy(&self, policy: Policy, now: Instant) -> bool {
        self.update_flow(now, |flow| flow.set_policy(policy, now))
    }

    pub fn evict(&self, eviction: Eviction, now: Instant) {
        self.update_flow(now, |flow| flow.evict(eviction, now));
    }

    /// Evicts the consumer if it is connected, and returns whether it was.
    pub fn evict_if_connected(&self, eviction: Eviction, now: Instant) -> bool {
        self.update_flow(now, |flow| {
            flow.consumer_readiness()
                .map(|_| flow.evict(eviction, now))
                .is_some()
        })
    }

    /// Ends the flow, after evicting its consumer if `eviction` is given.
    pub fn end(&self, eviction: Option<Eviction>, now: Instant) {
        self.update_flow(now, |flow| {
            if let Some(eviction) = eviction {
                flow.evict(eviction, now);
            }
            flow.end();
        });
    }

    /// For an ending session whose routes are removed later. A message that still matches one of
    /// them is not a message that the session has lost.
    pub fn ignore_pushes(&self) {
        self.ignores_pushes.store(true, Relaxed);
    }

    /// Like [`end`](Self::end) for an operator, who deletes the queued messages. Returns their
    /// count.
    pub fn delete(&self, now: Instant) -> usize {
        self.update_flow(now, |flow| {
            let deleted_count = flow.delete_backlog(now);
            flow.evict(Eviction::Operator, now);
            flow.end();
            deleted_count
        })
    }

    pub fn suspend(&self, suspension: Suspension, now: Instant) {
        self.update_flow(now, |flow| flow.suspend(suspension));
    }

    pub fn end_suspension(&self, now: Instant) -> bool {
        self.update_flow(now, Flow::end_suspension)
    }

    pub fn mark_skipped(&self, now: Instant) {
        self.update_flow(now, |flow| flow.mark_skipped(now));
    }

    // The flow of a shared group

    /// Suspends or resumes a group's flow. Returns whether it has skipped a message.
    pub fn set_group_suspended(&self, is_suspended: bool, now: Instant) -> bool {
        self.update_flow(now, |flow| {
            let has_skipped = flow.take_skipped();
            if is_suspended {
                flow.suspend(Suspension {
                    since: now,
                    password_hash: None,
                    has_skipped: false,
                });
            } else {
                flow.end_suspension();
            }
            has_skipped
        })
    }

    /// Records the combined `readiness` of a group's members, which is `None` if all are offline.
    /// Returns the number of messages that they can dequeue now.
    pub fn report_group_progress(
        &self,
        bytes: usize,
        readiness: Option<ConsumerReadiness>,
        now: Instant,
    ) -> usize {
        self.update_flow(now, |flow| {
            match readiness {
                None => flow.detach(now),
                Some(readiness) => {
                    flow.resume();
                    flow.report_progress(bytes, readiness, now);
                }
            }
            if flow.is_paging() {
                0
            } else {
                flow.queued_messages()
            }
        })
    }

    pub fn take_group_events(&self, now: Instant) -> GroupEvents {
        self.update_flow(now, |flow| GroupEvents {
            eviction: flow.take_eviction(),
            has_ended: flow.has_ended(),
            has_skipped: flow.take_skipped(),
        })
    }

    // Persistence

    pub fn make_durable(&self, storage: Arc<dyn Storage>, key: Key, now: Instant) {
        self.update_flow(now, |flow| flow.make_durable(storage, key, now));
    }

    pub fn save_session_record(&self, record: SessionRecord) {
        self.shared.lock().flow.save_session_record(record);
    }

    /// Frees the dequeued messages in the store, if the flow is durable. See `Journal::checkpoint`
    /// for `save`. A lossy strategy rewrites the stored queue, so `save` cannot rely on it.
    pub fn checkpoint(
        &self,
        now: Instant,
        save: impl FnOnce(Option<u64>, &mut WriteBatch) -> Option<u64>,
    ) {
        self.update_flow(now, |flow| {
            let is_stable = !flow.policy().strategy.is_lossy();
            if let Some(journal) = flow.journal_mut() {
                journal.checkpoint(is_stable, save);
            }
        });
    }

    /// Starts to page in the messages at the front of the flow. When they are in memory, wakes the
    /// consumer and calls `on_complete` on a thread of the store.
    pub fn fetch_page(self: &Arc<Self>, on_complete: impl FnOnce(Instant) + Send + 'static) {
        let Some(request) = self.shared.lock().flow.request_page() else {
            return;
        };
        let (handle, start) = (self.clone(), request.seqs.start);
        let page_in = move |page| {
            let now = clock::now();
            handle.update_flow(now, |flow| flow.page_in(start, page, now));
            handle.wake_consumer();
            on_complete(now);
        };
        (request.storage).read_page(
            request.key,
            request.seqs,
            request.max_bytes,
            Box::new(page_in),
        );
    }

    // Logging

    /// Updates whether the consumer is lagging, and logs unlogged drops if that is due.
    pub fn check_lag_and_drops(&self, now: Instant) {
        self.update_shared(now, |Shared { flow, info, .. }| {
            flow.update_lag(info.connection.map(|(.., connected_at)| connected_at), now);
            if flow.stats_mut().claim_log_interval(now) {
                log_drops(&self.client_id, flow.stats_mut());
            }
        });
    }

    /// Logs all drops that are not yet logged.
    pub fn log_drops(&self) {
        log_drops(&self.client_id, self.shared.lock().flow.stats_mut());
    }

    /// Logs the end of a session or a group that had no connection to report it.
    pub fn log_offline_end(&self) {
        self.log_drops();
        log_offline_end(&self.client_id, &self.shared.lock().flow);
    }

    fn update_flow<T>(&self, now: Instant, update: impl FnOnce(&mut Flow) -> T) -> T {
        self.update_shared(now, |shared| update(&mut shared.flow))
    }

    fn update_shared<T>(&self, now: Instant, update: impl FnOnce(&mut Shared) -> T) -> T {
        self.update_locked(&mut self.shared.lock(), now, update)
    }

    /// Applies `update`, then wakes tasks and logs as the change of the flow requires.
    #[inline]
    fn update_locked<T>(
        &self,
        shared: &mut Shared,
        now: Instant,
        update: impl FnOnce(&mut Shared) -> T,
    ) -> T {
        let flow = &shared.flow;
        let (was_empty, old_readiness) = (flow.is_empty(), flow.consumer_readiness());
        let (old_eviction, old_condition) = (flow.eviction(), flow.condition());
        let (needed_checkpoint, had_stopped_pacing) =
            (flow.needs_checkpoint(), flow.has_stopped_pacing());

        let result = update(shared);

        let flow = &shared.flow;
        let readiness = flow.consumer_readiness();
        let has_work = was_empty && !flow.is_empty() && readiness == Some(ConsumerReadiness::Ready);
        if has_work
            || (flow.needs_checkpoint() && !needed_checkpoint)
            || flow.eviction() != old_eviction
        {
            shared.wake_consumer();
        }
        if flow.condition() != old_condition || (flow.has_stopped_pacing() && !had_stopped_pacing) {
            log_condition(
                &self.client_id,
                old_condition,
                flow,
                self.inflight_count(),
                now,
            );
            if let Some(waker) = shared.cleanup_waker.take_if(|_| flow.has_ended()) {
                waker.wake();
            }
        }
        if let Some(publishers) = &mut shared.blocked_publishers
            && !publishers.is_empty()
        {
            let has_just_blocked =
                readiness != old_readiness && readiness == Some(ConsumerReadiness::Blocked);
            publishers.release(
                |stalled| flow.get_pressure(stalled, now),
                flow.stats().dequeued_count,
                flow.policy(),
                has_just_blocked,
            );
        }
        result
    }
}

impl PacedSubscriber for SessionHandle {
    fn push_chunks(&self, chunks: &[MessageChunk], stalled: Duration, now: Instant) -> PushResult {
        if self.ignores_pushes.load(Relaxed) {
            return PushResult {
                is_durable: false,
                wait_round: None,
            };
        }
        self.update_shared(now, |shared| {
            let is_durable = shared.flow.is_durable();
            let must_wait = shared.flow.push(chunks, stalled, now).is_wait();
            let publishers = shared.blocked_publishers.as_deref();
            PushResult {
                is_durable,
                wait_round: must_wait.then(|| publishers.map_or(0, BlockedPublishers::round)),
            }
        })
    }

    fn poll_capacity(
        &self,
        (publisher, waker): (SubscriberId, &Waker),
        round: u32,
        stalled: Duration,
        now: Instant,
    ) -> CapacityPoll {
        self.update_shared(now, |shared| {
            let (flow, publishers) = (&mut shared.flow, &mut shared.blocked_publishers);
            if let Some(publishers) = publishers
                && let Some(allowance) = publishers.allowance_after(round)
            {
                return CapacityPoll::Open(allowance);
            }
            match flow.update_pressure(stalled, now) {
                Pressure::None => CapacityPoll::Open(usize::MAX),
                Pressure::Stalled => CapacityPoll::Stalled,
                Pressure::Wait(retry_at) => {
                    let round_end_count =
                        flow.stats().dequeued_count + flow.queued_messages() as u64;
                    publishers
                        .get_or_insert_default()
                        .register(publisher, waker, round_end_count);
                    CapacityPoll::Closed { retry_at }
                }
            }
        })
    }
}

impl Shared {
    fn wake_consumer(&self) {
        if let Some(waker) = &self.consumer_waker {
            waker.wake_by_ref();
        }
    }
}
