//! Each limit: requests within it succeed, and requests that exceed it are refused immediately with
//! a log line that names the setting.

use crate::support::wire::encode_header;
use crate::support::{
    ANY_PORT, Broker, Connect, KIB, Message, Packet, Stream, build_command, expect_failure,
};

const SERVER_UNAVAILABLE: u8 = 3;
const FAILURE: u8 = 0x80;

/// Waits for a connection to be refused because of `setting`.
#[track_caller]
fn expect_refusal(broker: &Broker, setting: &str) {
    let event = broker.wait_for_event("connection refused");
    let reason = event["reason"].as_str().unwrap();
    assert!(reason.contains(setting), "{event}");
}

#[track_caller]
fn expect_unavailable(broker: &Broker, connect: Connect, setting: &str) {
    let mut client = broker.open_connection();
    client.send(Packet::Connect(connect));
    assert_eq!(
        client.receive(),
        Packet::connack_refusal(SERVER_UNAVAILABLE)
    );
    client.expect_closed();
    expect_refusal(broker, setting);
}

/// Publishing `message` must close the connection with no acknowledgement.
#[track_caller]
fn expect_unacknowledged(broker: &Broker, message: Message, setting: &str) {
    let mut client = broker.connect_client("refused");
    client.send(message.qos(1).packet(1));
    client.expect_closed();
    broker.expect_disconnected("refused", setting);
}

fn build_retained(topic: &str, size: usize) -> Message {
    Message::new(topic, vec![b'x'; size]).retained()
}

#[test]
fn max_packet_size_counts_the_header_and_refuses_before_the_body_comes() {
    let broker = Broker::with_config("limits.max_packet_size = 1024");
    let mut client = broker.connect_subscriber("a", "a", 0);
    let largest = Message::new("a", [0; 1018]);
    assert_eq!(largest.packet(0).encode().len(), 1024);
    client.publish(&largest);
    assert_eq!(client.receive_message(), largest);

    client.send_bytes(&encode_header(0x30, 1022));
    client.expect_closed();
    broker.expect_disconnected("a", "limits.max_packet_size");
}

#[test]
fn max_packet_size_holds_for_connect() {
    let broker = Broker::with_config("limits.max_packet_size = 1024");
    let mut client = broker.open_connection();
    client.send_bytes(&encode_header(0x10, 1022));
    client.expect_closed();
    expect_refusal(&broker, "limits.max_packet_size");
}

#[test]
fn max_inflight_holds_messages_back_until_one_is_acknowledged() {
    let broker = Broker::with_config("limits.max_inflight = 2");
    let mut client = broker.connect_subscriber("a", "a", 1);
    let messages = ["1", "2", "3"].map(|payload| Message::new("a", payload).qos(1));
    broker
        .connect_client("publisher")
        .publish_all(messages.clone());
    let [first, _] = [(); 2].map(|()| client.receive_publish());

    client.send(Packet::PingReq);
    assert_eq!(client.receive(), Packet::PingResp);
    client.acknowledge(&first);
    assert_eq!(client.receive_message(), messages[2]);
}

#[test]
fn max_topic_levels_refuses_a_filter_alone_and_closes_for_a_topic_or_a_will() {
    let setting = "limits.max_topic_levels";
    let broker = Broker::with_config(&format!("{setting} = 3"));
    let mut client = broker.connect_client("a");
    assert_eq!(
        client.request_subscriptions(&[("a/b/c/+", 0), ("a/b/#", 1)]),
        [FAILURE, 1]
    );
    broker.expect_reason("a", "subscription refused", setting);

    let [deepest, too_deep] = ["a/b/c", "a/b/c/d"].map(|topic| Message::new(topic, ""));
    client.publish(&deepest);
    expect_unacknowledged(&broker, too_deep.clone(), setting);
    assert_eq!(client.drain(), [deepest]);

    let mut will_owner = broker.open_connection();
    will_owner.send(Packet::Connect(Connect::clean("b").will(&too_deep)));
    will_owner.expect_closed();
    expect_refusal(&broker, setting);
}

#[test]
fn max_connections_refuses_one_more_and_keeps_those_that_it_has() {
    let broker = Broker::with_config("limits.max_connections = 2");
    let clients = ["a", "b"].map(|id| broker.connect_client(id));
    expect_unavailable(&broker, Connect::clean("c"), "limits.max_connections");
    for mut client in clients {
        client.ping();
    }
}

