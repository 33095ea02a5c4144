//! No message is lost while the network, the remote or this broker is down.

use super::mock_remote::MockRemote;
use super::relay::Direction;
use super::{BOTH, BrokerPair, OUT, SESSION, V3, V5, build_message, connect_observer};
use crate::support::{Broker, Connect, KIB, Message, Packet, Stop, Stream};

#[test]
fn a_backlog_from_before_the_remote_ever_answered_survives_a_restart() {
    for (stop, qos) in [(Stop::Terminate, 2), (Stop::Kill, 1)] {
        let (pair, stream) = (
            BrokerPair::start_disconnected(&[OUT], ""),
            Stream::new("t/a", qos, 2000),
        );
        pair.site.connect_client("").publish_all(stream.messages());
        let pair = pair.restart_site(stop);
        let mut subscriber = connect_observer(&pair.central, "t/#");
        pair.connect_bridge();
        stream.expect_all(&mut subscriber);
        assert_eq!(
            pair.site.wait_for_event("bridge connected")["waiting"],
            2000
        );
    }
}

#[test]
fn a_backlog_may_be_many_times_the_memory() {
    let pair = BrokerPair::start_disconnected(&[OUT, "[limits]\nmax_memory = '8MiB'"], "");
    let stream = Stream::new("t/a", 1, 8000).size(4 * KIB);
    pair.site.connect_client("").publish_all(stream.messages());
    pair.central.create_offline_session("reader", "t/#", 1);
    pair.connect_bridge();
    stream.expect_all(&mut pair.central.resume("reader"));
}

/// Each fault leaves the bridge disconnected.
const FAULTS: [fn(BrokerPair) -> BrokerPair; 5] = [
    |pair| pair,
    |pair| pair.restart_site(Stop::Kill),
    |pair| pair.restart_central(Stop::Kill),
    |pair| pair.restart_site(Stop::Terminate),
    |pair| pair.restart_central(Stop::Terminate),
];

/// Sends a stream in each direction through every fault, each of which is injected while the relay
/// drops messages or their acknowledgements. Returns the sequence numbers received on each side.
fn run_fault_sequence(mqtt: &str, qos: u8) -> (usize, [Vec<usize>; 2]) {
    const ROUND: usize = 30;
    let count = 2 * FAULTS.len() * ROUND;
    let (up, down) = (
        Stream::new("t/up", qos, count),
        Stream::new("t/down", qos, count),
    );
    let mut pair = BrokerPair::start_connected(&[BOTH, mqtt]);
    pair.wait_for_import("t/probe", "t/probe");
    pair.central
        .create_offline_session("reader", &up.topic, qos);
    pair.site.create_offline_session("reader", &down.topic, qos);

    let rounds = FAULTS
        .iter()
        .flat_map(|fault| [(fault, Direction::Out), (fault, Direction::In)]);
    for (round, (fault, direction)) in rounds.enumerate() {
        let mut publishers = [
            (pair.site.connect_v5(""), &up),
            (pair.central.connect_v5(""), &down),
        ];
        let mut publish = |from: usize| {
            for (publisher, stream) in &mut publishers {
                let numbers = round * ROUND + from..round * ROUND + from + ROUND / 2;
                publisher.publish_all(numbers.map(|number| stream.build_message(number)));
            }
        };
        publish(0);
        pair.relay.drop_traffic(direction);
        publish(ROUND / 2);
        drop(publishers);
        pair = fault(pair);
        pair.relay.close();
        pair.connect_bridge();
        pair.wait_for_import("t/probe", "t/probe");
    }
    let arrived = [
        (&pair.site, &pair.central, up),
        (&pair.central, &pair.site, down),
    ];
    (
        count,
        arrived.map(|(from, to, stream)| receive_sequence_numbers(from, to, &stream)),
    )
}

