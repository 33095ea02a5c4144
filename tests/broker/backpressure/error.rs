//! `error`: a subscriber whose flow is full is disconnected.

use super::run_as_default_and_as_rule;
use crate::support::{Broker, Connect, Stream};

#[test]
fn a_stalled_socket_is_disconnected_with_a_reason_and_paces_no_client() {
    run_as_default_and_as_rule("error", "max_stall = '1m'", |broker| {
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
fn a_persistent_session_keeps_its_messages_and_can_catch_up() {
    let broker = Broker::with_config("backpressure.strategy = 'error'");
    for qos in [1, 2] {
        let id = format!("stalled-{qos}");
        let _stalled = broker
            .connect(Connect::persistent(&id))
            .with_subscription(&id, qos);
        let stream = Stream::flood(&id, qos);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        broker.expect_disconnected(&id, "slow consumer");

        let mut resumed = broker.resume(&id);
        stream.expect_all(&mut resumed);
        assert_eq!(resumed.drain(), []);
    }
}
