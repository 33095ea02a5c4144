//! Encodes a session's queued messages for its connection, up to the send limits.
//!
//! Retransmissions come first. The session's own flow and its groups then alternate in priority,
//! so that neither starves. A retained replay is completed before any message behind it.

use std::cell::LazyCell;
use std::iter;
use std::sync::Arc;
use std::time::Instant;

use tracing::warn;

use super::export::{Export, report_unforwardable};
use super::inflight::Inflight;
use super::replays::{Replays, exclude_qos_0};
use super::subscriptions::Subscriptions;
use crate::config::{Policy, Strategy};
use crate::flow::{Demand, Dequeued, DropReason, ReplayScope, SessionHandle};
use crate::mqtt::codec::{Ack, Output, QoS, Reason, ServerPacket};
use crate::mqtt::message::{MessageChunk, Recipient};
use crate::mqtt::topic::TopicFilter;
use crate::routing::SharedDelivery;
use crate::routing::retained::RetainedMessages;

/// The limit on scan steps of a replay in one drain, so that a sparse scan delays no other client.
const REPLAY_STEPS: usize = 32;

/// Enough to make a write's fixed cost negligible, and to take a whole batch.
const MAX_WRITE_BYTES: usize = 512 * 1024;

/// The limit under `latest`, where an encoded message can no longer be replaced by a newer value.
const LATEST_MAX_WRITE_BYTES: usize = 16 * 1024;

/// The limits on what is sent to a client and not yet written or acknowledged.
#[derive(Debug, Clone, Copy)]
pub struct SendLimits {
    /// QoS 1 and 2 messages in flight, and their bytes.
    pub messages: usize,
    pub bytes: usize,
    /// Bytes encoded ahead of the socket, to which no strategy applies.
    pub max_write_bytes: usize,
}

impl SendLimits {
    pub fn new(messages: u16, handle: &SessionHandle) -> Self {
        Self {
            messages: messages.into(),
            bytes: handle.max_bytes_in_flight(),
            max_write_bytes: Self::max_unsent(&handle.policy()).unwrap_or(MAX_WRITE_BYTES),
        }
    }

    pub fn is_window_full(self, inflight: &Inflight) -> bool {
        self.get_demand(inflight).send_quota == 0
    }

    fn get_demand(self, inflight: &Inflight) -> Demand {
        let free_slots = self.messages.saturating_sub(inflight.used_slot_count());
        Demand {
            bytes: self.max_write_bytes,
            messages: usize::MAX,
            send_quota: if inflight.bytes() < self.bytes {
                free_slots
            } else {
                0
            },
        }
    }

    /// The limit on unsent bytes in the kernel, for a strategy under which they become stale.
    pub fn max_unsent(policy: &Policy) -> Option<usize> {
        (policy.strategy == Strategy::Latest).then_some(LATEST_MAX_WRITE_BYTES)
    }
}

/// The destination of one drain.
pub struct DrainOutput<'a> {
    pub recipient: Recipient,
    pub buffer: &'a mut Output,
    /// Whether `buffer` has received a packet that must not be sent before the next commit.
    pub needs_commit: bool,
}

/// Why draining stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    Empty,
    WindowFull,
    /// A read or a commit is pending, and the store will wake the task.
    AwaitsStore,
    /// The limit on work for one iteration was reached.
    LimitReached,
}

/// QoS 0 messages that have been encoded for the socket. Nothing will acknowledge them.
#[derive(Debug, Clone, Copy)]
pub struct SentBatch {
    pub message_count: usize,
    /// The earliest [`MessageChunk::get_lag_start`] among them.
    pub lag_start: Instant,
}

impl SentBatch {
    pub fn merge(&mut self, other: Self) {
        self.message_count += other.message_count;
        self.lag_start = self.lag_start.min(other.lag_start);
    }
}

/// The messages that have left a session's flow, and the state that decides which leave next.
pub struct Outbound {
    inflight: Inflight,
    replays: Option<Box<Replays>>,
    /// Set for a bridge.
    export: Option<Arc<Export>>,
    /// The QoS 0 messages that were encoded since the connection last took this.
    sent_batch: Option<SentBatch>,
    /// Whether the groups go before the session's own flow in the next drain.
    serves_groups_first: bool,
}

impl Outbound {
    pub fn new(inflight: Inflight) -> Self {
        Self {
            inflight,
            replays: None,
            export: None,
            sent_batch: None,
            serves_groups_first: false,
        }
    }

    pub fn inflight(&self) -> &Inflight {
        &self.inflight
    }

    pub fn inflight_mut(&mut self) -> &mut Inflight {
        &mut self.inflight
    }

    pub fn set_export(&mut self, export: Export) {
        self.export = Some(Arc::new(export));
    }

    /// Whether no message is in flight and no replay is active.
    pub fn is_idle(&self) -> bool {
        self.inflight.is_empty() && self.get_replaying_filter().is_none()
    }

