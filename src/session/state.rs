//! One session, composed of its [`Subscriptions`], its [`Outbound`] messages, its will, and its
//! [`Persistence`]. `Session` implements the operations that involve several of these parts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::export::Export;
use super::inflight::Inflight;
use super::outbound::{DrainOutput, Drained, Outbound, SendLimits, SentBatch};
use super::owner::{self, GRACE_PERIOD, OwnerPassword};
use super::persistence::{Persistence, UnreadableInflight};
use super::subscriptions::{SessionFull, Subscriptions};
use super::will::Will;
use crate::auth::Identity;
use crate::clock;
use crate::config::{Limits, Strategy};
use crate::flow::{ConsumerReadiness, DropReason, SessionHandle};
use crate::memory::Budget;
use crate::mqtt::codec::{EncoderConfig, SessionExpiry, SubscriptionOptions};
use crate::mqtt::topic::TopicFilter;
use crate::routing::{Router, SharedDelivery};
use crate::settings::Settings;
use crate::storage::{CommitSeq, Key, SessionRecord, Storage, StoredSession};
use crate::telemetry::stats::Stats;

/// How long QoS 1 messages of a group wait for an offline member before they return to the group.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Session {
    handle: Arc<SessionHandle>,
    subscriptions: Subscriptions,
    outbound: Outbound,
    will: Option<Box<Will>>,
    persistence: Option<Box<Persistence>>,
    owner_password: OwnerPassword,
    expiry: SessionExpiry,
    requested_strategy: Option<Strategy>,
    /// `None` while the session has a connection.
    disconnected_at: Option<Instant>,
    /// While the session is offline, when its QoS 1 messages in flight return to their groups.
    requeue_at: Option<Instant>,
}

/// What a new connection sets in its session.
pub struct ConnectOptions {
    pub identity: Identity,
    pub expiry: SessionExpiry,
    pub requested_strategy: Option<Strategy>,
    pub encoder_config: Option<EncoderConfig>,
    pub will: Option<Box<Will>>,
}

impl Session {
    /// Creates a session, which is durable if `storage` is given.
    pub(super) fn new(
        handle: SessionHandle,
        state_memory: &Budget,
        storage: Option<&Arc<dyn Storage>>,
        now: Instant,
    ) -> Box<Self> {
        let persistence =
            storage.map(|storage| Persistence::new(storage.clone(), storage.allocate_key(), None));
        if let Some(persistence) = &persistence {
            handle.make_durable(persistence.storage().clone(), persistence.key(), now);
        }
        Box::new(Self {
            subscriptions: Subscriptions::new(handle.client_id(), state_memory),
            outbound: Outbound::new(Inflight::new(
                persistence.as_ref().map(|persistence| persistence.key()),
            )),
            handle: Arc::new(handle),
            will: None,
            persistence,
            owner_password: OwnerPassword::default(),
            expiry: SessionExpiry(0),
            requested_strategy: None,
            disconnected_at: None,
            requeue_at: None,
        })
    }

    /// Restores the record and the unfinished exchanges of `stored` into a new session whose flow
    /// is already restored. Returns the subscriptions, which the caller restores.
    pub(super) fn restore(
        &mut self,
        mut stored: StoredSession,
        will: Option<Box<Will>>,
        storage: &Arc<dyn Storage>,
        find_delivery: impl Fn(Key) -> Option<Arc<SharedDelivery>>,
        now: Instant,
    ) -> Vec<(TopicFilter, SubscriptionOptions)> {
        if let Some(suspension) = stored.record.suspension.take() {
            self.handle.suspend(suspension, now);
            self.handle.save_session_record(stored.record.clone());
        }
        self.will = will;
        self.expiry = stored
            .record
            .expiry
            .clamp_to(self.handle.policy().max_offline);
        self.requested_strategy = stored.record.strategy;
        self.owner_password = OwnerPassword::restore(stored.record.password_fingerprint);
        self.persistence = Some(Persistence::new(
            storage.clone(),
            stored.key,
            Some(stored.record),
        ));
        *self.inflight_mut() = Inflight::restore(
            stored.key,
            stored.inflight,
            stored.unloaded_count,
            find_delivery,
            now,
        );
        stored.subscriptions
    }