#[test]
fn max_sessions_counts_offline_ones_and_still_lets_them_resume() {
    let broker = Broker::with_config("limits.max_sessions = 2");
    broker.connect(Connect::persistent("offline")).disconnect();
    let online = broker.connect_client("online");
    expect_unavailable(&broker, Connect::clean("new"), "limits.max_sessions");
    broker.resume("offline").disconnect();

    online.disconnect();
    broker.connect_client("new");
}

#[test]
fn max_sessions_does_not_count_a_session_that_overflowed_offline() {
    let broker = Broker::without_storage("limits.max_sessions = 2\nbackpressure.max_messages = 10");
    let client = broker.connect(Connect::persistent("offline"));
    client.with_subscription("a", 1).disconnect();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(Stream::new("a", 1, 11).messages());
    broker.wait_for_client_event("offline", "offline session ended with messages undelivered");
    broker.connect_client("new");
}

#[test]
fn max_subscriptions_per_client_refuses_only_new_filters_of_that_client() {
    let setting = "limits.max_subscriptions_per_client";
    let broker = Broker::with_config(&format!("{setting} = 2"));
    let mut client = broker.connect_client("a");
    let codes = client.request_subscriptions(&[("a", 0), ("b/+", 0), ("c", 0), ("a", 1)]);
    assert_eq!(codes, [0, 0, FAILURE, 1]);
    broker.expect_reason("a", "subscription refused", setting);
    broker.connect_subscriber("other", "c", 0);

    client.unsubscribe(&["a"]);
    client.subscribe("c", 0);
}

#[test]
fn max_groups_per_client_refuses_only_new_shared_filters_of_that_client() {
    let setting = "limits.max_groups_per_client";
    let broker = Broker::with_config(&format!("{setting} = 2"));
    let [first, second, third] = ["$share/g/a", "$share/h/a", "$share/g/b"];
    let mut client = broker.connect_client("a");
    let codes =
        client.request_subscriptions(&[(first, 0), (second, 0), (third, 0), (first, 1), ("b", 0)]);
    assert_eq!(codes, [0, 0, FAILURE, 1, 0]);
    broker.expect_reason("a", "subscription refused", setting);
    broker.connect_subscriber("other", third, 0);

    client.unsubscribe(&[first]);
    client.subscribe(third, 0);
}

#[test]
fn max_retained_messages_refuses_a_new_topic_but_no_update_or_deletion() {
    let broker = Broker::with_config("limits.max_retained_messages = 2");
    let mut client = broker.connect_client("a");
    client.publish_all([build_retained("a", 1), build_retained("b", 1)]);
    expect_unacknowledged(
        &broker,
        build_retained("c", 1),
        "limits.max_retained_messages",
    );

    client.publish_all([
        build_retained("a", 2),
        build_retained("b", 0),
        build_retained("d", 1),
    ]);
    let mut kept = client.with_subscription("#", 0).drain();
    kept.sort();
    assert_eq!(kept, [build_retained("a", 2), build_retained("d", 1)]);
}

#[test]
fn a_qos_2_message_that_was_refused_is_new_when_it_is_sent_again() {
    let broker = Broker::with_config("limits.max_retained_messages = 1");
    let mut client = broker.connect_client("a");
    client.publish(&build_retained("a", 1));
    let message = build_retained("b", 1).qos(2);
    let mut publisher = broker.connect(Connect::persistent("publisher"));
    publisher.send(message.packet(7));
    publisher.expect_closed();

    client.publish(&build_retained("a", 0));
    let mut publisher = broker.resume("publisher");
    publisher.send(message.duplicate(7));
    assert_eq!(publisher.receive(), Packet::PubRec(7));
    assert_eq!(client.with_subscription("#", 2).drain(), [message]);
}

#[test]
fn max_retained_bytes_refuses_until_a_deletion_frees_capacity() {
    let broker = Broker::with_config("limits.max_retained_bytes = '100KiB'");
    let mut client = broker.connect_client("a");
    client.publish(&build_retained("a", 60 * KIB));
    let next = build_retained("b", 60 * KIB);
    expect_unacknowledged(&broker, next.clone(), "limits.max_retained_bytes");

    client.publish_all([build_retained("a", 0), next.clone()]);
    assert_eq!(client.with_subscription("#", 0).drain(), [next]);
}

