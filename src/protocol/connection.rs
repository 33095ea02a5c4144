//! The state machine of one connection, composed of [`Inbound`], [`CommitBarrier`] and
//! [`KeepAlive`], and of a [`BridgeClient`] if this broker is the client.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use tracing::{info, warn};

use super::auth_state::AuthState;
use super::bridge_client::{BridgeClient, BridgeParameters};
use super::commit_barrier::{CommitBarrier, CommitDependency};
use super::inbound::{Inbound, PeerRole};
use super::keep_alive::KeepAlive;
use super::reason::CloseReason;
use super::request::AuthenticatedConnect;
use super::step::Step;
use crate::auth::{Login, Peer};
use crate::broker::Broker;
use crate::clock;
use crate::config::Limits;
use crate::flow::{ConsumerReadiness, DisconnectInfo, DropReason, Eviction, SessionHandle};
use crate::memory::Block;
use crate::mqtt::codec::{EncoderConfig, Output, ProtocolError, ServerPacket};
use crate::mqtt::message::Recipient;
use crate::session::{DrainOutput, Drained, SendLimits, SentBatch, SessionGuard, SessionStart};
use crate::storage::Storage;
use crate::telemetry::stats::{Count, Labelled};

pub struct Connection {
    broker: Arc<Broker>,
    session: SessionGuard,
    auth_state: AuthState,
    /// The limits that CONNACK announced. A reload does not change them.
    limits: Arc<Limits>,
    encoder: EncoderConfig,
    send_limits: SendLimits,
    inbound: Inbound,
    barrier: CommitBarrier,
    keep_alive: KeepAlive,
    bridge_client: Option<Box<BridgeClient>>,
}

/// What CONNECT and CONNACK have negotiated.
struct ConnectionParameters {
    peer_role: PeerRole,
    encoder: EncoderConfig,
    max_inflight: u16,
    keep_alive_seconds: u16,
    limits: Arc<Limits>,
    auth_state: AuthState,
}

/// The state of the transport after an attempt to write.
pub struct WriteReport {
    pub written_bytes: usize,
    /// Whether the write left bytes behind.
    pub is_blocked: bool,
    pub readiness: ConsumerReadiness,
    /// The memory of the transport's read and write buffers.
    pub buffer_bytes: usize,
    /// The lag start of the QoS 0 messages that are stuck in the socket.
    pub socket_lag_start: Option<Instant>,
}

impl Connection {
    /// Acquires the session of an authenticated client, and writes CONNACK. The future must not
    /// be cancelled.
    pub async fn accept(
        broker: &Arc<Broker>,
        mut connect: AuthenticatedConnect,
        out: &mut Output,
    ) -> Result<Self, CloseReason> {
        let (mut session, start) = broker.sessions.acquire_session(&mut connect).await?;
        session.check_will(&broker.stats);
        if !Arc::ptr_eq(&connect.settings, &broker.settings()) {
            session.handle().notify_commands(); // A reload ran before the handle was registered.
        }
        let (request, limits) = (&connect.request, connect.settings.limits.clone());
        let mut connack = Output::default();
        let is_session_present = start == SessionStart::Resumed;
        connack.write_server_packet(
            request.encoder_config,
            ServerPacket::Accepted(&connect.build_connack(is_session_present)),
        );
        broker.stats.add(Count::BytesReceived, request.packet_size);
        let parameters = ConnectionParameters {
            peer_role: match request.is_bridge {
                true => PeerRole::IncomingBridge,
                false => PeerRole::Client,
            },
            encoder: request.encoder_config,
            max_inflight: limits.max_inflight.min(request.receive_maximum),
            keep_alive_seconds: connect.keep_alive(),
            limits,
            auth_state: connect.auth_state,
        };
        let now = clock::now();
        let mut connection = Self::new(broker, session, parameters, now);
        connection.run_step(out, now, |step, _, _| {
            step.out.append(connack);
            step.resume_inflight();
            // An earlier connection may have ended a session, and closed before its CONNACK.
            let is_ending = |storage: &dyn Storage| {
                storage.has_unsynced_session_end(step.session.handle().client_id())
            };
            if start == SessionStart::Replaced
                || step.broker.storage().is_some_and(is_ending)
                || step.session.has_uncommitted_state()
            {
                step.require_commit(CommitDependency::SessionReplies);
            }
        });
        Ok(connection)
    }

