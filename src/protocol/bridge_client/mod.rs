//! The client role of a bridge connection.
//!
//! PUBLISH and its acknowledgements are symmetric, so a bridge uses the session and the inbound
//! path of any client, after its topics are mapped to local names. This module has what differs:
//! the bridge subscribes, sends PINGREQ, and interprets the remote's refusals.

mod probe;
mod remote_state;
mod subscriptions;

use std::fmt::Display;
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use parking_lot::Mutex;
use tracing::{info, warn};

use self::probe::PoisonProbe;
pub use self::remote_state::RemoteSessionState;
use self::subscriptions::RemoteSubscriptions;
pub use self::subscriptions::{Import, build_bridge_subscription};
use super::commit_barrier::CommitDependency;
use super::inbound::{Inbound, handle_ack};
use super::reason::CloseReason;
use super::step::Step;
use crate::auth::Peer;
use crate::config::Bridge;
use crate::flow::Eviction;
use crate::memory::Block;
use crate::mqtt::codec::{
    Ack, ClientPacket, EncoderConfig, Frame, Output, PacketFormat, PacketId, ProtocolError,
    Publish, QoS, Reason, ReasonWithString, RemotePacket,
};
use crate::mqtt::topic::TopicName;
use crate::session::{Export, SendLimits, Session, report_unforwardable};
use crate::telemetry::stats::{Count, Labelled};

/// How long the bridge keeps sending after it has refused a message from the remote. Its own
/// backlog may be what fills the store, so it must not close at once.
const RECONNECT_DELAY: Duration = Duration::from_secs(10);

/// What a bridge has negotiated with a remote that has accepted CONNECT.
pub struct BridgeParameters {
    pub peer: Peer,
    pub encoder: EncoderConfig,
    pub max_inflight: u16,
    pub keep_alive_seconds: u16,
    pub max_attempts: Option<usize>,
    /// Whether to release the QoS 2 identifiers that only the remote knows.
    pub releases_orphaned_ids: bool,
    pub export: Export,
    pub imports: Vec<Import>,
    pub remote_state: Arc<Mutex<RemoteSessionState>>,
}

pub struct BridgeClient {
    remote_state: Arc<Mutex<RemoteSessionState>>,
    subscriptions: RemoteSubscriptions,
    probe: PoisonProbe,
    is_session_lost: bool,
    releases_orphaned_ids: bool,
    is_backlog_sent: bool,
    /// The interval between PINGREQ packets, and the time of the next one.
    ping_timer: Option<(Duration, Instant)>,
    /// Set once a message was not accepted: the reason, and the deadline for the reconnection
    /// that makes the remote send it again. Later publishes are ignored until then.
    inbound_suspended: Option<(CloseReason, Instant)>,
    was_write_blocked: bool,
    /// The remote's own reason for the end of the connection.
    remote_reason: Option<ReasonWithString>,
}

impl BridgeClient {
    /// Prepares `session` for a new connection to the remote.
    pub fn new(parameters: BridgeParameters, session: &mut Session, now: Instant) -> Self {
        let is_session_lost = take(&mut parameters.remote_state.lock().is_session_lost);
        if is_session_lost {
            session.inflight_mut().clear_received();
        }
        session.set_export(parameters.export);
        let interval = Duration::from_secs(parameters.keep_alive_seconds.into()) / 2;
        Self {
            remote_state: parameters.remote_state,
            subscriptions: RemoteSubscriptions::new(parameters.imports),
            probe: PoisonProbe::new(session, parameters.max_attempts),
            is_session_lost,
            releases_orphaned_ids: parameters.releases_orphaned_ids,
            is_backlog_sent: false,
            ping_timer: (!interval.is_zero()).then_some((interval, now + interval)),
            inbound_suspended: None,
            was_write_blocked: false,
            remote_reason: None,
        }
    }

