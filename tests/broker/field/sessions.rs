//! Sessions under churn: takeovers, reconnects and resumes in mid-stream.

use std::assert_matches;
use std::collections::HashSet;
use std::thread;

use crate::support::{Broker, Connect, Message, Packet, Property, Stream};

#[test]
fn a_client_that_takes_over_and_subscribes_at_once_always_receives() {
    let broker = Broker::with_config("runtime.threads = 2");
    let mut publisher = broker.connect_client("publisher");
    let mut _previous = None;
    for (round, message) in Stream::new("a/b", 0, 1000).messages().enumerate() {
        let connect = [Connect::clean, Connect::persistent][round / 2 % 2]("twin");
        let filter = ["a/b", "a/+"][round / 4 % 2];
        let mut client = broker.open_connection();
        let subscribe = Packet::Subscribe(1, vec![(filter.into(), 0)]);
        client.send_all([Packet::Connect(connect), subscribe]);
        assert_matches!(client.receive_reply(), Packet::ConnAck { code: 0, .. });
        assert_eq!(client.receive_reply(), Packet::SubAck(1, vec![0]));

        publisher.publish(&message);
        assert_eq!(client.receive_message(), message);
        _previous = Some(client);
    }
}

#[test]
fn a_client_that_keeps_reconnecting_during_a_qos_1_stream_sees_no_gap() {
    let broker = Broker::start();
    let mut client = broker
        .connect(Connect::persistent("a"))
        .with_subscription("a", 1);
    let stream = Stream::new("a", 1, 20_000);
    thread::scope(|scope| {
        scope.spawn(|| {
            broker
                .connect_client("publisher")
                .publish_all(stream.messages())
        });
        let mut next = 0;
        while next < stream.count {
            let publish = client.receive_publish();
            client.acknowledge(&publish);
            let number = stream.parse_sequence_number(&publish.message);
            if number < next {
                assert!(publish.dup, "message {number} was resent without DUP");
                continue;
            }
            assert_eq!(number, next);
            next += 1;
            if next % 333 == 0 {
                client = broker.resume("a");
            }
        }
    });
}

#[test]
fn a_client_that_keeps_reconnecting_during_a_qos_2_stream_gets_each_message_once() {
    let broker = Broker::start();
    let mut client = broker
        .connect(Connect::persistent("a"))
        .with_subscription("a", 2);
    let stream = Stream::new("a", 2, 5000);
    thread::scope(|scope| {
        scope.spawn(|| {
            broker
                .connect_client("publisher")
                .publish_all(stream.messages())
        });
        let (mut next, mut unreleased) = (0, HashSet::new());
        while next < stream.count {
            match client.receive() {
                Packet::PubRel(id) => {
                    unreleased.remove(&id);
                    client.send(Packet::PubComp(id));
                }
                Packet::Publish(publish) if !unreleased.insert(publish.id) => {
                    client.acknowledge(&publish);
                }
                Packet::Publish(publish) => {
                    client.acknowledge(&publish);
                    assert_eq!(publish.message, stream.build_message(next));
                    next += 1;
                    if next % 333 == 0 {
                        client = broker.resume("a");
                    }
                }
                other => panic!("expected a delivery, got {other:?}"),
            }
        }
    });
}

#[test]
fn after_a_takeover_the_offline_will_comes_once_and_first_and_online_remains() {
    let broker = Broker::with_config("runtime.threads = 2");
    let mut observer = broker.connect_subscriber("watcher", "status", 0);
    let [offline, online] = ["offline", "online"].map(|state| Message::new("status", state));
    let connect = Connect::persistent("device").will(&offline.clone().retained());
    let announce = online.clone().retained();

    let mut device = broker.connect(connect.clone());
    for _ in 0..100 {
        let mut successor = broker.open_connection();
        successor.send_all([Packet::Connect(connect.clone()), announce.packet(0)]);
        device.expect_closed();
        assert_matches!(successor.receive_reply(), Packet::ConnAck { code: 0, .. });
        successor.ping();
        assert_eq!(observer.drain(), [offline.clone(), online.clone()]);
        device = successor;
    }
    assert_eq!(
        broker.connect_subscriber("late", "status", 0).drain(),
        [announce]
    );
}

