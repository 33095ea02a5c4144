//! The packets that the peer sends, handled one read at a time.
//!
//! Consecutive publishes are collected into a batch. The batch is routed before anything that
//! must follow it: another request, an error, or the end of the read.
//!
//! A client that publishes to its own flow, directly or through another client, is paced by a
//! flow that cannot drain until the client's acknowledgements are read, and those are behind its
//! publishes in the stream. A paced client with a full window is therefore still read: its
//! acknowledgements are handled at once, and its other packets are deferred.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use bytes::BytesMut;
use tracing::warn;

use super::aliases::Aliases;
use super::commit_barrier::CommitDependency;
use super::deferred::DeferredPackets;
use super::reason::CloseReason;
use super::step::Step;
use super::subscribe::FilterResults;
use crate::auth::WriteAccess;
use crate::flow::{DropReason, Pacer, SubscriberId};
use crate::memory::Block;
use crate::mqtt::codec::{
    Ack, Disconnect, Frame, Packet, PacketFormat, PacketId, ProtocolError, Publish, QoS, Reason,
    ServerPacket,
};
use crate::mqtt::message::{Batch, MessageOrigin};
use crate::routing::{OnQuotaExceeded, PublishOutcome, PublishResult, Publisher, StoreEffect};
use crate::session::Inflight;
use crate::storage::Storage;
use crate::telemetry::stats::{Count, Stats};

/// The minimum limit on unreleased QoS 2 identifiers from a bridge's MQTT 3 remote, which would
/// otherwise wrap around to one of them. The remote was told no Receive Maximum, so this is above
/// any usual window. It is far below 65,535, because QoS 1 messages consume identifiers too.
const V3_REMOTE_RECEIVE_MAXIMUM: u16 = 8192;

/// One identifier stays free, so that a sender reaches the limit before it can wrap around.
const MAX_UNRELEASED_IDS: u16 = u16::MAX - 1;

/// The limit on segments in one step. A segment is a sequence of publishes with one layout and no
/// request between them, and costs each of its subscribers a chunk. The rest of a read is deferred,
/// so that subscribers drain and the publisher is paced in between.
const MAX_SEGMENTS_PER_STEP: usize = 128;

/// What is at the other end of the connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeerRole {
    Client,
    /// Another broker that has connected as a bridge.
    IncomingBridge,
    /// The server to which one of this broker's bridges has connected.
    BridgeRemote,
}

pub struct Inbound {
    peer_role: PeerRole,
    /// The number of QoS 2 identifiers left from earlier connections, which do not count against
    /// this connection's Receive Maximum.
    inherited_id_count: u16,
    /// Set when the broker is stopping. From then on only acknowledgements are handled.
    is_closed: bool,
    pacer: Pacer,
    deferred: DeferredPackets,
    aliases: Option<Box<Aliases>>,
    filter_results: FilterResults,
    /// Created for the first publish.
    origin: Option<Arc<MessageOrigin>>,
}

impl Inbound {
    pub fn new(peer_role: PeerRole, inherited_id_count: u16) -> Self {
        Self {
            peer_role,
            inherited_id_count,
            is_closed: false,
            pacer: Pacer::default(),
            deferred: DeferredPackets::default(),
            aliases: None,
            origin: None,
            filter_results: FilterResults::default(),
        }
    }

    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    pub fn deferred(&self) -> &DeferredPackets {
        &self.deferred
    }

    pub fn alias_memory(&self) -> usize {
        self.aliases.as_ref().map_or(0, |aliases| aliases.memory())
    }

    /// Returns how many bytes the peer may send next, or `None` while it is paced.
    pub fn poll_allowance(
        &mut self,
        publisher: (SubscriberId, &Waker),
        stats: &Stats,
        now: Instant,
    ) -> Option<usize> {
        let paced_micros = self.pacer.take_paced_time(now).as_micros() as usize;
        stats.add(Count::PacedMicros, paced_micros);
        self.pacer.poll(publisher, now)
    }

    /// Ends pacing, for a peer that is disconnecting and so cannot wait.
    pub fn disable_pacing(&mut self, now: Instant) {
        self.pacer = Pacer::new_non_blocking(now);
    }

    /// Accepts only acknowledgements from now on.
    pub fn close(&mut self) {
        (self.is_closed, self.pacer) = (true, Pacer::default());
    }

