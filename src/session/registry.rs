//! All sessions by client id, with one lock for each id.
//!
//! The lock is fair, and each waiter evicts the holder before it [MQTT-3.1.4-2]. An old connection
//! therefore publishes its will and unlocks before its successor starts. A holder has a successor
//! if the entry's epoch differs from its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use dashmap::{DashMap, Entry};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::state::Session;
use super::timers::TimerQueue;
use crate::flow::{Eviction, SessionHandle};
use crate::mqtt::codec::ClientId;

pub struct Registry {
    entries: DashMap<ClientId, SessionEntry, ahash::RandomState>,
    /// `entries.len()`, without locking every shard.
    len: AtomicUsize,
    max_sessions: AtomicUsize,
    timers: Arc<TimerQueue>,
}

/// The session while it is offline, with the epoch of its last owner.
type OfflineSlot = Option<(u64, Box<Session>)>;

#[derive(Default)]
struct SessionEntry {
    epoch: u64,
    slot: Arc<Mutex<OfflineSlot>>,
    handle: Option<Arc<SessionHandle>>,
}

/// Exclusive access to a client id, until its session is stored offline or its entry is removed.
pub struct ClientIdLock {
    client: ClientId,
    epoch: u64,
    slot: OwnedMutexGuard<OfflineSlot>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockError {
    SessionLimit(usize),
    NotOwner,
}

impl ClientIdLock {
    pub fn offline_session(&mut self) -> Option<&mut Session> {
        self.slot.as_mut().map(|(_, session)| &mut **session)
    }
}

impl Registry {
    pub fn new(max_sessions: usize) -> Self {
        Self {
            entries: DashMap::default(),
            len: AtomicUsize::new(0),
            max_sessions: max_sessions.into(),
            timers: Arc::default(),
        }
    }

    pub fn set_limit(&self, max_sessions: usize) {
        self.max_sessions.store(max_sessions, Relaxed);
    }

    /// Evicts the holder of `client`, if `may_take_over` allows that, and waits for the lock.
    pub async fn lock_client_id(
        &self,
        client: ClientId,
        may_take_over: impl FnOnce(&SessionHandle) -> bool,
        now: Instant,
    ) -> Result<ClientIdLock, LockError> {
        let (client, epoch, slot) = {
            let mut entry = match self.entries.entry(client) {
                Entry::Occupied(entry) => {
                    let holder = entry.get().handle.as_ref();
                    if !holder.is_none_or(|holder| may_take_over(holder)) {
                        return Err(LockError::NotOwner);
                    }
                    entry.into_ref()
                }
                Entry::Vacant(entry) => {
                    let max = self.max_sessions.load(Relaxed);
                    self.len
                        .try_update(Relaxed, Relaxed, |len| (len < max).then_some(len + 1))
                        .or(Err(LockError::SessionLimit(max)))?;
                    entry.insert(SessionEntry::default())
                }
            };
            entry.epoch += 1;
            entry.evict(now);
            (entry.key().clone(), entry.epoch, entry.slot.clone())
        };
        Ok(ClientIdLock {
            client,
            epoch,
            slot: slot.lock_owned().await,
        })
    }

    /// Registers a session from the store, regardless of `max_sessions`.
    pub fn insert_restored(&self, handle: &Arc<SessionHandle>) -> ClientIdLock {
        let client = handle.client_id().clone();
        let slot = Arc::<Mutex<OfflineSlot>>::default();
        let entry = SessionEntry {
            epoch: 0,
            slot: slot.clone(),
            handle: Some(handle.clone()),
        };
        self.entries.insert(client.clone(), entry);
        self.len.fetch_add(1, Relaxed);
        let slot = slot.try_lock_owned().expect("the lock is not shared yet");
        ClientIdLock {
            client,
            epoch: 0,
            slot,
        }
    }

    /// Waits for the lock without evicting its holder. Returns `None` if the session of `handle`
    /// has ended by then.
    pub async fn lock_offline(&self, handle: &SessionHandle) -> Option<ClientIdLock> {
        let client = handle.client_id().clone();
        let slot = self.entries.get(&client)?.slot.clone();
        let slot = slot.lock_owned().await;
        let &(epoch, ref session) = slot.as_ref()?;
        let is_same = session.handle().id() == handle.id();
        is_same.then_some(ClientIdLock {
            client,
            epoch,
            slot,
        })
    }

    /// Takes the offline session out of `lock`, and cancels its timers.
    pub fn take_session(&self, lock: &mut ClientIdLock) -> Option<Box<Session>> {
        let (_, session) = lock.slot.take()?;
        session.handle().set_cleanup_waker(None);
        if let Some(deadline) = session.deadline() {
            self.timers.cancel(deadline, session.handle());
        }
        Some(session)
    }

    pub fn timers(&self) -> &TimerQueue {
        &self.timers
    }

    /// Registers `handle` as the handle through which the holder of `lock` is evicted.
    pub fn set_handle(&self, lock: &ClientIdLock, handle: Arc<SessionHandle>, now: Instant) {
        if let Some(mut entry) = self.entries.get_mut(&lock.client) {
            entry.handle = Some(handle);
            if entry.epoch != lock.epoch {
                entry.evict(now);
            }
        }
    }

    /// Stores `session` and unlocks its client id. A timer fires at the session's next deadline,
    /// or when its flow overflows.
    pub fn store_offline(&self, mut lock: ClientIdLock, session: Box<Session>, now: Instant) {
        let handle = session.handle();
        handle.set_cleanup_waker(Some(self.timers.create_waker(now, handle)));
        let has_ended = handle.has_ended();
        if let Some(at) = has_ended.then_some(now).or(session.deadline()) {
            self.timers.set(at, handle.clone());
        }
        *lock.slot = Some((lock.epoch, session));
    }

    /// Unlocks a client id that has no session, and removes its entry unless there is a waiter.
    pub fn remove_entry(&self, lock: ClientIdLock) {
        if self
            .entries
            .remove_if(&lock.client, |_, entry| entry.epoch == lock.epoch)
            .is_some()
        {
            self.len.fetch_sub(1, Relaxed);
        }
    }

    pub fn get(&self, client: &ClientId) -> Option<Arc<SessionHandle>> {
        self.entries.get(client)?.handle.clone()
    }

    /// Calls `visit` for each session, which must not use the registry.
    pub fn for_each(&self, mut visit: impl FnMut(&Arc<SessionHandle>)) {
        self.entries
            .iter()
            .for_each(|entry| entry.handle.iter().for_each(&mut visit));
    }
}

impl SessionEntry {
    fn evict(&self, now: Instant) {
        if let Some(handle) = &self.handle {
            handle.evict(Eviction::TakenOver, now);
        }
    }
}
