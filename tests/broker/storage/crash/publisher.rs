//! A publisher that resends only unacknowledged packets [MQTT-4.4.0-1].

use std::collections::VecDeque;
use std::sync::mpsc::Sender;

use super::try_connect;
use crate::support::reason::{NO_MATCHING_SUBSCRIBERS, PACKET_ID_NOT_FOUND};
use crate::support::{Broker, Client, Connect, Message, Packet, Stream, Version};

/// The maximum number of incomplete exchanges.
const WINDOW: usize = 24;

/// Packet ids wrap around quickly, so an id that the broker fails to release causes a lost message.
const IDS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It has no session in the store, so it can't use QoS 2.
    Clean,
    Persistent,
    /// Persistent, and its messages are retained.
    Retaining,
}

pub struct Publisher {
    pub stream: Stream,
    pub kind: Kind,
    connect: Connect,
    /// The number of messages acknowledged by PUBACK or PUBREC.
    pub acknowledged: usize,
    sent: usize,
    /// The ids that await PUBCOMP, oldest first.
    released: VecDeque<u16>,
}

impl Publisher {
    pub fn create_session(broker: &Broker, version: Version, stream: Stream, kind: Kind) -> Self {
        let connect = match kind {
            Kind::Clean => Connect::clean(&stream.topic),
            Kind::Persistent | Kind::Retaining => Connect::persistent(&stream.topic),
        };
        let connect = connect.version(version);
        broker.connect(connect.clone()).disconnect();
        Self {
            stream,
            kind,
            connect,
            acknowledged: 0,
            sent: 0,
            released: VecDeque::new(),
        }
    }

    /// Keeps its window full, and reports each acknowledgement to `progress`.
    pub fn publish_until_closed(
        &mut self,
        mut client: Client,
        progress: &Sender<()>,
    ) -> Option<()> {
        self.resume(&mut client)?;
        loop {
            let fresh = self.sent..self.sent + WINDOW - self.count_unfinished();
            self.sent = fresh.end;
            client.send_all(
                fresh.map(|number| self.build_message(number).packet(get_packet_id(number))),
            );
            let before = self.acknowledged;
            self.take_reply(&mut client)?;
            if self.acknowledged > before {
                progress.send(()).unwrap();
            }
        }
    }

    /// Completes the exchanges that it has begun.
    pub fn complete_exchanges(&mut self, broker: &Broker) {
        let mut client = broker.open_connection();
        self.resume(&mut client).expect("the connection is closed");
        while self.count_unfinished() > 0 {
            self.take_reply(&mut client)
                .expect("the connection is closed");
        }
        client.disconnect();
    }

    fn resume(&mut self, client: &mut Client) -> Option<()> {
        let is_present = try_connect(client, &self.connect)?;
        assert_eq!(
            is_present,
            self.kind != Kind::Clean,
            "the session of {}",
            self.stream.topic
        );
        client.send_all(self.released.iter().copied().map(Packet::PubRel));
        let unacknowledged = self.acknowledged..self.sent;
        client.send_all(
            unacknowledged
                .map(|number| self.build_message(number).duplicate(get_packet_id(number))),
        );
        Some(())
    }

    fn take_reply(&mut self, client: &mut Client) -> Option<()> {
        let reply = match client.try_receive()? {
            // The second answers a PUBREL whose first PUBCOMP was lost.
            Packet::WithReason(reply, NO_MATCHING_SUBSCRIBERS | PACKET_ID_NOT_FOUND) => *reply,
            reply => reply,
        };
        let (qos, next) = (self.stream.qos, get_packet_id(self.acknowledged));
        match reply {
            Packet::PubAck(id) if (qos, id) == (1, next) => self.acknowledged += 1,
            Packet::PubRec(id) if (qos, id) == (2, next) => {
                self.acknowledged += 1;
                self.released.push_back(id);
                client.send(Packet::PubRel(id));
            }
            Packet::PubComp(id) => assert_eq!(self.released.pop_front(), Some(id)),
            other => panic!(
                "{} expected to hear of {next}, got {other:?}",
                self.stream.topic
            ),
        }
        Some(())
    }

    fn count_unfinished(&self) -> usize {
        self.sent - self.acknowledged + self.released.len()
    }

    fn build_message(&self, number: usize) -> Message {
        Message {
            retain: self.kind == Kind::Retaining,
            ..self.stream.build_message(number)
        }
    }
}

fn get_packet_id(number: usize) -> u16 {
    (number % IDS + 1) as u16
}
