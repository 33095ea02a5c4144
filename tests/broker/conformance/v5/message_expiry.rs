//! The Message Expiry Interval: decremented while a message is queued, until it expires.

use crate::support::Property::{MessageExpiry, ReceiveMaximum};
use crate::support::reason::QUOTA_EXCEEDED;
use crate::support::{Broker, Connect, Message, Packet, Property, Version};

/// Longer than any test.
const HOUR: u32 = 3600;

fn build_expiring_message(topic: &str, seconds: u32) -> Message {
    Message::new(topic, "x")
        .qos(1)
        .with([MessageExpiry(seconds)])
}

#[test]
fn mqtt_3_3_2_5_a_message_that_expires_offline_is_counted_and_sent_to_no_version() {
    let broker = Broker::start();
    let connect = |version| Connect::persistent(&format!("{version:?}")).version(version);
    for version in Version::ALL {
        broker
            .connect(connect(version))
            .with_subscription("+", 1)
            .disconnect();
    }
    let lasting = Message::new("lasting", "x").qos(1);
    let sent = [
        build_expiring_message("brief", 1),
        lasting.clone(),
        build_expiring_message("brief", 0),
    ];
    broker.connect_v5("publisher").publish_all(sent);
    broker.wait_broker_seconds(1);

    for version in Version::ALL {
        let mut client = broker.open_connection();
        client.connect(connect(version));
        assert_eq!(client.receive_message(), lasting);
        assert_eq!(client.drain(), []);
        let peer = client.local_address();
        client.disconnect();
        assert_eq!(
            broker.wait_for_peer_event(peer, "client disconnected")["dropped"],
            2
        );
    }
}

#[test]
fn mqtt_3_3_2_5_a_message_expires_behind_a_full_window() {
    let broker = Broker::start();
    let connect = Connect::v5("a").with(ReceiveMaximum(1));
    let mut client = broker.connect(connect).with_subscription("+", 1);
    let lasting = Message::new("lasting", "x").qos(1);
    let sent = [
        lasting.clone(),
        build_expiring_message("brief", 1),
        lasting.clone(),
    ];
    broker.connect_v5("publisher").publish_all(sent);
    broker.wait_broker_seconds(1);
    assert_eq!(client.drain(), [lasting.clone(), lasting]);
}

#[test]
fn mqtt_3_3_2_6_the_interval_counts_down_in_a_flow_and_in_the_retained_store() {
    let broker = Broker::start();
    let connect = Connect::v5("offline").session_expiry(HOUR);
    broker
        .connect(connect.clone())
        .with_subscription("a", 1)
        .disconnect();
    let [before, after] = ["before", "after"].map(|name| Property::user(name, ""));
    let properties = [before.clone(), MessageExpiry(HOUR), after.clone()];
    let message = Message::new("a", "x").qos(1).retained().with(properties);
    broker.connect_v5("publisher").publish(&message);
    broker.wait_broker_seconds(1);

    let late = broker.connect_v5("late").with_subscription("a", 0);
    for mut client in [broker.resume_with(connect), late] {
        let received = client.receive_message();
        let [first, MessageExpiry(left), last] = &received.properties[..] else {
            panic!("{received:?}");
        };
        assert_eq!((first, last), (&before, &after));
        assert!((HOUR / 2..HOUR).contains(left), "{left}");
    }
}

/// Also [MQTT-4.3.3-13].
#[test]
fn mqtt_4_3_3_7_a_message_in_flight_is_sent_again_after_it_has_expired() {
    let broker = Broker::start();
    let connect = Connect::v5("a").session_expiry(HOUR);
    let mut client = broker.connect(connect.clone()).with_subscription("a", 2);
    broker
        .connect_v5("publisher")
        .publish(&build_expiring_message("a", 3).qos(2));
    let id = client.receive_publish().id;
    client.disconnect();
    broker.wait_broker_seconds(3);

    let mut client = broker.resume_with(connect);
    assert_eq!(
        client.receive(),
        build_expiring_message("a", 0).qos(2).duplicate(id)
    );
    client.send(Packet::PubRec(id));
    assert_eq!(client.receive(), Packet::PubRel(id));
}

#[test]
fn mqtt_3_3_2_5_an_expired_retained_message_is_not_replayed() {
    let broker = Broker::start();
    let lasting = Message::new("lasting", "x").retained();
    let replaced = build_expiring_message("lasting", 1).retained();
    let sent = [
        build_expiring_message("brief", 1).retained(),
        replaced,
        lasting.clone(),
    ];
    broker.connect_v5("publisher").publish_all(sent);
    broker.wait_broker_seconds(1);
    let mut late = broker
        .connect_subscriber("late", "brief", 0)
        .with_subscription("#", 0);
    assert_eq!(late.drain(), [lasting]);
}

#[test]
fn an_expired_retained_message_is_freed_though_no_client_reads_it() {
    let broker = Broker::with_config("limits.max_retained_messages = 1");
    let mut publisher = broker.connect_v5("publisher");
    publisher.publish(&build_expiring_message("brief", 1).retained());
    let next = Message::new("next", "x").qos(1).retained();
    let has_room = (0..30).any(|_| {
        broker.wait_broker_seconds(1);
        publisher.send(next.packet(1));
        publisher.receive() != Packet::PubAck(1).with_reason_code(QUOTA_EXCEEDED)
    });
    assert!(has_room);
    assert_eq!(broker.connect_subscriber("late", "#", 1).drain(), [next]);
}

#[test]
fn expired_messages_do_not_overflow_an_offline_session() {
    let broker = Broker::with_config("backpressure.max_messages = 10");
    broker
        .connect(Connect::persistent("a"))
        .with_subscription("+", 1)
        .disconnect();
    let mut publisher = broker.connect_v5("publisher");
    publisher.publish_all(vec![build_expiring_message("brief", 1); 10]);
    broker.wait_broker_seconds(1);
    let lasting = vec![Message::new("lasting", "x").qos(1); 10];
    publisher.publish_all(lasting.clone());
    assert_eq!(broker.resume("a").receive_messages(10), lasting);
}
