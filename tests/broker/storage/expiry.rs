//! Expiry intervals elapse while the broker is down.

use std::thread;
use std::time::Duration;

use super::{
    HOUR, build_expiring_message, build_persistent_v5, close_and_wait_for_commit, for_each_stop,
    receive_retained,
};
use crate::support::Property::MessageExpiry;
use crate::support::{Broker, Connect, ENDED_UNDELIVERED, Message, Stop};

/// The minimum downtime of the broker in these tests, in seconds.
const DOWNTIME: u32 = 2;

/// With no broker there is no event to wait for.
fn restart_after_downtime(broker: Broker, stop: Stop) -> Broker {
    let directory = broker.stop(stop);
    thread::sleep(Duration::from_secs(DOWNTIME.into()));
    directory.start()
}

/// `messages` must contain only the message with a one-hour expiry, reduced by the downtime.
#[track_caller]
fn expect_only_unexpired(messages: &[Message]) {
    let [message] = messages else {
        panic!("expected one message, got {messages:?}");
    };
    assert_eq!(message.topic, "lasting");
    let has_counted_down = matches!(message.properties[..], [MessageExpiry(left)]
        if (HOUR / 2..=HOUR - DOWNTIME).contains(&left));
    assert!(has_counted_down, "{message:?}");
}

#[test]
fn a_session_that_expired_during_downtime_is_removed() {
    for_each_stop("", |broker, stop| {
        for (id, seconds) in [("lasting", HOUR), ("brief", DOWNTIME)] {
            close_and_wait_for_commit(
                &broker,
                broker.connect(Connect::v5(id).session_expiry(seconds)),
            );
        }
        let broker = restart_after_downtime(broker, stop);
        broker.connect(build_persistent_v5("brief"));
        broker.resume("lasting");
    });
}

#[test]
fn the_session_of_a_client_that_was_connected_at_a_crash_expires_without_a_reconnect() {
    let broker = Broker::start();
    let _client = broker
        .connect(Connect::v5("a").session_expiry(1))
        .with_subscription("a", 1);
    broker
        .connect_client("publisher")
        .publish(&Message::new("a", "").qos(1));

    let broker = broker.restart(Stop::Kill);
    assert_eq!(
        broker.wait_for_client_event("a", ENDED_UNDELIVERED)["dropped"],
        1
    );
    broker.connect(build_persistent_v5("a"));
}

#[test]
fn queued_and_retained_messages_count_down_during_downtime() {
    for_each_stop("", |broker, stop| {
        broker
            .connect(build_persistent_v5("a"))
            .with_subscription("#", 1)
            .disconnect();
        let sent = [
            build_expiring_message("brief", 1),
            build_expiring_message("lasting", HOUR),
        ];
        broker
            .connect_v5("publisher")
            .publish_all(sent.map(Message::retained));

        let broker = restart_after_downtime(broker, stop);
        expect_only_unexpired(&broker.resume_with(build_persistent_v5("a")).drain());
        expect_only_unexpired(&receive_retained(&broker, "#"));
    });
}

#[test]
fn a_retained_message_that_expired_during_downtime_releases_its_quota_unread() {
    for_each_stop("limits.max_retained_messages = 1", |broker, stop| {
        broker
            .connect_v5("publisher")
            .publish(&build_expiring_message("brief", 1).retained());
        let broker = restart_after_downtime(broker, stop);
        broker.wait_broker_seconds(1);
        broker
            .connect_v5("publisher")
            .publish(&build_expiring_message("next", HOUR).retained());
    });
}