    /// Starts the client role on a connection whose remote has accepted CONNECT.
    pub fn open_bridge(
        broker: &Arc<Broker>,
        mut session: SessionGuard,
        bridge: BridgeParameters,
        out: &mut Output,
        now: Instant,
    ) -> Self {
        let settings = broker.settings();
        let login = Arc::new(Login::for_bridge(session.handle().identity(), bridge.peer));
        let parameters = ConnectionParameters {
            peer_role: PeerRole::BridgeRemote,
            encoder: bridge.encoder,
            max_inflight: bridge.max_inflight,
            keep_alive_seconds: bridge.keep_alive_seconds,
            limits: settings.limits.clone(),
            auth_state: AuthState::new(login, session.handle().client_id(), &settings, now),
        };
        let mut client = Box::new(BridgeClient::new(bridge, &mut session, now));
        let mut connection = Self::new(broker, session, parameters, now);
        connection.run_step(out, now, |step, _, _| client.start(step));
        connection.bridge_client = Some(client);
        connection
    }

    fn new(
        broker: &Arc<Broker>,
        session: SessionGuard,
        parameters: ConnectionParameters,
        now: Instant,
    ) -> Self {
        let (encoder, auth_state) = (parameters.encoder, parameters.auth_state);
        session
            .handle()
            .set_connection(auth_state.login.peer, encoder.version, now);
        let stats = &broker.stats;
        stats.count_connect();
        stats.add(Count::PacketsReceived, 1);
        stats.add(Count::PacketsSent, 1);
        Self {
            auth_state,
            limits: parameters.limits,
            encoder,
            broker: broker.clone(),
            send_limits: SendLimits::new(parameters.max_inflight, session.handle()),
            inbound: Inbound::new(
                parameters.peer_role,
                session.inflight().received_ids().len() as u16,
            ),
            barrier: CommitBarrier::default(),
            keep_alive: KeepAlive::new(parameters.keep_alive_seconds, now),
            bridge_client: None,
            session,
        }
    }

