//! The services that all connections share.

mod supervisor;
mod sys_subscriptions;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::timeout;

pub use self::supervisor::{Supervisor, TaskFailure};
use self::sys_subscriptions::PendingSysSubscriptions;
use crate::auth::{AuthenticatorChain, Login};
use crate::flow::SessionHandle;
use crate::memory::Budget;
use crate::routing::Router;
use crate::routing::retained::RetainedMessages;
use crate::session::SessionManager;
use crate::settings::Settings;
use crate::storage::{Storage, Store};
use crate::telemetry::stats::Stats;

/// Enough for forty concurrent CONNECT packets of the maximum size.
const HANDSHAKE_MEMORY: usize = 16 * 1024 * 1024;

pub struct Broker {
    /// Connected clients whose password has a new hash.
    pending_reauthentications: Mutex<Vec<(Arc<Login>, Arc<SessionHandle>)>>,
    pub pending_sys_subscriptions: PendingSysSubscriptions,
    pub stats: Stats,
    pub supervisor: Supervisor,
    pub authenticators: AuthenticatorChain,
    pub router: Arc<Router>,
    pub sessions: Arc<SessionManager>,
    /// For status, export and closing. Everything else uses [`storage`](Self::storage).
    pub store: Option<Store>,
    /// Messages in transit: flows, partial packets and waiting replies.
    pub memory: Budget,
    /// The buffers of unauthenticated connections, which must not be able to evict a client.
    pub handshake_memory: Budget,
    /// Subscriptions, sessions and retained messages.
    pub state_memory: Budget,
}

impl Broker {
    pub fn new(
        settings: Settings,
        retained: RetainedMessages,
        store: Option<Store>,
        memory: Budget,
        state_memory: Budget,
    ) -> Self {
        let stats = Stats::default();
        let storage = store.as_ref().map(Store::to_storage);
        let router = Arc::new(Router::new(retained, storage.clone(), stats.clone()));
        let sessions = SessionManager::new(
            settings,
            router.clone(),
            storage,
            memory.clone(),
            state_memory.clone(),
        );
        Self {
            router,
            store,
            sessions: Arc::new(sessions),
            memory,
            handshake_memory: Budget::new(HANDSHAKE_MEMORY),
            state_memory,
            pending_reauthentications: Mutex::default(),
            pending_sys_subscriptions: PendingSysSubscriptions::default(),
            stats,
            supervisor: Supervisor::default(),
            authenticators: AuthenticatorChain::default(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.sessions.settings()
    }

    pub fn storage(&self) -> Option<&(dyn Storage + 'static)> {
        self.sessions.storage().map(|storage| &**storage)
    }

    /// Applies `settings` to new connections. [`Self::update_sessions`] applies them to the rest.
    pub fn set_settings(&self, mut settings: Settings) {
        settings.keep_unchanged(&self.settings());
        self.memory.set_limit(settings.limits.max_memory);
        self.state_memory
            .set_limit(settings.limits.max_state_memory);
        self.router.retained().set_limits(&settings.limits);
        self.sessions.set_settings(settings);
    }

    /// Returns once every session is under the current settings. Calls may overlap.
    pub async fn update_sessions(&self) {
        self.sessions.update_all().await;
        self.reauthenticate_pending().await;
    }

    /// Schedules the verification of a connected client's password against its user's new hash.
    pub fn queue_reauthentication(&self, login: Arc<Login>, handle: Arc<SessionHandle>) {
        self.pending_reauthentications.lock().push((login, handle));
    }

    /// Verifies the scheduled logins, and disconnects the clients whose login has become invalid.
    pub async fn reauthenticate_pending(&self) {
        let logins = std::mem::take(&mut *self.pending_reauthentications.lock());
        if logins.is_empty() {
            return;
        }
        let passwords = self.settings().passwords.clone();
        let verify = move || passwords.reauthenticate(&logins, |handle| handle.notify_commands());
        if spawn_blocking(verify)
            .await
            .is_err_and(|error| error.is_panic())
        {
            self.supervisor.report_failure("password check");
        }
    }

    /// Submits the write-behind changes of retained messages, no faster than the store commits.
    pub async fn save_retained(&self) {
        let Some((store, storage)) = self.store.as_ref().zip(self.sessions.storage()) else {
            return;
        };
        let mut has_saved = false;
        for () in self.router.retained().save_dirty() {
            has_saved = true;
            if storage.is_congested() && !store.status().is_failing {
                let _ = timeout(Duration::from_secs(1), storage.flush()).await;
            }
            yield_now().await;
        }
        if has_saved {
            storage.request_commit();
        }
    }
}
