//! The task of one bridge, which connects, serves the connection, and reconnects with a backoff.

use std::future::pending;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{info, warn};

use super::negotiate::{Connected, Credentials, RemoteConnector};
use super::parameters;
use super::session::{BridgeClaim, replay_retained, update_subscriptions};
use crate::broker::Broker;
use crate::config::{Bridge, FileError};
use crate::flow::{DisconnectInfo, Eviction, SessionHandle};
use crate::mqtt::codec::Output;
use crate::protocol::{CloseReason, Connection, RemoteSessionState};
use crate::session::{SessionGuard, SessionStart};
use crate::telemetry::stats::DisconnectReason;
use crate::transport::{ConnectError, Lifecycle, ShutdownGuard};

const INITIAL_BACKOFF: Duration = Duration::from_millis(200);

/// After a connection that has lasted this long, the backoff is reset.
const STABLE_CONNECTION_TIME: Duration = Duration::from_secs(2);

/// The same failure is logged again after this long.
const ERROR_LOG_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum BridgeError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Dial(#[from] ConnectError),
    #[error(transparent)]
    Session(#[from] CloseReason),
}

pub struct BridgeTask {
    broker: Arc<Broker>,
    config: Arc<Bridge>,
    remote_state: Arc<Mutex<RemoteSessionState>>,
    last_error: Option<(String, Instant)>,
}

impl BridgeTask {
    pub fn new(
        broker: Arc<Broker>,
        config: Bridge,
        remote_state: Arc<Mutex<RemoteSessionState>>,
    ) -> Self {
        Self {
            broker,
            config: Arc::new(config),
            remote_state,
            last_error: None,
        }
    }

    /// Creates the session if it is missing, so that messages are queued for the bridge.
    pub async fn prepare(&self) -> Result<Arc<SessionHandle>, BridgeError> {
        Ok(self.acquire_session().await?.handle().clone())
    }

    /// Runs until the broker stops, or the sender of `stop` is dropped.
    pub async fn run(mut self, lifecycle: Arc<Lifecycle>, stop: oneshot::Receiver<()>) {
        let backoff_builder = ExponentialBuilder::new()
            .with_min_delay(INITIAL_BACKOFF.min(self.config.max_backoff))
            .with_max_delay(self.config.max_backoff)
            .without_max_times();
        let (stop, mut backoff) = (stop.map(drop).shared(), backoff_builder.build());
        let mut delay = Duration::ZERO;
        loop {
            let (mut shutdown_guard, prepared) =
                (lifecycle.create_shutdown_guard(), self.prepare().await);
            let attempt = async {
                sleep(delay).await;
                self.connect(&*prepared?).await
            };
            let connected = tokio::select! {
                biased;
                () = shutdown_guard.wait_for_shutdown() => return,
                () = stop.clone() => return,
                connected = attempt => connected,
            };
            let started_at = Instant::now();
            let outcome = match connected {
                Ok(connected) => self.serve(connected, shutdown_guard, stop.clone()).await,
                Err(error) => Err(error),
            };
            let skips_backoff = take(&mut self.remote_state.lock().skips_backoff);
            match outcome {
                Ok(()) if skips_backoff || started_at.elapsed() >= STABLE_CONNECTION_TIME => {
                    backoff = backoff_builder.build()
                }
                Ok(()) => {}
                Err(error) => self.report_error(&error, started_at),
            }
            // The jitter keeps the bridges of one remote from reconnecting at the same time.
            // That of `backon` would exceed `max_backoff`.
            delay = backoff
                .next()
                .unwrap_or(self.config.max_backoff)
                .mul_f64(rand::random_range(0.5..=1.0));
        }
    }

    async fn acquire_session(&self) -> Result<SessionGuard, CloseReason> {
        let manager = &self.broker.sessions;
        let (mut session, start) = manager
            .acquire_session(&mut BridgeClaim(&self.config))
            .await?;
        update_subscriptions(&mut session, manager, &self.config, Instant::now());
        if start != SessionStart::Resumed {
            let remote_state = &mut *self.remote_state.lock();
            remote_state.is_never_connected = true;
            remote_state.may_have_orphaned_ids = self.config.client_id.is_some();
        }
        Ok(session)
    }

    async fn connect(&self, handle: &SessionHandle) -> Result<Connected, BridgeError> {
        let config = self.config.clone();
        let credentials = spawn_blocking(move || Credentials::load(&config)).await;
        let generated_id = handle.identity().username.unwrap_or_default();
        let connector = RemoteConnector {
            broker: &self.broker,
            config: &self.config,
            credentials: credentials.or(Err(CloseReason::Shutdown))??,
            client_id: self.config.client_id.as_deref().unwrap_or(&generated_id),
            remote_state: &self.remote_state,
        };
        Ok(connector.connect().await?)
    }

    async fn serve(
        &mut self,
        connected: Connected,
        shutdown_guard: ShutdownGuard,
        stop: impl Future<Output = ()>,
    ) -> Result<(), BridgeError> {
        let (mut session, now) = (self.acquire_session().await?, Instant::now());
        let (broker, config, handle) = (&self.broker, &*self.config, session.handle().clone());
        // This precedes the replay, which skips topics whose newer values follow as live messages.
        session.connect_bridge(now);
        let is_resumed = !self.remote_state.lock().is_session_lost;
        let is_never_connected = take(&mut self.remote_state.lock().is_never_connected);
        let is_prefix_changed = take(&mut self.remote_state.lock().is_prefix_changed);
        if !is_never_connected && !is_resumed {
            warn!(
                bridge = config.name,
                "the remote has no session for the bridge; any messages that it kept in one are lost"
            );
        }
        if !is_never_connected && (is_prefix_changed || !is_resumed) {
            replay_retained(&mut session, &broker.sessions, config, now);
        }
        let (bridge, address, mqtt) = (
            &config.name,
            &config.address,
            connected.variant.version().name(),
        );
        let waiting = handle.queued_messages();
        info!(bridge, %address, mqtt, session_present = is_resumed, waiting, "bridge connected");
        self.last_error = None;

        let (parameters, refusal) = parameters::negotiate_parameters(
            config,
            &connected,
            &broker.settings().limits,
            self.remote_state.clone(),
        );
        if let Some(reason) = refusal {
            handle.set_last_disconnect(DisconnectInfo::new(
                DisconnectReason::Protocol,
                reason,
                false,
                now,
            ));
        }
        let mut output = Box::<Output>::default();
        let protocol = Connection::open_bridge(broker, session, parameters, &mut output, now);
        let evict_on_stop = pin!(async {
            stop.await;
            handle.evict(Eviction::Reconfigured, Instant::now());
            pending::<()>().await;
        });
        tokio::select! {
            () = connected.connection.serve(protocol, output, shutdown_guard) => Ok(()),
            () = evict_on_stop => Ok(()),
        }
    }

    fn report_error(&mut self, error: &BridgeError, now: Instant) {
        let (reason, config) = (error.to_string(), &self.config);
        let handle = self
            .broker
            .sessions
            .get(&config.session_id().as_str().into());
        let should_log =
            |(last, at): &(String, Instant)| *last != reason || *at + ERROR_LOG_INTERVAL <= now;
        if self.last_error.as_ref().is_none_or(should_log) {
            let waiting = (handle.as_ref()).map(|handle| handle.queued_messages());
            warn!(bridge = config.name, address = %config.address, reason, waiting, "bridge cannot connect");
            self.last_error = Some((reason.clone(), now));
        }
        if let Some(handle) = handle {
            handle.set_last_disconnect(DisconnectInfo::new(
                DisconnectReason::Network,
                reason,
                false,
                now,
            ));
        }
    }
}