    pub fn take_sent_batch(&mut self) -> Option<SentBatch> {
        self.sent_batch.take()
    }

    /// Encodes messages into `output` until `limits` are reached or nothing is queued.
    pub fn drain(
        &mut self,
        handle: &Arc<SessionHandle>,
        subscriptions: &mut Subscriptions,
        retained: &RetainedMessages,
        limits: SendLimits,
        output: &mut DrainOutput<'_>,
    ) -> Drained {
        while let Some(next) = self.inflight.next_unsent() {
            if self.inflight.used_slot_count() >= limits.messages {
                return Drained::WindowFull;
            } else if output.buffer.len() >= limits.max_write_bytes {
                return Drained::LimitReached;
            }
            self.resend(handle, &next.clone(), output);
        }
        let initial_len = output.buffer.len();
        if self.serves_groups_first {
            self.drain_groups(handle, subscriptions, limits, output);
        }
        let drained = self.drain_flow(handle, subscriptions, retained, limits, output);
        if !self.serves_groups_first {
            self.drain_groups(handle, subscriptions, limits, output);
        }
        self.serves_groups_first ^= output.buffer.len() > initial_len;
        if output.buffer.len() >= limits.max_write_bytes {
            Drained::LimitReached
        } else {
            drained
        }
    }

    fn drain_flow(
        &mut self,
        handle: &Arc<SessionHandle>,
        subscriptions: &Subscriptions,
        retained: &RetainedMessages,
        limits: SendLimits,
        output: &mut DrainOutput<'_>,
    ) -> Drained {
        let (now, permissions) = (output.recipient.now, LazyCell::new(|| handle.permissions()));
        let mut step_count = 0;
        while output.buffer.len() < limits.max_write_bytes && step_count < REPLAY_STEPS {
            let demand = limits.get_demand(&self.inflight);
            let replayed = self
                .replays
                .as_mut()
                .and_then(|replays| replays.take_value(demand));
            match replayed.unwrap_or_else(|| handle.dequeue(demand, now)) {
                // A replayed message can have expired since it was found.
                Dequeued::Unchecked(chunk) if chunk.has_expired(now) => {
                    handle.count_drops(DropReason::Expired, chunk.message_count(), now);
                }
                Dequeued::Unchecked(chunk) if permissions.is_some() => {
                    for readable in handle.filter_authorized([chunk], permissions.as_deref(), now) {
                        self.send_own(handle, readable, output);
                    }
                    self.inflight.request_checkpoint(); // The store must free the denied messages.
                }
                Dequeued::Chunk(chunk) | Dequeued::Unchecked(chunk) => {
                    self.send_own(handle, chunk, output)
                }
                Dequeued::Replay(replay) => self.replays.get_or_insert_default().activate(*replay),
                Dequeued::OnDisk => {
                    handle.fetch_page(|_| {});
                    return Drained::AwaitsStore;
                }
                Dequeued::SendQuotaExhausted => return Drained::WindowFull,
                Dequeued::Empty => {
                    let options = self
                        .get_replaying_filter()
                        .map(|filter| subscriptions.get(filter));
                    match (&mut self.replays, options) {
                        (Some(replays), Some(options)) => replays.advance(retained, options),
                        // An evicted flow is empty without having been sent.
                        (Some(replays), None) if handle.is_connected() => {
                            replays.mark_drained(now);
                            return Drained::Empty;
                        }
                        _ => return Drained::Empty,
                    }
                    step_count += 1;
                }
            }
        }
        Drained::LimitReached
    }

    fn drain_groups(
        &mut self,
        handle: &SessionHandle,
        subscriptions: &mut Subscriptions,
        limits: SendLimits,
        output: &mut DrainOutput<'_>,
    ) {
        let mut served_count = 0;
        for group in subscriptions.groups() {
            let demand = limits.get_demand(&self.inflight);
            if output.buffer.len() >= limits.max_write_bytes || demand.send_quota == 0 {
                break;
            }
            for (chunk, delivery) in group.dequeue(handle, demand, output.recipient.now) {
                self.send(handle, chunk, Some(&delivery), output);
            }
            served_count += 1;
        }
        subscriptions.rotate_groups(served_count);
    }

