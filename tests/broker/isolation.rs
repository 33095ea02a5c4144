//! A client that is expensive to serve bears the cost itself, and other clients are unaffected.

use crate::support::{Broker, Client, Connect, Message, Packet};

const FAILURE: u8 = 0x80;

#[test]
fn messages_are_delivered_within_one_read_of_alternating_publishes_and_pings() {
    let broker = Broker::start();
    let mut client = broker.connect_subscriber("publisher", "a", 0);
    let build_pair = |_| [Message::new("a", "").packet(0), Packet::PingReq];
    client.send_all((0..500).flat_map(build_pair));
    let packets: Vec<_> = (0..1000).map(|_| client.receive()).collect();
    let is_publish = |packet: &Packet| matches!(packet, Packet::Publish(_));
    assert_eq!(
        packets.iter().filter(|packet| is_publish(packet)).count(),
        500
    );
    assert!(packets[..250].iter().any(is_publish));
}

#[test]
fn publishes_that_alternate_their_qos_evict_no_subscriber() {
    // One chunk for each message and subscriber would exceed the memory limit.
    let broker = Broker::with_config("limits.max_memory = '24MiB'\nruntime.threads = 1");
    let connect_subscriber = |index| broker.connect_subscriber(&format!("s{index}"), "a", 0);
    let mut subscribers: Vec<Client> = (0..40).map(connect_subscriber).collect();
    let mut publisher = broker.connect_client("publisher");
    let build_packet = |index: usize| Message::new("a", "").qos(index as u8 % 2).packet(1);
    publisher.send_all((0..20_000).map(build_packet));
    for subscriber in &mut subscribers {
        assert_eq!(subscriber.receive_messages(20_000).len(), 20_000);
    }
}

#[test]
fn one_client_cannot_use_all_state_memory_for_its_filters() {
    let broker = Broker::with_config("limits.max_state_memory = '4MiB'");
    let build_request = |index| (format!("{index}/{}#", "a/".repeat(100)), 0);
    let requests: Vec<_> = (0..400).map(build_request).collect();
    let codes = broker
        .connect(Connect::persistent("deep"))
        .request_subscriptions(&requests);
    assert!(codes[0] == 0 && codes[399] == FAILURE);
    broker.expect_reason(
        "deep",
        "subscription refused",
        "a quarter of limits.max_state_memory",
    );
    broker.connect_subscriber("other", &requests[399].0, 0);
}

#[test]
fn the_wildcard_positions_of_one_client_are_limited_but_not_its_filters() {
    let broker = Broker::start();
    let build_filter = |mask: usize, name: &str| {
        let get_level = |level: usize| if mask >> level & 1 == 1 { "+" } else { name };
        ((0..8).map(get_level).collect::<Vec<_>>().join("/"), 0)
    };
    let mut client = broker.connect_client("mixer");
    let requests: Vec<_> = (1..=129).map(|mask| build_filter(mask, "a")).collect();
    assert_eq!(
        client.request_subscriptions(&requests),
        [[0; 128].as_slice(), &[FAILURE]].concat()
    );
    broker.expect_reason("mixer", "subscription refused", "positions of `+`");

    // Known positions, and filters without `+`, are still granted.
    let requests = [
        build_filter(1, "b"),
        build_filter(0, "b"),
        ("b/#".into(), 0),
    ];
    assert_eq!(client.request_subscriptions(&requests), [0; 3]);
    client.unsubscribe(&[build_filter(1, "a").0]);
    assert_eq!(
        client.request_subscriptions(&[build_filter(129, "a")]),
        [FAILURE]
    );
    client.unsubscribe(&[build_filter(1, "b").0]);
    assert_eq!(client.request_subscriptions(&[build_filter(129, "a")]), [0]);
}

#[test]
fn the_filters_of_a_large_session_are_freed_after_it_ends() {
    // The five sessions together exceed the limit.
    let broker = Broker::with_config("limits.max_state_memory = '24MiB'");
    let requests: Vec<_> = (0..6000).map(|index| (format!("a/{index}/+"), 0)).collect();
    for round in 0..5 {
        let client_id = format!("large{round}");
        let mut client = broker.connect_client(&client_id);
        assert_eq!(client.request_subscriptions(&requests), [0; 6000]);
        client.disconnect();
        broker.wait_for_client_event(&client_id, "client disconnected");
    }
}

#[test]
fn acknowledgements_behind_deferred_publishes_are_handled_while_the_client_is_paced() {
    // Only its acknowledgement lets the client's own flow drain, and so ends the pacing.
    let broker = Broker::with_config(
        "limits.max_inflight = 1\nbackpressure = { max_messages = 200, max_stall = '1h' }",
    );
    let mut client = broker.connect_subscriber("echo", "a", 1);
    client.publish(&Message::new("a", "first").qos(1));
    let first = client.receive_publish();
    let build_packet = |index: usize| Message::new("a", "").qos(1 - index as u8 % 2).packet(1);
    client.send_all((0..140).map(build_packet).chain([Packet::PubAck(first.id)]));
    let mut received_count = 0;
    while received_count < 140 {
        match client.receive() {
            Packet::Publish(publish) => {
                client.acknowledge(&publish);
                received_count += 1;
            }
            reply => assert_eq!(reply, Packet::PubAck(1)),
        }
    }
}

#[test]
fn a_message_is_not_counted_as_lost_for_a_large_session_that_has_ended() {
    let broker = Broker::start();
    let requests: Vec<_> = (0..20_000)
        .map(|index| (format!("a/{index}/+"), 0))
        .collect();
    let mut client = broker.connect_client("large");
    client.request_subscriptions(&requests);
    let mut publisher = broker.connect_client("publisher");
    client.disconnect();
    broker.wait_for_client_event("large", "client disconnected");
    publisher.publish_all((0..1000).map(|index| Message::new(format!("a/{index}/b"), "").qos(1)));
    publisher.subscribe("$SYS/broker/publish/messages/dropped", 0);
    assert_eq!(publisher.receive_message().payload, b"0");
}
