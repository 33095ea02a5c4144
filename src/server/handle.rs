//! [`Server`] and its [`Builder`], and the thread that owns the broker's runtime.
//!
//! Only that thread owns the broker. The handles hold weak references, so that the caller's
//! runtime does not close the store or free the broker's state.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io, thread};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::error::{Error, PublishError, SubscriptionError};
use super::instance::Instance;
use super::message::Message;
use super::publisher::Publisher;
use super::subscription::Subscription;
use crate::admin::service::AdminService;
use crate::auth::{Authenticator, AuthenticatorChain, CustomAuthenticator};
use crate::broker::{Broker, TaskFailure};
use crate::config::{Bind, Config, Source};
use crate::transport::Lifecycle;

/// The stack size of a main thread on Linux.
const STACK_BYTES: usize = 8 * 1024 * 1024;

/// How long shutdown waits for blocking calls, such as a read from an unresponsive file system.
const RUNTIME_SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// The storage path and the exit token of each server that is stopping without a handle.
static DETACHED_SERVERS: Mutex<Vec<(PathBuf, CancellationToken)>> = Mutex::new(Vec::new());

/// Configures and starts a [`Server`].
#[must_use = "a builder does nothing until `start` is awaited"]
pub struct Builder {
    config: Config,
    source: Option<Source>,
    authenticator: Option<CustomAuthenticator>,
}

impl Builder {
    /// Authenticates clients with `authenticator`, before the password file. Anonymous clients are
    /// then refused, unless `allow_anonymous` is set.
    pub fn authenticator(mut self, authenticator: impl Authenticator + 'static) -> Self {
        self.authenticator = Some(CustomAuthenticator::new(authenticator));
        self
    }

    /// Makes a reload read the configuration from `source`. By default, a reload keeps the
    /// configuration and reads only the files that it names.
    pub fn reload_source(mut self, source: Source) -> Self {
        self.source = Some(source);
        self
    }

    /// Starts the broker, and returns once its stored state is recovered and its listeners accept.
    ///
    /// If a dropped [`Server`] with the same `storage.path` is still stopping, this waits for it.
    /// If this future is dropped, the new broker stops.
    pub async fn start(self) -> Result<Server, Error> {
        let storage_path = self.config.storage.path.clone();
        wait_for_detached_servers(&storage_path).await;
        let (stop, exited) = (CancellationToken::new(), CancellationToken::new());
        let (started_sender, started) = oneshot::channel();
        let (result_sender, result) = oneshot::channel();
        let (stop_signal, exit_guard) = (stop.clone(), exited.clone().drop_guard());
        let run_thread = move || {
            let mut instance = None;
            let result = self.run_broker(&mut instance, started_sender, &stop_signal);
            drop(exit_guard);
            let _ = result_sender.send(result);
            // Freeing a large state takes time, for which the caller need not wait.
            drop(instance);
        };
        let builder = thread::Builder::new().name("weirmq".into());
        (builder.stack_size(STACK_BYTES).spawn(run_thread)).map_err(Error::Runtime)?;
        let mut thread = BrokerThread {
            storage_path,
            stop,
            exited,
            result,
        };
        match started.await {
            Ok(shared) => Ok(Server {
                publisher: Publisher::new(shared.broker.clone(), shared.lifecycle.clone()),
                shared,
                thread,
            }),
            Err(_) => thread.join().await.and(Err(Error::Stopped)),
        }
    }

    /// Runs the broker on this thread until `stop` is cancelled, and leaves its state in `slot`.
    fn run_broker(
        self,
        slot: &mut Option<Instance>,
        started: oneshot::Sender<Shared>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let mut config = self.config;
        config.auth.has_custom_authenticator = self.authenticator.is_some();
        let mut source = self.source.unwrap_or_else(|| Source {
            config: Some(Box::new(config.clone())),
            ..Source::default()
        });
        source.overrides.has_custom_authenticator = self.authenticator.is_some();
        let authenticators = AuthenticatorChain::new(self.authenticator);

        let runtime = build_runtime(config.runtime.threads).map_err(Error::Runtime)?;
        let result = runtime.block_on(async {
            let instance = slot.insert(Instance::start(config, source, authenticators).await?);
            let _ = started.send(Shared {
                runtime: Handle::current(),
                broker: Arc::downgrade(&instance.broker),
                admin_service: Arc::downgrade(&instance.admin_service),
                lifecycle: instance.lifecycle.clone(),
                addresses: instance.addresses.clone(),
                admin_address: instance.admin_address,
            });
            instance.run(stop.cancelled()).await
        });
        runtime.shutdown_timeout(RUNTIME_SHUTDOWN_TIMEOUT);
        result
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Builder").field("config", &self.config)).finish_non_exhaustive()
    }
}

