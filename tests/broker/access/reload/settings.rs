//! The config file settings that SIGHUP applies.

use crate::access::{build_config, build_message, create_directory};
use crate::passwords::{self, build_login};
use crate::support::Property::MaximumPacketSize;
use crate::support::reason::{NOT_AUTHORIZED, QUOTA_EXCEEDED};
use crate::support::{Broker, CONFIG_FILE, Connect, Message, Packet, Property, Stream};

const SMALL_PACKETS: &str = "limits.max_packet_size = 1000\n";

#[track_caller]
fn reconfigure(broker: &Broker, config: &str) -> Result<(), String> {
    broker.directory().write(CONFIG_FILE, config);
    broker.reload()
}

fn has_connack_property(broker: &Broker, property: Property) -> bool {
    broker
        .connect_v5("")
        .connack_properties()
        .contains(&property)
}

#[test]
fn a_limit_that_connack_announces_applies_to_new_connections_alone() {
    let broker = Broker::start();
    let mut old = broker.connect_v5("old");
    reconfigure(&broker, SMALL_PACKETS).unwrap();
    assert!(has_connack_property(&broker, MaximumPacketSize(1000)));
    old.publish(&Message::new("a", [0; 2000]));
}

#[test]
fn a_limit_on_the_whole_broker_applies_at_once() {
    let broker = Broker::start();
    let mut client = broker.connect_v5("c");
    client.publish(&build_message("a").retained());
    for limit in ["max_connections", "max_sessions"] {
        let config = format!("[limits]\nmax_retained_messages = 1\n{limit} = 1");
        reconfigure(&broker, &config).unwrap();
        let mut extra = broker.send_connect(Connect::v5("extra"));
        extra.expect_refusal(QUOTA_EXCEEDED);
    }
    client.send(build_message("b").retained().packet(1));
    assert_eq!(
        client.receive_reply(),
        Packet::PubAck(1).with_reason_code(QUOTA_EXCEEDED)
    );

    reconfigure(&broker, "# No limits").unwrap();
    broker
        .connect_v5("extra")
        .publish(&build_message("b").retained());
}

#[test]
fn a_new_rule_applies_to_a_connected_client_and_to_new_ones() {
    let broker = Broker::start();
    let narrow = Connect::v5("slow").with(Property::ReceiveMaximum(1));
    let _slow = broker.connect(narrow).with_subscription("a", 1);
    let rule = "[[backpressure.rule]]\nclient_id = '*'\nstrategy = 'error'\nmax_messages = 10";
    reconfigure(&broker, rule).unwrap();
    let stream = Stream::new("a", 1, 100);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    broker.expect_disconnected("slow", "slow consumer");
    let strategy = |name| Property::user("weirmq-backpressure", name);
    let client = broker.connect(Connect::v5("new").with(strategy("drop")));
    assert!(client.connack_properties().contains(&strategy("error")));
}

#[test]
fn a_new_rule_applies_to_an_offline_session() {
    let broker = Broker::start();
    broker.create_offline_session("away", "a", 1);
    let rule = "[[backpressure.rule]]\nclient_id = 'away'\nmax_backlog = '10KiB'";
    reconfigure(&broker, rule).unwrap();
    let stream = Stream::new("a", 1, 100).size(1000);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    stream.expect_strict_prefix(&broker.resume("away").drain());
}

#[test]
fn the_log_level_changes() {
    let broker = Broker::start();
    reconfigure(&broker, "log.level = 'debug'").unwrap();
    let peer = broker.open_connection().local_address();
    let event = broker.wait_for_peer_event(peer, "connection closed before CONNECT");
    assert_eq!(event["level"], "DEBUG");
}

#[test]
fn keys_that_need_a_restart_are_named_and_the_rest_applies() {
    let broker = Broker::start();
    let config = format!("{SMALL_PACKETS}runtime.threads = 1023\nstorage.path = 'other'");
    reconfigure(&broker, &config).unwrap();
    let event = broker.wait_for_event("these changes need a restart");
    assert_eq!(event["keys"], "runtime.threads, storage.path");
    assert!(has_connack_property(&broker, MaximumPacketSize(1000)));
    assert!(!broker.directory().path().join("other").exists());
}

#[test]
fn less_restrictive_access_is_deferred_until_its_listeners_apply() {
    let listener = "[[listener]]\nbind = '127.0.0.1:0'\n";
    let local = "[[listener]]\nbind = 'unix:socket'";
    let anonymous = build_config("auth.allow_anonymous = true\n");
    for next in [
        format!("{anonymous}{listener}allow_anonymous = false\n{local}"),
        format!("auth.acl_file = 'acl'\n{local}"),
        format!("{}{local}", passwords::CONFIG),
    ] {
        let broker = create_directory("")
            .with_config(&build_config(listener))
            .start();
        reconfigure(&broker, &next).unwrap();
        let event = broker.wait_for_event("these changes need a restart");
        assert_eq!(event["keys"], "listener, auth");
        let mut unauthenticated = broker.send_connect(Connect::v5("stranger"));
        unauthenticated.expect_refusal(NOT_AUTHORIZED);
        let mut ann = broker.connect(build_login(Connect::v5("ann"), "ann"));
        assert_eq!(ann.request_subscriptions(&[("a", 0)]), [NOT_AUTHORIZED]);
    }
}

#[test]
fn stricter_access_does_not_wait_for_new_listeners() {
    let listener = "[[listener]]\nbind = '127.0.0.1:0'\n";
    let broker = create_directory("").with_config(listener).start();
    let mut unauthenticated = broker.connect_v5("stranger");
    reconfigure(&broker, &build_config("[[listener]]\nbind = 'unix:socket'")).unwrap();
    unauthenticated.expect_disconnect(NOT_AUTHORIZED);
}

#[test]
fn one_config_error_rejects_every_change_and_is_logged() {
    let broker = Broker::with_config(SMALL_PACKETS);
    let mut client = broker.connect_client("c");
    let with = |invalid_input| format!("limits.max_packet_size = 2000\n{invalid_input}");
    for (config, why) in [
        (with("limits.max_inflite = 1"), "weirmq.toml:2: "),
        (with("auth.password_file = 'absent'"), "cannot read absent"),
        (String::new(), "empty"),
    ] {
        let error = reconfigure(&broker, &config).unwrap_err();
        assert!(error.contains(why), "{error}");
        assert!(has_connack_property(&broker, MaximumPacketSize(1000)));
    }
    client.ping();
}
