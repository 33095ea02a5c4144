//! `weirmq-backpressure`: the strategy that an MQTT 5 client requests in CONNECT.

use super::DROPPING;
use crate::support::reason::{IMPLEMENTATION_SPECIFIC, QUOTA_EXCEEDED};
use crate::support::{Broker, Client, Connect, Packet, Property, Stream};

fn build_strategy_property(name: &str) -> Property {
    Property::user("weirmq-backpressure", name)
}

/// Builds a CONNECT with Receive Maximum 1 that requests a strategy.
fn request_strategy(client_id: &str, requested_strategy: &str) -> Connect {
    let connect = Connect::v5(client_id).with(Property::ReceiveMaximum(1));
    connect
        .with(Property::user("other", "drop"))
        .with(build_strategy_property(requested_strategy))
}

#[track_caller]
fn expect_reported_strategy(client: &Client, name: &str) {
    let connack_properties = client.connack_properties();
    assert!(
        connack_properties.contains(&build_strategy_property(name)),
        "{connack_properties:?}"
    );
}

#[test]
fn connack_has_no_user_property_unless_connect_requested_a_strategy() {
    let broker =
        Broker::with_config("[[backpressure.rule]]\nclient_id = 'ruled'\nstrategy = 'drop'");
    for connect in [
        Connect::v5("plain"),
        Connect::v5("ruled"),
        Connect::v5("other").with(Property::user("other", "drop")),
    ] {
        let client = broker.connect(connect);
        let properties = client.connack_properties();
        let is_user_property = |property: &Property| matches!(property, Property::User(..));
        assert!(!properties.iter().any(is_user_property), "{properties:?}");
    }
}

#[test]
fn connack_reports_the_requested_strategy() {
    let broker = Broker::with_config("backpressure.strategy = 'latest'");
    for requested_strategy in ["buffer", "drop", "latest", "error"] {
        expect_reported_strategy(
            &broker.connect(request_strategy("", requested_strategy)),
            requested_strategy,
        );
    }
}

#[test]
fn each_client_gets_its_requested_strategy_at_the_configured_capacity() {
    let broker = Broker::with_config("backpressure.max_messages = 3");
    let subscriber = |requested_strategy| {
        broker
            .connect(request_strategy(requested_strategy, requested_strategy))
            .with_subscription("a", 1)
    };
    let mut clients = ["drop", "latest", "error"].map(subscriber);
    let stream = Stream::new("a", 1, 5);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&stream.build_message(0));
    for client in &mut clients {
        client.ping();
    }
    for message in stream.messages().skip(1) {
        publisher.publish(&message);
    }

    let [dropping, latest, error_client] = &mut clients;
    assert_eq!(
        broker.wait_for_client_event("drop", DROPPING)["strategy"],
        "drop"
    );
    assert_eq!(
        dropping.receive_messages(4),
        [0, 1, 2, 3].map(|n| stream.build_message(n))
    );
    assert_eq!(
        latest.receive_messages(2),
        [0, 4].map(|n| stream.build_message(n))
    );
    stream.expect_strict_prefix(&error_client.receive_until_closed());
    error_client.expect_disconnect(QUOTA_EXCEEDED);
}

#[test]
fn a_rule_wins_if_it_names_a_strategy() {
    let broker = Broker::with_config(
        "[[backpressure.rule]]
         client_id = 'ruled'
         strategy = 'error'
         max_messages = 3
         [[backpressure.rule]]
         client_id = 'bounded'
         max_messages = 3",
    );
    let subscriber = |id| {
        broker
            .connect(request_strategy(id, "drop"))
            .with_subscription("a", 1)
    };
    let [rule_client, bounded] = ["ruled", "bounded"].map(subscriber);
    expect_reported_strategy(&rule_client, "error");
    expect_reported_strategy(&bounded, "drop");

    broker
        .connect_client("publisher")
        .publish_all(Stream::new("a", 1, 10).messages());
    broker.expect_disconnected("ruled", "slow consumer");
    broker.wait_for_client_event("bounded", DROPPING);
}

/// The flood fits the default capacity of `buffer`, but not that of `drop`.
#[test]
fn a_requested_strategy_raises_no_capacity() {
    let broker = Broker::with_config("backpressure = { strategy = 'drop', max_stall = '10ms' }");
    let _large_consumer = broker
        .connect(request_strategy("greedy", "buffer"))
        .with_subscription("a", 1);
    broker
        .connect_client("publisher")
        .publish_all(Stream::flood("a", 1).messages());
    broker.expect_disconnected("greedy", "slow consumer");
}

#[test]
fn a_requested_strategy_is_not_carried_over_to_the_next_connection() {
    let broker = Broker::with_config("backpressure = { strategy = 'drop', max_messages = 3 }");
    broker
        .connect(request_strategy("a", "error").session_expiry(600))
        .disconnect();
    let connect = Connect::v5("a")
        .session_expiry(600)
        .with(Property::ReceiveMaximum(1));
    let _subscriber = broker.resume_with(connect).with_subscription("a", 1);
    broker
        .connect_client("publisher")
        .publish_all(Stream::new("a", 1, 10).messages());
    assert_eq!(
        broker.wait_for_client_event("a", DROPPING)["strategy"],
        "drop"
    );
}

#[test]
fn an_unknown_strategy_is_refused_with_the_choices() {
    let broker = Broker::start();
    let mut client = broker.open_connection();
    client.send(Packet::Connect(request_strategy("a", "fastest")));
    client.expect_refusal(IMPLEMENTATION_SPECIFIC);
    broker.expect_reason("a", "connection refused", "buffer, drop, latest or error");
}
