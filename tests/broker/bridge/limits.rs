//! Messages that the remote cannot accept are counted and logged, and block no others.

use super::mock_remote::MockRemote;
use super::{
    BrokerPair, IN, OUT, SESSION, V3, V5, build_config, build_message, connect_observer,
    reconfigure,
};
use crate::support::reason::{NOT_AUTHORIZED, QUOTA_EXCEEDED, SERVER_SHUTTING_DOWN};
use crate::support::{KIB, Message, Packet, Property, Stream};

const REJECTED: &str = "dropped: the bridge cannot forward it";
const TOO_LARGE: &str = "dropped: larger than the client's Maximum Packet Size";

/// Properties of CONNACK.
const RECEIVE_MAXIMUM_3: &[u8] = &[0x21, 0, 3];
const MAXIMUM_QOS_1: &[u8] = &[0x24, 1];
const NO_RETAIN: &[u8] = &[0x25, 0];
const SESSION_EXPIRY_60: &[u8] = &[0x11, 0, 0, 0, 60];

const SMALL_PACKETS: &str = "limits.max_packet_size = '1KiB'";

/// Publishes `unsupported` between two marker messages, and returns the markers.
fn publish_between_markers(pair: &BrokerPair, unsupported: Message) -> [Message; 2] {
    let [first, last] =
        ["first", "last"].map(|text| build_message("t/a", text).qos(unsupported.qos));
    pair.site
        .connect_v5("")
        .publish_all([first.clone(), unsupported, last.clone()]);
    [first, last]
}

fn build_large_message() -> Message {
    build_message("t/large", &"x".repeat(2 * KIB))
}

#[test]
fn the_window_is_the_lower_of_the_remotes_and_its_own() {
    for (keys, announced, qos, window) in [
        ("", RECEIVE_MAXIMUM_3, 1, 3),
        ("max_inflight = 2", RECEIVE_MAXIMUM_3, 1, 2),
        (V3, &[], 2, 20),
    ] {
        let ((mock_remote, site), stream) = (
            MockRemote::with_site(&[OUT, keys]),
            Stream::new("t/a", qos, 30),
        );
        site.connect_v5("").publish_all(stream.messages());
        let mut connection = mock_remote.accept_new_session(announced);
        let ids = Vec::from_iter(
            (0..window).map(|number| connection.expect_publish(&stream.build_message(number))),
        );
        connection.expect_no_packet();
        if qos == 1 {
            connection.send(Packet::PubAck(ids[0]));
        } else {
            connection.send(Packet::PubRec(ids[0]));
            assert_eq!(connection.receive(), Packet::PubRel(ids[0]));
            connection.send(Packet::PubComp(ids[0]));
        }
        connection.expect_publish(&stream.build_message(window));
        connection.expect_no_packet();
    }
}

#[test]
fn messages_go_at_the_remotes_maximum_qos_and_without_a_flag_that_it_lacks() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT]);
    site.connect_v5("")
        .publish(&build_message("t/a", "on").qos(2).retained());
    let mut connection = mock_remote.accept_new_session(&[MAXIMUM_QOS_1, NO_RETAIN].concat());
    connection.expect_and_acknowledge(&build_message("t/a", "on"));
    site.wait_for_event("the remote takes no higher QoS, so messages go out at this one");
    site.wait_for_event("the remote retains nothing, so retained messages go out as ordinary ones");
}

#[test]
fn a_message_in_flight_at_a_qos_that_the_remote_no_longer_supports_blocks_no_other() {
    let ((mock_remote, site), sent) = (
        MockRemote::with_site(&[OUT]),
        build_message("t/a", "").qos(2),
    );
    site.connect_v5("").publish(&sent);
    let id = mock_remote.accept_new_session(&[]).expect_publish(&sent);
    let mut connection = mock_remote
        .accept_connection()
        .send_connack(true, 0, MAXIMUM_QOS_1);
    assert_eq!(connection.receive(), Packet::PubRel(id));
    site.wait_for_event_containing(REJECTED, "no longer takes");
    site.connect_v5("").publish(&sent);
    connection.expect_and_acknowledge(&sent.qos(1));
}

