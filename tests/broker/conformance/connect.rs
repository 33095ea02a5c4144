//! CONNECT and CONNACK: which clients are accepted, under which id, and which are refused.

use std::assert_matches;

use crate::support::{Broker, Connect, Message, Packet};

/// Also [MQTT-3.2.2-4] [MQTT-3.2.2-5].
#[test]
fn mqtt_3_1_2_2_an_unknown_protocol_level_gets_code_1_and_is_closed() {
    let broker = Broker::start();
    for level in [0, 2, 6] {
        let mut client = broker.open_connection();
        client.send(Packet::Connect(Connect::clean("a").level(level)));
        assert_eq!(client.receive(), Packet::connack_refusal(1));
        client.expect_closed();
    }
}

#[test]
fn mqtt_3_1_3_1_every_field_is_read_in_its_order() {
    let broker = Broker::start();
    let mut observer = broker.connect_subscriber("watcher", "#", 0);
    let will = Message::new("will", b"\0\xff");
    let connect = Connect::clean("id").will(&will).username("user");
    drop(broker.connect(connect.password(b"\0\xffbinary")));
    assert_eq!(observer.receive_message(), will);
    broker.wait_for_client_event("id", "client connected");
}

#[test]
fn mqtt_3_1_3_5_client_ids_of_any_length_and_alphabet_are_allowed() {
    let broker = Broker::start();
    let longest = "x".repeat(65_535);
    let ids = ["a", "A", "0123456789abcdefghijXYZ", "a/b +#", "é", &longest];
    for mut client in ids.map(|id| broker.connect_client(id)) {
        client.ping();
    }
}

#[test]
fn mqtt_3_1_3_6_each_client_without_an_id_is_given_its_own() {
    let broker = Broker::start();
    let mut clients = ["a", "b"].map(|topic| (topic, broker.connect_subscriber("", topic, 0)));
    let mut publisher = broker.connect_client("");
    for (topic, client) in &mut clients {
        let message = Message::new(*topic, "");
        publisher.publish(&message);
        assert_eq!(client.drain(), [message]);
    }
    let event = broker.wait_for_event("client connected");
    assert_ne!(event["client"].as_str().unwrap(), "");
}

/// Also [MQTT-3.1.3-7] [MQTT-3.1.3-9].
#[test]
fn mqtt_3_1_3_8_a_persistent_session_without_an_id_gets_code_2_and_is_closed() {
    let broker = Broker::start();
    let mut client = broker.open_connection();
    client.send(Packet::Connect(Connect::persistent("")));
    assert_eq!(client.receive(), Packet::connack_refusal(2));
    client.expect_closed();
}

#[test]
fn mqtt_3_1_4_2_a_second_connection_with_an_id_closes_the_first() {
    let broker = Broker::start();
    let mut first = broker.connect_client("twin");
    let mut second = broker.connect_client("twin");
    first.expect_closed();
    second.ping();
    broker.expect_disconnected("twin", "taken over");
}

/// Also [MQTT-3.2.0-1].
#[test]
fn mqtt_3_1_4_4_connack_comes_first_for_a_client_that_does_not_wait_for_it() {
    let broker = Broker::start();
    let mut client = broker.open_connection();
    let message = Message::new("a", "early");
    client.send_all([
        Packet::Connect(Connect::clean("eager")),
        Packet::Subscribe(1, vec![("a".into(), 0)]),
        message.packet(0),
    ]);
    assert_matches!(client.receive(), Packet::ConnAck { code: 0, .. });
    assert_eq!(client.receive_reply(), Packet::SubAck(1, vec![0]));
    assert_eq!(client.receive_message(), message);
}

#[test]
fn mqtt_3_1_4_5_nothing_is_published_for_a_refused_client() {
    let broker = Broker::start();
    let mut observer = broker.connect_subscriber("watcher", "#", 0);
    let mut client = broker.open_connection();
    let connect = Connect::persistent("").will(&Message::new("will", ""));
    client.send_all([Packet::Connect(connect), Message::new("a", "").packet(0)]);
    assert_eq!(client.receive(), Packet::connack_refusal(2));
    client.expect_closed();
    assert_eq!(observer.drain(), []);
}

#[test]
fn packets_may_arrive_a_byte_at_a_time() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
    let mut client = broker.open_connection();
    let message = Message::new("a", [7; 200]).qos(1);
    for byte in [Connect::clean("a").encode(), message.packet(1).encode()].concat() {
        client.send_bytes(&[byte]);
        // A round trip gives the broker the time to read each byte alone.
        subscriber.ping();
    }
    assert_matches!(client.receive(), Packet::ConnAck { code: 0, .. });
    assert_eq!(client.receive(), Packet::PubAck(1));
    assert_eq!(subscriber.receive_message(), message);
}
