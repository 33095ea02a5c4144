//! Seeded transactions of every kind of change, mirrored in a model.

use std::num::NonZeroU32;

use bytes::BytesMut;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::model::{Inflight, Message, Model};
use super::{build_append, build_session, load_inflight, read_all, wrap_frames};
use crate::mqtt::codec::{
    Layout, PacketFormat, PacketId, QoS, RetainHandling, SubscriptionOptions,
};
use crate::mqtt::message::{DeliveryOptions, MessageChunk, testing};
use crate::mqtt::topic::TopicFilter;
use crate::storage::{
    Change, InflightChange, InflightDelta, InflightMessage, Key, Store, WillRecord,
};

pub struct Workload {
    pub rng: StdRng,
    pub model: Model,
    /// The messages that in-flight states may hold, by serial.
    sent_messages: Vec<MessageChunk>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            model: Model::default(),
            sent_messages: Vec::new(),
        }
    }

    pub fn record_transaction(&mut self, store: &Store) {
        let _transaction = store.begin_transaction();
        for _ in 0..self.rng.random_range(1..5) {
            let changes = self.generate_changes(store);
            changes.iter().for_each(|change| self.model.apply(change));
            store.submit_batch(changes.into_iter().collect());
        }
    }

    /// Checks that reads see all that was submitted, committed or not.
    pub fn check_reads(&mut self, store: &Store) {
        for (&key, session) in &self.model.sessions {
            let first = session
                .queue
                .keys()
                .next()
                .map_or(session.end, |&first| first);
            let max_bytes = self.rng.random_range(1..100_000);
            let read = read_all(store, key, first..session.end, max_bytes);
            let read = read
                .iter()
                .map(|chunk| (chunk.seq().unwrap(), Message::new(chunk)));
            assert!(read.eq(session.queue.clone()));
            assert_eq!(Inflight::new(&load_inflight(store, key)), session.inflight);
        }
    }

    fn generate_changes(&mut self, store: &Store) -> Vec<Change> {
        let Some(&key) = self.model.sessions.keys().choose(&mut self.rng) else {
            return vec![Change::Session(
                store.allocate_key(),
                build_session("first"),
            )];
        };
        let name = format!("t/{}", self.rng.random_range(0..8));
        let (end, is_set) = (self.model.sessions[&key].end, self.rng.random_bool(0.7));
        let change = match self.rng.random_range(0..28) {
            0 | 1 => Change::Session(store.allocate_key(), build_session(&name)),
            2 => Change::End(key),
            3 => return vec![Change::End(key), Change::Session(key, build_session(&name))],
            4 => {
                let key = if self.rng.random() {
                    key
                } else {
                    store.allocate_key()
                };
                let (client, message) = (name.as_str().into(), self.generate_chunk(&name, 1));
                Change::Will(
                    key,
                    is_set.then_some(WillRecord {
                        client,
                        identity: Default::default(),
                        message,
                        delay: 7,
                    }),
                )
            }
            5 | 6 => Change::Subscription(
                key,
                build_filter(&name),
                is_set.then(|| self.generate_options()),
            ),
            7..=9 => Change::Retained(
                name.as_bytes().into(),
                is_set.then(|| self.generate_chunk(&name, 1)),
            ),
            10..=12 | 24..=27 => Change::Inflight(key, self.generate_delta(key)),
            13..=16 => Change::Trim(key, self.rng.random_range(end.saturating_sub(30)..=end)),
            17 | 18 => {
                let (chunk, sessions) = (self.generate_chunk(&name, 3), self.model.sessions.iter());
                return sessions
                    .map(|(&key, session)| build_append(key, session.end, &chunk))
                    .collect();
            }
            _ => {
                let count = self.rng.random_range(1..12);
                build_append(key, end, &self.generate_chunk(&name, count))
            }
        };
        vec![change]
    }

    fn generate_chunk(&mut self, topic: &str, count: usize) -> MessageChunk {
        let expiry = self.rng.random_bool(0.5).then_some(3600);
        let layout = Layout {
            format: if expiry.is_some() {
                PacketFormat::V5
            } else {
                PacketFormat::V3
            },
            expiry,
            ..testing::layout(QoS::ExactlyOnce, self.rng.random())
        };
        let mut frames = BytesMut::new();
        for _ in 0..count {
            let max_len = if self.rng.random_bool(0.02) {
                80_000
            } else {
                300
            };
            let payload = vec![self.rng.random(); self.rng.random_range(0..max_len)];
            testing::encode(topic, &payload, layout, &mut frames);
        }
        let mut options = DeliveryOptions::for_live_message(layout, &self.generate_options());
        options.merge(&DeliveryOptions::for_live_message(
            layout,
            &self.generate_options(),
        ));
        wrap_frames(frames, count, layout).with_options(options)
    }

    fn generate_options(&mut self) -> SubscriptionOptions {
        SubscriptionOptions {
            qos: QoS::from_bits(self.rng.random_range(0..3)).unwrap(),
            no_local: self.rng.random(),
            retain_as_published: self.rng.random(),
            retain_handling: RetainHandling::IfNew,
            id: NonZeroU32::new(self.rng.random_range(0..3)),
        }
    }

    /// Uses few serials and packet ids, so that changes often name the same entry.
    pub fn generate_delta(&mut self, key: Key) -> InflightDelta {
        while self.sent_messages.len() < 8 {
            let message = self.generate_chunk("sent", 1);
            self.sent_messages.push(message);
        }
        let mut delta = InflightDelta::default();
        for _ in 0..self.rng.random_range(0..10) {
            let id = PacketId::new(self.rng.random_range(1..6)).unwrap();
            let index = self.rng.random_range(0..self.sent_messages.len());
            delta.push(match self.rng.random_range(0..16) {
                0..=3 => InflightChange::Sent(InflightMessage {
                    serial: index as u64,
                    id: Some(id),
                    message: self.sent_messages[index].clone(),
                    group: (index % 2 == 0).then_some(key),
                }),
                4..=6 => InflightChange::Removed(index as u64),
                7..=9 => InflightChange::Released(id),
                10 | 11 => InflightChange::Completed(id),
                12 | 13 => InflightChange::Received(id),
                14 => InflightChange::ReceivedReleased(id),
                _ => InflightChange::ReceivedCleared,
            });
        }
        delta
    }
}

fn build_filter(name: &str) -> TopicFilter {
    TopicFilter::parse(format!("{name}/#").as_bytes(), 8).unwrap()
}