    /// The authenticated user name, as it may appear in a log line.
    pub fn user(&self) -> Option<&str> {
        self.auth_state.login.identity.for_log()
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub fn handle(&self) -> &Arc<SessionHandle> {
        self.session.handle()
    }

    /// The limit on unsent bytes in the kernel's socket buffer, if the strategy needs one.
    pub fn max_unsent_bytes(&self) -> Option<usize> {
        SendLimits::max_unsent(&self.handle().policy())
    }

    /// The memory of the protocol state that no message block accounts for.
    pub fn overhead_bytes(&self) -> usize {
        self.session.inflight().overhead()
            + self.inbound.alias_memory()
            + self.barrier.pending_bytes()
    }

    /// Handles the complete packets at the start of `input`, and returns their length.
    pub fn handle_input(
        &mut self,
        input: &Block,
        out: &mut Output,
        now: Instant,
    ) -> Result<usize, CloseReason> {
        let consumed = self.run_input_step(out, now, |step, inbound, bridge| match bridge {
            Some(bridge) => bridge.process_input(input, inbound, step),
            None => inbound.process_input(input, step),
        });
        (self.broker().stats).add(Count::BytesReceived, consumed.unwrap_or(input.len()));
        consumed
    }

    /// Handles evictions, session commands and checkpoints. Returns how many bytes may be read,
    /// which is zero while the client is paced. `waker` is woken when pacing ends.
    pub fn poll_read_limit(
        &mut self,
        waker: &Waker,
        out: &mut Output,
        now: Instant,
    ) -> Result<usize, CloseReason> {
        let needs_checkpoint = self.handle().poll_status()?;
        if self.handle().take_pending_commands() {
            self.process_commands(out, now)?;
        }
        if needs_checkpoint {
            self.run_step(out, now, |step, _, _| step.session.checkpoint(now));
        }
        if let Some(bridge) = &mut self.bridge_client {
            bridge.handle_timeout(&self.session, self.encoder, out, now)?;
            count_sent(&self.broker, out);
        }
        let is_input_blocked = self.is_input_blocked();
        if self.inbound.pacer().is_paced() || is_input_blocked {
            self.keep_alive.reset(now); // The client's packets are not being read.
        }
        let publisher = (self.handle().id(), waker);
        match self
            .inbound
            .poll_allowance(publisher, &self.broker.stats, now)
        {
            _ if is_input_blocked => Ok(0),
            None => Ok(self.get_paced_read_limit()),
            Some(allowance) if !self.has_deferred_input() => Ok(allowance),
            Some(_) => self.process_deferred(out, now).map(|()| 0),
        }
    }

    /// Whether there may be input that no wake-up will announce, given whether the socket
    /// `was_read` in this iteration.
    pub fn has_ready_input(&self, was_read: bool) -> bool {
        match self.inbound.pacer().is_paced() {
            _ if self.is_input_blocked() => false,
            true => !was_read && self.get_paced_read_limit() > 0,
            false => !was_read || self.has_deferred_input(),
        }
    }

    pub fn has_deferred_input(&self) -> bool {
        !self.inbound.deferred().is_empty()
    }

    /// Handles one block of deferred packets without pacing, for a connection that is closing.
    pub fn flush_deferred(&mut self, out: &mut Output, now: Instant) -> Result<(), CloseReason> {
        self.inbound.disable_pacing(now);
        self.process_deferred(out, now)
    }

    /// For shutdown: handles the deferred packets, settles the will and accepts no more publishes.
    pub fn close_input(&mut self, out: &mut Output, now: Instant) -> Result<(), CloseReason> {
        while self.has_deferred_input() {
            self.flush_deferred(out, now)?;
        }
        self.inbound.close();
        self.session
            .publish_will_at_shutdown(&self.broker.router, now);
        Ok(())
    }

    pub fn reset_keep_alive(&mut self, now: Instant) {
        self.keep_alive.reset(now);
    }

    pub fn handle_timeout(&self, now: Instant) -> Result<(), CloseReason> {
        (self.keep_alive.get_expired_timeout(now))
            .map_or(Ok(()), |timeout| Err(CloseReason::KeepAlive(timeout)))
    }

    /// The time at which the connection must be polled again, even without a wake-up.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let deadlines = [
            self.inbound
                .pacer()
                .deadline()
                .or(self.keep_alive.deadline()),
            self.barrier
                .stall_deadline()
                .filter(|&deadline| now < deadline),
            self.bridge_client
                .as_ref()
                .and_then(|bridge| bridge.deadline()),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Encodes queued messages into `out`.
    pub fn poll_transmit(&mut self, out: &mut Output, now: Instant) -> Drained {
        let drained = self.encode_messages(out, now);
        (self.barrier).update_stall_timer(drained == Drained::AwaitsStore && out.is_empty(), now);
        drained
    }

    /// Moves the committed output to `out`. Returns how many of those bytes are replies.
    pub fn release_committed(&mut self, waker: &Waker, out: &mut Output) -> usize {
        (self.broker.storage()).map_or(0, |storage| {
            self.barrier.release_committed(storage, waker, out)
        })
    }

    /// Whether some pending output is committed. If not, `waker` is woken when it is.
    pub fn poll_committed(&self, waker: &Waker) -> bool {
        (self.broker.storage()).is_some_and(|storage| self.barrier.poll_committed(storage, waker))
    }

    pub fn has_pending_output(&self) -> bool {
        self.barrier.has_pending()
    }

    pub fn is_drained(&self) -> bool {
        !self.barrier.has_pending() && self.session.is_drained()
    }

    /// Passes the result of a write to the flow. Returns whether messages are still queued.
    pub fn report_write(&mut self, report: WriteReport, now: Instant) -> bool {
        self.broker()
            .stats
            .add(Count::BytesSent, report.written_bytes);
        if let Some(bridge) = &mut self.bridge_client
            && bridge.record_write(report.written_bytes, report.is_blocked)
        {
            self.keep_alive.reset(now);
        }
        let readiness = match self.barrier.stall_deadline() {
            Some(deadline) if deadline <= now => ConsumerReadiness::Blocked,
            _ => report.readiness,
        };
        self.session.inflight_mut().shrink();
        let held_bytes =
            report.buffer_bytes + self.inbound.deferred().memory() + self.overhead_bytes();
        let (handle, inflight) = (self.handle(), self.session.inflight());
        handle.set_external_usage(
            inflight.unacknowledged_count(),
            held_bytes + inflight.bytes(),
        );
        let member_readiness = match self.send_limits.is_window_full(inflight) {
            true => ConsumerReadiness::Blocked,
            false => readiness,
        };
        self.session.report_to_groups(member_readiness, now);
        let lag_start = inflight
            .get_lag_start()
            .into_iter()
            .chain(report.socket_lag_start)
            .min();
        handle.report_progress(report.written_bytes, readiness, lag_start, now)
    }

    /// See [`Session::confirm_replays`](crate::session::Session::confirm_replays).
    #[inline]
    pub fn confirm_replays(&mut self, unconfirmed_since: Option<Instant>) {
        self.session.confirm_replays(unconfirmed_since);
    }

    /// Takes the QoS 0 messages that have been encoded, unless their output waits for a commit.
    #[inline]
    pub fn take_sent_batch(&mut self) -> Option<SentBatch> {
        match self.barrier.blocks_messages() {
            true => None,
            false => self.session.take_sent_batch(),
        }
    }

    /// Reports `reason` to the peer and the log, and detaches the session.
    pub fn close(mut self, reason: CloseReason, out: &mut Output, now: Instant) {
        let (mut step, inbound, bridge) = self.split(out, now);
        inbound.discard_deferred(&step);
        if let Some(batch) = step.session.take_sent_batch() {
            (step.session.handle()).count_drops(
                DropReason::ConnectionClosed,
                batch.message_count,
                now,
            );
        }
        let description = match bridge {
            Some(bridge) => bridge.close(reason, &mut step),
            None => describe_close(reason, &step),
        };
        let peer = self.auth_state.login.peer;
        let is_server = self.bridge_client.is_none();
        // The output that still waits for a commit may include CONNACK.
        if let Some(code) = reason
            .code()
            .filter(|_| is_server && !self.barrier.blocks_messages())
        {
            out.write_server_packet(self.encoder, ServerPacket::Disconnect(code, &description));
        }
        let (handle, label) = (self.handle().clone(), reason.to_disconnect_reason());
        self.broker().stats.count_disconnect(label);
        handle.set_last_disconnect(DisconnectInfo::new(
            label,
            description.clone(),
            reason.is_routine(),
            now,
        ));
        let unacknowledged_count = self.session.inflight().unacknowledged_count();
        let is_kept = self.session.detach(now);
        handle.log_drops();
        if is_server {
            log_disconnect(
                &handle,
                peer,
                reason,
                &description,
                is_kept,
                unacknowledged_count,
            );
        }
    }

    fn encode_messages(&mut self, out: &mut Output, now: Instant) -> Drained {
        if self.barrier.blocks_messages() {
            return Drained::AwaitsStore;
        }
        let limits = match &mut self.bridge_client {
            Some(bridge) => bridge.restrict_limits(self.send_limits, &self.session, out),
            None => Some(self.send_limits),
        };
        let Some(limits) = limits else {
            return Drained::WindowFull;
        };
        self.run_step(out, now, |step, _, bridge| {
            let mut output = DrainOutput {
                recipient: Recipient {
                    encoder_config: step.encoder,
                    now,
                },
                buffer: step.out,
                needs_commit: false,
            };
            let drained = step.session.drain(limits, &step.broker.router, &mut output);
            if output.needs_commit {
                step.require_commit(CommitDependency::Messages);
            }
            if let Some(bridge) = bridge.filter(|_| drained == Drained::Empty) {
                bridge.handle_backlog_sent(step);
            }
            drained
        })
    }

    /// Applies the current settings, and runs the commands that are queued for the session.
    fn process_commands(&mut self, out: &mut Output, now: Instant) -> Result<(), CloseReason> {
        let result = self.run_step(out, now, |step, _, _| {
            step.broker.sessions.apply_settings(step.session, now);
            let result = step
                .auth_state
                .apply_settings(step.broker, step.session.handle(), now);
            step.broker.sessions.process_commands(step.session, now);
            result
        });
        self.send_limits.bytes = self.handle().max_bytes_in_flight();
        Ok(result?)
    }

    fn process_deferred(&mut self, out: &mut Output, now: Instant) -> Result<(), CloseReason> {
        if !self.has_deferred_input() {
            return Ok(());
        }
        self.run_input_step(out, now, |step, inbound, _| inbound.process_deferred(step))
    }

    fn is_input_blocked(&self) -> bool {
        self.barrier.blocks_input(self.broker.storage())
    }

    /// A paced client is read only if its acknowledgements can open a full window.
    fn get_paced_read_limit(&self) -> usize {
        match self.send_limits.is_window_full(self.session.inflight()) {
            true => self.inbound.deferred().remaining_capacity(),
            false => 0,
        }
    }

    /// Runs a step that handles input. Its replies must not overtake the pending ones.
    fn run_input_step<T>(
        &mut self,
        out: &mut Output,
        now: Instant,
        work: impl FnOnce(&mut Step<'_>, &mut Inbound, Option<&mut BridgeClient>) -> T,
    ) -> T {
        self.keep_alive.reset(now);
        let (has_pending, initial_len) = (self.barrier.has_pending(), out.len());
        self.run_step(out, now, |step, inbound, bridge| {
            let result = work(step, inbound, bridge);
            if has_pending && step.out.len() > initial_len {
                step.require_commit(CommitDependency::Acks);
            }
            result
        })
    }

    /// Runs `work` in one transaction. If it requires a commit, its output goes to the barrier.
    #[inline]
    fn run_step<T>(
        &mut self,
        out: &mut Output,
        now: Instant,
        work: impl FnOnce(&mut Step<'_>, &mut Inbound, Option<&mut BridgeClient>) -> T,
    ) -> T {
        let (start, storage) = (out.position(), self.session.storage().cloned());
        let _transaction = storage.as_deref().map(Storage::begin_transaction);
        let (mut step, inbound, bridge) = self.split(out, now);
        let result = work(&mut step, inbound, bridge);
        let dependency = step.dependency;
        let (broker, session) = (&self.broker, &mut *self.session);
        count_sent(broker, out);
        if session.inflight().needs_checkpoint() || dependency.is_some() {
            session.checkpoint(now);
        }
        if let Some((dependency, storage)) = dependency.zip(broker.storage()) {
            let commit_seq = storage.request_commit();
            session.set_required_commit(commit_seq);
            self.barrier
                .push(commit_seq, dependency, out.split_off(start));
        }
        result
    }

    /// Borrows the components separately.
    #[inline]
    fn split<'a>(
        &'a mut self,
        out: &'a mut Output,
        now: Instant,
    ) -> (Step<'a>, &'a mut Inbound, Option<&'a mut BridgeClient>) {
        let step = Step {
            broker: &self.broker,
            session: &mut self.session,
            auth_state: &mut self.auth_state,
            limits: &self.limits,
            encoder: self.encoder,
            out,
            now,
            dependency: None,
        };
        (step, &mut self.inbound, self.bridge_client.as_deref_mut())
    }
}

/// Counts what has been encoded into `out` since the last call.
#[inline]
fn count_sent(broker: &Broker, out: &mut Output) {
    let (encoded, stats) = (out.take_encoded_counts(), &broker.stats);
    stats.add(
        Count::PacketsSent,
        encoded.control_packets + encoded.messages,
    );
    stats.add(Count::MessagesSent, encoded.messages);
    stats.add(Count::MessageBytesSent, encoded.message_bytes);
}

/// Adds the values of the setting that `reason` names, which the reason itself does not carry.
fn describe_close(reason: CloseReason, step: &Step<'_>) -> String {
    let limit = match reason {
        CloseReason::Evicted(Eviction::SlowConsumer) => {
            let policy = step.session.handle().policy();
            match policy.max_messages {
                usize::MAX => format!("{} bytes", policy.max_bytes),
                max_messages => format!("{} bytes or {max_messages} messages", policy.max_bytes),
            }
        }
        CloseReason::Evicted(Eviction::Memory) => format!("{} bytes", step.broker.memory.limit()),
        CloseReason::Protocol(ProtocolError::TooLarge) => {
            format!("{} bytes", step.limits.max_packet_size)
        }
        _ => return reason.to_string(),
    };
    format!("{reason} (limit {limit})")
}

fn log_disconnect(
    handle: &SessionHandle,
    peer: Peer,
    reason: CloseReason,
    description: &str,
    is_kept: bool,
    unacknowledged: usize,
) {
    let (waiting, dropped, overflows) = handle.inspect(|flow, _, _| {
        let stats = flow.stats();
        (
            flow.queued_messages(),
            stats.total_dropped(),
            stats.overflow_count,
        )
    });
    let (client, reason_code) = (
        handle.client_id().for_log(),
        reason.to_disconnect_reason().label(),
    );
    let session = if is_kept { "kept" } else { "ended" };
    if reason.is_routine() {
        info!(client, %peer, reason_code, reason = description, session, waiting, unacknowledged, dropped, "client disconnected");
    } else {
        warn!(client, %peer, reason_code, reason = description, session, waiting, unacknowledged, dropped, overflows, "client disconnected");
    }
}
