//! `buffer`: a subscriber paces its publishers, then lags, then is disconnected.
//! It never sees a gap.

use std::thread;
use std::time::Duration;

use super::{CAUGHT_UP, LAGGING, run_as_default_and_as_rule};
use crate::support::{Broker, Connect, KIB, Stream};

#[test]
fn a_stalled_socket_within_the_capacity_lags_and_then_gets_everything() {
    run_as_default_and_as_rule("buffer", "max_stall = '50ms'", |broker| {
        let mut stalled = broker.connect_subscriber("stalled", "a", 0);
        let stream = Stream::flood("a", 0);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        broker.wait_for_client_event("stalled", LAGGING);

        stream.expect_all(&mut stalled);
        assert_eq!(
            broker.wait_for_client_event("stalled", CAUGHT_UP)["dropped"],
            0
        );
    });
}

#[test]
fn a_stalled_socket_past_the_capacity_is_disconnected_with_a_reason_and_no_gap() {
    let settings = "max_bytes = '1MiB'\nmax_stall = '50ms'";
    run_as_default_and_as_rule("buffer", settings, |broker| {
        let mut stalled = broker.connect_subscriber("stalled", "a", 0);
        let stream = Stream::flood("a", 0);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        broker.expect_disconnected("stalled", "slow consumer");
        stream.expect_strict_prefix(&stalled.receive_until_closed());
    });
}

#[test]
fn without_storage_a_persistent_session_that_overflows_while_connected_is_not_resumed_with_a_gap() {
    let broker =
        Broker::without_storage("backpressure = { max_bytes = '1MiB', max_stall = '50ms' }");
    let stalled = broker.connect(Connect::persistent("stalled"));
    let _stalled = stalled.with_subscription("a", 1);
    let stream = Stream::flood("a", 1);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    broker.expect_disconnected("stalled", "slow consumer");
    assert_eq!(broker.connect(Connect::persistent("stalled")).drain(), []);
}

#[test]
fn a_slower_but_steady_reader_sets_the_pace_and_loses_nothing() {
    let broker = Broker::with_config("backpressure = { max_bytes = '256KiB', max_stall = '1m' }");
    for qos in [0, 1] {
        let mut reader = broker.connect_subscriber("", "a", qos);
        let stream = Stream::flood("a", qos);
        thread::scope(|scope| {
            scope.spawn(|| broker.connect_client("").publish_all(stream.messages()));
            for (number, message) in stream.messages().enumerate() {
                assert_eq!(reader.receive_message(), message);
                if number % 8 == 0 {
                    thread::sleep(Duration::from_millis(1));
                }
            }
        });
        assert_eq!(reader.drain(), []);
    }
}

#[test]
fn a_paced_publisher_outlives_its_keep_alive() {
    let config = "backpressure = { max_messages = 10, max_stall = '1m' }
                  limits.max_inflight = 1";
    let broker = Broker::with_config(config);
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
    let stream = Stream::new("a", 1, 1000).size(KIB);
    thread::scope(|scope| {
        let mut publisher = broker.connect(Connect::clean("publisher").keep_alive(1));
        let stream = &stream;
        scope.spawn(move || publisher.publish_all(stream.messages()));
        // The subscriber paces the publisher until a longer Keep Alive has expired.
        let mut clock = broker.connect(Connect::clean("clock").keep_alive(2));
        clock.expect_closed();
        stream.expect_all(&mut subscriber);
    });
}

#[test]
fn a_paced_publisher_blocks_no_other() {
    let config = "backpressure = { max_messages = 10, max_stall = '1m' }
                  limits.max_inflight = 1";
    let broker = Broker::with_config(config);
    let mut slow = broker.connect_subscriber("slow", "slow", 1);
    let mut paced = broker.connect_client("paced");
    let blocked = Stream::new("slow", 1, 100);
    paced.send_all(blocked.messages().zip(1..).map(|(m, id)| m.packet(id)));

    let mut quick = [broker.connect_subscriber("quick", "quick", 1)];
    Stream::new("quick", 1, 100).publish_and_expect(&mut broker.connect_client("free"), &mut quick);
    blocked.expect_all(&mut slow);
}

#[test]
fn without_storage_an_offline_session_paces_no_client_and_its_overflow_shows_as_no_session() {
    let broker = Broker::without_storage("backpressure = { max_messages = 100, max_stall = '1m' }");
    let mut publisher = broker.connect_client("publisher");
    for id in ["fits", "overflows"] {
        let client = broker.connect(Connect::persistent(id));
        client.with_subscription(id, 1).disconnect();
    }
    let fits = Stream::new("fits", 1, 100);
    publisher.publish_all(fits.messages());
    publisher.publish_all(Stream::new("overflows", 1, 101).messages());

    fits.expect_all(&mut broker.resume("fits"));
    let event = broker.wait_for_client_event(
        "overflows",
        "offline session ended with messages undelivered",
    );
    assert_eq!(event["dropped"], 101);
    assert_eq!(broker.connect(Connect::persistent("overflows")).drain(), []);
}
