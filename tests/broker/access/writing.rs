//! The ACL on publishes and wills.

use super::{
    VERSIONS, build_device_connect, build_message, connect_root, connect_user, drain_topics,
    set_acl, start_broker,
};
use crate::passwords::build_login;
use crate::support::Property::{TopicAlias, WillDelay};
use crate::support::reason::NOT_AUTHORIZED;
use crate::support::{Connect, Message, Packet, Stop, Version};

const RULES: &str = "user ann\ntopic write open/#\ntopic deny open/locked\ntopic read news";

#[test]
fn mqtt_3_has_a_denied_publish_acknowledged_and_not_delivered() {
    let broker = start_broker(RULES);
    let mut root = connect_root(&broker).with_subscription("#", 2);
    let mut ann = connect_user(&broker, "ann", Version::V3_1_1);
    for qos in 0..=2 {
        let topics = ["open/a", "open/locked", "news", "open/b", "other", "open/a"];
        ann.publish_all(topics.map(|topic| build_message(topic).qos(qos)));
        assert_eq!(drain_topics(&mut root), ["open/a", "open/b", "open/a"]);
    }
}

#[test]
fn mqtt_5_is_notified_of_each_denied_publish_in_order_and_stays_connected() {
    let broker = start_broker(RULES);
    let mut root = connect_root(&broker).with_subscription("#", 2);
    let mut ann = connect_user(&broker, "ann", Version::V5);
    ann.send_all([
        build_message("news").qos(0).packet(0),
        build_message("news").packet(1),
        build_message("open/a").packet(2),
        build_message("open/locked").qos(2).packet(3),
    ]);
    assert_eq!(
        ann.receive_reply(),
        Packet::PubAck(1).with_reason_code(NOT_AUTHORIZED)
    );
    assert_eq!(ann.receive_reply(), Packet::PubAck(2));
    assert_eq!(
        ann.receive_reply(),
        Packet::PubRec(3).with_reason_code(NOT_AUTHORIZED)
    );
    // A refusal ends the exchange, so its id is free [MQTT-4.3.3-9].
    ann.send(build_message("open/b").qos(2).packet(3));
    assert_eq!(ann.receive_reply(), Packet::PubRec(3));
    assert_eq!(drain_topics(&mut root), ["open/a", "open/b"]);
}

#[test]
fn a_topic_alias_has_the_permissions_of_its_topic() {
    let broker = start_broker(RULES);
    let mut root = connect_root(&broker).with_subscription("#", 1);
    let mut ann = connect_user(&broker, "ann", Version::V5);
    let topics = ["open/a", "", "news", ""];
    ann.publish_all(topics.map(|topic| build_message(topic).qos(0).with([TopicAlias(1)])));
    assert_eq!(drain_topics(&mut root), ["open/a", "open/a"]);
}

#[test]
fn a_denied_publish_neither_sets_nor_clears_a_retained_message() {
    let broker = start_broker(RULES);
    let kept = build_message("news").retained();
    connect_root(&broker).publish(&kept);
    let attempts = [build_message("other"), Message::new("news", "")];
    connect_user(&broker, "ann", Version::V3_1_1).publish_all(attempts.map(Message::retained));
    assert_eq!(
        connect_root(&broker).with_subscription("#", 1).drain(),
        [kept]
    );
}

#[test]
fn the_log_says_who_was_denied_which_topic_by_which_rule() {
    for (topic, rule) in [("open/locked", "line 3 "), ("news", "no line ")] {
        let broker = start_broker(RULES);
        broker
            .connect(build_device_connect("ann"))
            .publish(&build_message(topic));
        let event = broker.wait_for_client_event("device", "publish denied");
        assert_eq!([&event["user"], &event["topic"]], ["ann", topic]);
        assert!(event["rule"].as_str().unwrap().starts_with(rule), "{event}");
    }
}

#[test]
fn denied_publishes_cannot_flood_the_log() {
    let broker = start_broker(RULES);
    let mut ann = connect_user(&broker, "ann", Version::V3_1_1);
    (0..200).for_each(|n| ann.publish(&build_message(&format!("news/{n}"))));
    connect_user(&broker, "bob", Version::V3_1_1).publish(&build_message("news"));
    broker.wait_for_client_event("bob", "publish denied");
    assert!(broker.read_log().matches("publish denied").count() < 50);
}

#[test]
fn a_will_needs_write_access() {
    let broker = start_broker(RULES);
    let mut root = connect_root(&broker).with_subscription("#", 1);
    for version in VERSIONS {
        let with_will = |topic| {
            let connect = Connect::clean("ann").version(version);
            build_login(connect.will(&build_message(topic)), "ann")
        };
        let denied = broker.connect(with_will("news"));
        let peer = denied.local_address();
        drop(denied);
        broker.wait_for_peer_event(peer, "client disconnected");
        drop(broker.connect(with_will("open/will")));
        assert_eq!(root.receive_message(), build_message("open/will"));
    }
    assert_eq!(
        broker.wait_for_client_event("ann", "will denied")["topic"],
        "news"
    );
}

#[test]
fn a_reload_changes_what_a_connected_client_may_publish_and_its_will() {
    let broker = start_broker(RULES);
    let mut root = connect_root(&broker).with_subscription("#", 1);
    let mut ann =
        broker.connect(build_login(Connect::clean("ann"), "ann").will(&build_message("open/will")));
    ann.publish_all(["news", "open/a"].map(build_message));
    set_acl(&broker, "user ann\ntopic write news");
    ann.publish_all(["open/a", "news"].map(build_message));
    drop(ann);
    broker.wait_for_client_event("ann", "client disconnected");
    assert_eq!(drain_topics(&mut root), ["open/a", "news"]);
}

#[test]
fn a_stored_will_is_published_under_the_permissions_that_its_user_has_then() {
    for (rules, expected) in [(RULES, &["open/will"][..]), ("", &[])] {
        let broker = start_broker(RULES);
        let will = build_message("open/will").retained();
        let _ann = broker.connect(build_device_connect("ann").will(&will));
        connect_root(&broker).publish(&Message::new("flush", "now").qos(1).retained());
        let directory = broker.stop(Stop::Kill);
        let broker = directory.with_file("acl", &super::build_acl(rules)).start();
        assert_eq!(
            drain_topics(&mut connect_root(&broker).with_subscription("open/#", 1)),
            expected
        );
    }
}

#[test]
fn a_delayed_will_is_published_under_the_permissions_that_its_user_has_then() {
    let broker = start_broker(RULES);
    let mut root = connect_root(&broker).with_subscription("#", 1);
    let will = build_message("open/will").with([WillDelay(3600)]);
    drop(broker.connect(build_device_connect("ann").version(Version::V5).will(&will)));
    broker.wait_for_client_event("device", "client disconnected");
    set_acl(&broker, "");
    // Ending the session triggers its will.
    broker
        .connect(build_login(Connect::clean("device"), "ann"))
        .ping();
    assert_eq!(root.drain(), []);
}
