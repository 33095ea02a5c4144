//! The handshake of an accepted socket: transport layers, CONNECT, authentication and CONNACK.
//!
//! Until it is authenticated, a connection holds a [`HandshakePermit`]. Revoking the permit cancels
//! the current step.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::OptionFuture;
use tracing::{debug, info, warn};

use super::connection::ConnectionDriver;
use super::error::HandshakeError;
use super::health_probe;
use super::layers;
use super::lifecycle::{Lifecycle, ShutdownGuard};
use super::login;
use super::pending::{ByteCounter, HandshakePermit, PENDING_LIMIT_EXCEEDED};
use super::reader::Reader;
use super::stream::Stream;
use super::writer;
use crate::auth::Origin;
use crate::broker::Broker;
use crate::mqtt::codec::{ClientId, Connect, EncoderConfig, Output, Version};
use crate::mqtt::message::QuotaError;
use crate::protocol::{AuthenticatedConnect, CloseReason, ConnectRequest, Connection};
use crate::session::SessionFull;
use crate::telemetry::stats::{Count, Labelled};
use crate::transport::tls::Acceptor;

pub struct Incoming {
    origin: Origin,
    broker: Arc<Broker>,
    lifecycle: Arc<Lifecycle>,
    shutdown_guard: ShutdownGuard,
    permit: HandshakePermit,
}

/// The state of the MQTT handshake on an established transport.
struct Handshake {
    stream: Stream,
    reader: Reader,
    client: Option<ClientId>,
    /// The unverified user name from CONNECT, for logging.
    user: Option<Box<str>>,
    /// The encoding for CONNACK. It is MQTT 3.1.1 until the client's version is known.
    encoder_config: EncoderConfig,
}

impl Incoming {
    pub fn new(origin: Origin, broker: Arc<Broker>, lifecycle: Arc<Lifecycle>) -> Self {
        broker.stats.add(Count::Sockets, 1);
        let limits = &broker.settings().config.limits;
        Self {
            permit: lifecycle
                .pending_connections()
                .acquire_permit(limits, &broker.handshake_memory),
            shutdown_guard: lifecycle.create_shutdown_guard(),
            origin,
            broker,
            lifecycle,
        }
    }

    /// Runs the handshake. On failure, logs the reason, sends a CONNACK if one applies, and returns
    /// `None`.
    pub async fn handshake(
        mut self,
        socket: Stream,
        tls: Option<Acceptor>,
    ) -> Option<Box<ConnectionDriver>> {
        let stream = self.accept_layers(socket, tls.as_ref()).await;
        let mut handshake = Handshake {
            stream: stream
                .map_err(|error| record_refusal(&self.broker, &self.origin, None, error))
                .ok()?,
            reader: Reader::default(),
            client: None,
            user: None,
            encoder_config: Version::V3_1_1.into(),
        };
        let mut output = Box::<Output>::default();
        let (reason, permit) = match self.log_in(&mut handshake).await {
            Ok(connect) => {
                drop(self.permit);
                let open = Connection::accept(&self.broker, connect, &mut output);
                match self.broker.supervisor.catch_panic("session", open).await? {
                    Ok(connection) => {
                        let client = handshake.client.as_ref().map(ClientId::for_log);
                        let (peer, mqtt) =
                            (self.origin.peer, handshake.encoder_config.version.name());
                        info!(client, user = connection.user(), %peer, mqtt, "client connected");
                        let Handshake { stream, reader, .. } = handshake;
                        let shutdown_guard = self.shutdown_guard;
                        return Some(ConnectionDriver::new(
                            stream,
                            connection,
                            reader,
                            output,
                            shutdown_guard,
                        ));
                    }
                    Err(reason) => (reason, None),
                }
            }
            Err(reason) => (reason, Some(self.permit)),
        };
        record_refusal(&self.broker, &self.origin, Some(&handshake), reason.into());
        self.shutdown_guard.stop_publishing();
        handshake.refuse(reason, output, permit).await;
        None
    }

    async fn accept_layers(
        &mut self,
        socket: Stream,
        tls: Option<&Acceptor>,
    ) -> Result<Stream, HandshakeError> {
        let byte_counter = self.permit.byte_counter();
        let accept_layers =
            layers::accept_layers(socket, tls, &self.broker, &mut self.origin, byte_counter);
        run_with_permit(&mut self.permit, &mut self.shutdown_guard, accept_layers).await
    }

    async fn log_in(
        &mut self,
        handshake: &mut Handshake,
    ) -> Result<AuthenticatedConnect, CloseReason> {
        let connect = handshake.read_connect(&self.broker, self.permit.byte_counter());
        let request = run_with_permit(&mut self.permit, &mut self.shutdown_guard, connect).await?;
        handshake.user = request.username().map(Box::from);
        let login = login::log_in(&self.broker, request, self.origin.clone());
        let authenticated =
            match run_with_permit(&mut self.permit, &mut self.shutdown_guard, login).await {
                Err(CloseReason::ConnectTimeout(_) | PENDING_LIMIT_EXCEEDED) => {
                    Err(CloseReason::LoginTimeout)
                }
                other => other,
            }?;
        self.admit(ConnectionDriver::cost(&handshake.stream))?;
        Ok(authenticated)
    }