#[test]
fn a_remote_that_keeps_the_session_only_for_a_while_is_logged() {
    let (mock_remote, site) = MockRemote::with_site(&[IN]);
    let _connection = mock_remote.accept_new_session(SESSION_EXPIRY_60);
    let warning = "the remote keeps messages for the bridge only through an outage this long";
    assert_eq!(site.wait_for_event(warning)["seconds"], 60);
}

#[test]
fn a_message_past_the_announced_packet_size_is_dropped_alone() {
    let pair = BrokerPair::start_disconnected(&[OUT], SMALL_PACKETS);
    let (others, mut subscriber) = (
        publish_between_markers(&pair, build_large_message()),
        connect_observer(&pair.central, "t/#"),
    );
    pair.connect_bridge();
    assert_eq!(subscriber.receive_messages(2), others);
    assert_eq!(
        pair.site.wait_for_client_event(SESSION, TOO_LARGE)["maximum"],
        KIB
    );
}

#[test]
fn a_message_that_the_remote_refuses_permanently_is_dropped_alone() {
    for (qos, ack) in [
        (1, Packet::PubAck as fn(u16) -> Packet),
        (2, Packet::PubRec),
    ] {
        let (mock_remote, site) = MockRemote::with_site(&[OUT, "max_inflight = 1"]);
        let (refused, next) = (
            build_message("t/secret", "").qos(qos),
            build_message("t/a", ""),
        );
        site.connect_v5("")
            .publish_all([refused.clone(), next.clone()]);
        let mut connection = mock_remote.accept_new_session(&[]);
        let id = connection.expect_publish(&refused);
        connection.send(ack(id).with_reason_code(NOT_AUTHORIZED));
        connection.expect_and_acknowledge(&next);
        assert_eq!(
            site.wait_for_event_containing(REJECTED, "not authorized")["topic"],
            "t/secret"
        );
    }
}

#[test]
fn a_message_past_the_remotes_quota_is_sent_again() {
    let ((mock_remote, site), sent) = (
        MockRemote::with_site(&[OUT, "max_attempts = 1"]),
        build_message("t/a", ""),
    );
    site.connect_v5("").publish(&sent);
    for _ in 0..2 {
        let mut connection = mock_remote.accept_new_session(&[]);
        let id = connection.expect_publish(&sent);
        connection.send(Packet::PubAck(id).with_reason_code(QUOTA_EXCEEDED));
        assert_eq!(connection.receive_frame().0, 0xe0);
    }
    mock_remote
        .accept_resumed_session()
        .expect_and_acknowledge(&sent);
    site.wait_for_event_containing("bridge disconnected", "for now: quota exceeded");
}

#[test]
fn a_message_that_the_remotes_disconnect_reason_identifies_is_dropped_alone() {
    let pair = BrokerPair::start_disconnected(&[OUT, V5], "limits.max_topic_levels = 3");
    let others = publish_between_markers(&pair, build_message("t/far/too/deep", "").qos(2));
    let mut subscriber = connect_observer(&pair.central, "t/#");
    pair.connect_bridge();
    assert_eq!(subscriber.receive_messages(2), others);
    assert_eq!(
        pair.site
            .wait_for_event_containing(REJECTED, "topic not valid")["topic"],
        "t/far/too/deep"
    );
}

