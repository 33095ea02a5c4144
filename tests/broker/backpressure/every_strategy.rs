//! Invariants of every strategy: none applies to a subscriber that has demand.

use std::collections::HashMap;

use crate::support::{Broker, MIB, Message, Stream};

fn for_each_strategy(capacity_setting: &str, test: impl Fn(&Broker)) {
    for strategy in ["buffer", "drop", "latest", "error"] {
        println!("strategy: {strategy}");
        let config = format!("[backpressure]\nstrategy = '{strategy}'\n{capacity_setting}");
        test(&Broker::with_config(&config));
    }
}

#[test]
fn a_batch_larger_than_the_capacity_does_not_affect_a_subscriber_with_demand() {
    for capacity_setting in ["max_messages = 5", "max_bytes = '1KiB'"] {
        for_each_strategy(capacity_setting, |broker| {
            let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
            for qos in [0, 1] {
                // All messages fit the socket buffer and the window, regardless of when they are
                // read.
                let stream = Stream::new("a", qos, 500).size(20);
                let mut publisher = broker.connect_client("");
                publisher.send_all(stream.messages().zip(1..).map(|(m, id)| m.packet(id)));
                stream.expect_all(&mut subscriber);
            }
        });
    }
}

#[test]
fn an_empty_flow_takes_one_message_larger_than_its_capacity() {
    for_each_strategy("max_bytes = '1KiB'", |broker| {
        let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
        let mut publisher = broker.connect_client("publisher");
        for qos in [0, 1] {
            let message = Message::new("a", vec![7; 8 * MIB]).qos(qos);
            publisher.publish(&message);
            assert_eq!(subscriber.receive_message(), message);
        }
        assert_eq!(subscriber.drain(), []);
    });
}

#[test]
fn a_retained_replay_larger_than_the_capacity_arrives_whole() {
    for_each_strategy("max_messages = 5", |broker| {
        let message = |n| Message::new(format!("a/{n}"), "x").qos(1).retained();
        let mut publisher = broker.connect_client("publisher");
        publisher.publish_all((0..3000).map(message));
        assert_eq!(
            broker.connect_subscriber("late", "a/+", 1).drain().len(),
            3000
        );
    });
}

#[test]
fn a_replay_never_delivers_a_value_after_a_newer_one() {
    for_each_strategy("", |broker| {
        let values = |value: u8| {
            (0..3000).map(move |n| Message::new(format!("a/{n}"), [value]).qos(1).retained())
        };
        let mut publisher = broker.connect_client("publisher");
        publisher.publish_all(values(1));
        // The window fills, so the updates come in the middle of the replay.
        let mut subscriber = broker.connect_subscriber("subscriber", "a/+", 1);
        publisher.publish_all(values(2).chain(values(3)));

        let mut last = HashMap::new();
        for message in subscriber.drain() {
            let before = last.insert(message.topic.clone(), message.payload[0]);
            assert!(before <= Some(message.payload[0]), "{message:?} is stale");
        }
        assert_eq!(last.into_values().collect::<Vec<_>>(), [3; 3000]);
    });
}
