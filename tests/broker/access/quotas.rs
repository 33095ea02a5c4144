//! `[[limits.rule]]`: connections and publish rates.

use std::time::{Duration, Instant};

use super::{
    VERSIONS, build_config, build_message, connect_root, connect_user, create_directory,
    drain_topics,
};
use crate::passwords::build_login;
use crate::support::Property::TopicAlias;
use crate::support::reason::QUOTA_EXCEEDED;
use crate::support::{Broker, CONFIG_FILE, Client, Connect, Packet, Stream, Version};

fn build_rule(keys: &str) -> String {
    build_config(&format!(
        "[[limits.rule]]\nusername = '{{ann,bob}}'\n{keys}"
    ))
}

fn start_broker(keys: &str) -> Broker {
    create_directory("pattern #")
        .with_config(&build_rule(keys))
        .start()
}

#[track_caller]
fn connect_as_user(broker: &Broker, client_id: &str, user: &str) -> Client {
    broker.connect(build_login(Connect::clean(client_id), user))
}

#[track_caller]
fn expect_quota_refusal(broker: &Broker, user: &str) {
    const SERVER_UNAVAILABLE: u8 = 3;
    for (version, code) in VERSIONS
        .into_iter()
        .zip([SERVER_UNAVAILABLE, QUOTA_EXCEEDED])
    {
        let connect = build_login(Connect::clean("extra").version(version), user);
        broker.send_connect(connect).expect_refusal(code);
    }
}

#[test]
fn connections_are_limited_per_user_and_a_close_releases_quota() {
    let broker = start_broker("max_connections = 2");
    let [first, _second] = ["a1", "a2"].map(|id| connect_as_user(&broker, id, "ann"));
    expect_quota_refusal(&broker, "ann");
    broker.expect_reason("extra", "connection refused", "max_connections");
    let _bobs = ["b1", "b2"].map(|id| connect_as_user(&broker, id, "bob"));
    let _unlimited = ["r1", "r2", "r3"].map(|id| connect_as_user(&broker, id, "root"));
    first.disconnect();
    connect_as_user(&broker, "a3", "ann").ping();
}

#[test]
fn per_rule_all_users_share_one_allowance() {
    let broker = start_broker("per = 'rule'\nmax_connections = 1");
    let _ann = connect_as_user(&broker, "a", "ann");
    expect_quota_refusal(&broker, "bob");
}

#[test]
fn a_device_at_the_limit_can_replace_its_own_dead_connection() {
    let broker = start_broker("max_connections = 1");
    let mut stale = connect_as_user(&broker, "a", "ann");
    let _fresh = connect_as_user(&broker, "a", "ann");
    stale.expect_closed();
    expect_quota_refusal(&broker, "ann");
}

#[test]
fn a_rate_limit_paces_and_drops_nothing() {
    for (version, qos) in [(Version::V3_1_1, 0), (Version::V5, 1), (Version::V3_1_1, 2)] {
        let broker = start_broker("max_publish_rate = 400");
        let subscriber = connect_root(&broker).with_subscription("a", 2);
        let (mut ann, start) = (connect_user(&broker, "ann", version), Instant::now());
        Stream::new("a", qos, 600).publish_and_expect(&mut ann, &mut [subscriber]);
        // The burst allowance is one second of the rate. A slow machine can only increase the
        // elapsed time.
        assert!(start.elapsed() >= Duration::from_millis(490));
    }
}

#[test]
fn a_topic_alias_that_is_set_again_during_a_pause_keeps_each_messages_topic() {
    let broker = start_broker("max_publish_rate = 100");
    let mut subscriber = connect_root(&broker).with_subscription("#", 1);
    let aliased = |topic| build_message(topic).with([TopicAlias(1)]);
    let topics = ["", "a", "", "b", ""].repeat(30);
    let topics = ["b"].into_iter().chain(topics);
    connect_user(&broker, "ann", Version::V5).publish_all(topics.map(aliased));
    let expected = ["b", "b", "a", "a", "b"].repeat(30);
    assert_eq!(drain_topics(&mut subscriber)[..150], expected);
}

#[test]
fn a_paced_publisher_that_closes_its_socket_loses_nothing() {
    let broker = start_broker("max_publish_rate = 100");
    let mut subscriber = connect_root(&broker).with_subscription("a", 0);
    let (mut ann, stream) = (
        connect_as_user(&broker, "a", "ann"),
        Stream::new("a", 0, 150),
    );
    ann.send_all(stream.messages().map(|message| message.packet(0)));
    drop(ann);
    stream.expect_all(&mut subscriber);
}

#[test]
fn a_paced_publisher_survives_its_keep_alive() {
    let broker = start_broker("max_publish_rate = 10");
    let mut subscriber = connect_root(&broker).with_subscription("a", 0);
    let mut ann = broker.connect(build_login(Connect::clean("a").keep_alive(1), "ann"));
    let stream = Stream::new("a", 0, 30);
    let packets = stream.messages().map(|message| message.packet(0));
    ann.send_all(packets.chain([Packet::PingReq]));
    stream.expect_all(&mut subscriber);
    assert_eq!(ann.receive_reply(), Packet::PingResp);
}

#[test]
fn a_paced_publisher_still_receives_and_a_reload_can_remove_its_limit() {
    let broker = start_broker("max_publish_rate = 1");
    let mut subscriber = connect_root(&broker).with_subscription("out", 0);
    let mut ann = connect_as_user(&broker, "a", "ann").with_subscription("in", 0);
    let stream = Stream::new("out", 0, 1000);
    ann.send_all(stream.messages().map(|message| message.packet(0)));
    let inbound = Stream::new("in", 0, 100);
    connect_root(&broker).publish_all(inbound.messages());
    inbound.expect_all(&mut ann);

    broker.directory().write(CONFIG_FILE, &build_config(""));
    broker.reload().unwrap();
    stream.expect_all(&mut subscriber);
}

#[test]
fn a_reload_counts_existing_connections_and_disconnects_none() {
    let broker = start_broker("max_connections = 5");
    let clients = ["a1", "a2"].map(|id| connect_as_user(&broker, id, "ann"));
    let lowered = build_rule("max_connections = 1");
    broker.directory().write(CONFIG_FILE, &lowered);
    broker.reload().unwrap();
    expect_quota_refusal(&broker, "ann");
    for mut client in clients {
        client.ping();
    }
}
