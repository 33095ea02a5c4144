//! A session's unfinished QoS 1 and 2 exchanges, in both directions (section 4.3).
//!
//! The stored queue keeps a QoS 1 message until it is acknowledged, so the progress of a durable
//! session is usually one number. Any other message in flight (QoS 2, retained or shared, and each
//! one once the client is offline) is saved with its packet identifier, as a change in the log.

mod log;
mod sent;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

use self::log::InflightLog;
use self::sent::{Sent, SentQueue};
use super::id_set::IdSet;
use crate::mqtt::codec::{Ack, Output, PacketId, QoS};
use crate::mqtt::message::{MessageChunk, Recipient};
use crate::routing::{Group, SharedDelivery};
use crate::storage::{InflightChange, InflightMessage, InflightState, Key, WriteBatch};

/// Emptied queues of more slots than this are freed.
const IDLE_SLOTS: usize = 4;

#[derive(Default)]
pub struct Inflight {
    /// Awaiting PUBACK or PUBREC.
    published: SentQueue,
    /// The single messages behind those, which have yet to be sent on this connection.
    unsent: Option<Box<SentQueue>>,
    /// The number of messages that are only in the store: none, or all.
    unloaded_count: usize,
    /// Awaiting PUBCOMP, in the order in which that normally comes.
    released: VecDeque<PacketId>,
    last_id: Option<PacketId>,
    /// The identifiers ahead that were in use when the count last wrapped around.
    reserved_packet_ids: IdSet,
    next_serial: u64,
    /// The identifiers of the peer's QoS 2 messages that await its PUBREL.
    received_ids: IdSet,
    /// `None` unless the session is durable.
    log: Option<Box<InflightLog>>,
}

impl Inflight {
    /// `key` is that of a durable session.
    pub fn new(key: Option<Key>) -> Self {
        Self {
            log: key.map(InflightLog::new),
            ..Self::default()
        }
    }

    /// Restores `state`, and the count of the messages that stay unloaded.
    pub fn restore(
        key: Key,
        state: InflightState,
        unloaded_count: usize,
        find_delivery: impl Fn(Key) -> Option<Arc<SharedDelivery>>,
        now: Instant,
    ) -> Self {
        let mut inflight = Self::new(Some(key));
        inflight.load(state.sent, find_delivery, now);
        inflight.unloaded_count = unloaded_count;
        inflight.released = state.released.into();
        inflight.received_ids = state.received.into_iter().collect();
        inflight
    }

    pub fn is_durable(&self) -> bool {
        self.log.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.used_slot_count() == 0 && self.unsent.is_none()
    }

    /// The messages that the client may not have.
    pub fn unacknowledged_count(&self) -> usize {
        self.queues().map(SentQueue::messages).sum::<usize>() + self.unloaded_count
    }

    /// The number of window slots in use on this connection.
    pub fn used_slot_count(&self) -> usize {
        self.published.messages() + self.released.len()
    }

    pub fn bytes(&self) -> usize {
        self.queues().map(SentQueue::bytes).sum()
    }

    /// The memory of the queues, without the messages.
    pub fn overhead(&self) -> usize {
        self.queues().map(SentQueue::capacity).sum::<usize>() * size_of::<Sent>()
            + self.released.capacity() * size_of::<PacketId>()
            + self.received_ids.memory()
    }

    /// Sends each message of `chunk` under a fresh identifier. Returns how many
    /// were too large for the client.
    pub fn send(
        &mut self,
        mut chunk: MessageChunk,
        delivery: Option<&Arc<SharedDelivery>>,
        recipient: Recipient,
        out: &mut Output,
    ) -> usize {
        let mut too_large = 0;
        self.request_checkpoint();
        while chunk.message_count() > 0 {
            let id = self.next_id();
            let end = (self.reserved_packet_ids.iter().next())
                .map_or(1 << 16, |taken| usize::from(taken.get()));
            let written =
                chunk.write_with_packet_ids(id, end - usize::from(id.get()), false, recipient, out);
            if written == 0 {
                chunk.drop_first();
                too_large += 1;
            } else {
                self.last_id = Some(id.advance_by(written - 1));
                self.push(
                    id,
                    chunk.split_to(written, usize::MAX),
                    delivery.cloned(),
                    recipient.now,
                );
            }
        }
        too_large
    }

