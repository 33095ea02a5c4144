//! One broker with its background tasks. Everything here runs on the broker's own runtime.

use std::net::SocketAddr;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::task::JoinSet;
use tracing::{error, info};

use super::error::Error;
use super::{listeners, reaper, recovery, shutdown, timers};
use crate::admin::service::{AdminService, FileFingerprints};
use crate::admin::{self, Token};
use crate::auth::AuthenticatorChain;
use crate::broker::Broker;
use crate::config::{Bind, Config, FileError, Source};
use crate::connector::bridge::{self, Bridges};
use crate::settings::Settings;
use crate::storage::Store;
use crate::transport::tls::Acceptor;
use crate::transport::{Lifecycle, Listener, Phase};

/// Reads every password, ACL, token and certificate file that `config` names, without starting a
/// broker. This blocks.
pub fn check_files(config: &Config) -> Result<(), FileError> {
    for tls in config.listeners.iter().flat_map(|listener| &listener.tls) {
        Acceptor::load(tls)?;
    }
    if let Some(admin) = &config.admin {
        admin.tls.as_ref().map(Acceptor::load).transpose()?;
        Token::load_configured(admin)?;
    }
    bridge::check(config)?;
    Settings::load(config.clone()).map(drop)
}

/// A broker that accepts connections. Dropping it closes the store, and blocks for that.
pub(super) struct Instance {
    pub broker: Arc<Broker>,
    pub admin_service: Arc<AdminService>,
    pub lifecycle: Arc<Lifecycle>,
    pub addresses: Vec<Bind>,
    pub admin_address: Option<SocketAddr>,
    tasks: JoinSet<()>,
}

impl Instance {
    /// Binds the listeners, recovers the stored state and starts the tasks. A reload reads
    /// `source`. This blocks its thread while it reads files and the store.
    pub async fn start(
        config: Config,
        source: Source,
        authenticators: AuthenticatorChain,
    ) -> Result<Self, Error> {
        let listeners = listeners::bind_all(&config.listeners)?;
        let admin_listener = listeners::bind_admin(config.admin.as_ref()).await?;
        info!(
            version = env!("CARGO_PKG_VERSION"),
            threads = config.runtime.threads,
            open_files = getrlimit(Resource::Nofile).current,
            "starting"
        );
        let acceptors: Vec<_> = (listeners.iter().filter_map(Listener::tls))
            .chain(admin_listener.iter().filter_map(admin::Listener::tls))
            .cloned()
            .collect();
        let tls_files = acceptors.iter().flat_map(Acceptor::files);
        let fingerprints =
            FileFingerprints::read(tls_files.chain(config.auth.iter_files().map(Into::into)));
        bridge::check(&config)?;
        let mut broker = recovery::open(Settings::load(config)?)?;
        broker.authenticators = authenticators;
        let (broker, lifecycle) = (Arc::new(broker), Lifecycle::new());
        let bridges = Bridges::new(broker.clone(), lifecycle.clone());
        let service = AdminService::new(broker.clone(), bridges, source, acceptors);
        let mut instance = Self {
            broker: broker.clone(),
            admin_service: service.clone(),
            lifecycle: lifecycle.clone(),
            addresses: listeners.iter().map(Listener::address).cloned().collect(),
            admin_address: admin_listener.as_ref().map(admin::Listener::address),
            tasks: JoinSet::new(),
        };
        let token = Token::load_or_generate(&broker.settings().config)?;

        instance.spawn_task("memory cap", reaper::enforce_memory_limit(broker.clone()));
        instance.spawn_task("session timer", timers::run_session_timers(broker.clone()));
        instance.spawn_task("retained save", timers::save_retained(broker.clone()));
        instance.spawn_task("flow sweep", timers::sweep_flows(broker.clone()));
        if let Some(store) = broker.store.clone() {
            instance.spawn_task("store", async move { store.wait_for_writer_exit().await });
        }
        service.start_bridges().await;
        instance.spawn_task("file watch", service.clone().watch_files(fingerprints));
        instance.spawn_task("$SYS", service.clone().publish_sys_topics());
        for listener in listeners {
            info!(address = %listener.address(), kind = listener.kind(), "listening");
            let accept = listener.run_accept_loop(broker.clone(), lifecycle.clone());
            instance.spawn_task("accept", accept);
        }
        if let Some(listener) = admin_listener {
            instance.spawn_task("admin", listener.serve(service, token.as_ref()));
        }
        Ok(instance)
    }

    /// Serves until `shutdown_signal` completes or a task fails, and then shuts down gracefully.
    pub async fn run(&mut self, shutdown_signal: impl Future<Output = ()>) -> Result<(), Error> {
        let broker = &self.broker;
        let result = tokio::select! {
            () = shutdown_signal => Ok(()),
            failure = broker.supervisor.wait_for_failure() => {
                error!(task = failure.task, "task failed");
                Err(failure.into())
            }
        };
        self.tasks.shutdown().await;
        shutdown::drain_connections(broker, &self.lifecycle).await;
        broker.store.as_ref().map_or(Ok(()), Store::close)?;
        shutdown::log_remaining_messages(broker);
        result
    }

    /// Spawns a task that must run for as long as the broker serves, so that its end is a failure.
    fn spawn_task(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let broker = self.broker.clone();
        self.tasks.spawn(async move {
            broker.supervisor.catch_panic(name, task).await;
            broker.supervisor.report_failure(name);
        });
    }
}

/// This has an effect only after a failed start or a panic.
impl Drop for Instance {
    fn drop(&mut self) {
        self.lifecycle.set_phase(Phase::Closing);
        let _ = self.broker.store.as_ref().map(Store::close);
    }
}