    /// Writes the packets that follow CONNACK.
    pub fn start(&mut self, step: &mut Step<'_>) {
        step.resume_inflight();
        if self.releases_orphaned_ids {
            release_orphaned_ids(step);
        }
        let remote = &mut *self.remote_state.lock();
        self.subscriptions.unsubscribe_removed(remote, step);
        self.subscriptions.subscribe_missing(false, remote, step);
        if self.is_session_lost {
            step.require_commit_if_durable(CommitDependency::SessionReplies);
        }
    }

    /// Requests the imports that follow the backlog, when the flow is empty for the first time.
    pub fn handle_backlog_sent(&mut self, step: &mut Step<'_>) {
        if !replace(&mut self.is_backlog_sent, true) {
            (self.subscriptions).subscribe_missing(true, &mut self.remote_state.lock(), step);
        }
    }

    /// Restricts `limits` to the probe message. Returns `None` while that is unacknowledged.
    pub fn restrict_limits(
        &mut self,
        limits: SendLimits,
        session: &Session,
        out: &Output,
    ) -> Option<SendLimits> {
        if (self
            .probe
            .poll_packet_id(session, &mut self.remote_state.lock()))
        .is_none()
        {
            return Some(limits);
        }
        (!session.inflight().has_sent()).then(|| SendLimits {
            max_write_bytes: out.len() + 1,
            ..limits
        })
    }

    /// Returns whether a blocked socket has accepted more bytes. On a slow network, that shows
    /// that the remote is alive long before a PINGRESP arrives.
    pub fn record_write(&mut self, written_bytes: usize, is_blocked: bool) -> bool {
        replace(&mut self.was_write_blocked, is_blocked) && written_bytes > 0
    }

    pub fn deadline(&self) -> Option<Instant> {
        let next_ping = self.ping_timer.map(|(_, deadline)| deadline);
        let reconnect = self.inbound_suspended.map(|(_, deadline)| deadline);
        next_ping.into_iter().chain(reconnect).min()
    }

    /// Writes a PINGREQ if one is due. Returns an error if the bridge must reconnect.
    pub fn handle_timeout(
        &mut self,
        session: &Session,
        encoder: EncoderConfig,
        out: &mut Output,
        now: Instant,
    ) -> Result<(), CloseReason> {
        if let Some((reason, deadline)) = self.inbound_suspended {
            let is_released =
                matches!(reason, CloseReason::Protocol(ProtocolError::ReceiveMaximum))
                    && session.inflight().received_ids().len() == 0;
            if is_released || deadline <= now {
                return Err(reason);
            }
        }
        if let Some((interval, deadline)) = &mut self.ping_timer
            && *deadline <= now
        {
            *deadline = now + *interval;
            out.write_client_packet(encoder, ClientPacket::Ping);
        }
        Ok(())
    }

    /// Handles the complete packets at the start of `input`, and returns their length.
    pub fn process_input(
        &mut self,
        input: &Block,
        inbound: &mut Inbound,
        step: &mut Step<'_>,
    ) -> Result<usize, CloseReason> {
        let mut mapped = BytesMut::new();
        let result = self.dispatch_packets(input, &mut mapped, inbound, step);
        // The publishes before an invalid packet are still routed.
        self.import_packets(&mut mapped, inbound, step)?;
        result
    }

