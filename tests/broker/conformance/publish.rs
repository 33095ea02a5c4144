//! PUBLISH at each QoS, with the broker as receiver and as sender.

use std::collections::HashSet;

use crate::support::{Broker, Message, Packet, Stream};

/// Also [MQTT-2.3.1-5].
#[test]
fn mqtt_4_3_1_1_qos_0_is_forwarded_with_no_id_and_no_reply() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 0);
    let mut publisher = broker.connect_client("publisher");
    let message = Message::new("a", "payload");
    publisher.send_all([message.packet(0), Packet::PingReq]);
    assert_eq!(publisher.receive(), Packet::PingResp);
    assert_eq!(subscriber.receive(), message.packet(0));
}

/// Also [MQTT-2.3.1-6].
#[test]
fn mqtt_3_3_4_1_a_publish_is_acknowledged_by_its_id_though_no_client_subscribes() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    for id in [1, 0x0100, u16::MAX] {
        publisher.send(Message::new("a", "").qos(1).packet(id));
        assert_eq!(publisher.receive(), Packet::PubAck(id));
        publisher.send(Message::new("a", "").qos(2).packet(id));
        assert_eq!(publisher.receive(), Packet::PubRec(id));
        publisher.send(Packet::PubRel(id));
        assert_eq!(publisher.receive(), Packet::PubComp(id));
    }
}

#[test]
fn mqtt_4_3_2_2_after_puback_the_same_id_is_a_new_message_even_with_dup() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
    let mut publisher = broker.connect_client("publisher");
    let message = Message::new("a", "").qos(1);
    for packet in [message.packet(1), message.duplicate(1)] {
        publisher.send(packet);
        assert_eq!(publisher.receive(), Packet::PubAck(1));
    }
    assert_eq!(subscriber.drain(), [message.clone(), message]);
}

#[test]
fn mqtt_4_3_3_2_an_id_is_one_message_until_pubrel_and_a_new_one_after() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 2);
    let mut publisher = broker.connect_client("publisher");
    let messages = ["first", "second"].map(|payload| Message::new("a", payload).qos(2));
    for message in &messages {
        publisher.send_all([message.packet(5), message.duplicate(5), message.packet(5)]);
        for _ in 0..3 {
            assert_eq!(publisher.receive(), Packet::PubRec(5));
        }
        publisher.send(Packet::PubRel(5));
        assert_eq!(publisher.receive(), Packet::PubComp(5));
    }
    assert_eq!(subscriber.drain(), messages);
}

/// Also [MQTT-4.3.2-1] [MQTT-4.3.3-1].
#[test]
fn mqtt_3_3_1_3_a_first_delivery_has_no_dup_whatever_was_received() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 2);
    let mut publisher = broker.connect_client("publisher");
    for qos in [1, 2] {
        let message = Message::new("a", "").qos(qos);
        publisher.send(message.duplicate(qos.into()));
        let publish = subscriber.receive_publish();
        assert_eq!((publish.message, publish.dup), (message, false));
    }
}

/// Also [MQTT-2.3.1-2] [MQTT-4.3.2-1].
#[test]
fn mqtt_2_3_1_4_messages_in_flight_have_different_ids() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 2);
    // Both publishers number their own messages from 1.
    for (publisher, qos) in [("one", 1), ("two", 2)] {
        let stream = Stream::new("a", qos, 100);
        broker
            .connect_client(publisher)
            .publish_all(stream.messages());
    }
    let ids: HashSet<_> = (0..200).map(|_| subscriber.receive_publish().id).collect();
    assert_eq!(ids.len(), 200);
}

/// Also [MQTT-4.3.3-1].
#[test]
fn mqtt_4_6_0_4_each_pubrec_gets_a_pubrel_in_order() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 2);
    let stream = Stream::new("a", 2, 3);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    let ids = [(); 3].map(|()| subscriber.receive_publish().id);
    subscriber.send_all(ids.map(Packet::PubRec));
    assert_eq!(ids.map(|_| subscriber.receive()), ids.map(Packet::PubRel));
    subscriber.send_all(ids.map(Packet::PubComp));
    assert_eq!(subscriber.drain(), []);
}

/// Also [MQTT-4.6.0-2] [MQTT-4.6.0-3] [MQTT-4.6.0-5].
#[test]
fn mqtt_4_6_0_6_messages_and_acknowledgements_keep_their_order() {
    let broker = Broker::start();
    let mut subscribers = [broker.connect_subscriber("subscriber", "a", 2)];
    let mut publisher = broker.connect_client("publisher");
    for qos in 0..=2 {
        Stream::new("a", qos, 3000).publish_and_expect(&mut publisher, &mut subscribers);
    }
}

#[test]
fn mqtt_4_5_0_1_each_matching_session_gets_the_message_the_publishers_too() {
    let broker = Broker::start();
    let mut clients =
        ["a/b", "a/+", "#"].map(|filter| broker.connect_subscriber(filter, filter, 1));
    let message = Message::new("a/b", "").qos(1);
    clients[0].publish(&message);
    for client in &mut clients {
        assert_eq!(client.drain(), std::slice::from_ref(&message));
    }
}

#[test]
fn payloads_arrive_whole_on_both_sides_of_each_step_in_the_length_field() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    let mut subscribers = [0, 1].map(|qos| (qos, broker.connect_subscriber("", "a", qos)));
    // With the topic and the id, and without the id, these straddle each step.
    let sizes = [128, 16_384, 2_097_152].map(|step| [step - 6, step - 5, step - 4, step - 3]);
    for size in sizes.into_iter().flatten().chain([0]) {
        let message = Message::new("a", vec![size as u8; size]);
        publisher.publish(&message.clone().qos(1));
        for (qos, subscriber) in &mut subscribers {
            assert_eq!(subscriber.receive_message(), message.clone().qos(*qos));
        }
    }
}
