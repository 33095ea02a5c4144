//! The life cycle of all sessions: acquisition by an owner, commands, release, and the end.
//!
//! Clients and bridges call [`SessionManager::acquire_session`]. It returns a [`SessionGuard`],
//! which stores the session as offline, or ends it, when it is detached or dropped.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio::task::coop;
use tokio::time::timeout;

use super::commands::{PendingCommands, SessionCommand};
use super::ended::EndedSessionHistory;
use super::persistence::UnreadableInflight;
use super::registry::{ClientIdLock, LockError, Registry};
use super::state::Session;
use super::subscriptions::{SessionFull, get_session_cost};
use super::timers::TimerQueue;
use super::will::Will;
use crate::auth::SessionKind;
use crate::clock;
use crate::config::Policy;
use crate::flow::{DurableConsumer, Flow, SessionHandle, SubscriberId};
use crate::memory::Budget;
use crate::mqtt::codec::{ClientId, SubscriptionOptions};
use crate::mqtt::message::QuotaError;
use crate::mqtt::topic::TopicFilter;
use crate::routing::{Router, SharedDelivery};
use crate::settings::Settings;
use crate::storage::{RecoveredState, Storage, StoredSession};
use crate::telemetry::stats::Count;

/// Long enough for a closing connection to release a session's lock. If the lock is held for
/// longer, a connection has resumed the session.
const SESSION_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

/// The number of sessions that a reload updates concurrently.
const MAX_CONCURRENT_UPDATES: usize = 256;

/// The decisions that differ between the kinds of owner that acquire a session.
pub trait SessionClaim {
    fn client_id(&self) -> ClientId;

    /// Whether the claimant may disconnect the owner of `session`, and resume or end it.
    fn may_take_over(&self, session: &SessionHandle) -> bool;

    /// Whether an existing session will be ended, so that its stored messages need not be loaded.
    fn is_clean_start(&self) -> bool;

    /// Prepares an existing session for the claimant. Returns false if it must be replaced.
    fn try_resume(&self, session: &mut Session, manager: &SessionManager, now: Instant) -> bool;

    fn create_session(
        &self,
        manager: &SessionManager,
        now: Instant,
    ) -> Result<Box<Session>, SessionFull>;