/// The handle of a running broker.
///
/// The broker has its own Tokio runtime, with `runtime.threads` threads. Dropping the handle
/// starts the same shutdown as [`shutdown`](Self::shutdown), without waiting for it: every task
/// ends, the listeners close, and the store is unlocked.
#[must_use = "dropping a `Server` stops the broker"]
pub struct Server {
    shared: Shared,
    publisher: Publisher,
    thread: BrokerThread,
}

/// What a started broker shares with its handle.
struct Shared {
    runtime: Handle,
    broker: Weak<Broker>,
    admin_service: Weak<AdminService>,
    lifecycle: Arc<Lifecycle>,
    addresses: Vec<Bind>,
    admin_address: Option<SocketAddr>,
}

impl Server {
    /// Returns a builder for a broker with `config`. If `config` has no listeners, the broker
    /// listens on port 1883 on loopback.
    pub fn builder(config: Config) -> Builder {
        Builder {
            config,
            source: None,
            authenticator: None,
        }
    }

    /// The address of each MQTT listener, in the configured order, with port 0 resolved.
    pub fn addresses(&self) -> &[Bind] {
        &self.shared.addresses
    }

    /// The address of the first MQTT listener that is not a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.addresses().iter().find_map(|address| match address {
            Bind::Tcp(address) => Some(*address),
            Bind::Unix(_) => None,
        })
    }

    /// The address of the admin listener, if `[admin]` is configured.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.shared.admin_address
    }

    /// Publishes `message` through this handle's own publisher. See [`Publisher::publish`].
    pub async fn publish(&self, message: &Message) -> Result<(), PublishError> {
        self.publisher.publish(message).await
    }

    /// Creates a publisher that can be moved to another task.
    pub fn publisher(&self) -> Publisher {
        Publisher::new(self.shared.broker.clone(), self.shared.lifecycle.clone())
    }

    /// Subscribes to the topic filter `filter`, with effect from this call. The ACL does not apply.
    pub fn subscribe(&self, filter: &str) -> Result<Subscription, SubscriptionError> {
        let shared = &self.shared;
        let broker = shared.broker.upgrade().ok_or(SubscriptionError::Stopped)?;
        Subscription::start(broker, &shared.lifecycle, &shared.runtime, filter)
    }

    /// Reloads the configuration and its files, as SIGHUP does for the `weirmq` command. Returns
    /// the changed keys that take effect only after a restart.
    pub async fn reload(&self) -> Result<Vec<&'static str>, Error> {
        let (broker, service) = (
            self.shared.broker.clone(),
            self.shared.admin_service.clone(),
        );
        let stop = self.thread.stop.clone();
        let task = self.shared.runtime.spawn(async move {
            let (broker, service) = (broker.upgrade()?, service.upgrade()?);
            let reload = broker.supervisor.catch_panic("reload", service.reload());
            stop.run_until_cancelled(reload).await?
        });
        Ok(task.await.ok().flatten().ok_or(Error::Stopped)??)
    }

    /// Waits until the broker has stopped by itself, which it does only if one of its tasks fails.
    /// [`shutdown`](Self::shutdown) then returns the error. This is cancel-safe.
    pub async fn wait_for_exit(&self) {
        self.thread.exited.cancelled().await;
    }

    /// Stops the broker, and waits until its tasks have ended and its store is closed.
    ///
    /// Wills are published, and connected clients have up to 5 seconds to receive their queued
    /// messages. Each [`Subscription`] can still be read to its end afterwards.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        self.thread.stop.cancel();
        self.thread.join().await
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Server")
            .field("addresses", &self.addresses()))
        .finish_non_exhaustive()
    }
}

/// Controls the broker's thread. Dropping it stops the broker.
struct BrokerThread {
    storage_path: PathBuf,
    stop: CancellationToken,
    /// Cancelled once every task has ended and the store is closed.
    exited: CancellationToken,
    result: oneshot::Receiver<Result<(), Error>>,
}

impl BrokerThread {
    async fn join(&mut self) -> Result<(), Error> {
        let result = (&mut self.result).await;
        result.unwrap_or(Err(TaskFailure { task: "main" }.into()))
    }
}

impl Drop for BrokerThread {
    fn drop(&mut self) {
        self.stop.cancel();
        let mut detached = DETACHED_SERVERS.lock();
        detached.push((self.storage_path.clone(), self.exited.clone()));
        detached.retain(|(_, exited)| !exited.is_cancelled());
    }
}

async fn wait_for_detached_servers(storage_path: &Path) {
    let detached = DETACHED_SERVERS.lock().clone();
    for (path, exited) in detached {
        if path == storage_path {
            exited.cancelled().await;
        }
    }
}

fn build_runtime(thread_count: usize) -> io::Result<Runtime> {
    if thread_count <= 1 {
        return runtime::Builder::new_current_thread().enable_all().build();
    }
    runtime::Builder::new_multi_thread()
        .worker_threads(thread_count)
        .thread_name("weirmq-worker")
        .enable_all()
        .build()
}