    /// Collects publishes, under their local topics, in `mapped`, and handles the other packets.
    fn dispatch_packets(
        &mut self,
        input: &Block,
        mapped: &mut BytesMut,
        inbound: &mut Inbound,
        step: &mut Step<'_>,
    ) -> Result<usize, CloseReason> {
        let (mut offset, mut topic_buffer, mut handled_count) = (0, Vec::new(), 0);
        while let Some(frame) = Frame::first(&input[offset..], step.limits.max_packet_size)? {
            let (remaining_bytes, max_levels) =
                (input.len() - offset, step.limits.max_topic_levels);
            offset += frame.as_bytes().len();
            match RemotePacket::parse(frame, step.encoder.version)? {
                RemotePacket::Publish(_) | RemotePacket::InvalidPublish(..)
                    if self.inbound_suspended.is_some() =>
                {
                    step.broker.stats.add(Count::MessagesRefused, 1);
                }
                RemotePacket::Publish(publish) => {
                    match (self.subscriptions).map_topic(
                        publish.topic,
                        max_levels,
                        &mut topic_buffer,
                    ) {
                        Ok(topic) => {
                            mapped.reserve(remaining_bytes);
                            Publish { topic, ..publish }.write(mapped);
                            continue;
                        }
                        Err(error) => {
                            self.import_packets(mapped, inbound, step)?;
                            ack_and_discard(&publish, &error, step);
                        }
                    }
                }
                RemotePacket::InvalidPublish(publish, error) => {
                    self.import_packets(mapped, inbound, step)?;
                    ack_and_discard(&publish, &error, step);
                }
                RemotePacket::Ack(Ack::PubRel, _) => {
                    mapped.extend_from_slice(frame.as_bytes());
                    continue;
                }
                RemotePacket::Ack(ack, id) => handle_ack(step, ack, id),
                RemotePacket::Rejection(ack, id, reason) => {
                    self.handle_error_ack(ack, id, reason, step)?
                }
                RemotePacket::SubAck(id, result) => (self.subscriptions).handle_suback(
                    id,
                    result,
                    &mut self.remote_state.lock(),
                    step,
                ),
                RemotePacket::UnsubAck(id) => {
                    (self.subscriptions).handle_unsuback(id, &mut self.remote_state.lock())
                }
                RemotePacket::PingResp => {}
                // The remote closes the socket next. Its earlier packets must still be handled.
                RemotePacket::Disconnect(reason) => self.remote_reason = Some(reason),
            }
            handled_count += 1;
        }
        step.broker.stats.add(Count::PacketsReceived, handled_count);
        Ok(offset)
    }

    fn import_packets(
        &mut self,
        mapped: &mut BytesMut,
        inbound: &mut Inbound,
        step: &mut Step<'_>,
    ) -> Result<(), CloseReason> {
        if mapped.is_empty() {
            return Ok(());
        }
        let packets = Block::new(take(mapped), &step.broker.memory);
        let reason = match inbound.process_input(&packets, step) {
            Err(CloseReason::QuotaExceeded(refusal)) => {
                warn!(bridge = get_bridge_name(step), reason = %refusal, "a message from the remote can't be kept, and will be asked for again");
                refusal.into()
            }
            // The remote must first read our PUBRECs and release their identifiers. After an
            // immediate close it might not, and they would accumulate over the reconnections.
            Err(reason @ CloseReason::Protocol(ProtocolError::ReceiveMaximum)) => reason,
            result => return result.map(drop),
        };
        self.inbound_suspended = Some((reason, step.now + RECONNECT_DELAY));
        Ok(())
    }

    fn handle_error_ack(
        &mut self,
        ack: Ack,
        id: PacketId,
        reason: ReasonWithString,
        step: &mut Step<'_>,
    ) -> Result<(), CloseReason> {
        if reason.is_retryable() {
            self.remote_reason = Some(reason);
            return Err(CloseReason::Postponed);
        }
        if let Some(message) = step.session.inflight().message(id) {
            report_unforwardable(
                step.session.handle(),
                &message,
                &format_args!("the remote answered: {reason}"),
                step.now,
            );
        }
        step.session.inflight_mut().handle_error_ack(ack, id);
        Ok(())
    }

