//! Messages that are lost, duplicated or blocked by another client.

use std::collections::HashSet;

use crate::backpressure::LAGGING;
use crate::support::{Broker, Message, Packet, Stream};

/// Retains `count` messages, spread over `site/0/…` to `site/3/…`.
fn retain_many(broker: &Broker, count: usize) {
    let message = |n| Message::new(format!("site/{}/{n}", n % 4), [b'x'; 100]).qos(1);
    let messages = (0..count).map(message).map(Message::retained);
    broker.connect_client("publisher").publish_all(messages);
}

#[test]
fn a_subscriber_that_stops_reading_for_20_000_messages_gets_them_all() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
    let stream = Stream::new("a", 1, 20_000).size(256);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    stream.expect_all(&mut subscriber);
    assert_eq!(subscriber.drain(), []);
}

#[test]
fn one_of_20_subscribers_never_reads_and_the_rest_get_everything() {
    let broker = Broker::start();
    let _stalled = broker.connect_subscriber("stalled", "a", 0);
    let reader = |n| broker.connect_subscriber(&format!("reader-{n}"), "a", 0);
    let mut readers: Vec<_> = (1..20).map(reader).collect();
    Stream::flood("a", 0).publish_and_expect(&mut broker.connect_client("publisher"), &mut readers);
    broker.wait_for_client_event("stalled", LAGGING);
}

#[test]
fn a_client_that_pings_but_never_acknowledges_lags_and_its_strategy_applies() {
    let broker = Broker::with_config("backpressure.max_messages = 5000");
    let mut subscriber = broker.connect_subscriber("deaf", "a", 1);
    let mut publisher = broker.connect_client("publisher");
    let stream = Stream::new("a", 1, 5000);

    publisher.publish_all(stream.messages());
    subscriber.ping();
    broker.wait_for_client_event("deaf", LAGGING);

    publisher.publish_all(stream.messages());
    broker.expect_disconnected("deaf", "slow consumer");
}

#[test]
fn a_client_whose_flow_is_full_gets_its_unsuback_and_pingresp() {
    let broker = Broker::with_config("backpressure.strategy = 'drop'");
    let mut publisher = broker.connect_client("publisher");
    for qos in [0, 1] {
        let mut subscriber = broker.connect_subscriber("", "a", qos);
        publisher.publish_all(Stream::flood("a", qos).messages());
        subscriber.send_all([Packet::Unsubscribe(9, vec!["a".into()]), Packet::PingReq]);
        assert_eq!(subscriber.receive_reply(), Packet::UnsubAck(9, vec![]));
        assert_eq!(subscriber.receive_reply(), Packet::PingResp);
    }
}

#[test]
fn a_slow_reader_gets_100_000_retained_messages_with_no_other_traffic() {
    // The replay is far larger than the flow's capacity and the memory limit.
    let config = "backpressure = { strategy = 'error', max_bytes = '64KiB' }
                  limits.max_memory = '8MiB'";
    let broker = Broker::with_config(config);
    retain_many(&broker, 100_000);

    let mut reader = broker.connect_client("reader");
    reader.request_subscriptions(&[0, 1, 2, 3].map(|site| (format!("site/{site}/#"), site % 2)));
    // Others are served while the reader has yet to read anything.
    assert_eq!(
        broker
            .connect_subscriber("other", "site/0/0", 0)
            .drain()
            .len(),
        1
    );

    let topics: HashSet<_> = (0..100_000)
        .map(|_| reader.receive_message().topic)
        .collect();
    assert_eq!(topics.len(), 100_000);
    assert_eq!(reader.drain(), []);
}

#[test]
fn a_wildcard_finds_its_ten_among_many_retained_topics() {
    let broker = Broker::start();
    retain_many(&broker, 20_000);
    let ten: Vec<_> = (0..10)
        .map(|n| Message::new(format!("site/{n}/alarm"), "on").retained())
        .collect();
    broker.connect_client("alarms").publish_all(ten.clone());

    let mut found = broker
        .connect_subscriber("reader", "site/+/alarm", 0)
        .drain();
    found.sort();
    assert_eq!(found, ten);
}

#[test]
fn an_unacknowledged_id_is_not_used_again_in_200_000_messages() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
    let mut publisher = broker.connect_client("publisher");
    let stream = Stream::new("a", 1, 200_000);
    std::thread::scope(|scope| {
        scope.spawn(|| publisher.publish_all(stream.messages()));
        let mut held = None;
        for (number, message) in stream.messages().enumerate() {
            let publish = subscriber.receive_publish();
            assert_eq!(publish.message, message);
            assert_ne!(Some(publish.id), held);
            match number {
                6 => held = Some(publish.id),
                _ => subscriber.acknowledge(&publish),
            }
        }
    });
}

#[test]
fn a_message_is_delivered_though_its_publisher_closes_the_socket_at_once() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 2);
    for qos in 0..=2 {
        for message in Stream::new("a", qos, 50).messages() {
            broker.connect_client("").send(message.packet(1));
            assert_eq!(subscriber.receive_message(), message);
        }
    }
}
