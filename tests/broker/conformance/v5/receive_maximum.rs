//! Receive Maximum, in both directions.

use crate::support::Property::ReceiveMaximum;
use crate::support::reason::RECEIVE_MAXIMUM_EXCEEDED;
use crate::support::{Broker, Connect, Message, Packet, Stream, Version};

/// Also [MQTT-4.9.0-1] [MQTT-4.9.0-2].
#[test]
fn mqtt_3_3_4_9_the_window_is_the_lower_of_the_clients_maximum_and_the_brokers() {
    for (maximum, window) in [(1, 1), (3, 3), (u16::MAX, 5)] {
        let broker = Broker::with_config("limits.max_inflight = 5");
        let connect = Connect::v5("a").with(ReceiveMaximum(maximum));
        let mut client = broker.connect(connect).with_subscription("a", 1);
        let stream = Stream::new("a", 1, 30);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());

        let mut ids: Vec<_> = (0..window).map(|_| client.receive_publish().id).collect();
        for number in window..stream.count {
            client.expect_no_delivery();
            client.send(Packet::PubAck(ids.remove(0)));
            let next = client.receive_publish();
            assert_eq!(next.message, stream.build_message(number));
            ids.push(next.id);
        }
    }
}

#[test]
fn mqtt_3_3_4_9_a_qos_2_message_counts_against_the_window_until_pubcomp() {
    let broker = Broker::start();
    let connect = Connect::v5("a").with(ReceiveMaximum(1));
    let mut client = broker.connect(connect).with_subscription("a", 2);
    let stream = Stream::new("a", 2, 2);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    let id = client.receive_publish().id;
    client.send(Packet::PubRec(id));
    assert_eq!(client.receive(), Packet::PubRel(id));
    client.expect_no_delivery();
    client.send(Packet::PubComp(id));
    assert_eq!(client.receive_message(), stream.build_message(1));
}

/// Also [MQTT-4.9.0-3].
#[test]
fn mqtt_3_3_4_10_a_full_window_delays_no_other_packet() {
    let broker = Broker::start();
    let connect = Connect::v5("a").with(ReceiveMaximum(1));
    let mut client = broker.connect(connect).with_subscription("a", 1);
    client.publish_all(Stream::new("a", 1, 3).messages());
    client.receive_publish();

    client.subscribe("b", 0);
    client.unsubscribe(&["b"]);
    client.publish(&Message::new("c", "").qos(2));
    client.expect_no_delivery();
}

#[test]
fn mqtt_3_3_4_7_a_client_that_passes_the_brokers_maximum_is_disconnected() {
    for qos in [1, 2] {
        let broker = Broker::with_config("limits.max_inflight = 2");
        let mut subscriber = broker.connect_subscriber("subscriber", "a", 0);
        let mut client = broker.connect_v5("a");
        let held = Message::new("a", "").qos(2);
        // Neither a completed exchange nor a duplicate counts against the quota.
        client.publish(&held);
        client.send_all([held.packet(1), held.packet(2), held.duplicate(2)]);
        for id in [1, 2, 2] {
            assert_eq!(client.receive(), Packet::PubRec(id));
        }
        client.send(held.qos(qos).packet(3));
        client.expect_disconnect(RECEIVE_MAXIMUM_EXCEEDED);
        assert_eq!(subscriber.drain().len(), 3);
    }
}

/// The quota is reset for each connection [MQTT-4.9.0-1].
#[test]
fn qos_2_ids_from_an_earlier_connection_use_no_quota() {
    let broker = Broker::with_config("limits.max_inflight = 2");
    let _subscriber = broker.connect_subscriber("subscriber", "a", 0);
    let connect = Connect::v5("a").session_expiry(600);
    let held = Message::new("a", "").qos(2);
    broker.connect(connect.clone()).disconnect();
    for ids in [[1, 2], [3, 4]] {
        let mut client = broker.resume_with(connect.clone());
        for id in ids {
            client.send(held.packet(id));
            assert_eq!(client.receive(), Packet::PubRec(id));
        }
        client.send(held.packet(5));
        client.expect_disconnect(RECEIVE_MAXIMUM_EXCEEDED);
    }
}

#[test]
fn receive_maximum_does_not_apply_to_mqtt_3_clients() {
    let broker = Broker::with_config("limits.max_inflight = 2");
    for version in Version::OLDER {
        let mut client = broker.connect(Connect::clean("a").version(version));
        client.publish_all(Stream::new("a", 2, 10).messages());
    }
}
