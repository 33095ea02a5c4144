//! With clients spread over two threads, nothing is lost or reordered.

use std::thread;

use crate::support::{Broker, Client, Stream};

/// The subscriber must get all of each stream in its order, however they interleave.
fn expect_interleaved(subscriber: &mut Client, streams: &[Stream]) {
    let mut next = vec![0; streams.len()];
    for _ in 0..streams.iter().map(|stream| stream.count).sum() {
        let message = subscriber.receive_message();
        let is_its_stream = |stream: &Stream| stream.topic == message.topic;
        let index = streams.iter().position(is_its_stream).unwrap();
        assert_eq!(message, streams[index].build_message(next[index]));
        next[index] += 1;
    }
    assert_eq!(subscriber.drain(), []);
}

#[test]
fn every_subscriber_gets_every_publishers_messages_in_order() {
    // The small capacity makes publishers pause and resume repeatedly.
    let broker = Broker::with_config(
        "runtime.threads = 2
         backpressure = { max_bytes = '32KiB', max_stall = '1m' }",
    );
    let stream = |n: u8| Stream::new(format!("a/{n}"), n % 3, 4000).size(40);
    let streams: Vec<_> = (0..6).map(stream).collect();
    let mut subscribers =
        ["#", "a/#", "a/+"].map(|filter| broker.connect_subscriber(filter, filter, 2));
    thread::scope(|scope| {
        for subscriber in &mut subscribers {
            scope.spawn(|| expect_interleaved(subscriber, &streams));
        }
        for stream in &streams {
            scope.spawn(|| broker.connect_client("").publish_all(stream.messages()));
        }
    });
}

/// Also [MQTT-3.8.4-3]: replacing a subscription doesn't interrupt its flow.
#[test]
fn a_subscriber_misses_nothing_while_subscriptions_change_around_it() {
    let broker = Broker::with_config("runtime.threads = 2");
    let mut steady = broker.connect_subscriber("steady", "a/+/c", 1);
    let stream = Stream::new("a/b/c", 1, 20_000);
    thread::scope(|scope| {
        let publishing = scope.spawn(|| broker.connect_client("").publish_all(stream.messages()));
        let mut resubscriber = broker.connect_client("fickle");
        scope.spawn(move || {
            let filters = ["a/+/c", "a/+/c/+", "a/+/d", "a/#"];
            while !publishing.is_finished() {
                resubscriber.request_subscriptions(&filters.map(|filter| (filter, 0)));
                resubscriber.unsubscribe(&filters);
            }
        });
        for (number, message) in stream.messages().enumerate() {
            assert_eq!(steady.receive_message(), message);
            if number % 100 == 0 {
                steady.subscribe("a/+/c", 1);
            }
        }
    });
}
