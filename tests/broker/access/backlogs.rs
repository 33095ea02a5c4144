//! ACL checks on a session's queued messages.

use super::{
    build_acl, build_device_connect, build_message, connect_root, drain_topics, publish_as_root,
    set_acl, start_broker,
};
use crate::support::Property::ReceiveMaximum;
use crate::support::{Broker, Stop, Stream, Version};

const BOTH: &str = "user ann\ntopic read a\ntopic read b";
const ONLY_B: &str = "user ann\ntopic read b";

/// Starts a broker where ann's device has subscribed to `#` and disconnected.
fn start_with_offline_session(rules: &str) -> Broker {
    let broker = start_broker(rules);
    broker
        .connect(build_device_connect("ann"))
        .with_subscription("#", 1)
        .disconnect();
    broker
}

fn receive_backlog(broker: &Broker) -> Vec<String> {
    drain_topics(&mut broker.resume_with(build_device_connect("ann")))
}

#[test]
fn a_message_that_was_unreadable_at_publish_time_is_not_queued() {
    let broker = start_with_offline_session(ONLY_B);
    publish_as_root(&broker, &["a", "b"]);
    set_acl(&broker, BOTH);
    assert_eq!(receive_backlog(&broker), ["b"]);
}

#[test]
fn a_reload_withholds_the_part_of_a_long_backlog_that_is_no_longer_readable() {
    let broker = start_with_offline_session(BOTH);
    let (lost, kept) = (Stream::new("a", 1, 3000).size(1000), Stream::new("b", 1, 3));
    let mut root = connect_root(&broker);
    for message in kept.messages() {
        root.publish_all(lost.messages().chain([message]));
    }
    set_acl(&broker, ONLY_B);
    let mut ann = broker.resume_with(build_device_connect("ann"));
    kept.expect_all(&mut ann);
    assert_eq!(ann.drain(), []);
}

#[test]
fn a_restart_withholds_what_is_no_longer_readable() {
    for stop in Stop::BOTH {
        let broker = start_with_offline_session(BOTH);
        publish_as_root(&broker, &["a", "b", "a", "b"]);
        let broker = broker
            .stop(stop)
            .with_file("acl", &build_acl(ONLY_B))
            .start();
        assert_eq!(receive_backlog(&broker), ["b", "b"]);
    }
}

#[test]
fn after_a_restart_and_a_reload_an_offline_session_queues_under_its_users_permissions() {
    let broker = start_with_offline_session("user ann\ntopic read a").restart(Stop::Terminate);
    set_acl(&broker, ONLY_B);
    publish_as_root(&broker, &["a", "b", "c"]);
    set_acl(&broker, "user ann\ntopic read #");
    assert_eq!(receive_backlog(&broker), ["b"]);
}

#[test]
fn a_reload_withholds_messages_queued_behind_a_connected_clients_window() {
    let broker = start_broker(BOTH);
    let narrow = build_device_connect("ann")
        .version(Version::V5)
        .with(ReceiveMaximum(1));
    let mut ann = broker.connect(narrow).with_subscription("#", 1);
    publish_as_root(&broker, &["b", "a", "b"]);
    let first = ann.receive_publish();
    set_acl(&broker, ONLY_B);
    ann.acknowledge(&first);
    assert_eq!(drain_topics(&mut ann), ["b"]);
}

#[test]
fn an_unacknowledged_message_that_is_no_longer_readable_is_not_sent_again() {
    for qos in [1, 2] {
        let broker = start_broker(BOTH);
        let mut ann = broker
            .connect(build_device_connect("ann"))
            .with_subscription("#", 2);
        let messages = ["a", "b"].map(|topic| build_message(topic).qos(qos));
        connect_root(&broker).publish_all(messages.clone());
        for message in messages {
            assert_eq!(ann.receive_publish().message, message);
        }
        ann.disconnect();
        set_acl(&broker, ONLY_B);
        assert_eq!(receive_backlog(&broker), ["b"]);
    }
}
