//! Retained messages and their replay, across a restart.

use std::collections::BTreeSet;

use super::{close_and_wait_for_commit, for_each_stop, receive_retained, wait_idle};
use crate::support::{Broker, Connect, Message, Property, Stop};

fn build_retained(topic: &str, text: &str, qos: u8) -> Message {
    Message::new(topic, text).qos(qos).retained()
}

#[test]
fn acknowledged_values_updates_and_deletions_are_kept() {
    for_each_stop("", |broker, stop| {
        let kept = build_retained("kept", "old", 2).with(Property::end_to_end());
        let old = [
            kept.clone(),
            build_retained("updated", "old", 1),
            build_retained("deleted", "old", 1),
        ];
        broker.connect_v5("publisher").publish_all(old);

        let broker = broker.restart(stop);
        let updated = build_retained("updated", "new", 1);
        let changes = [updated.clone(), build_retained("deleted", "", 1)];
        broker.connect_client("publisher").publish_all(changes);
        assert_eq!(
            receive_retained(&broker.restart(stop), "#"),
            [kept, updated]
        );
    });
}

#[test]
fn qos_0_is_written_at_a_clean_stop() {
    let broker = Broker::with_config("storage.flush_interval = '1h'");
    let sent = [
        build_retained("deleted", "old", 1),
        build_retained("deleted", "newer", 0),
        build_retained("a", "0", 0),
        build_retained("a", "1", 0),
        build_retained("deleted", "", 0),
    ];
    broker.connect_client("publisher").publish_all(sent);
    assert_eq!(
        receive_retained(&broker.restart(Stop::Terminate), "#"),
        [build_retained("a", "1", 0)]
    );
}

#[test]
fn qos_0_is_written_after_the_flush_interval() {
    let broker = Broker::with_config("storage.flush_interval = '10ms'");
    let last = [build_retained("a", "1", 0), build_retained("b", "1", 0)];
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&build_retained("b", "0", 1));
    publisher.publish_all(last.clone());
    wait_idle(&broker);
    assert_eq!(receive_retained(&broker.restart(Stop::Kill), "#"), last);
}

#[test]
fn an_unfinished_replay_is_completed_and_a_finished_one_is_not_repeated() {
    for_each_stop("limits.max_inflight = 10", |broker, stop| {
        let values = (0..500).map(|n| build_retained(&format!("a/{n}"), "value", 1));
        let values: BTreeSet<_> = values.collect();
        broker
            .connect_client("publisher")
            .publish_all(values.clone());
        let mut client = broker
            .connect(Connect::persistent("a"))
            .with_subscription("a/#", 1);
        let mut received = BTreeSet::from_iter(client.receive_messages(100));
        drop(client);

        let broker = broker.restart(stop);
        let mut client = broker.resume("a");
        while received.len() < values.len() {
            received.insert(client.receive_message());
        }
        assert_eq!(received, values);
        client.drain();
        close_and_wait_for_commit(&broker, client);
        assert_eq!(broker.restart(stop).resume("a").drain(), []);
    });
}
