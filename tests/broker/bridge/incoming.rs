//! Subscribing at the remote, and acknowledging its messages.

use super::mock_remote::MockRemote;
use super::{
    BOTH, BrokerPair, IN, SESSION, V3, V5, build_config, build_message, connect_observer,
    reconfigure,
};
use crate::support::reason::NOT_AUTHORIZED;
use crate::support::{
    Broker, KIB, MIB, NO_LOCAL, Packet, Property, REPLAY_IF_NEW, RETAIN_AS_PUBLISHED, Stop, Stream,
};

const NOT_STORED: &str = "a message from the remote can't be kept, and will be asked for again";

/// How many unreleased QoS 2 identifiers a bridge accepts from an MQTT 3 remote.
const V3_REMOTE_LIMIT: usize = 8192;

#[test]
fn a_remote_that_sends_past_the_receive_maximum_continues_after_a_reconnection() {
    let (mock_remote, site) = MockRemote::with_site(&[IN, "[limits]\nmax_inflight = 2"]);
    let (mut subscriber, stream) = (connect_observer(&site, "t/#"), Stream::new("t/a", 2, 3));
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.acknowledge_subscribe("t/#", 2);
    for (id, each) in (1..).zip(stream.messages()) {
        connection.send(each.packet(id));
    }
    site.wait_for_event_containing("bridge disconnected", "past our Receive Maximum");
    let mut connection = mock_remote.accept_resumed_session();
    for (id, each) in (1..).zip(stream.messages()) {
        connection.send(each.duplicate(id));
    }
    stream.expect_all(&mut subscriber);
}

#[test]
fn an_mqtt_3_remote_with_too_many_unreleased_ids_continues_after_a_reconnection() {
    let (mock_remote, site) = MockRemote::with_site(&[IN, V3]);
    let (mut subscriber, stream) = (
        connect_observer(&site, "t/#"),
        Stream::new("t/a", 2, V3_REMOTE_LIMIT + 1),
    );
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.acknowledge_subscribe("t/#", 2);
    for (id, message) in (1..).zip(stream.messages()) {
        connection.send(message.packet(id));
    }
    // The connection stays open until the accepted messages have been released.
    let accepted_ids = 1..=V3_REMOTE_LIMIT as u16;
    for id in accepted_ids.clone() {
        assert_eq!(connection.receive(), Packet::PubRec(id));
    }
    connection.expect_no_packet();
    accepted_ids.for_each(|id| connection.send(Packet::PubRel(id)));
    site.wait_for_event_containing("bridge disconnected", "limit on unreleased QoS 2 messages");
    let mut connection = mock_remote.accept_resumed_session();
    connection.send(
        stream
            .messages()
            .last()
            .unwrap()
            .duplicate(V3_REMOTE_LIMIT as u16 + 1),
    );
    stream.expect_all(&mut subscriber);
}

#[test]
fn an_ordinary_mqtt_3_client_has_no_limit_on_unreleased_ids() {
    let (broker, stream) = (Broker::start(), Stream::new("t/a", 2, V3_REMOTE_LIMIT + 1));
    let mut publisher = broker.connect_client("publisher");
    for (id, message) in (1..).zip(stream.messages()) {
        publisher.send(message.packet(id));
        assert_eq!(publisher.receive(), Packet::PubRec(id));
    }
}

#[test]
fn what_has_been_acknowledged_survives_a_kill() {
    let (mock_remote, site) = MockRemote::with_site(&[IN]);
    site.create_offline_session("reader", "t/#", 1);
    let (mut connection, stream) = (
        mock_remote.accept_new_session(&[]),
        Stream::new("t/a", 1, 500),
    );
    connection.acknowledge_subscribe("t/#", 2);
    (1..)
        .zip(stream.messages())
        .for_each(|(id, each)| connection.send(each.packet(id)));
    (1..=500).for_each(|id| assert_eq!(connection.receive(), Packet::PubAck(id)));
    let site = site.restart(Stop::Kill);
    stream.expect_all(&mut site.resume("reader"));
}

#[test]
fn a_qos_2_id_is_remembered_for_as_long_as_the_remote_keeps_the_session() {
    let (mock_remote, mut site) = MockRemote::with_site(&[IN]);
    site.create_offline_session("reader", "t/#", 1);
    for (is_present, payload) in [(false, "first"), (true, "first"), (false, "second")] {
        let mut connection = mock_remote
            .accept_connection()
            .send_connack(is_present, 0, &[]);
        connection.acknowledge_subscribe("t/#", 2);
        connection.send(build_message("t/a", payload).qos(2).packet(7));
        assert_eq!(connection.receive(), Packet::PubRec(7));
        site = site.restart(Stop::Kill);
    }
    let expected = ["first", "second"].map(|payload| build_message("t/a", payload));
    assert_eq!(site.resume("reader").drain(), expected);
}

#[test]
fn a_full_store_leaves_messages_at_the_remote_until_it_has_capacity() {
    let pair = BrokerPair::start_connected(&[IN, "[storage]\nmax_bytes = '8MiB'"]);
    pair.wait_for_import("t/probe", "t/probe");
    pair.site.create_offline_session("reader", "t/a", 1);
    let stream = Stream::new("t/a", 1, 12 * MIB / (64 * KIB)).size(64 * KIB);
    let mut publisher = pair.central.connect_v5("");
    stream.messages().for_each(|each| publisher.publish(&each));
    pair.site
        .wait_for_event_containing(NOT_STORED, "storage.max_bytes");
    stream.expect_all(&mut pair.site.resume("reader"));
    pair.site
        .wait_for_event_containing("bridge disconnected", "can't be kept");
}