    pub fn handle(&self) -> &Arc<SessionHandle> {
        &self.handle
    }

    pub fn inflight(&self) -> &Inflight {
        self.outbound.inflight()
    }

    pub fn inflight_mut(&mut self) -> &mut Inflight {
        self.outbound.inflight_mut()
    }

    pub fn expiry(&self) -> SessionExpiry {
        self.expiry
    }

    /// Sets the Session Expiry Interval, up to the policy's `max_offline`.
    pub fn set_expiry(&mut self, expiry: SessionExpiry) {
        self.expiry = expiry.clamp_to(self.handle.policy().max_offline);
    }

    // Connections

    /// Prepares an existing session for a client. Returns false if it cannot be resumed.
    /// `verified_hash` is an earlier hash of its user that the client's password matches.
    pub fn authorize_resume(&mut self, verified_hash: Option<&str>, now: Instant) -> bool {
        owner::authorize_resume(
            verified_hash,
            &self.handle,
            self.persistence.as_deref_mut(),
            now,
        )
    }

    /// Records a new owner, with what a restart needs to find its policy. A will whose delay has
    /// not expired is dropped [MQTT-3.1.3-9].
    pub fn connect(&mut self, options: ConnectOptions, storage: Option<&Arc<dyn Storage>>) {
        (self.expiry, self.requested_strategy) = (options.expiry, options.requested_strategy);
        self.disconnected_at = None;
        self.subscriptions
            .set_encoder_config(options.encoder_config);
        self.handle.set_identity(options.identity.clone());
        if let Some(persistence) = &mut self.persistence {
            let record = SessionRecord {
                identity: options.identity,
                strategy: self.requested_strategy,
                expiry: self.expiry,
                password_fingerprint: self.owner_password.fingerprint(),
                ..SessionRecord::new(self.handle.client_id().clone(), self.handle.kind())
            };
            persistence.save_record(record, &self.handle);
        }
        self.withdraw_will();
        self.will = options.will;
        if let Some((will, storage)) = self.will.as_mut().zip(storage) {
            will.save(
                storage,
                self.persistence
                    .as_ref()
                    .map(|persistence| persistence.key()),
            );
        }
    }

    /// Attaches a bridge's connection. From now on the flow also queues QoS 0 messages.
    pub fn connect_bridge(&mut self, now: Instant) {
        self.disconnected_at = None;
        self.handle.attach(self.handle.policy(), true, now);
    }

    pub fn set_export(&mut self, export: Export) {
        self.outbound.set_export(export);
    }

    pub(super) fn is_offline(&self) -> bool {
        self.disconnected_at.is_some()
    }

    /// Marks the session as offline since `disconnected_at`.
    pub fn disconnect(&mut self, disconnected_at: Instant, now: Instant) {
        self.disconnected_at = Some(disconnected_at);
        self.handle.set_consumer_waker(None);
        self.report_offline_inflight();
        self.schedule_requeue(disconnected_at);
        // An eviction may have ended the flow.
        if let Some(persistence) = self
            .persistence
            .as_mut()
            .filter(|_| self.handle.is_durable())
        {
            // The time is omitted if no timer depends on it, so that reconnections cause no writes.
            let is_timed = self.expiry != SessionExpiry::NEVER || self.will.is_some();
            persistence.update_record(&self.handle, |record| {
                (record.expiry, record.disconnected_at) =
                    (self.expiry, is_timed.then_some(disconnected_at));
            });
            self.checkpoint(now);
        }
        self.handle.detach(now);
        self.subscriptions.report_to_groups(&self.handle, None, now);
    }

    /// Applies the policy and the permissions that `settings` give the session's owner.
    pub(super) fn apply_settings(&mut self, settings: &Settings, router: &Router, now: Instant) {
        let (handle, identity) = (&self.handle, self.handle.identity());
        let (status, is_persistent) = (
            settings.get_owner_status(&identity),
            self.expiry.is_persistent(),
        );
        (self.owner_password).apply_status(
            status,
            is_persistent,
            handle,
            self.persistence.as_deref_mut(),
            now,
        );

        let policy = settings.get_policy(
            handle.client_id(),
            handle.kind(),
            &identity,
            self.requested_strategy,
        );
        self.expiry = self.expiry.clamp_to(policy.max_offline);
        if handle.set_policy(policy, now) && policy.strategy.is_lossy() {
            // A lossy strategy works in memory, and rewrites the stored queue, so the messages in
            // flight need another copy.
            handle.fetch_page(|_| {});
            self.outbound.inflight_mut().request_checkpoint();
        }

        let permissions = settings.get_permissions(handle.client_id(), handle.kind(), &identity);
        let is_provisional = self.is_offline() && settings.has_unknown_owner(&identity);
        (self.subscriptions).apply_permissions(handle, permissions, is_provisional, router, now);
    }

