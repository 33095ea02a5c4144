//! A rule's limits on a session's stored backlog and offline time.

use super::{build_persistent_v5, close_and_wait_for_commit, for_each_stop};
use crate::backpressure::DROPPING;
use crate::support::Property::SessionExpiry;
use crate::support::{Broker, Connect, ENDED_UNDELIVERED, KIB, Stream};

const CAPPED_BACKLOG: &str = "[[backpressure.rule]]
                              client_id = 'capped'
                              max_backlog = '100KiB'";

const CAPPED_OFFLINE_TIME: &str = "[[backpressure.rule]]
                              username = 'guest'
                              max_offline = '2s'";

#[test]
fn max_backlog_drops_counts_and_logs_the_newer_messages_of_that_client_alone() {
    let broker = Broker::with_config(CAPPED_BACKLOG);
    for id in ["capped", "free"] {
        broker.create_offline_session(id, "a", 1);
    }
    let stream = Stream::new("a", 1, 300).size(KIB);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(stream.messages());
    broker.wait_for_client_event("capped", DROPPING);
    stream.expect_all(&mut broker.resume("free"));

    let mut capped = broker.resume("capped");
    let kept = capped.drain();
    stream.expect_strict_prefix(&kept);
    assert!((80..=100).contains(&kept.len()), "{}", kept.len());
    publisher.publish(&stream.build_message(0));
    assert_eq!(capped.receive_message(), stream.build_message(0));

    let peer = capped.local_address();
    capped.disconnect();
    let disconnect_packet = broker.wait_for_peer_event(peer, "client disconnected");
    assert_eq!(disconnect_packet["dropped"], stream.count - kept.len());
}

#[test]
fn max_backlog_counts_what_was_stored_before_a_restart() {
    for_each_stop(CAPPED_BACKLOG, |broker, stop| {
        broker.create_offline_session("capped", "a", 1);
        let stream = Stream::new("a", 1, 140).size(KIB);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages().take(70));
        let broker = broker.restart(stop);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages().skip(70));

        let kept = broker.resume("capped").drain();
        stream.expect_strict_prefix(&kept);
        assert!((80..=100).contains(&kept.len()), "{}", kept.len());
    });
}

#[test]
fn max_offline_is_reported_to_mqtt_5() {
    let broker = Broker::with_config(CAPPED_OFFLINE_TIME);
    let client = broker.connect(build_persistent_v5("a").username("guest"));
    assert!(client.connack_properties().contains(&SessionExpiry(2)));
}

#[test]
fn max_offline_ends_a_session_that_asked_to_last_and_logs_the_loss() {
    let broker = Broker::with_config(CAPPED_OFFLINE_TIME);
    let connect = Connect::persistent("a").username("guest");
    let client = broker.connect(connect.clone()).with_subscription("a", 1);
    broker
        .connect_client("publisher")
        .publish_all(Stream::new("a", 1, 5).messages());
    drop(client);
    assert_eq!(
        broker.wait_for_client_event("a", ENDED_UNDELIVERED)["dropped"],
        5
    );
    broker.connect(connect);
}

#[test]
fn max_offline_applies_to_a_session_that_was_stored_before_the_rule() {
    for_each_stop("", |broker, stop| {
        let guest = Connect::persistent("a").username("guest");
        close_and_wait_for_commit(&broker, broker.connect(guest).with_subscription("a", 1));
        broker.create_offline_session("other", "a", 1);
        let stream = Stream::new("a", 1, 5);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());

        let broker = broker.stop(stop).with_config(CAPPED_OFFLINE_TIME).start();
        assert_eq!(
            broker.wait_for_client_event("a", ENDED_UNDELIVERED)["dropped"],
            5
        );
        stream.expect_all(&mut broker.resume("other"));
    });
}