    /// Handles or defers the complete packets at the start of `input`, and returns their length.
    pub fn process_input(
        &mut self,
        input: &Block,
        step: &mut Step<'_>,
    ) -> Result<usize, CloseReason> {
        if self.pacer.is_paced() || !self.deferred.is_empty() || self.is_closed {
            return Ok(self.process_acks_only(input, step));
        }
        let consumed = self.process_packets(input, false, step)?;
        // The handled publishes may pace the client until it acknowledges, so that must not wait.
        for packets in self.deferred.take_all() {
            self.process_acks_only(&packets, step);
        }
        Ok(consumed)
    }

    /// Handles the oldest block of deferred packets.
    pub fn process_deferred(&mut self, step: &mut Step<'_>) -> Result<(), CloseReason> {
        match self.deferred.pop_front() {
            Some(packets) => self.process_packets(&packets, true, step).map(drop),
            None => Ok(()),
        }
    }

    /// Drops the deferred packets, and reports the publishes among them.
    pub fn discard_deferred(&mut self, step: &Step<'_>) {
        let blocks = self.deferred.take_all();
        report_discarded(blocks.iter().map(|packets| &packets[..]), step);
    }

    fn process_acks_only(&mut self, input: &Block, step: &mut Step<'_>) -> usize {
        let (mut offset, mut ack_count, mut others) = (0, 0, BytesMut::new());
        loop {
            let rest = &input[offset..];
            let frame = match Frame::first(rest, step.limits.max_packet_size) {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(_) => {
                    // The error recurs when the deferred packets are handled.
                    others.extend_from_slice(rest);
                    offset = input.len();
                    break;
                }
            };
            offset += frame.as_bytes().len();
            match Packet::parse(frame, step.encoder.version) {
                Ok(Packet::Ack(ack, id)) if ack != Ack::PubRel => handle_ack(step, ack, id),
                Ok(Packet::Rejection(ack, id)) => handle_error_ack(step, ack, id),
                _ => {
                    others.extend_from_slice(frame.as_bytes());
                    continue;
                }
            }
            ack_count += 1;
        }
        step.broker.stats.add(Count::PacketsReceived, ack_count);
        if self.is_closed {
            report_discarded([&others[..]], step);
        } else if !others.is_empty() {
            self.deferred
                .push_back(Block::copy_of(&others, input.budget()));
        }
        offset
    }

    /// `is_complete` says that `input` does not end in a partial packet.
    fn process_packets(
        &mut self,
        input: &Block,
        is_complete: bool,
        step: &mut Step<'_>,
    ) -> Result<usize, CloseReason> {
        let receive_maximum = self.get_receive_maximum(step);
        let mut publishes = PublishBatch::new(input, step.limits.max_topic_levels, receive_maximum);
        let mut packet_count = 0;
        let result =
            self.dispatch_packets(input, is_complete, &mut publishes, &mut packet_count, step);
        step.broker.stats.add(Count::PacketsReceived, packet_count);
        // The publishes before an invalid packet are still routed.
        self.route_publishes(&mut publishes, step)?;
        result
    }

    /// The limit on unreleased QoS 2 identifiers. An ordinary MQTT 3 client has none.
    fn get_receive_maximum(&self, step: &Step<'_>) -> Option<u16> {
        let limit = match (step.encoder.version.packet_format(), self.peer_role) {
            (PacketFormat::V5, _) => step.limits.max_inflight,
            (_, PeerRole::BridgeRemote) => step.limits.max_inflight.max(V3_REMOTE_RECEIVE_MAXIMUM),
            _ => return None,
        };
        Some(
            limit
                .saturating_add(self.inherited_id_count)
                .min(MAX_UNRELEASED_IDS),
        )
    }

