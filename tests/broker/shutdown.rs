//! SIGTERM: wills are published, flows are drained, and the exit status is 0.

use std::thread;

use crate::support::{Broker, Connect, Message, Packet, Stream};

#[test]
fn every_will_reaches_every_connected_subscriber() {
    for threads in [1, 2] {
        let mut broker = Broker::with_config(&format!("runtime.threads = {threads}"));
        let wills: Vec<_> = (0..9)
            .map(|n| Message::new(format!("status/{n}"), "offline").qos(n % 3))
            .collect();
        // Each client is also a subscriber, so none may be closed before the last will is sent.
        let connect = |will: &Message| Connect::clean(&will.topic).will(&will.clone().retained());
        let client = |will| {
            broker
                .connect(connect(will))
                .with_subscription("status/+", 2)
        };
        let clients: Vec<_> = wills.iter().map(client).collect();

        broker.terminate();
        for mut client in clients {
            let mut received = client.receive_until_closed();
            received.sort();
            assert_eq!(received, wills);
        }
        broker.expect_clean_exit();
        broker.expect_disconnected("status/0", "stopping");
    }
}

#[test]
fn what_is_queued_in_a_flow_is_delivered_before_the_exit() {
    for qos in 0..=2 {
        let mut broker = Broker::with_config("backpressure.max_stall = '10ms'");
        let mut subscriber = broker.connect_subscriber("subscriber", "a", qos);
        let stream = Stream::flood("a", qos);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());

        broker.terminate();
        stream.expect_all(&mut subscriber);
        assert_eq!(subscriber.receive_until_closed(), []);
        drop(subscriber);
        broker.expect_clean_exit();
        broker.wait_for_event("stopped");
    }
}

#[test]
fn whatever_is_acknowledged_during_the_stop_is_delivered() {
    let mut broker = Broker::with_config("runtime.threads = 2");
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
    let mut publisher = broker.connect_client("publisher");
    let stream = &Stream::new("a", 1, usize::MAX);
    thread::scope(|scope| {
        let publishing = scope.spawn(move || {
            let is_acknowledged = |message: &Message| {
                publisher.send(message.packet(1));
                publisher.try_receive() == Some(Packet::PubAck(1))
            };
            stream.messages().take_while(is_acknowledged).count()
        });
        let mut received: Vec<_> = (0..100).map(|_| subscriber.receive_message()).collect();
        broker.terminate();
        received.extend(subscriber.receive_until_closed());
        stream.expect_strict_prefix(&received);
        assert!(received.len() >= publishing.join().unwrap());
    });
    drop(subscriber);
    broker.expect_clean_exit();
}

#[test]
fn a_stalled_client_cannot_prevent_the_exit_and_what_it_missed_is_logged() {
    let mut broker = Broker::start();
    let _silent = broker.open_connection();
    let _stalled = broker.connect_subscriber("stalled", "a", 0);
    let stream = Stream::flood("a", 0);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    broker.terminate();
    broker.expect_clean_exit();
    let event = broker.wait_for_client_event("stalled", "client disconnected");
    assert!(event["dropped"].as_u64().unwrap() > 0, "{event}");
}

#[test]
fn without_storage_what_offline_sessions_still_hold_is_logged() {
    let mut broker = Broker::without_storage("");
    let client = broker.connect(Connect::persistent("offline"));
    client.with_subscription("a", 1).disconnect();
    let stream = Stream::new("a", 1, 3);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    broker.terminate();
    broker.expect_clean_exit();
    let event = broker.wait_for_event("stopped with messages undelivered");
    assert_eq!(event["messages"], 3);
}

#[test]
fn what_offline_sessions_leave_in_the_store_is_logged() {
    let mut broker = Broker::start();
    broker.create_offline_session("offline", "a", 1);
    let stream = Stream::new("a", 1, 3);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    broker.terminate();
    broker.expect_clean_exit();
    assert_eq!(broker.wait_for_event("stopped")["stored"], 3);
}