    // Subscriptions

    pub fn list_subscriptions(&self) -> Vec<(TopicFilter, SubscriptionOptions)> {
        self.subscriptions
            .iter()
            .map(|(filter, &options)| (filter.clone(), options))
            .collect()
    }

    pub fn needs_replay(&self, filter: &TopicFilter, options: SubscriptionOptions) -> bool {
        self.subscriptions.needs_replay(filter, options)
    }

    pub fn check_subscription_limits(
        &self,
        filter: &TopicFilter,
        limits: &Limits,
    ) -> Result<(), SessionFull> {
        let is_store_full = self.storage().is_some_and(|storage| storage.is_full());
        self.subscriptions
            .check_limits(filter, limits, is_store_full)
    }

    /// Adds or replaces a subscription, without saving it. Returns whether a replay was queued.
    pub(super) fn add_subscription(
        &mut self,
        filter: &TopicFilter,
        options: SubscriptionOptions,
        create_group_handle: impl FnOnce() -> SessionHandle,
        router: &Router,
        now: Instant,
    ) -> bool {
        if filter.is_shared() {
            let group = (self.subscriptions).join_group(
                &self.handle,
                filter,
                options,
                create_group_handle,
                router,
                now,
            );
            if let Some(storage) = self.storage() {
                group.make_durable(storage, now);
            }
            return false;
        }
        let is_replaying = self
            .subscriptions
            .subscribe(&self.handle, filter, options, router, now);
        if is_replaying {
            self.outbound.open_replay(filter);
        }
        is_replaying
    }

    pub(super) fn save_subscription(&self, filter: &TopicFilter, is_replaying: bool) {
        if let Some(persistence) = &self.persistence {
            persistence.save_subscription(filter, self.subscriptions.get(filter), is_replaying);
        }
    }

    /// Returns whether the subscription existed.
    pub fn unsubscribe(&mut self, filter: &TopicFilter, router: &Router, now: Instant) -> bool {
        let is_removed = self.subscriptions.remove(&self.handle, filter, router, now);
        if is_removed {
            self.save_subscription(filter, false);
            self.outbound.close_replay(filter);
        }
        is_removed
    }

    // Delivery

    /// See [`Outbound::drain`].
    pub fn drain(
        &mut self,
        limits: SendLimits,
        router: &Router,
        output: &mut DrainOutput<'_>,
    ) -> Drained {
        (self.outbound).drain(
            &self.handle,
            &mut self.subscriptions,
            router.retained(),
            limits,
            output,
        )
    }

    /// Whether every message for this session has been sent and acknowledged.
    pub fn is_drained(&self) -> bool {
        let mut group_handles = self.subscriptions.groups().map(|group| group.handle());
        self.outbound.is_idle()
            && self.handle.is_empty()
            && group_handles.all(|handle| handle.is_empty())
    }

    /// Tells the groups whether this member can take more messages.
    pub fn report_to_groups(&self, readiness: ConsumerReadiness, now: Instant) {
        self.subscriptions
            .report_to_groups(&self.handle, Some(readiness), now);
    }

    #[inline]
    pub fn take_sent_batch(&mut self) -> Option<SentBatch> {
        self.outbound.take_sent_batch()
    }

    /// Closes the open replays if the client has received them. `unconfirmed_since` is when the
    /// oldest QoS 0 message was sent that it may lack.
    #[inline]
    pub fn confirm_replays(&mut self, unconfirmed_since: Option<Instant>) {
        if let Some(replays) = self.outbound.take_received_replays(unconfirmed_since) {
            (replays.iter_open_filters()).for_each(|filter| self.save_subscription(filter, false));
        }
    }