    /// Counts the connection against `limits.max_connections`. `cost` is its memory in bytes.
    fn admit(&mut self, cost: usize) -> Result<(), CloseReason> {
        let memory = &self.broker.state_memory;
        let max_count = self.broker.settings().config.limits.max_connections;
        // A quarter of the state memory is reserved for connections, so that other state cannot
        // prevent clients from connecting.
        let reserved_count = memory.limit() / 4 / cost;
        let (max_count, refusal) = match QuotaError::check_memory(memory, cost) {
            Err(error) if reserved_count < max_count => {
                (reserved_count, SessionFull::Quota(error).into())
            }
            _ => (max_count, CloseReason::TooManyConnections(max_count)),
        };
        let is_admitted = self.lifecycle.admit(&mut self.shutdown_guard, max_count);
        is_admitted.then_some(()).ok_or(refusal)
    }
}

impl Handshake {
    async fn read_connect(
        &mut self,
        broker: &Broker,
        byte_counter: ByteCounter,
    ) -> Result<ConnectRequest, CloseReason> {
        let settings = broker.settings();
        let limits = &settings.config.limits;
        let Self {
            stream,
            reader,
            client,
            encoder_config,
            ..
        } = self;
        // `None` is a health probe. A listener with layers answers that in `layers::accept_layers`.
        let request = poll_fn(|cx| {
            let read = reader.poll_read(stream, cx, usize::MAX, &broker.handshake_memory);
            if let Some(bytes) = read.bytes {
                if *bytes == *health_probe::REQUEST && health_probe::is_allowed(&**stream) {
                    return Poll::Ready(Ok(None));
                }
                byte_counter.raise_to(bytes.len());
                *encoder_config =
                    Connect::peek_version(&bytes).map_or(*encoder_config, EncoderConfig::from);
                if let Some(frame) = Connect::find_frame(&bytes, limits.max_packet_size)? {
                    let connect = Connect::parse(frame, limits.max_topic_levels)?;
                    *encoder_config = connect.encoder_config;
                    let requested_id = connect.client_id;
                    let request = ConnectRequest::new(connect);
                    *client = match &request {
                        Ok(request) => Some(request.client().clone()),
                        Err(_) => (!requested_id.is_empty()).then(|| requested_id.into()),
                    };
                    let consumed_len = frame.as_bytes().len();
                    reader.return_buffer(bytes, consumed_len);
                    reader.mark_unprocessed();
                    return Poll::Ready(request.map(Some));
                }
                reader.return_buffer(bytes, 0);
            }
            byte_counter.raise_to(reader.memory());
            if read.has_more {
                cx.waker().wake_by_ref();
            }
            reader
                .close_reason()
                .map_or(Poll::Pending, |reason| Poll::Ready(Err(reason)))
        })
        .await?;
        if request.is_none() {
            health_probe::send_response(&mut **stream, broker).await;
        }
        request.ok_or(CloseReason::ClosedByPeer)
    }

    /// Sends the CONNACK for `reason`, if there is one, and lingers until the peer closes, `permit`
    /// is evicted or the linger timeout expires.
    async fn refuse(
        self,
        reason: CloseReason,
        mut output: Box<Output>,
        mut permit: Option<HandshakePermit>,
    ) {
        drop(self.reader);
        reason.refuse(self.encoder_config, &mut output);
        if output.is_empty() {
            return;
        }
        let evicted = OptionFuture::from(permit.as_mut().map(HandshakePermit::wait_evicted));
        tokio::select! {
            biased;
            _ = writer::close(self.stream, &mut output) => {}
            Some(()) = evicted => {}
            () = tokio::time::sleep(writer::LINGER_TIMEOUT) => {}
        }
    }
}

/// Runs `future`, unless `permit` is revoked or shutdown starts first.
async fn run_with_permit<T, E: From<CloseReason>>(
    permit: &mut HandshakePermit,
    shutdown_guard: &mut ShutdownGuard,
    future: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::select! {
        biased;
        result = future => result,
        reason = permit.wait_revoked() => Err(reason.into()),
        () = shutdown_guard.wait_for_shutdown() => Err(CloseReason::Shutdown.into()),
    }
}

fn record_refusal(
    broker: &Broker,
    origin: &Origin,
    handshake: Option<&Handshake>,
    reason: HandshakeError,
) {
    let client = handshake.and_then(|handshake| handshake.client.as_ref().map(ClientId::for_log));
    let (peer, user) = (
        origin.peer,
        handshake.and_then(|handshake| handshake.user.as_deref()),
    );
    if let Some(refusal_reason) = reason.to_refusal_reason() {
        broker.stats.count_refusal(refusal_reason);
        let reason_code = refusal_reason.label();
        warn!(client, user, %peer, reason_code, %reason, "connection refused");
    } else {
        // Health checks open a socket and close it again.
        debug!(client, %peer, %reason, "connection closed before CONNECT");
    }
}