    pub fn has_group_messages(&self) -> bool {
        self.all().any(|sent| sent.get_source_group().is_some())
    }

    /// Returns the QoS 1 messages to each of their groups that `predicate` accepts and that has
    /// not ended. Those of QoS 2 stay, since the client may have acted on them [MQTT-4.8.2-5].
    pub fn requeue_to_groups(&mut self, predicate: impl Fn(&Group) -> bool, now: Instant) {
        let groups = self.all().filter_map(Sent::get_source_group);
        let groups: Vec<_> = groups
            .unique_by(|group| group.handle().id())
            .cloned()
            .collect();
        for group in groups.iter().filter(|group| predicate(group)) {
            let is_from_group = |sent: &Sent| {
                (sent.get_source_group()).is_some_and(|source| Arc::ptr_eq(source, group))
            };
            let group_messages = self.all().filter(|sent| is_from_group(sent));
            if group.requeue_messages(group_messages.map(|sent| sent.chunk.clone()), now) {
                for sent in self.take_singles() {
                    match is_from_group(&sent) {
                        true => self.log_removal(sent.serial),
                        false => self.unsent.get_or_insert_default().push(sent),
                    }
                }
            }
        }
    }

    /// For an offline session: drops every message, and returns their count. The next
    /// connection releases the identifiers of those with QoS 2.
    pub fn delete_all(&mut self) -> usize {
        let message_count = self.unacknowledged_count();
        drop(self.rewind());
        while self.next_unsent().is_some() {
            self.discard_next_unsent();
        }
        message_count
    }