    fn dispatch_packets<'a>(
        &mut self,
        input: &'a Block,
        is_complete: bool,
        publishes: &mut PublishBatch<'a>,
        packet_count: &mut usize,
        step: &mut Step<'_>,
    ) -> Result<usize, CloseReason> {
        let (bytes, max_size) = (&**input, step.limits.max_packet_size);
        let (version, now) = (step.encoder.version, step.now);
        let max_segments = match self.peer_role {
            // `BridgeClient` must see a refusal before any later message is routed.
            PeerRole::BridgeRemote => usize::MAX,
            PeerRole::Client | PeerRole::IncomingBridge => MAX_SEGMENTS_PER_STEP,
        };
        let (mut offset, has_quota) = (0, step.auth_state.has_quota());
        while let Some(frame) = Frame::first(&bytes[offset..], max_size)? {
            let range = offset..offset + frame.as_bytes().len();
            offset = range.end;
            match Packet::parse(frame, version)? {
                Packet::Publish(_)
                    if publishes.segment_count >= max_segments
                        || (has_quota && step.auth_state.must_wait(&mut self.pacer, now)) =>
                {
                    return Ok(self
                        .deferred
                        .push_front(input, range.start, is_complete, max_size));
                }
                Packet::Publish(publish) => {
                    publishes.add_publish(&publish, range, step.session.inflight_mut())?
                }
                Packet::Ack(Ack::PubRel, id) => {
                    publishes.add_pubrel(id, step.session.inflight_mut())
                }
                Packet::Ack(ack, id) => handle_ack(step, ack, id),
                Packet::Rejection(ack, id) => handle_error_ack(step, ack, id),
                Packet::Aliased(..) => {
                    self.route_publishes(publishes, step)?;
                    let rest = input.slice(range.start..bytes.len());
                    return Ok(range.start + self.process_aliased(&rest, is_complete, step)?);
                }
                Packet::PingReq => {
                    self.route_publishes(publishes, step)?;
                    step.out
                        .write_server_packet(step.encoder, ServerPacket::PingResp);
                }
                Packet::Subscribe(subscribe) => {
                    self.route_publishes(publishes, step)?;
                    let is_bridge = self.peer_role == PeerRole::IncomingBridge;
                    if (self
                        .filter_results
                        .handle_subscribe(&subscribe, is_bridge, step)?)
                    .is_pending()
                    {
                        return Ok(self.deferred.push_front(
                            input,
                            range.start,
                            is_complete,
                            max_size,
                        ));
                    }
                }
                Packet::Unsubscribe(unsubscribe) => {
                    self.route_publishes(publishes, step)?;
                    if (self.filter_results.handle_unsubscribe(&unsubscribe, step)?).is_pending() {
                        return Ok(self.deferred.push_front(
                            input,
                            range.start,
                            is_complete,
                            max_size,
                        ));
                    }
                }
                Packet::Disconnect(disconnect) => {
                    self.route_publishes(publishes, step)?;
                    *packet_count += 1;
                    handle_disconnect(disconnect, step)?;
                    return Err(CloseReason::Disconnect);
                }
            }
            *packet_count += 1;
        }
        Ok(offset)
    }

    /// Handles the rest of a read, starting at its first publish with a Topic Alias.
    fn process_aliased(
        &mut self,
        input: &Block,
        is_complete: bool,
        step: &mut Step<'_>,
    ) -> Result<usize, CloseReason> {
        let mut expanded = BytesMut::with_capacity(2 * input.len());
        let aliases = self.aliases.get_or_insert_default();
        let consumed = aliases.expand(input, step.limits, &mut expanded)?;
        let end =
            (self.deferred).push_front(input, consumed, is_complete, step.limits.max_packet_size);
        self.process_packets(&Block::new(expanded, input.budget()), true, step)?;
        Ok(end)
    }

    /// Routes the collected publishes, and writes their acknowledgements.
    fn route_publishes(
        &mut self,
        publishes: &mut PublishBatch<'_>,
        step: &mut Step<'_>,
    ) -> Result<(), CloseReason> {
        let is_from_server = self.peer_role == PeerRole::BridgeRemote;
        let mut result = PublishResult::default();
        if let Some(batch) = publishes.batch() {
            let (handle, user) = (step.session.handle(), step.auth_state.login.identity.user());
            if self.origin.is_none() {
                self.origin = MessageOrigin::new(handle.client_id(), user, &step.broker.memory);
            }
            let permissions = handle.permissions();
            let publisher = Publisher {
                origin: self.origin.as_ref(),
                id: Some(handle.id()),
                // A server never resends a message that was refused with a reason code.
                on_quota_exceeded: match is_from_server {
                    true => OnQuotaExceeded::StopBatch,
                    false => OnQuotaExceeded::SendReasonCode,
                },
                ..Publisher::new(WriteAccess::Client(permissions.as_deref()), &mut self.pacer)
            };
            result = step.broker.router.publish(batch, publisher, step.now);
            report_outcomes(batch, &result, step);
        }
        let needs_commit = match result.store_effect {
            StoreEffect::Nothing => false,
            // A publisher that is faster than the disk must wait even for write-behind changes.
            StoreEffect::Deferred => step.broker.storage().is_some_and(Storage::is_congested),
            StoreEffect::CommitRequired => true,
        };
        if needs_commit || (step.session.storage().is_some() && publishes.has_qos_2_acks()) {
            step.require_commit(CommitDependency::Acks);
        }
        // Only a server may send No Matching Subscribers (section 3.4.2.1).
        publishes.write_acks(&result, !is_from_server, step);
        // The publisher resends what is unacknowledged when its connection closes.
        result
            .fatal_refusal
            .map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}

