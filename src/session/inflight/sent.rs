//! Messages that await PUBACK or PUBREC, kept as the chunks in which they were sent.
//!
//! Clients acknowledge in order, so an acknowledgement normally shortens the first chunk.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;
use std::time::Instant;

use crate::mqtt::codec::{PacketId, QoS};
use crate::mqtt::message::MessageChunk;
use crate::routing::{Group, SharedDelivery};
use crate::session::id_set::IdSet;

/// Messages with consecutive identifiers.
#[derive(Clone)]
pub struct Sent {
    /// The identifier of the first message.
    pub id: PacketId,
    pub chunk: MessageChunk,
    /// Identifies the first message in the store, since a packet id may be reused between two commits.
    pub serial: u64,
    /// Set for messages of a group, to which they are requeued if the session ends.
    pub delivery: Option<Arc<SharedDelivery>>,
    /// See [`MessageChunk::get_lag_start`].
    pub lag_start: Instant,
}

#[derive(Default)]
pub struct SentQueue {
    chunks: VecDeque<Sent>,
    messages: usize,
    bytes: usize,
    /// A superset of the identifiers at QoS 1 and at QoS 2. The first acknowledgement of an unknown
    /// identifier builds it, so that further ones need no scan, and a push discards it.
    possible_ids: Option<Box<[IdSet; 2]>>,
}

impl Sent {
    pub fn ids(&self) -> impl Iterator<Item = PacketId> {
        (0..self.chunk.message_count()).map(|offset| self.id.advance_by(offset))
    }

    /// The group that may take these messages back.
    pub fn get_source_group(&self) -> Option<&Arc<Group>> {
        let delivery = self.delivery.as_ref()?;
        (self.chunk.qos() == QoS::AtLeastOnce).then(|| delivery.group())
    }

    pub fn singles(mut self) -> impl Iterator<Item = Self> {
        iter::from_fn(move || (self.chunk.message_count() > 0).then(|| self.split_to(1)))
    }

    #[inline]
    fn offset_of(&self, id: PacketId) -> Option<usize> {
        let offset = usize::from(id.get().wrapping_sub(self.id.get()));
        (offset < self.chunk.message_count()).then_some(offset)
    }

    fn split_to(&mut self, messages: usize) -> Self {
        let head = Self {
            chunk: self.chunk.split_to(messages, usize::MAX),
            delivery: self.delivery.clone(),
            ..*self
        };
        self.renumber(messages);
        head
    }

    #[inline]
    fn renumber(&mut self, passed: usize) {
        (self.id, self.serial) = (self.id.advance_by(passed), self.serial + passed as u64);
    }
}

impl SentQueue {
    pub fn messages(&self) -> usize {
        self.messages
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn capacity(&self) -> usize {
        self.chunks.capacity()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Sent> + Clone {
        self.chunks.iter()
    }

    pub fn into_singles(self) -> impl Iterator<Item = Sent> {
        self.chunks.into_iter().flat_map(Sent::singles)
    }

    pub fn get(&self, id: PacketId) -> Option<MessageChunk> {
        self.iter()
            .find_map(|sent| sent.chunk.clone().nth(sent.offset_of(id)?))
    }

    #[inline]
    pub fn push(&mut self, sent: Sent) {
        self.messages += sent.chunk.message_count();
        self.bytes += sent.chunk.byte_count();
        self.chunks.push_back(sent);
        self.possible_ids = None;
    }

    pub fn pop(&mut self) -> Option<Sent> {
        let sent = self.chunks.pop_front()?;
        self.messages -= sent.chunk.message_count();
        self.bytes -= sent.chunk.byte_count();
        Some(sent)
    }

    /// Removes the message that was sent at `qos` under `id`. Returns its serial.
    #[inline]
    pub fn remove_acknowledged(&mut self, id: PacketId, qos: QoS) -> Option<u64> {
        if self
            .possible_ids
            .as_ref()
            .is_some_and(|ids| !ids[qos as usize - 1].contains(id))
        {
            return None;
        }
        let offset_in = |sent: &Sent| sent.offset_of(id).filter(|_| sent.chunk.qos() == qos);
        let mut offsets = self.chunks.iter().map(offset_in).enumerate();
        let index = match offsets.find_map(|(index, offset)| Some((index, offset?))) {
            Some((0, 0)) => 0,
            Some((index, offset)) => self.split_at(index, offset),
            None => {
                self.exclude_id(id, qos);
                return None;
            }
        };
        let sent = &mut self.chunks[index];
        let serial = sent.serial;
        self.messages -= 1;
        self.bytes -= sent.chunk.drop_first();
        sent.renumber(1);
        if sent.chunk.message_count() == 0 {
            self.chunks.remove(index);
        }
        Some(serial)
    }

    #[cold]
    fn exclude_id(&mut self, id: PacketId, qos: QoS) {
        let collect_ids = |qos| {
            self.chunks
                .iter()
                .filter(|sent| sent.chunk.qos() == qos)
                .flat_map(Sent::ids)
                .collect()
        };
        let build_sets = || Box::new([QoS::AtLeastOnce, QoS::ExactlyOnce].map(collect_ids));
        self.possible_ids.get_or_insert_with(build_sets)[qos as usize - 1].remove(id);
    }

    /// Splits a chunk before the message at `offset`, and returns the index of the second part.
    /// The skipped messages may stay unacknowledged for long, so they must not pin their batches.
    #[cold]
    fn split_at(&mut self, mut index: usize, offset: usize) -> usize {
        if offset > 0 {
            let head = self.chunks[index].split_to(offset);
            self.chunks.insert(index, head);
            index += 1;
        }
        self.chunks
            .range_mut(..index)
            .for_each(|sent| sent.chunk.compact());
        index
    }
}
