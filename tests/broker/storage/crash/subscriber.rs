//! A subscriber that keeps its QoS 2 ids from one connection to the next [MQTT-4.3.3-2].

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

use super::client_pool::END;
use super::sequence_tracker::SequenceTracker;
use super::try_connect;
use crate::support::{Broker, Client, Connect, Message, Packet, Publish, Stream};

/// How a subscriber behaves during one connection.
#[derive(Clone, Copy)]
pub enum ClientBehavior {
    Prompt,
    Slow,
    /// Stays connected, but reads only this number of packets.
    Stalling(usize),
    /// Closes the socket after this number of packets.
    Leaving(usize),
}

impl ClientBehavior {
    /// Returns `None` if the subscriber stays offline.
    pub fn choose(rng: &mut StdRng) -> Option<Self> {
        let packets = rng.random_range(0..300);
        match rng.random_range(0..8) {
            0 => None,
            1 => Some(Self::Slow),
            2 => Some(Self::Stalling(packets)),
            3 => Some(Self::Leaving(packets)),
            _ => Some(Self::Prompt),
        }
    }
}

pub struct Subscriber {
    pub id: &'static str,
    /// A member of a group receives only a subset of each stream.
    pub is_member: bool,
    /// By topic.
    pub trackers: HashMap<String, SequenceTracker>,
    connect: Connect,
    /// The QoS 2 messages that await PUBREL.
    held: HashMap<u16, Message>,
    /// Keeps the connection of a stalled subscriber open.
    unread: Option<Client>,
}

impl Subscriber {
    pub fn create_session(
        broker: &Broker,
        id: &'static str,
        connect: Connect,
        (filter, qos): (&str, u8),
        streams: &[Stream],
    ) -> Self {
        broker
            .connect(connect.clone())
            .with_subscription(filter, qos)
            .disconnect();
        let tracker = |stream: &Stream| (stream.topic.clone(), SequenceTracker::new(stream, qos));
        Self {
            id,
            is_member: filter.starts_with("$share/"),
            trackers: streams.iter().map(tracker).collect(),
            connect,
            held: HashMap::new(),
            unread: None,
        }
    }

    /// Receives messages until the broker exits or `behavior` ends the loop.
    pub fn run_connection(&mut self, mut client: Client, behavior: ClientBehavior) -> Option<()> {
        let is_present = try_connect(&mut client, &self.connect)?;
        assert!(is_present, "{} lost its session", self.id);
        let packets = match behavior {
            ClientBehavior::Prompt | ClientBehavior::Slow => usize::MAX,
            ClientBehavior::Stalling(packets) | ClientBehavior::Leaving(packets) => packets,
        };
        for _ in 0..packets {
            let packet = client.try_receive()?;
            self.handle_packet(packet, &mut client);
            if let ClientBehavior::Slow = behavior {
                thread::sleep(Duration::from_micros(100));
            }
        }
        self.unread = matches!(behavior, ClientBehavior::Stalling(_)).then_some(client);
        Some(())
    }

    /// Receives all queued messages, up to the marker `end`.
    pub fn drain_backlog(&mut self, broker: &Broker, end: &Message) {
        let mut client = broker.resume_with(self.connect.clone());
        broker.connect_client("").publish(end);
        loop {
            let packet = client.receive();
            let is_end = matches!(&packet, Packet::Publish(publish) if publish.message == *end);
            self.handle_packet(packet, &mut client);
            if is_end {
                return client.disconnect();
            }
        }
    }

    fn handle_packet(&mut self, packet: Packet, client: &mut Client) {
        match packet {
            Packet::Publish(publish) => {
                client.acknowledge(&publish);
                if self.is_new(&publish) && publish.message.topic != END {
                    self.record_delivery(&publish.message);
                }
            }
            Packet::PubRel(id) => {
                self.held.remove(&id);
                client.send(Packet::PubComp(id));
            }
            other => panic!("{} expected a delivery, got {other:?}", self.id),
        }
    }

    fn is_new(&mut self, Publish { message, id, .. }: &Publish) -> bool {
        if let Some(held) = self.held.get(id) {
            assert_eq!(message, held, "{} still holds the id {id}", self.id);
            return false;
        }
        if message.qos == 2 {
            self.held.insert(*id, message.clone());
        }
        true
    }

    fn record_delivery(&mut self, message: &Message) {
        let skipped = self
            .trackers
            .get_mut(&message.topic)
            .unwrap()
            .record_message(message);
        assert!(
            skipped == 0 || self.is_member,
            "{} missed {skipped} before {message:?}",
            self.id
        );
    }
}
