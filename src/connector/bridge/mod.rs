//! Bridges: persistent sessions whose connections this broker opens.
//!
//! A bridge's session exists from the start, so what is published for it waits in the
//! store like any offline client's messages. One task for each bridge connects that
//! session to the remote, and reconnects it, through the ordinary connection driver.

mod negotiate;
mod parameters;
mod session;
mod task;

use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::negotiate::Credentials;
use self::task::BridgeTask;
use crate::broker::Broker;
use crate::config::{Bridge, Config, FileError};
use crate::protocol::RemoteSessionState;
use crate::transport::Lifecycle;

pub struct Bridges {
    broker: Arc<Broker>,
    lifecycle: Arc<Lifecycle>,
    running: tokio::sync::Mutex<AHashMap<String, RunningBridge>>,
}

struct RunningBridge {
    config: Bridge,
    remote_state: Arc<Mutex<RemoteSessionState>>,
    /// Dropping this stops the task.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// Reads the certificates and passwords of each bridge. This blocks.
pub fn check(config: &Config) -> Result<(), FileError> {
    (config.bridges.iter()).try_for_each(|bridge| Credentials::load(bridge).map(drop))
}

impl Bridges {
    pub fn new(broker: Arc<Broker>, lifecycle: Arc<Lifecycle>) -> Self {
        Self {
            broker,
            lifecycle,
            running: Default::default(),
        }
    }

    /// Starts, restarts and stops bridges to match the settings. One that has not changed
    /// keeps its connection. Each has its subscriptions by the time that this returns.
    pub async fn reconcile(&self) {
        let (mut running, settings) = (self.running.lock().await, self.broker.settings());
        let configured = &settings.config.bridges;
        let mut known = AHashMap::new();
        let outdated: Vec<_> = running
            .extract_if(|_, old| !configured.contains(&old.config))
            .collect();
        for (name, old) in outdated {
            drop(old.stop);
            let _ = old.task.await;
            known.insert(name, (old.config, old.remote_state));
        }
        for config in configured {
            if !running.contains_key(&config.name) {
                let is_same_session = |old: &Bridge| {
                    (&old.address, &old.client_id) == (&config.address, &config.client_id)
                };
                let new_state = |is_never_connected| {
                    Arc::new(Mutex::new(RemoteSessionState::new(
                        config.client_id.is_some(),
                        is_never_connected,
                    )))
                };
                let remote_state = match known.remove(&config.name) {
                    Some((old, remote_state)) if is_same_session(&old) => {
                        remote_state.lock().is_prefix_changed |=
                            parameters::has_prefix_changed(&old, config);
                        remote_state
                    }
                    Some((_, remote_state)) => new_state(remote_state.lock().is_never_connected),
                    None => new_state(false),
                };
                running.insert(config.name.clone(), self.start(config, remote_state).await);
            }
        }
        session::disable_removed_bridges(&self.broker.sessions, &settings.config).await;
    }

    async fn start(
        &self,
        config: &Bridge,
        remote_state: Arc<Mutex<RemoteSessionState>>,
    ) -> RunningBridge {
        let (stop, stopped) = oneshot::channel();
        let task = BridgeTask::new(self.broker.clone(), config.clone(), remote_state.clone());
        let _ = task.prepare().await; // The task tries again, and logs a failure.
        let (broker, run) = (
            self.broker.clone(),
            task.run(self.lifecycle.clone(), stopped),
        );
        RunningBridge {
            config: config.clone(),
            remote_state,
            stop,
            task: tokio::spawn(async move {
                broker.supervisor.catch_panic("bridge", run).await;
            }),
        }
    }
}