#[test]
fn outgoing_messages_are_forwarded_while_an_incoming_one_cannot_be_stored() {
    let (mock_remote, site) = MockRemote::with_site(&[BOTH, "[limits]\nmax_retained_messages = 1"]);
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.acknowledge_subscribe("t/#", 2);
    connection.send(build_message("t/kept", "1").retained().packet(1));
    assert_eq!(connection.receive(), Packet::PubAck(1));
    connection.send(build_message("t/refused", "2").retained().packet(2));
    site.wait_for_event_containing(NOT_STORED, "limits.max_retained_messages");
    connection.send(build_message("t/behind", "3").packet(3));
    connection.expect_no_packet();
    site.connect_v5("").publish(&build_message("t/out", "4"));
    connection.expect_and_acknowledge(&build_message("t/out", "4"));
}

#[test]
fn a_message_that_matches_no_incoming_entry_is_acknowledged_and_denied() {
    let (mock_remote, site) = MockRemote::with_site(&[IN]);
    let (mut connection, mut subscriber) = (
        mock_remote.accept_new_session(&[]),
        connect_observer(&site, "#"),
    );
    connection.acknowledge_subscribe("t/#", 2);
    for (id, topic) in [(1, "other"), (2, "t/+"), (3, "t/a")] {
        connection.send(build_message(topic, "").packet(id));
        assert_eq!(connection.receive(), Packet::PubAck(id));
    }
    assert_eq!(subscriber.drain(), [build_message("t/a", "")]);
    assert_eq!(
        site.wait_for_client_event(SESSION, "publish denied")["topic"],
        "other"
    );
}

#[test]
fn a_message_too_large_for_this_broker_waits_until_the_limit_is_raised() {
    let pair = BrokerPair::start_connected(&[IN, "[limits]\nmax_packet_size = '1KiB'"]);
    pair.wait_for_import("t/probe", "t/probe");
    let (mut subscriber, stream) = (
        pair.site.connect_v5(""),
        Stream::new("t/a", 1, 1).size(2 * KIB),
    );
    subscriber.subscribe("t/a", 1);
    pair.central.connect_v5("").publish_all(stream.messages());
    pair.site.wait_for_event_containing(
        "bridge disconnected",
        "larger than limits.max_packet_size; raise",
    );
    reconfigure(&pair.site, &build_config(pair.relay.address(), &[IN]));
    stream.expect_all(&mut subscriber);
}

#[test]
fn it_subscribes_again_only_when_the_remote_has_lost_the_session() {
    let with_v5 = 2 | NO_LOCAL | RETAIN_AS_PUBLISHED | REPLAY_IF_NEW;
    for (mqtt, options) in [(V5, with_v5), (V3, 2)] {
        let (mock_remote, site) = MockRemote::with_site(&[IN, mqtt]);
        let mut connection = mock_remote.accept_new_session(&[]);
        assert_eq!(connection.acknowledge_subscribe("t/#", 2), options);
        connection.expect_no_packet();
        drop(connection);
        mock_remote.accept_resumed_session().expect_no_packet();
        mock_remote
            .accept_new_session(&[])
            .acknowledge_subscribe("t/#", 2);
        site.wait_for_event(
            "the remote has no session for the bridge; any messages that it kept in one are lost",
        );
    }
}

#[test]
fn a_subscription_that_was_refused_is_logged_and_requested_on_the_next_connection() {
    let (mock_remote, site) = MockRemote::with_site(&[IN]);
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.acknowledge_subscribe("t/#", NOT_AUTHORIZED);
    site.wait_for_event_containing("the remote refused a subscription", "not authorized");
    drop(connection);
    let mut connection = mock_remote.accept_resumed_session();
    connection.acknowledge_subscribe("t/#", 1);
    assert_eq!(
        site.wait_for_event("the remote granted a lower QoS")["qos"],
        1
    );
}

#[test]
fn a_message_that_is_invalid_here_is_denied_alone_and_the_cause_is_logged() {
    let with = |property| build_message("t/odd", "").with([property]);
    for (unsupported, why) in [
        (
            with(Property::ResponseTopic("a/#".into())),
            "response topic",
        ),
        (with(Property::PayloadFormat(2)), "neither 0 nor 1"),
        (build_message("t/far/too/deep", ""), "max_topic_levels"),
    ] {
        let (mock_remote, site) = MockRemote::with_site(&[IN, "[limits]\nmax_topic_levels = 3"]);
        let (mut subscriber, mut connection) = (
            connect_observer(&site, "t/#"),
            mock_remote.accept_new_session(&[]),
        );
        connection.acknowledge_subscribe("t/#", 2);
        connection.send(unsupported.packet(1));
        connection.send(build_message("t/a", "").packet(2));
        (1..=2).for_each(|id| assert_eq!(connection.receive(), Packet::PubAck(id)));
        assert_eq!(subscriber.receive_message(), build_message("t/a", ""));
        site.wait_for_event_containing("publish denied", why);
    }
}