#[test]
fn a_resume_without_subscribing_brings_resends_then_the_backlog_and_no_replay() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("a", "retained").qos(1).retained());
    let mut client = broker
        .connect(Connect::persistent("a"))
        .with_subscription("a", 2);
    assert_eq!(client.drain().len(), 1);

    let in_flight = [2, 1, 2].map(|qos| Message::new("a", "in flight").qos(qos));
    publisher.publish_all(in_flight.clone());
    let ids = [(); 3].map(|()| client.receive_publish().id);
    client.send(Packet::PubRec(ids[0]));
    client.disconnect();
    let backlog = Stream::new("a", 1, 3000);
    publisher.publish_all(backlog.messages());

    let mut client = broker.resume("a");
    assert_eq!(client.receive(), Packet::PubRel(ids[0]));
    assert_eq!(client.receive(), in_flight[1].duplicate(ids[1]));
    assert_eq!(client.receive(), in_flight[2].duplicate(ids[2]));
    backlog.expect_all(&mut client);
    assert_eq!(client.drain(), []);
}

#[test]
fn a_resume_with_a_full_window_obeys_a_smaller_receive_maximum_and_gets_everything() {
    let broker = Broker::start();
    let connect = |maximum| {
        Connect::v5("a")
            .session_expiry(600)
            .with(Property::ReceiveMaximum(maximum))
    };
    let mut client = broker.connect(connect(10)).with_subscription("a", 1);
    let stream = Stream::new("a", 1, 30);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    let ids = [(); 10].map(|()| client.receive_publish().id);
    client.disconnect();

    let mut client = broker.resume_with(connect(2));
    for pair in (0..stream.count).step_by(2) {
        let window = [(); 2].map(|()| client.receive_publish());
        client.expect_no_delivery();
        for (number, publish) in (pair..).zip(window) {
            assert_eq!(publish.message, stream.build_message(number));
            assert_eq!(publish.dup.then_some(&publish.id), ids.get(number));
            client.acknowledge(&publish);
        }
    }
}

#[test]
fn a_retained_replay_continues_after_a_resume() {
    let broker = Broker::with_config("limits.max_inflight = 10");
    let message = |n| Message::new(format!("a/{n}"), "x").qos(1).retained();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all((0..1000).map(message));

    let mut client = broker
        .connect(Connect::persistent("a"))
        .with_subscription("#", 1);
    let mut received: Vec<_> = (0..100).map(|_| client.receive_message()).collect();
    client.disconnect();
    received.extend(broker.resume("a").drain());

    let mut expected: Vec<_> = (0..1000).map(message).collect();
    expected.sort();
    received.sort();
    assert_eq!(received, expected);
}

#[test]
fn a_qos_2_publish_that_is_repeated_after_a_reconnect_is_delivered_once() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 2);
    let message = Message::new("a", "").qos(2);
    let mut publisher = broker.connect(Connect::persistent("publisher"));
    publisher.send(message.packet(7));
    assert_eq!(publisher.receive(), Packet::PubRec(7));
    drop(publisher);

    let mut publisher = broker.resume("publisher");
    publisher.send_all([message.duplicate(7), Packet::PubRel(7)]);
    assert_eq!(publisher.receive(), Packet::PubRec(7));
    assert_eq!(publisher.receive(), Packet::PubComp(7));
    assert_eq!(subscriber.drain(), [message]);
}

#[test]
fn pubrel_for_an_unknown_id_gets_pubcomp_and_the_connection_is_kept() {
    let broker = Broker::start();
    let mut client = broker.connect_client("a");
    client.send(Packet::PubRel(7));
    assert_eq!(client.receive(), Packet::PubComp(7));
    client.ping();
}

#[test]
fn many_sibling_filters_are_added_matched_and_removed() {
    let broker = Broker::start();
    let mut client = broker.connect_client("a");
    let filters: Vec<_> = (0..50_000).map(|n| format!("fleet/{n}/+")).collect();
    let probes = [0, 25_000, 49_999].map(|n| Message::new(format!("fleet/{n}/state"), ""));

    for chunk in filters.chunks(5000) {
        let requests: Vec<_> = chunk.iter().map(|filter| (filter, 0)).collect();
        assert!(
            client
                .request_subscriptions(&requests)
                .iter()
                .all(|&code| code == 0)
        );
    }
    client.publish_all(probes.clone());
    assert_eq!(client.drain(), probes);

    for chunk in filters.chunks(5000) {
        client.unsubscribe(chunk);
    }
    client.publish_all(probes);
    assert_eq!(client.drain(), []);
}

#[test]
fn many_sessions_on_one_filter_are_added_matched_and_removed() {
    let broker = Broker::start();
    let ids: Vec<_> = (0..500).map(|n| format!("device-{n}")).collect();
    for id in &ids {
        broker.connect(Connect::persistent(id)).subscribe("a/+", 1);
    }
    let message = Message::new("a/b", "").qos(1);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&message);

    for id in &ids {
        let mut client = broker.resume(id);
        assert_eq!(client.receive_message(), message);
        client.unsubscribe(&["a/+"]);
    }
    publisher.publish(&message);
    assert_eq!(broker.resume(&ids[0]).drain(), []);
}
