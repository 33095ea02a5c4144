//! A reference model of the store's contents.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{OpenedStore, read_all};
use crate::mqtt::codec::{Layout, PacketId, SubscriptionOptions};
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::mqtt::topic::TopicFilter;
use crate::storage::{Change, InflightChange, InflightState, Key, SessionRecord, WillRecord};

/// Omits times, which are stored only to the millisecond.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub sessions: BTreeMap<Key, Session>,
    wills: BTreeMap<Key, (String, u32, Message)>,
    retained: BTreeMap<Vec<u8>, Message>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    record: SessionRecord,
    subscriptions: BTreeMap<Vec<u8>, SubscriptionOptions>,
    pub queue: BTreeMap<u64, Message>,
    pub end: u64,
    pub inflight: Inflight,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inflight {
    sent: Vec<(u64, PacketId, Option<Key>, Message)>,
    released: Vec<PacketId>,
    received: Vec<PacketId>,
}

impl Inflight {
    /// Keeps the order of each list, so that a comparison checks it.
    pub fn new(state: &InflightState) -> Self {
        let sent = state.sent.iter();
        Self {
            sent: sent
                .map(|sent| {
                    (
                        sent.serial,
                        sent.id.unwrap(),
                        sent.group,
                        Message::new(&sent.message),
                    )
                })
                .collect(),
            released: state.released.clone(),
            received: state.received.clone(),
        }
    }

    fn apply(&mut self, change: &InflightChange) {
        match change {
            InflightChange::Sent(sent) => {
                self.apply(&InflightChange::Removed(sent.serial));
                self.sent.push((
                    sent.serial,
                    sent.id.unwrap(),
                    sent.group,
                    Message::new(&sent.message),
                ));
                self.sent.sort_by_key(|sent| sent.0);
            }
            InflightChange::Removed(serial) => self.sent.retain(|sent| sent.0 != *serial),
            InflightChange::Released(id) => {
                self.apply(&InflightChange::Completed(*id));
                self.released.push(*id);
            }
            InflightChange::Completed(id) => self.released.retain(|other| other != id),
            InflightChange::Received(id) => {
                self.apply(&InflightChange::ReceivedReleased(*id));
                self.received.push(*id);
            }
            InflightChange::ReceivedReleased(id) => self.received.retain(|other| other != id),
            InflightChange::ReceivedCleared => self.received.clear(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    checksum: u32,
    bytes: usize,
    layout: Layout,
    options: DeliveryOptions,
}

impl Message {
    pub fn new(chunk: &MessageChunk) -> Self {
        Self {
            checksum: crc32fast::hash(chunk.frames()),
            bytes: chunk.byte_count(),
            layout: chunk.layout(),
            options: chunk.options().clone(),
        }
    }
}

impl Model {
    /// Reads the contents of `opened`, and checks each backlog against its summary.
    pub fn from_store(opened: &OpenedStore) -> Self {
        let mut model = Self::default();
        for stored in &opened.recovered.sessions {
            let (key, backlog) = (stored.key, &stored.backlog);
            model.apply(&Change::Session(key, stored.record.clone()));
            model.get_session(key).inflight = Inflight::new(&stored.inflight);
            for (filter, options) in &stored.subscriptions {
                model.subscribe(key, filter, Some(*options));
            }
            let messages = read_all(opened, key, backlog.seqs.clone(), 20_000);
            assert!(
                messages
                    .iter()
                    .filter_map(MessageChunk::seq)
                    .eq(backlog.seqs.clone())
            );
            assert_eq!(
                messages.iter().map(MessageChunk::byte_count).sum::<usize>() as u64,
                backlog.bytes
            );
            let expiries: Option<Vec<Instant>> =
                messages.iter().map(MessageChunk::expires_at).collect();
            assert_eq!(
                backlog.expires_at.is_some(),
                expiries.is_some_and(|all| !all.is_empty())
            );
            messages
                .into_iter()
                .for_each(|chunk| model.apply(&Change::Append(key, chunk)));
            model.get_session(key).end = backlog.seqs.end;
        }
        for (key, will) in &opened.recovered.wills {
            model.set_will(*key, will);
        }
        assert!(
            opened
                .retained
                .is_sorted_by_key(|chunk| chunk.first().topic.to_vec())
        );
        for chunk in &opened.retained {
            model
                .retained
                .insert(chunk.first().topic.into(), Message::new(chunk));
        }
        model
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Session(key, record) => self.set_session(*key, record),
            Change::End(key) => {
                self.sessions.remove(key);
                self.wills.remove(key);
            }
            Change::Will(key, Some(will)) => self.set_will(*key, will),
            Change::Will(key, None) => drop(self.wills.remove(key)),
            Change::Subscription(key, filter, options) => self.subscribe(*key, filter, *options),
            Change::Append(key, chunk) => {
                let session = self.get_session(*key);
                for message in chunk.clone() {
                    let seq = message.seq().unwrap();
                    session.queue.insert(seq, Message::new(&message));
                    session.end = seq + 1;
                }
            }
            Change::Trim(key, seq) => self
                .get_session(*key)
                .queue
                .retain(|queued_seq, _| queued_seq >= seq),
            Change::Inflight(key, delta) => {
                let inflight = &mut self.get_session(*key).inflight;
                delta.0.iter().for_each(|change| inflight.apply(change));
            }
            Change::Retained(topic, Some(chunk)) => {
                self.retained.insert(topic.to_vec(), Message::new(chunk));
            }
            Change::Retained(topic, None) => drop(self.retained.remove(&**topic)),
        }
    }

    fn get_session(&mut self, key: Key) -> &mut Session {
        self.sessions.get_mut(&key).unwrap()
    }

    fn set_session(&mut self, key: Key, record: &SessionRecord) {
        let record = SessionRecord {
            disconnected_at: None,
            ..record.clone()
        };
        if let Some(session) = self.sessions.get_mut(&key) {
            session.record = record;
            return;
        }
        let session = Session {
            record,
            subscriptions: BTreeMap::new(),
            queue: BTreeMap::new(),
            end: 1,
            inflight: Inflight::default(),
        };
        self.sessions.insert(key, session);
    }

    fn set_will(&mut self, key: Key, will: &WillRecord) {
        let will = (
            will.client.as_str().into(),
            will.delay,
            Message::new(&will.message),
        );
        self.wills.insert(key, will);
    }

    fn subscribe(&mut self, key: Key, filter: &TopicFilter, options: Option<SubscriptionOptions>) {
        let subscriptions = &mut self.get_session(key).subscriptions;
        match options {
            Some(options) => subscriptions.insert(filter.as_bytes().into(), options),
            None => subscriptions.remove(filter.as_bytes()),
        };
    }
}