    pub fn request_checkpoint(&mut self) {
        if let Some(log) = &mut self.log {
            log.mark_dirty();
        }
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.is_dirty())
    }

    /// Adds the changes since the last call to `batch`, with each new message in flight that the
    /// stored queue does not cover. That covers the newest QoS 1 messages, if their sequence
    /// numbers are at least `reliable_from`. Returns the first sequence number that it must keep.
    pub fn save(&mut self, reliable_from: Option<u64>, batch: &mut WriteBatch) -> Option<u64> {
        let mut log = self.log.take()?;
        let get_queue_seq = |sent: &Sent| {
            let is_reliable = |seq: &u64| reliable_from.is_some_and(|first| *seq >= first);
            sent.chunk
                .seq()
                .filter(|seq| sent.chunk.qos() == QoS::AtLeastOnce && is_reliable(seq))
        };
        let (saved_end, mut keep_from) = (log.saved_end(), None);
        let mut unsaved = self
            .all()
            .rev()
            .take_while(|sent| sent.serial >= saved_end)
            .peekable();
        while let Some(seq) = unsaved.peek().and_then(|sent| get_queue_seq(sent)) {
            keep_from = Some(seq);
            unsaved.next();
        }
        let uncovered: Vec<_> = unsaved.cloned().collect();
        for sent in uncovered.into_iter().rev().flat_map(Sent::singles) {
            log.mark_saved(sent.serial + 1);
            log.record(InflightChange::Sent(InflightMessage {
                serial: sent.serial,
                id: Some(sent.id),
                message: sent.chunk,
                group: sent.delivery.and_then(|delivery| delivery.group().key()),
            }));
        }
        log.flush(batch);
        self.log = Some(log);
        keep_from
    }

    /// The identifiers of the messages that await PUBACK or PUBREC.
    pub fn collect_sent_ids(&self) -> IdSet {
        self.all().flat_map(Sent::ids).collect()
    }

    pub fn received_ids(&self) -> &IdSet {
        &self.received_ids
    }

    /// Records a QoS 2 message from the peer.
    #[inline]
    pub fn insert_received(&mut self, id: PacketId) {
        self.received_ids.insert(id);
        self.log_change(InflightChange::Received(id));
    }

    /// Ends a QoS 2 exchange that the peer started. Returns whether it existed.
    #[inline]
    pub fn remove_received(&mut self, id: PacketId) -> bool {
        let is_removed = self.received_ids.remove(id);
        if is_removed {
            self.log_change(InflightChange::ReceivedReleased(id));
        }
        is_removed
    }

    /// For a peer that has lost its session.
    pub fn clear_received(&mut self) {
        self.received_ids = IdSet::default();
        self.log_change(InflightChange::ReceivedCleared);
    }

    pub fn is_unloaded(&self) -> bool {
        self.unloaded_count > 0
    }

    /// Frees the messages, unless some may be requeued to a group.
    pub fn unload(&mut self) -> bool {
        let can_unload = self.all().all(|sent| sent.delivery.is_none());
        if can_unload {
            self.unloaded_count = self.unacknowledged_count();
            (self.published, self.unsent) = (SentQueue::default(), None);
        }
        can_unload
    }

    /// Takes the messages that were read from the store.
    pub fn load(
        &mut self,
        sent: Vec<InflightMessage>,
        find_delivery: impl Fn(Key) -> Option<Arc<SharedDelivery>>,
        now: Instant,
    ) {
        let previous_end = self.next_serial;
        self.unloaded_count = 0;
        for mut sent in sent {
            self.next_serial = sent.serial;
            sent.message.set_seq(0);
            let id = sent.id.unwrap_or_else(|| self.next_id());
            self.push(id, sent.message, sent.group.and_then(&find_delivery), now);
        }
        self.next_serial = self.next_serial.max(previous_end);
        if let Some(log) = &mut self.log {
            log.mark_saved(self.next_serial);
        }
    }

    /// Marks every message as unsent, for a new connection. Returns the PUBRELs to resend.
    pub fn rewind(&mut self) -> impl Iterator<Item = PacketId> {
        for sent in self.take_singles() {
            self.unsent.get_or_insert_default().push(sent);
        }
        self.released.iter().copied()
    }

    /// Whether some message awaits PUBACK or PUBREC on this connection.
    pub fn has_sent(&self) -> bool {
        self.published.messages() > 0
    }

    /// The message that has awaited PUBACK or PUBREC for longest.
    pub fn oldest(&self) -> Option<PacketId> {
        Some(self.all().next()?.id)
    }

    /// Since when the client has been behind on the [`oldest`](Self::oldest) message.
    #[inline]
    pub fn get_lag_start(&self) -> Option<Instant> {
        Some(self.all().next()?.lag_start)
    }

    /// The message that awaits PUBACK or PUBREC under `id`.
    pub fn message(&self, id: PacketId) -> Option<MessageChunk> {
        self.queues().find_map(|queue| queue.get(id))
    }

    pub fn next_unsent(&self) -> Option<&MessageChunk> {
        Some(&self.unsent.as_ref()?.iter().next()?.chunk)
    }

    /// Drops the oldest unsent message. At QoS 2 the client may have it, and then waits
    /// for a PUBREL with the identifier that is returned.
    pub fn discard_next_unsent(&mut self) -> Option<PacketId> {
        let sent = self.pop_unsent()?;
        let released = (sent.chunk.qos() == QoS::ExactlyOnce).then_some(sent.id);
        self.log_removal(sent.serial);
        released.inspect(|&id| self.push_released(id))
    }

    /// Sends the oldest unsent message again, with its old identifier [MQTT-4.4.0-1].
    /// If it is too large for this connection, it is removed and returned with its delivery.
    pub fn resend_one(
        &mut self,
        recipient: Recipient,
        out: &mut Output,
    ) -> Option<(MessageChunk, Option<Arc<SharedDelivery>>)> {
        let sent = self.pop_unsent()?;
        if sent
            .chunk
            .write_with_packet_ids(sent.id, 1, true, recipient, out)
            == 1
        {
            self.published.push(sent);
            return None;
        }
        self.log_removal(sent.serial);
        Some((sent.chunk, sent.delivery))
    }

    /// Handles PUBACK.
    pub fn handle_puback(&mut self, id: PacketId) {
        self.remove_acknowledged(id, QoS::AtLeastOnce);
    }

    /// Handles PUBREC. Returns whether the identifier is known.
    pub fn handle_pubrec(&mut self, id: PacketId) -> bool {
        let is_new = self.remove_acknowledged(id, QoS::ExactlyOnce);
        if is_new {
            self.push_released(id);
        }
        is_new || self.released.contains(&id)
    }

    /// Handles a PUBACK or PUBREC that reports a failure [MQTT-4.4.0-2]. Returns whether the
    /// identifier was in flight.
    pub fn handle_error_ack(&mut self, ack: Ack, id: PacketId) -> bool {
        match ack {
            Ack::PubRec => self.remove_acknowledged(id, QoS::ExactlyOnce),
            _ => self.remove_acknowledged(id, QoS::AtLeastOnce),
        }
    }

    /// Handles PUBCOMP.
    pub fn handle_pubcomp(&mut self, id: PacketId) {
        if let Some(index) = self.released.iter().position(|&other| other == id) {
            self.released.remove(index);
            self.log_change(InflightChange::Completed(id));
        }
    }

    /// Frees the queues that have emptied.
    pub fn shrink(&mut self) {
        if self.is_empty() && self.published.capacity().max(self.released.capacity()) > IDLE_SLOTS {
            (self.published, self.released) = Default::default();
        }
    }

    /// An identifier that is not in use [MQTT-2.3.1-4]. The window is at most
    /// half of all identifiers, so many are free after each wraparound.
    #[inline]
    pub fn next_id(&mut self) -> PacketId {
        loop {
            let id = self.last_id.and_then(PacketId::next).unwrap_or_else(|| {
                self.reserved_packet_ids = self.collect_sent_ids();
                (self.released.iter()).for_each(|&id| self.reserved_packet_ids.insert(id));
                PacketId::FIRST
            });
            self.last_id = Some(id);
            if !self.reserved_packet_ids.remove(id) {
                return id;
            }
        }
    }

    fn queues(&self) -> impl DoubleEndedIterator<Item = &SentQueue> {
        [&self.published].into_iter().chain(self.unsent.as_deref())
    }

    fn all(&self) -> impl DoubleEndedIterator<Item = &Sent> {
        self.queues().flat_map(SentQueue::iter)
    }

    fn take_singles(&mut self) -> impl Iterator<Item = Sent> + use<> {
        let queues = [mem::take(&mut self.published)].into_iter();
        let queues = queues.chain(self.unsent.take().map(|unsent| *unsent));
        queues.flat_map(SentQueue::into_singles)
    }

    fn pop_unsent(&mut self) -> Option<Sent> {
        let sent = self.unsent.as_mut()?.pop();
        self.unsent.take_if(|unsent| unsent.messages() == 0);
        sent
    }

    #[inline]
    fn push(
        &mut self,
        id: PacketId,
        chunk: MessageChunk,
        delivery: Option<Arc<SharedDelivery>>,
        now: Instant,
    ) {
        let serial = self.next_serial;
        self.next_serial += chunk.message_count() as u64;
        self.published.push(Sent {
            lag_start: chunk.get_lag_start(delivery.is_some(), now),
            id,
            chunk,
            serial,
            delivery,
        });
    }

    #[inline]
    fn remove_acknowledged(&mut self, id: PacketId, qos: QoS) -> bool {
        let serial =
            (self.published.remove_acknowledged(id, qos)).or_else(|| self.remove_unsent(id, qos));
        serial.inspect(|&serial| self.log_removal(serial)).is_some()
    }

    /// A client may acknowledge a message from its previous connection.
    #[cold]
    fn remove_unsent(&mut self, id: PacketId, qos: QoS) -> Option<u64> {
        let serial = self.unsent.as_mut()?.remove_acknowledged(id, qos);
        self.unsent.take_if(|unsent| unsent.messages() == 0);
        serial
    }

    fn push_released(&mut self, id: PacketId) {
        self.released.push_back(id);
        self.log_change(InflightChange::Released(id));
    }

    #[inline]
    fn log_removal(&mut self, serial: u64) {
        if let Some(log) = &mut self.log {
            log.record_removal(serial);
        }
    }

    #[inline]
    fn log_change(&mut self, change: InflightChange) {
        if let Some(log) = &mut self.log {
            log.record(change);
        }
    }
}

#[cfg(test)]
mod tests;