    /// Resends `next`, the oldest unsent message in flight, or drops it if it is no longer allowed.
    fn resend(
        &mut self,
        handle: &SessionHandle,
        next: &MessageChunk,
        output: &mut DrainOutput<'_>,
    ) {
        let now = output.recipient.now;
        if self
            .export
            .as_ref()
            .is_some_and(|export| !export.supports(next.options()))
        {
            let reason = "the message was sent at a QoS or with a retain flag that the remote no longer takes";
            report_unforwardable(handle, next, &reason, now);
        } else if handle
            .permissions()
            .is_some_and(|permissions| !permissions.may_read(next.topic()))
        {
            handle.count_drops(DropReason::Denied, 1, now);
        } else {
            if let Some((too_large, delivery)) =
                self.inflight.resend_one(output.recipient, output.buffer)
            {
                // Another member of its group may have a larger Maximum Packet Size.
                let delivery = delivery.filter(|_| too_large.qos() == QoS::AtLeastOnce);
                if !delivery.is_some_and(|delivery| {
                    delivery
                        .group()
                        .requeue_messages(iter::once(too_large), now)
                }) {
                    report_too_large(handle, 1, output.recipient);
                }
            }
            return;
        }
        if let Some(id) = self.inflight.discard_next_unsent() {
            output.needs_commit |= self.inflight.is_durable();
            let pubrel = ServerPacket::Ack(Ack::PubRel, id, Reason::Success);
            output
                .buffer
                .write_server_packet(output.recipient.encoder_config, pubrel);
        }
    }

    /// Sends a chunk from the session's own flow.
    fn send_own(
        &mut self,
        handle: &SessionHandle,
        chunk: MessageChunk,
        output: &mut DrainOutput<'_>,
    ) {
        let Some(export) = self.export.clone() else {
            return self.send(handle, chunk, None, output);
        };
        for part in export.map_chunk(chunk) {
            match part {
                Ok(mapped) => self.send(handle, mapped, None, output),
                Err(unmapped) => {
                    let reason = "no entry of `topics` gives it a name at the remote";
                    report_unforwardable(handle, &unmapped, &reason, output.recipient.now);
                }
            }
        }
        self.inflight.request_checkpoint(); // The store must free what needs no acknowledgement.
    }

    fn send(
        &mut self,
        handle: &SessionHandle,
        chunk: MessageChunk,
        delivery: Option<&Arc<SharedDelivery>>,
        output: &mut DrainOutput<'_>,
    ) {
        output.needs_commit |= chunk.qos() == QoS::ExactlyOnce
            && (self.inflight.is_durable()
                || delivery.is_some_and(|delivery| delivery.group().key().is_some()));
        let too_large_count = if chunk.qos().is_acknowledged() {
            self.inflight
                .send(chunk, delivery, output.recipient, output.buffer)
        } else {
            let too_large_count = chunk.write_all(output.recipient, output.buffer);
            let batch = SentBatch {
                message_count: chunk.message_count() - too_large_count,
                lag_start: chunk.get_lag_start(delivery.is_some(), output.recipient.now),
            };
            match &mut self.sent_batch {
                Some(earlier) => earlier.merge(batch),
                none => *none = Some(batch),
            }
            too_large_count
        };
        if too_large_count > 0 {
            report_too_large(handle, too_large_count, output.recipient);
        }
    }

    // Replays of retained messages

    pub fn open_replay(&mut self, filter: &TopicFilter) {
        self.replays
            .get_or_insert_default()
            .open_filter(filter.clone());
    }

    pub fn close_replay(&mut self, filter: &TopicFilter) {
        if let Some(replays) = &mut self.replays {
            replays.close_filter(filter);
        }
    }

    /// Takes the open replays if the client has received them. See [`Replays::are_received`].
    #[inline]
    pub fn take_received_replays(
        &mut self,
        unconfirmed_since: Option<Instant>,
    ) -> Option<Box<Replays>> {
        (self.replays)
            .take_if(|replays| self.sent_batch.is_none() && replays.are_received(unconfirmed_since))
    }

    /// For a resumed session whose flow is attached: restarts the open replays for their QoS 0
    /// values. A flow that upgrades retained messages to QoS 1 has dropped none.
    pub fn restart_replays(
        &mut self,
        handle: &SessionHandle,
        retained: &RetainedMessages,
        now: Instant,
    ) {
        let Some(replays) = self
            .replays
            .as_mut()
            .filter(|_| !handle.policy().upgrades_retained)
        else {
            return;
        };
        replays.prepare_restart();
        handle.retain_replays(exclude_qos_0, now);
        for filter in replays.iter_open_filters() {
            let values = retained.read(filter);
            if let Some(mut replay) = values.replay(filter) {
                replay.scope = ReplayScope::Unacknowledged;
                handle.push_replay(replay, now);
            }
        }
    }

    fn get_replaying_filter(&self) -> Option<&TopicFilter> {
        self.replays.as_deref().and_then(Replays::get_active_filter)
    }
}

/// The protocol treats such messages as delivered [MQTT-3.1.2-25], but they count as drops.
#[cold]
fn report_too_large(handle: &SessionHandle, messages: usize, recipient: Recipient) {
    handle.count_drops(DropReason::TooLarge, messages, recipient.now);
    let (client, maximum) = (
        handle.client_id().for_log(),
        recipient.encoder_config.max_packet_size,
    );
    warn!(
        client,
        messages, maximum, "dropped: larger than the client's Maximum Packet Size"
    );
}
