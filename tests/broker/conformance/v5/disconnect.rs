//! The DISCONNECT with which the broker reports why a connection ends.
//!
//! The tables of malformed packets have the codes for protocol errors.

use crate::support::reason::{
    KEEP_ALIVE_TIMEOUT, QUOTA_EXCEEDED, SERVER_SHUTTING_DOWN, SESSION_TAKEN_OVER,
};
use crate::support::{Broker, Connect, Message, Packet, Property, Stream, Version};

#[test]
fn mqtt_3_1_4_3_a_client_that_any_version_takes_over_is_notified() {
    let broker = Broker::start();
    for version in Version::ALL {
        let mut first = broker.connect_v5("twin");
        let mut second = broker.connect(Connect::clean("twin").version(version));
        first.expect_disconnect(SESSION_TAKEN_OVER);
        second.ping();
    }
}

#[test]
fn mqtt_3_1_2_22_a_silent_client_is_notified_of_its_timeout_and_leaves_its_will() {
    let broker = Broker::start();
    let mut observer = broker.connect_subscriber("watcher", "will", 0);
    let will = Message::new("will", "");
    let mut silent = broker.connect(Connect::v5("silent").keep_alive(1).will(&will));
    silent.expect_disconnect(KEEP_ALIVE_TIMEOUT);
    assert_eq!(observer.receive_message(), will);
}

#[test]
fn a_slow_consumer_is_sent_quota_exceeded_after_whole_messages() {
    for strategy in ["buffer", "error"] {
        let broker = Broker::with_config(&format!(
            "backpressure = {{ strategy = '{strategy}', max_messages = 10, max_stall = '10ms' }}"
        ));
        let connect = Connect::v5("slow").with(Property::ReceiveMaximum(5));
        let mut slow = broker.connect(connect).with_subscription("a", 1);
        let stream = Stream::new("a", 1, 1000);
        broker
            .connect_v5("publisher")
            .publish_all(stream.messages());

        broker.expect_disconnected("slow", "slow consumer");
        stream.expect_strict_prefix(&slow.receive_until_closed());
        slow.expect_disconnect(QUOTA_EXCEEDED);
    }
}

#[test]
fn a_stopping_broker_sends_disconnect_after_the_last_message() {
    let mut broker = Broker::start();
    let connect = Connect::v5("subscriber").with(Property::ReceiveMaximum(1));
    let mut subscriber = broker.connect(connect).with_subscription("a", 1);
    let stream = Stream::new("a", 1, 10);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    broker.terminate();
    stream.expect_all(&mut subscriber);
    subscriber.expect_disconnect(SERVER_SHUTTING_DOWN);
    drop(subscriber);
    broker.expect_clean_exit();
}

#[test]
fn a_refusal_that_no_acknowledgement_can_carry_disconnects_with_quota_exceeded() {
    let broker = Broker::with_config("limits.max_retained_messages = 1");
    let mut client = broker.connect_v5("a");
    client.publish(&Message::new("first", "x").retained());
    client.send(Message::new("second", "x").retained().packet(0));
    client.expect_disconnect(QUOTA_EXCEEDED);
}

#[test]
fn a_client_that_sends_disconnect_gets_no_response() {
    let broker = Broker::start();
    let optional_properties = vec![
        Property::ReasonString("done".into()),
        Property::user("a", "b"),
    ];
    for disconnect_packet in [
        Packet::Disconnect,
        Packet::DisconnectWith(0, optional_properties),
    ] {
        let mut client = broker.connect_v5("a");
        client.send(disconnect_packet);
        client.expect_closed();
    }
}