/// Returns the sequence numbers of all messages published so far, in order of arrival.
fn receive_sequence_numbers(from: &Broker, to: &Broker, stream: &Stream) -> Vec<usize> {
    let last = stream.build_message(stream.count);
    from.connect_v5("").publish(&last);
    let mut reader = to.resume("reader");
    let messages =
        std::iter::repeat_with(|| reader.receive_message()).take_while(|each| *each != last);
    messages
        .map(|each| stream.parse_sequence_number(&each))
        .collect()
}

#[track_caller]
fn expect_no_gap((count, sides): (usize, [Vec<usize>; 2])) {
    for numbers in sides {
        let mut next = 0;
        for number in numbers {
            assert!(number <= next, "{next} is missing before {number}");
            next = next.max(number + 1);
        }
        assert_eq!(next, count);
    }
}

#[track_caller]
fn expect_each_once((count, sides): (usize, [Vec<usize>; 2])) {
    for numbers in sides {
        assert_eq!(numbers, Vec::from_iter(0..count));
    }
}

#[test]
fn qos_1_has_no_gap_through_disconnects_and_crashes_on_mqtt_5() {
    expect_no_gap(run_fault_sequence(V5, 1));
}

#[test]
fn qos_1_has_no_gap_through_disconnects_and_crashes_on_mqtt_3() {
    expect_no_gap(run_fault_sequence(V3, 1));
}

#[test]
fn qos_2_is_exactly_once_through_disconnects_and_crashes_on_mqtt_5() {
    expect_each_once(run_fault_sequence(V5, 2));
}

#[test]
fn qos_2_is_exactly_once_through_disconnects_and_crashes_on_mqtt_3() {
    expect_each_once(run_fault_sequence(V3, 2));
}

#[test]
fn a_qos_2_exchange_continues_from_its_state_after_a_kill() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT]);
    let (mut connection, sent) = (
        mock_remote.accept_new_session(&[]),
        build_message("t/a", "once").qos(2),
    );
    site.connect_client("").publish(&sent);
    let id = connection.expect_publish(&sent);

    let site = site.restart(Stop::Kill);
    let mut connection = mock_remote.accept_resumed_session();
    assert_eq!(connection.receive(), sent.duplicate(id));
    connection.send(Packet::PubRec(id));
    assert_eq!(connection.receive(), Packet::PubRel(id));

    let _site = site.restart(Stop::Kill);
    let mut connection = mock_remote.accept_resumed_session();
    assert_eq!(connection.receive(), Packet::PubRel(id));
    connection.expect_no_packet();
}

#[test]
fn messages_of_a_site_that_lost_its_store_are_not_treated_as_duplicates() {
    let pair = BrokerPair::start_disconnected(&[OUT, "client_id = 'site'"], "");
    let mut predecessor = pair.central.connect(Connect::persistent("site"));
    predecessor.send(build_message("old", "").qos(2).packet(1));
    assert_eq!(predecessor.receive_reply(), Packet::PubRec(1));
    drop(predecessor);

    let (mut subscriber, sent) = (
        connect_observer(&pair.central, "t/#"),
        build_message("t/a", "new").qos(2),
    );
    pair.site.connect_client("").publish(&sent);
    pair.connect_bridge();
    assert_eq!(subscriber.receive_message(), sent);
}

#[test]
fn an_unresponsive_connection_times_out_and_its_lost_messages_are_resent() {
    let pair = BrokerPair::start_connected(&[OUT, "keep_alive = '1s'"]);
    let (mut subscriber, sent) = (
        connect_observer(&pair.central, "t/#"),
        build_message("t/a", "swallowed"),
    );
    pair.relay.drop_traffic(Direction::Out);
    pair.relay.drop_traffic(Direction::In);
    pair.site.connect_client("").publish(&sent);
    pair.site
        .wait_for_event_containing("bridge disconnected", "not answered within the keep-alive");
    assert_eq!(subscriber.receive_message(), sent);
}