    /// Writes DISCONNECT if the remote can still read it, and logs the end of the connection.
    /// Returns a description of `reason`.
    pub fn close(&mut self, reason: CloseReason, step: &mut Step<'_>) -> String {
        if matches!(reason, CloseReason::ClosedByPeer | CloseReason::Io(_)) {
            let (remote_reason, remote) =
                (self.remote_reason.as_ref(), &mut *self.remote_state.lock());
            (self.probe).handle_remote_close(remote_reason, step.session, remote, step.now);
        }
        if reason.code().is_some() {
            step.write_request(ClientPacket::Disconnect);
        }
        let description = self.describe_close(reason, step.encoder);
        let (bridge, reason_code) = (get_bridge_name(step), reason.to_disconnect_reason().label());
        let waiting = step.session.handle().queued_messages();
        if matches!(
            reason,
            CloseReason::Shutdown | CloseReason::Evicted(Eviction::Reconfigured)
        ) {
            info!(
                bridge,
                reason_code,
                reason = description,
                waiting,
                "bridge disconnected"
            );
        } else {
            // An MQTT 3.1.1 remote can refuse a message only by closing, so log the next one.
            let inflight = step.session.inflight();
            let next = inflight.oldest().and_then(|id| inflight.message(id));
            let (next_topic, next_bytes) = (next
                .as_ref()
                .map(|message| (message.topic().for_log(), message.byte_count())))
            .unzip();
            warn!(
                bridge,
                reason_code,
                reason = description,
                waiting,
                next_topic,
                next_bytes,
                "bridge disconnected"
            );
        }
        description
    }

    fn describe_close(&self, reason: CloseReason, encoder: EncoderConfig) -> String {
        match (reason, &self.remote_reason) {
            (CloseReason::Postponed, Some(remote_reason)) => format!("{reason}: {remote_reason}"),
            (_, Some(remote_reason)) => format!("the remote disconnected: {remote_reason}"),
            (CloseReason::ClosedByPeer, _) => "the remote closed the connection".into(),
            (CloseReason::KeepAlive(_), _) => {
                "the remote has not answered within the keep-alive".into()
            }
            (CloseReason::QuotaExceeded(refusal), _) => {
                format!("a message from the remote can't be kept: {refusal}")
            }
            (CloseReason::Protocol(ProtocolError::TooLarge), _) => {
                "the remote's next message is larger than limits.max_packet_size; raise that".into()
            }
            // Further input could reuse an unreleased identifier, whose message would be dropped.
            (CloseReason::Protocol(ProtocolError::ReceiveMaximum), _) => {
                self.remote_state.lock().skips_backoff = true;
                let limit = match encoder.version.packet_format() {
                    PacketFormat::V5 => "our Receive Maximum",
                    _ => "the limit on unreleased QoS 2 messages",
                };
                format!("the remote sends past {limit}, as old Mosquittos do; nothing is lost")
            }
            _ => reason.to_string(),
        }
    }
}

/// Sends PUBREL for every identifier that is not in flight. The remote would treat a new message
/// as a duplicate if an older session left its identifier unreleased.
fn release_orphaned_ids(step: &mut Step<'_>) {
    let inflight_ids = step.session.inflight().collect_sent_ids();
    let all_ids = std::iter::successors(Some(PacketId::FIRST), |id| id.next());
    for id in all_ids.filter(|&id| !inflight_ids.contains(id)) {
        step.write_ack(Ack::PubRel, id, Reason::Success);
    }
}

/// Acknowledges a message that can never be imported, so that it blocks no later message.
fn ack_and_discard(publish: &Publish<'_>, rule: &dyn Display, step: &mut Step<'_>) {
    if let Some(id) = publish.id {
        let is_qos_2 = publish.layout.qos == QoS::ExactlyOnce;
        step.write_ack(
            if is_qos_2 { Ack::PubRec } else { Ack::PubAck },
            id,
            Reason::Success,
        );
    }
    step.broker.stats.add(Count::MessagesReceived, 1);
    step.broker.stats.add(Count::MessagesDenied, 1);
    let topic = TopicName::parse(publish.topic, usize::MAX)
        .ok()
        .map(TopicName::for_log);
    warn!(client = step.client_for_log(), topic, %rule, "publish denied");
}

fn get_bridge_name<'a>(step: &'a Step<'_>) -> Option<&'a str> {
    Bridge::parse_session_id(step.session.handle().client_id().as_str())
}