#[test]
fn max_state_memory_refuses_new_state_until_some_is_removed() {
    let setting = "limits.max_state_memory";
    let broker = Broker::with_config(&format!("{setting} = '1MiB'"));
    let mut publisher = broker.connect_client("publisher");
    let mut client = broker.connect_client("a");
    let filters: Vec<_> = (0..2000).map(|n| format!("{n:01000}")).collect();
    let requests: Vec<_> = filters.iter().map(|filter| (filter, 0)).collect();
    // Each client may use only a quarter of the limit.
    let _others = ["b", "c", "d"].map(|client_id| {
        let mut other = broker.connect_client(client_id);
        other.request_subscriptions(&requests);
        other
    });
    let codes = client.request_subscriptions(&requests);
    assert_eq!((codes[0], codes[1999]), (0, FAILURE));
    broker.expect_reason(
        "a",
        "subscription refused",
        "limits.max_state_memory is reached",
    );

    expect_unavailable(&broker, Connect::clean(&"x".repeat(8 * KIB)), setting);
    publisher.send(build_retained("a", 8 * KIB).qos(1).packet(1));
    publisher.expect_closed();
    broker.expect_disconnected("publisher", setting);

    client.unsubscribe(&filters);
    client.subscribe(&filters[1999], 0);
}

#[test]
fn max_state_memory_counts_an_offline_session_for_over_a_kibibyte_and_a_half() {
    let setting = "limits.max_state_memory";
    let broker = Broker::with_config(&format!("{setting} = '48KiB'"));
    // The last connections may not have released their memory yet.
    let admitted = (0..48).take_while(|id| {
        let mut client = broker.open_connection();
        client.send(Packet::Connect(Connect::persistent(&id.to_string())));
        client.receive() != Packet::connack_refusal(SERVER_UNAVAILABLE)
    });
    assert!((10..32).contains(&admitted.count()));
    expect_refusal(&broker, setting);
}

#[test]
fn connect_timeout_closes_a_silent_peer_and_one_that_never_finishes() {
    let broker = Broker::with_config("limits.connect_timeout = '100ms'");
    let (mut silent, mut unfinished) = (broker.open_connection(), broker.open_connection());
    unfinished.send_bytes(&Connect::clean("a").encode()[..5]);
    silent.expect_closed();
    unfinished.expect_closed();
    expect_refusal(&broker, "limits.connect_timeout");
}

#[test]
fn any_limit_of_zero_is_an_error_at_start_that_names_it() {
    let sample: toml::Table = include_str!("../../config/weirmq.toml").parse().unwrap();
    let limits = sample["limits"].as_table().unwrap();
    assert!(!limits.is_empty());
    let limits = limits.keys().map(|key| ("limits", key.as_str()));
    let others = [
        ("limits", "max_memory"),
        ("limits", "max_state_memory"),
        ("backpressure", "max_bytes"),
        ("backpressure", "max_messages"),
        ("backpressure", "max_stall"),
    ];
    for (section, key) in limits.chain(others) {
        let variable = format!("WEIRMQ_{section}__{key}").to_uppercase();
        for zero in ["0", "0s"] {
            let error = expect_failure(build_command(&ANY_PORT).env(&variable, zero));
            assert!(error.contains(&variable), "{error}");
        }
    }
}

#[test]
fn the_open_file_limit_is_raised_to_the_hard_limit() {
    let broker = Broker::with_ulimit("-S -n 32");
    let clients: Vec<_> = (0..48).map(|_| broker.connect_client("")).collect();
    for mut client in clients {
        client.ping();
    }
}

#[test]
fn running_out_of_descriptors_stops_neither_the_clients_nor_the_acceptor() {
    let broker = Broker::with_ulimit("-n 32");
    let mut early = broker.connect_client("early");
    let connections: Vec<_> = (0..48).map(|_| broker.open_connection()).collect();
    broker.wait_for_event("cannot accept connections; check the open-file limit");
    early.ping();

    drop(connections);
    broker.connect_client("late").ping();
}