#[test]
fn latest_sends_only_the_newest_values_of_a_long_outage() {
    let pair = BrokerPair::start_disconnected(&[OUT, "strategy = 'latest'\nmax_messages = 10"], "");
    let value = |number: usize| build_message(&format!("t/{}", number % 5), &number.to_string());
    pair.site
        .connect_client("")
        .publish_all((0..1000).map(value));
    let mut subscriber = connect_observer(&pair.central, "t/#");
    pair.connect_bridge();
    let mut received = vec![subscriber.receive_message()];
    while received.last() != Some(&value(999)) {
        received.push(subscriber.receive_message());
    }
    assert!(received.len() <= 10, "{received:?}");
    assert!((995..1000).all(|number| received.contains(&value(number))));
}

#[test]
fn max_backlog_keeps_the_oldest_messages_and_logs_the_drops() {
    let pair = BrokerPair::start_disconnected(&[OUT, "max_backlog = '64KiB'"], "");
    let (stream, mut publisher) = (
        Stream::new("t/a", 1, 200).size(KIB),
        pair.site.connect_v5(""),
    );
    stream.messages().for_each(|each| publisher.publish(&each));
    let mut subscriber = connect_observer(&pair.central, "t/#");
    pair.connect_bridge();
    let waiting = pair.site.wait_for_event("bridge connected")["waiting"]
        .as_u64()
        .unwrap();
    assert!((32..=65).contains(&waiting), "{waiting}");
    stream.expect_strict_prefix(&subscriber.receive_messages(waiting as usize));
    assert!(pair.site.read_log().contains(SESSION));
}

#[test]
fn qos_0_is_forwarded_only_while_the_bridge_is_connected() {
    let pair = BrokerPair::start_disconnected(&[OUT], "");
    let (mut publisher, mut subscriber) = (
        pair.site.connect_v5(""),
        connect_observer(&pair.central, "t/#"),
    );
    publisher.publish(&Message::new("t/a", "too early"));
    pair.connect_bridge();
    pair.site.wait_for_event("bridge connected");
    Stream::new("t/a", 0, 5000)
        .publish_and_expect(&mut publisher, std::slice::from_mut(&mut subscriber));
}

#[test]
fn with_storage_off_a_full_flow_keeps_its_oldest_messages() {
    let pair =
        BrokerPair::start_disconnected(&[OUT, "max_messages = 10\n[storage]\nenabled = false"], "");
    let (stream, mut publisher) = (Stream::new("t/a", 1, 50), pair.site.connect_v5(""));
    stream.messages().for_each(|each| publisher.publish(&each));
    let mut subscriber = connect_observer(&pair.central, "t/#");
    pair.connect_bridge();
    assert_eq!(pair.site.wait_for_event("bridge connected")["waiting"], 10);
    stream.expect_strict_prefix(&subscriber.receive_messages(10));
}

#[test]
fn a_resent_qos_2_message_whose_id_the_remote_reports_in_use_counts_as_delivered() {
    let ((mock_remote, site), sent) = (
        MockRemote::with_site(&[OUT]),
        build_message("t/a", "").qos(2),
    );
    site.connect_v5("").publish(&sent);
    mock_remote.accept_new_session(&[]).expect_publish(&sent);
    let mut connection = mock_remote.accept_resumed_session();
    let id = connection.expect_publish(&sent);
    connection.send(Packet::PubRec(id).with_reason_code(0x91));
    assert_eq!(connection.receive(), Packet::PubRel(id));
}

#[test]
fn after_a_restart_a_configured_id_frees_each_packet_id_that_is_not_in_flight() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT, "client_id = 'site'"]);
    let sent = build_message("t/a", "").qos(2);
    site.connect_v5("").publish(&sent);
    let mut before = mock_remote.accept_new_session(&[]);
    let in_flight = before.expect_publish(&sent);
    let _site = site.restart(Stop::Kill);
    let mut connection = mock_remote.accept_resumed_session();
    for id in (1..=u16::MAX).filter(|&id| id != in_flight) {
        assert_eq!(connection.receive(), Packet::PubRel(id));
    }
    assert_eq!(connection.expect_publish(&sent), in_flight);
}