    /// See [`Outbound::restart_replays`].
    pub fn restart_replays(&mut self, router: &Router, now: Instant) {
        self.outbound
            .restart_replays(&self.handle, router.retained(), now);
    }

    /// Drops the queued messages, and those in flight if the client is offline. Returns their
    /// count, or `None` if the messages in flight must first be loaded from the store.
    pub fn delete_backlog(&mut self, now: Instant) -> Option<usize> {
        if self.inflight().is_unloaded() {
            return None;
        }
        self.run_in_transaction(|session| {
            let mut inflight_count = 0;
            if session.is_offline() {
                session.inflight_mut().requeue_to_groups(|_| true, now);
                inflight_count = session.inflight_mut().delete_all();
                session.report_offline_inflight();
            }
            session
                .handle
                .count_drops(DropReason::Deleted, inflight_count, now);
            let queued_count = session.handle.delete_backlog(now);
            session.checkpoint(now);
            Some(inflight_count + queued_count)
        })
    }

    /// Drops every message and ends the flow, so that the session's owner ends the session.
    /// Returns the count of messages dropped.
    pub fn delete(&mut self, now: Instant) -> usize {
        self.run_in_transaction(|session| {
            session.drop_inflight(DropReason::Deleted, now) + session.handle.delete(now)
        })
    }

    /// Empties the window. Returns the count of messages that no group took back.
    fn drop_inflight(&mut self, reason: DropReason, now: Instant) -> usize {
        self.inflight_mut().requeue_to_groups(|_| true, now);
        let dropped_count = std::mem::take(self.inflight_mut()).unacknowledged_count();
        self.report_offline_inflight();
        self.handle.count_drops(reason, dropped_count, now);
        dropped_count
    }

    /// Copies the in-flight state to the handle, which a connection otherwise does.
    fn report_offline_inflight(&self) {
        let inflight = self.inflight();
        (self.handle).set_external_usage(inflight.unacknowledged_count(), inflight.bytes());
        let unloaded_since = self.disconnected_at.filter(|_| inflight.is_unloaded());
        self.handle
            .set_lag_start(inflight.get_lag_start().or(unloaded_since));
    }

    // The will

    /// See [`Will::check_access`].
    pub fn check_will(&mut self, stats: &Stats) {
        if let Some(will) = &mut self.will {
            will.check_access(self.handle.permissions().as_deref(), stats);
        }
    }

    pub fn withdraw_will(&mut self) {
        if let Some(will) = self.will.take() {
            will.withdraw();
        }
    }

    /// Publishes the will, unless a durable session can delay it beyond the shutdown.
    pub fn publish_will_at_shutdown(&mut self, router: &Router, now: Instant) {
        let is_delayed = self
            .will
            .as_ref()
            .is_some_and(|will| !will.delay().is_zero());
        if !is_delayed || self.persistence.is_none() {
            self.publish_will(router, now);
        }
    }

    /// Publishes the will, unless it is already published or withdrawn [MQTT-3.1.2-10].
    fn publish_will(&mut self, router: &Router, now: Instant) {
        if let Some(will) = self.will.take() {
            will.publish(
                Some(self.handle.id()),
                self.handle.permissions().as_deref(),
                router,
                now,
            );
        }
    }

    // Timers, and the end of the session

    /// When [`run_timers`](Self::run_timers) next has work.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.get_will_deadline(),
            self.get_expiry_deadline(),
            self.requeue_at,
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Handles the expired timers. Returns false if the caller must [`end`](Self::end) the session.
    pub fn run_timers(&mut self, router: &Router, now: Instant) -> bool {
        if self.has_expired(now) || self.handle.has_ended() {
            return false;
        }
        if self.requeue_at.is_some_and(|deadline| deadline <= now) {
            self.run_in_transaction(|session| session.requeue_overdue(now));
        }
        if self
            .get_will_deadline()
            .is_some_and(|deadline| deadline <= now)
        {
            self.publish_will(router, now);
        }
        !self.handle.has_ended()
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.get_expiry_deadline()
            .is_some_and(|deadline| deadline <= now)
    }