    /// Sets the owner's identity and options, before other tasks can find the session.
    fn initialize(
        &mut self,
        session: &mut Session,
        start: SessionStart,
        manager: &SessionManager,
        now: Instant,
    );
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionStart {
    Created,
    /// The session is new, and an existing one was ended for it.
    Replaced,
    Resumed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AcquireError {
    /// The client id belongs to an owner that the claimant may not take over from.
    NotOwner,
    Full(SessionFull),
    Unreadable(UnreadableInflight),
}

impl From<LockError> for AcquireError {
    fn from(error: LockError) -> Self {
        match error {
            LockError::SessionLimit(limit) => Self::Full(SessionFull::Sessions(limit)),
            LockError::NotOwner => Self::NotOwner,
        }
    }
}

/// Exclusive ownership of a session and its client id.
pub struct SessionGuard {
    manager: Arc<SessionManager>,
    /// `None` only after the session is detached.
    owned: Option<(ClientIdLock, Box<Session>)>,
}

impl SessionGuard {
    /// Releases the session. Returns whether it still exists; if not, the caller logs its end.
    #[must_use = "the end of a session must be logged"]
    pub fn detach(mut self, now: Instant) -> bool {
        self.release(now)
    }

    fn release(&mut self, now: Instant) -> bool {
        let (lock, mut session) = self.owned.take().expect("the session is attached");
        let storage = session.storage().cloned();
        let _transaction = storage.as_deref().map(Storage::begin_transaction);
        if !session.is_offline() {
            session.disconnect(now, now);
        }
        self.manager.release_session(lock, session, now)
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        // A second panic would abort the process. The store still has the session's last commit.
        if self.owned.is_some() && !std::thread::panicking() {
            let handle = self.handle().clone();
            if !self.release(clock::now()) {
                handle.log_offline_end();
            }
        }
    }
}

impl Deref for SessionGuard {
    type Target = Session;

    #[inline]
    fn deref(&self) -> &Session {
        &self.owned.as_ref().expect("the session is attached").1
    }
}

impl DerefMut for SessionGuard {
    #[inline]
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.owned.as_mut().expect("the session is attached").1
    }
}

pub struct SessionManager {
    settings: ArcSwap<Settings>,
    registry: Registry,
    /// The subscribers inside this process, which have no client id of their own.
    local_handles: DashMap<SubscriberId, Arc<SessionHandle>>,
    pending_commands: PendingCommands,
    ended: EndedSessionHistory,
    router: Arc<Router>,
    storage: Option<Arc<dyn Storage>>,
    memory: Budget,
    state_memory: Budget,
}

impl SessionManager {
    pub fn new(
        settings: Settings,
        router: Arc<Router>,
        storage: Option<Arc<dyn Storage>>,
        memory: Budget,
        state_memory: Budget,
    ) -> Self {
        Self {
            registry: Registry::new(settings.limits.max_sessions),
            settings: ArcSwap::from_pointee(settings),
            local_handles: DashMap::new(),
            pending_commands: PendingCommands::default(),
            ended: EndedSessionHistory::default(),
            router,
            storage,
            memory,
            state_memory,
        }
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    pub fn storage(&self) -> Option<&Arc<dyn Storage>> {
        self.storage.as_ref()
    }

    pub fn timers(&self) -> &TimerQueue {
        self.registry.timers()
    }

    pub fn ended(&self) -> &EndedSessionHistory {
        &self.ended
    }

    /// The handle of a client's or a bridge's session.
    pub fn get(&self, client_id: &ClientId) -> Option<Arc<SessionHandle>> {
        self.registry.get(client_id)
    }

    /// Calls `visit` for the handle of each [`SessionKind`]. `visit` must not add or remove a
    /// session, or join or leave a group.
    pub fn for_each(&self, mut visit: impl FnMut(&Arc<SessionHandle>)) {
        self.registry.for_each(&mut visit);
        self.router.for_each_group(|group| visit(group.handle()));
        self.local_handles.iter().for_each(|handle| visit(&handle));
    }

    /// Registers a subscriber inside this process, until [`remove_local`](Self::remove_local).
    pub fn add_local(&self, name: ClientId, policy: Policy) -> Arc<SessionHandle> {
        let mut flow = self.create_flow(policy);
        flow.attach(policy, false);
        let handle = Arc::new(SessionHandle::new(name, SessionKind::Local, flow));
        self.local_handles.insert(handle.id(), handle.clone());
        handle
    }

    pub fn remove_local(&self, handle: &SessionHandle, now: Instant) {
        self.local_handles.remove(&handle.id());
        handle.end(None, now);
        handle.log_drops();
    }

    // Acquisition and release

    /// Disconnects the current owner of the client id, and resumes or replaces its session. The
    /// future must not be cancelled.
    pub async fn acquire_session(
        self: &Arc<Self>,
        claim: &mut impl SessionClaim,
    ) -> Result<(SessionGuard, SessionStart), AcquireError> {
        let may_take_over = |session: &_| claim.may_take_over(session);
        let mut lock =
            (self
                .registry
                .lock_client_id(claim.client_id(), may_take_over, clock::now()))
            .await?;
        let loaded = match lock.offline_session() {
            Some(session) if !claim.is_clean_start() => session.load_inflight().await,
            _ => Ok(()),
        };
        let (mut existing, now) = (self.registry.take_session(&mut lock), clock::now());
        // Another user may have acquired the client id while this claim waited for the lock.
        if let Some(session) =
            existing.take_if(|session| loaded.is_err() || !claim.may_take_over(session.handle()))
        {
            self.release_offline(lock, session, now);
            return Err(loaded.map_or_else(AcquireError::Unreadable, |()| AcquireError::NotOwner));
        }
        let (mut session, start) = match self.resume_or_create(claim, existing, now) {
            Ok(acquired) => acquired,
            Err(full) => {
                self.registry.remove_entry(lock);
                return Err(AcquireError::Full(full));
            }
        };
        claim.initialize(&mut session, start, self, now);
        self.registry
            .set_handle(&lock, session.handle().clone(), now);
        self.apply_settings(&mut session, now);
        let guard = SessionGuard {
            manager: self.clone(),
            owned: Some((lock, session)),
        };
        Ok((guard, start))
    }

    /// Checks that a new session fits in memory and, if it is persistent, in the store.
    pub fn check_capacity(
        &self,
        client_id: &ClientId,
        is_persistent: bool,
    ) -> Result<(), QuotaError> {
        QuotaError::check_memory(&self.state_memory, get_session_cost(client_id))?;
        match self
            .storage()
            .is_some_and(|storage| is_persistent && storage.is_full())
        {
            true => Err(QuotaError::Store),
            false => Ok(()),
        }
    }

    /// Creates a session with an attached flow. A persistent one is kept in the store, if any.
    pub fn create_session(
        &self,
        client_id: ClientId,
        kind: SessionKind,
        policy: Policy,
        is_persistent: bool,
        now: Instant,
    ) -> Box<Session> {
        let mut flow = self.create_flow(policy);
        flow.attach(policy, is_persistent);
        let storage = self.storage().filter(|_| is_persistent);
        Session::new(
            SessionHandle::new(client_id, kind, flow),
            &self.state_memory,
            storage,
            now,
        )
    }

    fn create_flow(&self, policy: Policy) -> Flow {
        Flow::new(policy, &self.memory, self.router.stats())
    }

    fn resume_or_create(
        &self,
        claim: &impl SessionClaim,
        existing: Option<Box<Session>>,
        now: Instant,
    ) -> Result<(Box<Session>, SessionStart), SessionFull> {
        let mut start = SessionStart::Created;
        if let Some(mut session) = existing {
            if claim.try_resume(&mut session, self, now) {
                return Ok((session, SessionStart::Resumed));
            }
            let handle = session.handle().clone();
            self.end_session(session, now); // [MQTT-3.1.2-6]
            handle.log_offline_end();
            start = SessionStart::Replaced;
        }
        Ok((claim.create_session(self, now)?, start))
    }

    /// Releases a session that has no connection to log its end.
    fn release_offline(&self, lock: ClientIdLock, session: Box<Session>, now: Instant) {
        let handle = session.handle().clone();
        if !self.release_session(lock, session, now) {
            handle.log_offline_end();
        }
    }

    /// Unlocks the client id, and stores the session as offline or ends it. Returns whether it
    /// still exists.
    fn release_session(&self, lock: ClientIdLock, mut session: Box<Session>, now: Instant) -> bool {
        // A reload may have missed the session, and even one that ends publishes its will.
        self.apply_settings(&mut session, now);
        let is_kept = session.run_timers(&self.router, now);
        if is_kept {
            session.unload_inflight(&self.memory);
            self.registry.store_offline(lock, session, now);
        } else {
            self.end_session(session, now);
            self.registry.remove_entry(lock);
        }
        is_kept
    }

    fn end_session(&self, session: Box<Session>, now: Instant) {
        let has_expired = session.expiry().is_persistent() && session.has_expired(now);
        self.router
            .stats()
            .add(Count::SessionsExpired, has_expired.into());
        let handle = session.handle().clone();
        session.end(&self.router, now);
        drop(self.pending_commands.take(handle.id()));
        self.ended.record_if_abnormal(handle);
    }

    // Subscriptions and settings

    /// Adds or replaces a subscription of `session`.
    pub fn subscribe(
        &self,
        session: &mut Session,
        filter: &TopicFilter,
        options: SubscriptionOptions,
        now: Instant,
    ) {
        let create_handle = || self.create_group_handle(filter);
        let is_replaying =
            session.add_subscription(filter, options, create_handle, &self.router, now);
        session.save_subscription(filter, is_replaying);
    }

    /// Rules match a group's whole filter as the client id.
    fn create_group_handle(&self, filter: &TopicFilter) -> SessionHandle {
        let name = ClientId::from(filter.as_str());
        let flow = self.create_flow(self.settings.load().get_group_policy(&name));
        SessionHandle::new(name, SessionKind::SharedGroup, flow)
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    /// Applies `settings` to new sessions. [`update_all`](Self::update_all) applies them to the rest.
    pub fn set_settings(&self, settings: Settings) {
        self.registry.set_limit(settings.limits.max_sessions);
        self.settings.store(Arc::new(settings));
    }

    pub fn apply_settings(&self, session: &mut Session, now: Instant) {
        session.apply_settings(&self.settings.load(), &self.router, now);
    }

    /// Returns once every session and group has the current settings. Calls may overlap.
    pub async fn update_all(&self) {
        let now = clock::now();
        self.router.for_each_group(|group| {
            group.set_policy(
                self.settings
                    .load()
                    .get_group_policy(group.handle().client_id()),
                now,
            );
        });
        let mut handles = Vec::new();
        self.registry
            .for_each(|handle| handles.push(handle.clone()));
        let update = |handle: Arc<SessionHandle>| async move {
            self.send_command(&handle, SessionCommand::ApplySettings)
                .await;
            coop::consume_budget().await;
        };
        stream::iter(handles)
            .for_each_concurrent(MAX_CONCURRENT_UPDATES, update)
            .await;
    }

    // Access from other tasks

    /// Runs a command on the session of `handle`. Returns `None` if the session has ended.
    ///
    /// The sender wakes the session's connection, and waits for the session's lock. Either the
    /// connection runs the command, or the sender gets the lock and runs it, or the session ends.
    pub async fn send_command<T>(
        &self,
        handle: &SessionHandle,
        command: fn(oneshot::Sender<T>) -> SessionCommand,
    ) -> Option<T> {
        let (sender, mut result) = oneshot::channel();
        self.pending_commands.push(handle.id(), command(sender));
        handle.notify_commands();
        let process = |session: &mut Session, now| self.process_commands(session, now);
        if handle.has_ended() {
            // A new session may hold the lock, so the wait needs a timeout.
            self.run_on_offline_session(handle, process).await;
        } else {
            tokio::select! {
                biased;
                result = &mut result => return result.ok(),
                lock = self.registry.lock_offline(handle) => self.run_locked(lock, process),
            }
        }
        if result.is_empty() {
            // The session has ended, so the command is dropped unless its owner is running it.
            drop(self.pending_commands.take(handle.id()));
        }
        result.await.ok()
    }

    /// Runs the commands that are queued for `session`. Only its owner calls this.
    pub fn process_commands(&self, session: &mut Session, now: Instant) {
        for command in self.pending_commands.take(session.handle().id()) {
            command.execute(session, &self.router, now);
        }
    }

    /// Runs the expired timers of the offline session of `handle`, and ends it if its flow has
    /// ended. Waits briefly for a closing connection to release the session.
    pub async fn run_timers(&self, handle: &SessionHandle) {
        self.run_on_offline_session(handle, |_, _| {}).await;
    }

    /// Runs `work` and then the expired timers. Does nothing if the session is gone or online.
    pub async fn run_on_offline_session(
        &self,
        handle: &SessionHandle,
        work: impl FnOnce(&mut Session, Instant),
    ) {
        self.run_locked(self.try_lock_offline(handle).await, work);
    }

    /// Loads the messages in flight. Does nothing if the session is gone or online.
    pub async fn load_offline_inflight(
        &self,
        handle: &SessionHandle,
    ) -> Result<(), UnreadableInflight> {
        if let Some(mut lock) = self.try_lock_offline(handle).await
            && let Some(session) = lock.offline_session()
        {
            session.load_inflight().await?;
        }
        Ok(())
    }

    /// Delays the release of an offline session, until the returned lock is dropped.
    pub async fn try_lock_offline(&self, handle: &SessionHandle) -> Option<ClientIdLock> {
        timeout(SESSION_LOCK_TIMEOUT, self.registry.lock_offline(handle))
            .await
            .ok()?
    }

    fn run_locked(&self, lock: Option<ClientIdLock>, work: impl FnOnce(&mut Session, Instant)) {
        if let Some(mut lock) = lock
            && let Some(mut session) = self.registry.take_session(&mut lock)
        {
            let now = clock::now();
            work(&mut session, now);
            self.release_offline(lock, session, now);
        }
    }

    // Recovery

    /// Restores the stored groups, sessions and wills, even beyond `limits.max_sessions`.
    pub fn restore(&self, storage: &Arc<dyn Storage>, recovered: RecoveredState, now: Instant) {
        let mut wills: BTreeMap<_, _> = (recovered.wills.into_iter())
            .map(|(key, record)| (key, Will::restore(record, storage.clone(), key)))
            .collect();
        let (stored_groups, stored_sessions): (Vec<_>, Vec<_>) = (recovered.sessions.into_iter())
            .partition(|stored| stored.record.kind == SessionKind::SharedGroup);
        let mut groups = BTreeMap::new();
        for stored in stored_groups {
            if let Ok(filter) =
                TopicFilter::parse(stored.record.client.as_str().as_bytes(), usize::MAX)
            {
                let consumer = DurableConsumer::restore(
                    self.restore_handle(storage, &stored, now),
                    storage,
                    &stored,
                );
                groups.insert(
                    stored.key,
                    (
                        self.router.restore_group(filter, consumer),
                        stored.inflight.sent,
                    ),
                );
            }
        }

        // All sessions are subscribed before any will is published or any session expires.
        let mut sessions = Vec::new();
        for stored in stored_sessions {
            let (will, disconnected_at) =
                (wills.remove(&stored.key), stored.record.disconnected_at);
            let mut session = Session::new(
                self.restore_handle(storage, &stored, now),
                &self.state_memory,
                None,
                now,
            );
            let find_delivery = |key| {
                groups
                    .get(&key)
                    .map(|(group, _)| SharedDelivery::new(group.clone(), None))
            };
            for (filter, options) in session.restore(stored, will, storage, find_delivery, now) {
                session.add_subscription(
                    &filter,
                    options,
                    || self.create_group_handle(&filter),
                    &self.router,
                    now,
                );
            }
            session.disconnect(disconnected_at.unwrap_or(now), now);
            // The wills that are published below must find every suspension and ACL in force.
            self.apply_settings(&mut session, now);
            if session.handle().policy().strategy.is_lossy() {
                session.handle().fetch_page(|_| {}); // A lossy strategy needs its queue in memory.
            }
            sessions.push(session);
        }
        for (group, unacked) in groups.into_values() {
            self.router.finish_group_restore(&group, unacked, now);
        }
        for session in sessions {
            self.release_offline(
                self.registry.insert_restored(session.handle()),
                session,
                now,
            );
        }
        // The remaining wills belong to sessions that ended with their connections.
        for will in wills.into_values() {
            let (client_id, identity) = will.owner();
            let permissions =
                self.settings
                    .load()
                    .get_permissions(client_id, SessionKind::Client, identity);
            will.publish(None, permissions.as_deref(), &self.router, now);
        }
        self.router.schedule_expiry_scan();
    }

    fn restore_handle(
        &self,
        storage: &Arc<dyn Storage>,
        stored: &StoredSession,
        now: Instant,
    ) -> SessionHandle {
        let record = &stored.record;
        let policy = (self.settings.load()).get_policy(
            &record.client,
            record.kind,
            &record.identity,
            record.strategy,
        );
        let mut flow = self.create_flow(policy);
        flow.restore(storage.clone(), stored.key, &stored.backlog, now);
        let handle = SessionHandle::new(record.client.clone(), record.kind, flow);
        handle.set_identity(record.identity.clone());
        handle
    }
}
