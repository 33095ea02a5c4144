//! A replay of retained messages that a disconnection interrupts.

use std::collections::BTreeSet;

use crate::support::{Broker, Connect, Message, Stop};

const TOPIC_COUNT: usize = 500;

fn build_values(payload: &str, qos: u8) -> BTreeSet<Message> {
    let build_value = |number| Message::new(format!("a/{number}"), payload);
    let values = (0..TOPIC_COUNT).map(build_value);
    values.map(|value| value.qos(qos).retained()).collect()
}

/// Leaves the session `a` offline with 10 replayed messages in flight.
fn start_with_interrupted_replay() -> Broker {
    let broker = Broker::with_config("limits.max_inflight = 10");
    broker
        .connect_client("")
        .publish_all(build_values("old", 1));
    let client = broker.connect(Connect::persistent("a"));
    let mut client = client.with_subscription("a/#", 1);
    for _ in 0..10 {
        client.receive_publish();
    }
    drop(client);
    broker.wait_for_client_event("a", "client disconnected");
    broker
}

/// Resumes the session, and returns the sorted messages that follow the last old value.
fn receive_new_values(broker: &Broker) -> Vec<Message> {
    let received = broker.resume("a").drain().into_iter();
    let mut new_values = Vec::from_iter(received.skip_while(|value| value.payload == b"old"));
    new_values.sort();
    new_values
}

#[test]
fn a_resumed_client_gets_the_values_that_changed_at_qos_0_meanwhile() {
    for restarts in [false, true] {
        let mut broker = start_with_interrupted_replay();
        if restarts {
            broker = broker.restart(Stop::Terminate);
        }
        broker
            .connect_client("")
            .publish_all(build_values("new", 0));
        let new_values = receive_new_values(&broker);
        assert_eq!(new_values, Vec::from_iter(build_values("new", 0)));
    }
}

#[test]
fn a_value_that_changed_at_qos_1_meanwhile_arrives_once() {
    let broker = start_with_interrupted_replay();
    broker
        .connect_client("")
        .publish_all(build_values("new", 1));
    assert_eq!(receive_new_values(&broker).len(), TOPIC_COUNT);
}

#[test]
fn a_finished_replay_is_not_repeated_at_the_next_resume() {
    let broker = start_with_interrupted_replay();
    broker
        .connect_client("")
        .publish_all(build_values("new", 0));
    let mut client = broker.resume("a");
    client.drain();
    client.disconnect();
    assert_eq!(broker.resume("a").drain(), []);
}

#[test]
#[cfg(target_os = "linux")]
fn qos_0_values_that_were_still_in_the_socket_are_replayed_again() {
    let broker = Broker::start();
    // 1 MB fits the broker's send buffer, and not the client's receive buffer.
    let [old, new] = ["o", "n"].map(|letter| build_values(&letter.repeat(2000), 0));
    broker.connect_client("").publish_all(old);
    let client = broker.connect(Connect::persistent("a"));
    let mut client = client.with_subscription("a/#", 0);
    client.receive_message();
    drop(client);
    broker.wait_for_client_event("a", "client disconnected");
    broker.connect_client("").publish_all(new.clone());
    assert_eq!(BTreeSet::from_iter(broker.resume("a").drain()), new);
}
