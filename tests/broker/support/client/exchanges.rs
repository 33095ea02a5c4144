//! Packet exchanges, each of which returns after the broker's response.

use std::iter;

use super::Client;
use crate::support::reason::NO_MATCHING_SUBSCRIBERS;
use crate::support::{Connect, Message, Packet, Property, Publish};

/// The maximum number of unacknowledged messages in [`Client::publish_all`].
const WINDOW: usize = 256;

/// The mask of the QoS bits in the subscription options.
const QOS: u8 = 0b11;

impl Client {
    /// Returns Session Present. CONNACK must be the first packet [MQTT-3.2.0-1].
    #[track_caller]
    pub fn connect(&mut self, connect: Connect) -> bool {
        self.send(Packet::Connect(connect));
        match self.receive() {
            Packet::ConnAck {
                session_present,
                code: 0,
                properties,
            } => {
                self.connack_properties = properties;
                session_present
            }
            other => panic!("expected to be accepted, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn disconnect(mut self) {
        self.send(Packet::Disconnect);
        while self.try_receive().is_some() {}
    }

    /// A barrier: on return, the broker has processed every earlier packet of this client.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(Packet::PingReq);
        assert_eq!(self.receive_reply(), Packet::PingResp);
    }

    /// Nothing may have been delivered that the test has not yet received. This
    /// works with a full window, where [`drain`](Self::drain) would wait.
    #[track_caller]
    pub fn expect_no_delivery(&mut self) {
        // The first reply may precede deliveries from the same event loop iteration.
        self.ping();
        self.ping();
        assert_eq!(self.deliveries, []);
    }

    /// Sends one SUBSCRIBE, and returns the codes in its SUBACK.
    #[track_caller]
    pub fn request_subscriptions(&mut self, requests: &[(impl AsRef<str>, u8)]) -> Vec<u8> {
        let id = self.next_id();
        let requests = requests.iter().map(|(f, qos)| (f.as_ref().into(), *qos));
        self.send(Packet::Subscribe(id, requests.collect()));
        match self.receive_reply() {
            Packet::SubAck(acknowledged, codes) if acknowledged == id => codes,
            other => panic!("expected SUBACK {id}, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: u8) {
        let codes = self.request_subscriptions(&[(filter, options)]);
        assert_eq!(codes, [options & QOS], "{filter}");
    }

    /// Subscribes to `filters` under one subscription identifier.
    #[track_caller]
    pub fn subscribe_with_identifier(
        &mut self,
        identifier: u32,
        filters: &[impl AsRef<str>],
        qos: u8,
    ) {
        let id = self.next_id();
        let properties = vec![Property::SubscriptionId(identifier)];
        let requests = filters.iter().map(|filter| (filter.as_ref().into(), qos));
        self.send(Packet::SubscribeWith(id, properties, requests.collect()));
        assert_eq!(
            self.receive_reply(),
            Packet::SubAck(id, vec![qos; filters.len()])
        );
    }

    #[track_caller]
    pub fn with_subscription(mut self, filter: &str, options: u8) -> Self {
        self.subscribe(filter, options);
        self
    }

    /// Returns the codes in the UNSUBACK, of which MQTT 3 has none.
    #[track_caller]
    pub fn unsubscribe(&mut self, filters: &[impl AsRef<str>]) -> Vec<u8> {
        let id = self.next_id();
        let filters = filters.iter().map(|filter| filter.as_ref().into());
        self.send(Packet::Unsubscribe(id, filters.collect()));
        match self.receive_reply() {
            Packet::UnsubAck(acknowledged, codes) if acknowledged == id => codes,
            other => panic!("expected UNSUBACK {id}, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn publish(&mut self, message: &Message) {
        self.publish_all([message.clone()]);
    }

    /// Publishes in batches, whose acknowledgements must come in order
    /// [MQTT-4.6.0-2] [MQTT-4.6.0-3].
    #[track_caller]
    pub fn publish_all(&mut self, messages: impl IntoIterator<Item = Message>) {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let (mut batch, mut replies, mut held) = (Vec::new(), Vec::new(), Vec::new());
            for message in messages.by_ref().take(WINDOW) {
                let id = self.next_id();
                batch.push(message.packet(id));
                replies.extend((message.qos == 1).then_some(Packet::PubAck(id)));
                replies.extend((message.qos == 2).then_some(Packet::PubRec(id)));
                held.extend((message.qos == 2).then_some(id));
            }
            self.send_all(batch);
            for reply in replies {
                match self.receive_reply() {
                    Packet::WithReason(ack, NO_MATCHING_SUBSCRIBERS) => assert_eq!(*ack, reply),
                    other => assert_eq!(other, reply),
                }
            }
            self.send_all(held.iter().copied().map(Packet::PubRel));
            for id in held {
                assert_eq!(self.receive_reply(), Packet::PubComp(id));
            }
        }
        self.ping();
    }

    pub fn acknowledge(&mut self, publish: &Publish) {
        match publish.message.qos {
            0 => {}
            1 => self.unsent.extend(Packet::PubAck(publish.id).encode()),
            _ => self.unsent.extend(Packet::PubRec(publish.id).encode()),
        }
    }

    /// Receives and acknowledges the next message. Returns `None` if the connection has ended. A
    /// DISCONNECT is not consumed.
    #[track_caller]
    pub fn try_receive_message(&mut self) -> Option<Message> {
        loop {
            match self.try_receive()? {
                Packet::Publish(publish) => {
                    self.acknowledge(&publish);
                    return Some(publish.message);
                }
                Packet::PubRel(id) => self.unsent.extend(Packet::PubComp(id).encode()),
                last @ Packet::DisconnectWith(..) => {
                    self.deliveries.push_front(last);
                    return None;
                }
                other => panic!("expected a delivery, got {other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn receive_message(&mut self) -> Message {
        self.try_receive_message()
            .expect("the connection is closed")
    }

    /// Receives and acknowledges the next `count` messages.
    pub fn receive_messages(&mut self, count: usize) -> Vec<Message> {
        (0..count).map(|_| self.receive_message()).collect()
    }

    pub fn receive_until_closed(&mut self) -> Vec<Message> {
        iter::from_fn(|| self.try_receive_message()).collect()
    }

    /// Every message that has been routed to this client so far.
    ///
    /// A reply may overtake messages, so the barrier is a message that the client
    /// sends to itself, on a topic that `#` doesn't match. A bridge can't use it.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<Message> {
        let marker = Message::new(format!("$marker/{}", self.local_address()), "");
        self.subscribe(&marker.topic, 0);
        self.send(marker.packet(0));
        let messages = iter::repeat_with(|| self.receive_message());
        let messages = messages.take_while(|message| *message != marker).collect();
        self.unsubscribe(&[&marker.topic]);
        messages
    }
}