/// The publishes of one read that are not yet routed, and their pending acknowledgements.
///
/// No acknowledgement is written before its message is routed, and acknowledgements keep the
/// order of their packets [MQTT-4.6.0-2] [MQTT-4.6.0-3].
struct PublishBatch<'a> {
    batch: Batch<'a>,
    pending_acks: Vec<PendingAck>,
    /// See [`MAX_SEGMENTS_PER_STEP`]. It includes the batches that are already routed.
    segment_count: usize,
    /// The limit on unreleased QoS 2 identifiers, if there is one.
    receive_maximum: Option<u16>,
}

struct PendingAck {
    ack: Ack,
    id: PacketId,
    /// The reason code, or `None` if it is the outcome of the preceding entry of the batch.
    reason: Option<Reason>,
    preceding_entry_count: u32,
}

impl<'a> PublishBatch<'a> {
    fn new(source: &'a Block, max_topic_levels: usize, receive_maximum: Option<u16>) -> Self {
        Self {
            batch: Batch::new(source, max_topic_levels),
            pending_acks: Vec::new(),
            segment_count: 0,
            receive_maximum,
        }
    }

    fn batch(&self) -> Option<&Batch<'a>> {
        (!self.batch.entries().is_empty()).then_some(&self.batch)
    }

    #[inline(always)]
    fn add_publish(
        &mut self,
        publish: &Publish<'a>,
        frame: Range<usize>,
        inflight: &mut Inflight,
    ) -> Result<(), ProtocolError> {
        let Some(id) = publish.id else {
            return self.push(publish, frame);
        };
        let is_qos_2 = publish.layout.qos == QoS::ExactlyOnce;
        if is_qos_2 && inflight.received_ids().contains(id) {
            self.queue_ack(Ack::PubRec, id, Some(Reason::Success)); // [MQTT-4.3.3-2]
            return Ok(());
        }
        if (self.receive_maximum)
            .is_some_and(|limit| inflight.received_ids().len() >= usize::from(limit))
        {
            return Err(ProtocolError::ReceiveMaximum);
        }
        self.push(publish, frame)?;
        if is_qos_2 {
            inflight.insert_received(id);
        }
        self.queue_ack(if is_qos_2 { Ack::PubRec } else { Ack::PubAck }, id, None);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, publish: &Publish<'a>, frame: Range<usize>) -> Result<(), ProtocolError> {
        let entry_count = self.batch.entries().len();
        self.batch.push(publish, frame)?;
        let entries = self.batch.entries();
        if entries.len() > entry_count {
            let previous = entries[..entry_count].last();
            self.segment_count +=
                usize::from(previous.is_none_or(|entry| entry.layout != publish.layout));
        }
        Ok(())
    }

    /// A PUBREL with an unknown identifier is acknowledged too.
    fn add_pubrel(&mut self, id: PacketId, inflight: &mut Inflight) {
        self.queue_ack(
            Ack::PubComp,
            id,
            Some(Reason::from_packet_id_lookup(inflight.remove_received(id))),
        );
    }

    /// Whether an acknowledgement reports a change in the session's QoS 2 identifiers.
    fn has_qos_2_acks(&self) -> bool {
        self.pending_acks
            .iter()
            .any(|pending| pending.ack != Ack::PubAck)
    }

    /// Acknowledges every packet that `result` covers, and clears the batch. An unmatched message
    /// is acknowledged with Success unless `reports_unmatched` is set.
    fn write_acks(&mut self, result: &PublishResult, reports_unmatched: bool, step: &mut Step<'_>) {
        let to_reason = |outcome: &PublishOutcome| match outcome {
            PublishOutcome::Unmatched if reports_unmatched => Reason::NoMatchingSubscribers,
            PublishOutcome::Matched | PublishOutcome::Unmatched => Reason::Success,
            PublishOutcome::Denied => Reason::NotAuthorized,
            PublishOutcome::Refused => Reason::QuotaExceeded,
        };
        for pending in self.pending_acks.drain(..) {
            let outcomes = result
                .outcomes
                .get(..pending.preceding_entry_count as usize);
            let reason =
                outcomes.and_then(|outcomes| pending.reason.or(outcomes.last().map(to_reason)));
            if let Some(reason) = reason {
                step.write_ack(pending.ack, pending.id, reason);
            }
            let is_exchange_over = match reason {
                None | Some(Reason::QuotaExceeded) => true,
                // MQTT 3 has no reason codes, so its client continues with PUBREL after a denial.
                Some(Reason::NotAuthorized) => {
                    step.encoder.version.packet_format() == PacketFormat::V5
                }
                Some(_) => false,
            };
            if is_exchange_over && pending.ack == Ack::PubRec && pending.reason.is_none() {
                step.session.inflight_mut().remove_received(pending.id);
            }
        }
        self.batch.clear();
    }

    #[inline]
    fn queue_ack(&mut self, ack: Ack, id: PacketId, reason: Option<Reason>) {
        self.pending_acks.push(PendingAck {
            ack,
            id,
            reason,
            preceding_entry_count: self.batch.entries().len() as u32,
        });
    }
}