    /// Ends the session. Removes its subscriptions, counts its messages as dropped, and
    /// publishes a delayed will [MQTT-3.1.3-9].
    pub(super) fn end(mut self, router: &Arc<Router>, now: Instant) {
        self.run_in_transaction(|session| {
            session.drop_inflight(DropReason::SessionEnded, now);
            session
                .subscriptions
                .remove_all_routes(&session.handle, router, now);
            session.publish_will(router, now);
            session.handle.end(None, now);
            if let Some(storage) = session.storage() {
                storage.track_session_end(session.handle.client_id().clone());
            }
        });
    }

    /// Returns the messages in flight to each group, unless that could only reorder them: no other
    /// member exists, and they would go behind a backlog.
    fn requeue_overdue(&mut self, now: Instant) {
        let id = self.handle.id();
        (self.inflight_mut()).requeue_to_groups(
            |group| group.has_other_member(id) || group.handle().is_empty(),
            now,
        );
        self.checkpoint(now);
        self.report_offline_inflight();
        self.schedule_requeue(now);
    }

    fn schedule_requeue(&mut self, start: Instant) {
        self.requeue_at = self
            .inflight()
            .has_group_messages()
            .then(|| start + REQUEUE_TIMEOUT);
    }

    fn get_will_deadline(&self) -> Option<Instant> {
        Some(self.disconnected_at? + self.will.as_ref()?.delay())
    }

    fn get_expiry_deadline(&self) -> Option<Instant> {
        let disconnected_at = self.disconnected_at?;
        let expires_at = self
            .expiry
            .duration()
            .map(|expiry| disconnected_at + expiry);
        let grace_ends_at = self
            .handle
            .suspension()
            .map(|suspension| suspension.since + GRACE_PERIOD);
        expires_at.into_iter().chain(grace_ends_at).min()
    }

    // Persistence

    /// The store, if this session is in it.
    pub fn storage(&self) -> Option<&Arc<dyn Storage>> {
        self.persistence.as_deref().map(Persistence::storage)
    }

    /// Records that the session's output waits for `commit_seq`.
    pub fn set_required_commit(&mut self, commit_seq: CommitSeq) {
        if let Some(persistence) = &mut self.persistence {
            persistence.set_required_commit(commit_seq);
        }
    }

    /// Whether CONNACK would report state that may not be on disk yet. If not, a client can resume
    /// and receive its backlog even while writes fail.
    pub fn has_uncommitted_state(&self) -> bool {
        self.persistence
            .as_ref()
            .is_some_and(|persistence| !persistence.is_committed())
    }

    /// Saves the progress of delivery. The caller holds a transaction from before the messages
    /// were dequeued.
    pub fn checkpoint(&mut self, now: Instant) {
        let is_online = !self.is_offline();
        let inflight = self.outbound.inflight_mut();
        if self.persistence.is_some() && !inflight.is_unloaded() {
            // The packet identifiers of an offline session must survive a restart.
            (self.handle).checkpoint(now, |reliable_from, batch| {
                inflight.save(reliable_from.filter(|_| is_online), batch)
            });
        }
    }

    /// Frees the messages in flight if the store has them and memory is above the low watermark.
    /// Many offline sessions with full windows could exhaust what connected clients need.
    pub(super) fn unload_inflight(&mut self, memory: &Budget) {
        let inflight = self.outbound.inflight_mut();
        if let Some(persistence) = &self.persistence
            && !memory.is_below_low_watermark()
            && inflight.bytes() > 0
            && inflight.unload()
        {
            // Until it commits, the store holds them in memory too.
            persistence.storage().request_commit();
            self.handle
                .set_external_usage(inflight.unacknowledged_count(), 0);
        }
    }

    /// Reads the messages in flight from the store, if they are unloaded. This is cancel-safe.
    pub(super) async fn load_inflight(&mut self) -> Result<(), UnreadableInflight> {
        let inflight = self.outbound.inflight_mut();
        if let Some(persistence) = self.persistence.as_mut().filter(|_| inflight.is_unloaded()) {
            let state = persistence.load_inflight().await?;
            inflight.load(state.sent, |_| None, clock::now());
        }
        Ok(())
    }

    /// Puts all changes of `work` in one commit.
    fn run_in_transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let storage = self.storage().cloned();
        let _transaction = storage.as_deref().map(Storage::begin_transaction);
        work(self)
    }
}