#[test]
fn after_a_close_the_oldest_message_is_sent_alone_and_kept_unless_identified_as_the_cause() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT]);
    let sent = [
        build_message("t/a", "1"),
        build_message("t/a", "2"),
        Message::new("t/a", "3"),
    ];
    site.connect_v5("").publish_all(sent[..2].to_vec());
    let mut connection = mock_remote.accept_new_session(&[]);
    let ids = [
        connection.expect_publish(&sent[0]),
        connection.expect_publish(&sent[1]),
    ];
    connection.send(Packet::DisconnectWith(0x90, Vec::new())); // It could mean either.
    drop(connection);
    for will_message in [None, Some(SERVER_SHUTTING_DOWN), Some(NOT_AUTHORIZED)] {
        let mut connection = mock_remote.accept_resumed_session();
        connection.expect_publish(&sent[0]);
        if let Some(code) = will_message {
            connection.send(Packet::DisconnectWith(code, Vec::new()));
        }
    }
    let mut connection = mock_remote.accept_resumed_session();
    connection.expect_publish(&sent[0]);
    site.connect_v5("").publish(&sent[2]);
    connection.expect_no_packet();
    connection.send(Packet::PubAck(ids[0]));
    assert_eq!(connection.expect_publish(&sent[1]), ids[1]);
    connection.expect_publish(&sent[2]);
}

#[test]
fn a_message_that_mqtt_3_closes_on_is_named_and_kept_until_a_limit_is_set() {
    for (limit, logged) in [
        ("max_packet_size = '1KiB'", TOO_LARGE),
        ("max_attempts = 3", REJECTED),
    ] {
        let pair = BrokerPair::start_disconnected(&[OUT, V3], SMALL_PACKETS);
        let [first, last] = publish_between_markers(&pair, build_large_message());
        let mut subscriber = connect_observer(&pair.central, "t/#");
        pair.connect_bridge();
        assert_eq!(subscriber.receive_message(), first);
        let event = pair
            .site
            .wait_for_event_containing("bridge disconnected", "t/large");
        assert!(event["next_bytes"].as_u64() > Some(2048), "{event}");

        reconfigure(
            &pair.site,
            &build_config(pair.relay.address(), &[OUT, V3, limit]),
        );
        while subscriber.receive_message() != last {}
        pair.site.wait_for_client_event(SESSION, logged);
    }
}

#[test]
fn max_attempts_counts_for_each_message_and_frees_a_qos_2_id() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT, V3, "max_attempts = 2"]);
    let (delivered, rejected) = (
        build_message("t/lucky", ""),
        build_message("t/doomed", "").qos(2),
    );
    site.connect_v5("")
        .publish_all([delivered.clone(), rejected.clone()]);
    let mut connection = mock_remote.accept_new_session(&[]);
    let (_, id) = (
        connection.expect_publish(&delivered),
        connection.expect_publish(&rejected),
    );
    drop(connection);
    mock_remote
        .accept_resumed_session()
        .expect_publish(&delivered);
    let mut connection = mock_remote.accept_resumed_session();
    connection.expect_and_acknowledge(&delivered);
    connection.expect_publish(&rejected);
    drop(connection);
    for _ in 0..2 {
        mock_remote
            .accept_resumed_session()
            .expect_publish(&rejected);
    }
    assert_eq!(
        mock_remote.accept_resumed_session().receive(),
        Packet::PubRel(id)
    );
    assert_eq!(
        site.wait_for_event_containing(REJECTED, "max_attempts")["topic"],
        "t/doomed"
    );
}

#[test]
fn a_message_with_a_control_character_is_dropped_after_three_closes_on_it() {
    let next = build_message("t/a", "\n").with([Property::CorrelationData(vec![1])]);
    for unsupported in [
        build_message("t/a\n", ""),
        build_message("t/\u{ffff}", ""),
        build_message("t/a", "").with([Property::user("name", "a\tb")]),
    ] {
        let (mock_remote, site) = MockRemote::with_site(&[OUT, "max_inflight = 1"]);
        site.connect_v5("")
            .publish_all([unsupported.clone(), next.clone()]);
        // At the first close, the message is not known to have been the only one in flight.
        for sent in [&unsupported; 4].into_iter().chain([&next; 5]) {
            mock_remote.accept_resumed_session().expect_publish(sent);
        }
        site.wait_for_event_containing(REJECTED, "control character");
    }
}