/// Handles the peer's acknowledgement of a message that it was sent.
#[inline]
pub fn handle_ack(step: &mut Step<'_>, ack: Ack, id: PacketId) {
    let inflight = step.session.inflight_mut();
    match ack {
        Ack::PubAck => inflight.handle_puback(id),
        Ack::PubRec => {
            let reason = Reason::from_packet_id_lookup(inflight.handle_pubrec(id));
            step.write_ack(Ack::PubRel, id, reason);
            step.require_commit_if_durable(CommitDependency::Acks);
        }
        Ack::PubComp => inflight.handle_pubcomp(id),
        Ack::PubRel => unreachable!("PUBREL belongs to the peer's own publish"),
    }
}

/// Handles an acknowledgement with an error code. The message is not resent [MQTT-4.4.0-2].
pub fn handle_error_ack(step: &mut Step<'_>, ack: Ack, id: PacketId) {
    if step.session.inflight_mut().handle_error_ack(ack, id) {
        (step.session.handle()).count_drops(DropReason::Rejected, 1, step.now);
    }
}

fn handle_disconnect(disconnect: Disconnect, step: &mut Step<'_>) -> Result<(), ProtocolError> {
    let session = &mut *step.session;
    if let Some(expiry) = disconnect.session_expiry {
        if expiry.is_persistent() && !session.expiry().is_persistent() {
            return Err(ProtocolError::Violation(
                "DISCONNECT gives a session expiry, and CONNECT gave none",
            ));
        }
        session.set_expiry(expiry);
    }
    if disconnect.is_normal {
        session.withdraw_will(); // [MQTT-3.14.4-3]
    }
    Ok(())
}

/// Counts the messages of `batch` by outcome, and logs the first refusal and the first denial.
fn report_outcomes(batch: &Batch<'_>, result: &PublishResult, step: &Step<'_>) {
    result.count_outcomes(batch, &step.broker.stats);
    if let Some(reason) = result.refusal {
        warn!(client = step.client_for_log(), %reason, "publish refused");
    }
    if let Some((index, rule)) = result.denial {
        let (client, user) = (step.client_for_log(), step.user_for_log());
        let topic = batch.entries()[index].topic.for_log();
        warn!(client, user, topic, %rule, "publish denied");
    }
}

/// Counts and logs the publishes in `blocks`, which will be neither routed nor acknowledged.
fn report_discarded<'a>(blocks: impl IntoIterator<Item = &'a [u8]>, step: &Step<'_>) {
    let (mut count, mut byte_count) = (0, 0);
    for mut packets in blocks {
        while let Ok(Some(frame)) = Frame::first(packets, step.limits.max_packet_size) {
            if let Ok(Packet::Publish(_) | Packet::Aliased(..)) =
                Packet::parse(frame, step.encoder.version)
            {
                count += 1;
                byte_count += frame.as_bytes().len();
            }
            packets = &packets[frame.as_bytes().len()..];
        }
    }
    if count > 0 {
        let stats = &step.broker.stats;
        stats.add(Count::MessagesReceived, count);
        stats.add(Count::MessageBytesReceived, byte_count);
        stats.add(Count::MessagesRefused, count);
        warn!(client = step.client_for_log(), count, "publishes discarded");
    }
}
