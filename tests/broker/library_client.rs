//! The broker as seen by rumqttc, a client that shares no code with these tests.

use rumqttc::{Client, Connection, Event, Incoming, LastWill, MqttOptions, Publish, QoS};

use crate::support::{Broker, EVENT_TIMEOUT, MIB, Message, Stream};

const EACH_QOS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

/// A rumqttc client with its event loop, which runs only while the test waits.
struct Peer {
    client: Client,
    connection: Connection,
    session_present: bool,
}

impl Peer {
    fn connect(broker: &Broker, id: &str, adjust: impl FnOnce(&mut MqttOptions)) -> Self {
        let address = broker.address();
        let mut options = MqttOptions::new(id, address.ip().to_string(), address.port());
        options.set_max_packet_size(8 * MIB, 8 * MIB);
        adjust(&mut options);
        let (client, connection) = Client::new(options, 1000);
        let mut peer = Self {
            client,
            connection,
            session_present: false,
        };
        peer.session_present = peer.wait_for(|packet| match packet {
            Incoming::ConnAck(connack) => Some(connack.session_present),
            _ => None,
        });
        peer
    }

    fn wait_for<T>(&mut self, pick: impl Fn(Incoming) -> Option<T>) -> T {
        loop {
            let event = self
                .connection
                .recv_timeout(EVENT_TIMEOUT)
                .unwrap()
                .unwrap();
            if let Event::Incoming(packet) = event
                && let Some(picked) = pick(packet)
            {
                return picked;
            }
        }
    }

    fn subscribe(&mut self, filter: &str) {
        self.client.subscribe(filter, QoS::ExactlyOnce).unwrap();
        self.wait_for(|packet| matches!(packet, Incoming::SubAck(_)).then_some(()));
    }

    fn publish(&mut self, message: Message) {
        let (qos, retain) = (EACH_QOS[usize::from(message.qos)], message.retain);
        let queued = self
            .client
            .publish(message.topic, qos, retain, message.payload);
        queued.unwrap();
    }

    fn receive_message(&mut self) -> Message {
        let publish: Publish = self.wait_for(|packet| match packet {
            Incoming::Publish(publish) => Some(publish),
            _ => None,
        });
        Message {
            topic: publish.topic,
            payload: publish.payload.into(),
            qos: publish.qos as u8,
            retain: publish.retain,
            properties: Vec::new(),
        }
    }
}

#[test]
fn messages_make_the_round_trip_in_order_at_each_qos() {
    let broker = Broker::start();
    for qos in 0..=2 {
        let stream = Stream::new(format!("{qos}/a"), qos, 300);
        let mut peer = Peer::connect(&broker, "", |_| {});
        peer.subscribe(&format!("{qos}/+"));
        stream.messages().for_each(|message| peer.publish(message));
        for message in stream.messages() {
            assert_eq!(peer.receive_message(), message);
        }
    }
}

#[test]
fn a_retained_payload_of_megabytes_is_replayed() {
    let broker = Broker::start();
    let message = Message::new("a", vec![7; 3 * MIB]).qos(1).retained();
    let mut publisher = Peer::connect(&broker, "publisher", |_| {});
    publisher.publish(message.clone());
    publisher.wait_for(|packet| matches!(packet, Incoming::PubAck(_)).then_some(()));

    let mut subscriber = Peer::connect(&broker, "subscriber", |_| {});
    subscriber.subscribe("#");
    assert_eq!(subscriber.receive_message(), message);
}

#[test]
fn a_persistent_session_gets_what_it_missed() {
    let broker = Broker::start();
    let persistent = |options: &mut MqttOptions| {
        options.set_clean_session(false);
    };
    let mut peer = Peer::connect(&broker, "peer", persistent);
    assert!(!peer.session_present);
    peer.subscribe("a");
    drop(peer);
    broker.wait_for_client_event("peer", "client disconnected");
    let stream = Stream::new("a", 2, 100);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    let mut peer = Peer::connect(&broker, "peer", persistent);
    assert!(peer.session_present);
    for message in stream.messages() {
        assert_eq!(peer.receive_message(), message);
    }
}

#[test]
fn placeholder_credentials_are_accepted_and_the_will_is_published() {
    let broker = Broker::start();
    let mut observer = Peer::connect(&broker, "watcher", |_| {});
    observer.subscribe("status");
    drop(Peer::connect(&broker, "device", |options| {
        options.set_credentials("user", "password");
        options.set_last_will(LastWill::new("status", "offline", QoS::AtLeastOnce, false));
    }));
    assert_eq!(
        observer.receive_message(),
        Message::new("status", "offline").qos(1)
    );
}
