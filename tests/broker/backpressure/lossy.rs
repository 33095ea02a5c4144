//! `drop` and `latest`: which messages a full flow drops, and that each drop is counted.

use std::collections::HashMap;
use std::iter;

use super::{DROPPING, run_as_default_and_as_rule};
use crate::support::{Broker, Client, Connect, Message, Stream};

/// Receives all queued messages of a client. A full flow could drop an ordinary marker, so this one
/// is retained: the strategy does not apply to a replay.
fn drain_backlog(broker: &Broker, client: &mut Client) -> Vec<Message> {
    let marker = Message::new("$end", "x").retained();
    broker.connect_client("").publish(&marker);
    client.subscribe(&marker.topic, 0);
    let messages = iter::repeat_with(|| client.receive_message());
    messages.take_while(|message| *message != marker).collect()
}

/// Publishes `sent` while `stalled` does not read, and returns the messages that it then receives.
/// Those must be in order, and all others must be counted as dropped.
fn collect_undropped(broker: &Broker, strategy: &str, sent: &[Message]) -> Vec<Message> {
    let mut stalled = broker.connect_subscriber("stalled", "#", 1);
    broker
        .connect_client("publisher")
        .publish_all(sent.to_vec());
    assert_eq!(
        broker.wait_for_client_event("stalled", DROPPING)["strategy"],
        strategy
    );

    let received = drain_backlog(broker, &mut stalled);
    let mut rest = sent.iter();
    for message in &received {
        assert!(
            rest.any(|sent| sent == message),
            "{message:?} is out of order"
        );
    }
    stalled.disconnect();
    let event = broker.wait_for_client_event("stalled", "client disconnected");
    assert_eq!(event["reason"], "the client sent DISCONNECT");
    assert_eq!(event["dropped"], sent.len() - received.len());
    received
}

/// Returns the part of `sent` that remains in a flow of capacity 3, with one message in flight.
/// Each name is a payload, whose first letter is its topic.
fn collect_queued_payloads(strategy: &str, sent: &str) -> String {
    let broker = Broker::with_config(&format!(
        "backpressure = {{ strategy = '{strategy}', max_messages = 3 }}
         limits.max_inflight = 1"
    ));
    let mut subscriber = broker.connect_subscriber("subscriber", "+", 1);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("a", "in flight").qos(1));
    let in_flight = subscriber.receive_publish();
    for name in sent.split(' ') {
        publisher.publish(&Message::new(&name[..1], name).qos(1));
    }
    subscriber.acknowledge(&in_flight);
    let kept = drain_backlog(&broker, &mut subscriber).into_iter();
    let names: Vec<_> = kept
        .map(|m| String::from_utf8(m.payload).unwrap())
        .collect();
    names.join(" ")
}

#[test]
fn drop_keeps_the_oldest_for_a_stalled_socket_and_counts_the_rest() {
    for qos in [0, 1] {
        run_as_default_and_as_rule("drop", "max_stall = '1m'", |broker| {
            let sent: Vec<_> = Stream::flood("a", qos).messages().collect();
            let received = collect_undropped(broker, "drop", &sent);
            assert_eq!(received[..100], sent[..100]);
            assert!(received.len() < sent.len());
        });
    }
}

#[test]
fn latest_keeps_the_last_value_of_every_topic_for_a_stalled_socket() {
    let last_values = |messages: &[Message]| -> HashMap<_, _> {
        let entry = |message: &Message| (message.topic.clone(), message.clone());
        messages.iter().map(entry).collect()
    };
    for qos in [0, 1] {
        run_as_default_and_as_rule("latest", "max_stall = '1m'", |broker| {
            let mut sent: Vec<_> = Stream::flood("busy", qos).messages().collect();
            // These are each published once, and must not be evicted by later messages.
            for number in (0..sent.len()).step_by(100) {
                sent[number].topic = format!("quiet/{number}");
            }
            let received = collect_undropped(broker, "latest", &sent);
            assert_eq!(last_values(&received), last_values(&sent));
            assert!(received.len() < sent.len());
        });
    }
}

#[test]
fn drop_refuses_new_messages_while_full() {
    assert_eq!(
        collect_queued_payloads("drop", "a1 a2 b1 a3 c1"),
        "a1 a2 b1"
    );
}

#[test]
fn latest_drops_nothing_until_it_is_full() {
    assert_eq!(collect_queued_payloads("latest", "a1 a2 a3"), "a1 a2 a3");
}

#[test]
fn latest_replaces_what_is_queued_on_the_same_topic() {
    assert_eq!(collect_queued_payloads("latest", "a1 b1 c1 b2"), "a1 c1 b2");
}

#[test]
fn latest_evicts_a_superseded_message_or_else_the_oldest_for_a_new_topic() {
    assert_eq!(collect_queued_payloads("latest", "a1 b1 b2 c1"), "a1 b2 c1");
    assert_eq!(collect_queued_payloads("latest", "a1 b1 c1 d1"), "b1 c1 d1");
}

#[test]
fn an_offline_session_that_overflows_is_kept() {
    let stream = Stream::new("a", 1, 100);
    for (strategy, remaining_member) in [("drop", 0), ("latest", 99)] {
        run_as_default_and_as_rule(strategy, "max_messages = 10", |broker| {
            let client = broker.connect(Connect::persistent("stalled"));
            client.with_subscription("a", 1).disconnect();
            broker
                .connect_client("publisher")
                .publish_all(stream.messages());
            let kept = drain_backlog(broker, &mut broker.resume("stalled"));
            assert!(kept.len() <= 10 && kept.contains(&stream.build_message(remaining_member)));
        });
    }
}

#[test]
fn the_first_rule_that_matches_the_id_or_username_wins_and_others_lose_nothing() {
    let broker = Broker::with_config(
        "[[backpressure.rule]]
         username = 'ops-*'
         strategy = 'drop'
         [[backpressure.rule]]
         client_id = 'dashboard-*'
         strategy = 'latest'",
    );
    let ops = broker.connect(Connect::clean("dashboard-1").username("ops-ada"));
    let _stalled =
        [ops, broker.connect_client("dashboard-2")].map(|client| client.with_subscription("a", 0));
    let mut unmatched = broker.connect_subscriber("archiver", "a", 0);
    let stream = Stream::flood("a", 0);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    for (id, strategy) in [("dashboard-1", "drop"), ("dashboard-2", "latest")] {
        assert_eq!(
            broker.wait_for_client_event(id, DROPPING)["strategy"],
            strategy
        );
    }
    stream.expect_all(&mut unmatched);
}
