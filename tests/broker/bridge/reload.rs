//! A reload adds, changes and removes bridges without losing a backlog.

use super::mock_remote::MockRemote;
use super::{
    BrokerPair, IN, OUT, SESSION, build_config, build_message, connect_observer, reconfigure,
};
use crate::support::{Broker, CONFIG_FILE, Stop, Stream};

const NO_BRIDGE: &str = "# No bridge.";

#[test]
fn adding_a_bridge_leaves_the_others_connected() {
    let ((mock_remote, site), central) = (MockRemote::with_site(&[OUT]), Broker::start());
    let (mut connection, mut subscriber) = (
        mock_remote.accept_new_session(&[]),
        connect_observer(&central, "t/#"),
    );
    let second = build_config(central.address(), &[OUT]).replace("'up'", "'second'");
    reconfigure(
        &site,
        &(build_config(mock_remote.address(), &[OUT]) + &second),
    );
    site.connect_v5("").publish(&build_message("t/a", ""));
    connection.expect_and_acknowledge(&build_message("t/a", ""));
    assert_eq!(subscriber.receive_message(), build_message("t/a", ""));
}

#[test]
fn the_backlog_goes_to_the_new_address_under_the_new_prefix() {
    let pair = BrokerPair::start_disconnected(&[OUT], "");
    pair.site
        .connect_v5("")
        .publish_all(["t/a/1", "t/b/2", "t/a/3"].map(|topic| build_message(topic, "")));
    let mut subscriber = connect_observer(&pair.central, "#");
    let topics = "topics = [{ filter = 't/a/#', direction = 'out', remote_prefix = 'new/' }]";
    reconfigure(&pair.site, &build_config(pair.central.address(), &[topics]));
    let expected = ["new/t/a/1", "new/t/a/3"].map(|topic| build_message(topic, ""));
    assert_eq!(subscriber.receive_messages(2), expected);
    assert_eq!(
        pair.site
            .wait_for_event("dropped: the bridge cannot forward it")["topic"],
        "t/b/2"
    );
}

#[test]
fn a_new_address_or_prefix_gets_the_retained_messages() {
    let ((mock_remote, site), other) = (MockRemote::with_site(&[OUT]), MockRemote::new());
    site.connect_v5("")
        .publish(&build_message("t/a", "on").retained());
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.expect_and_acknowledge(&build_message("t/a", "on").retained());
    connection.expect_no_packet();

    reconfigure(&site, &build_config(other.address(), &[OUT]));
    let mut connection = other.accept_new_session(&[]);
    connection.expect_and_acknowledge(&build_message("t/a", "on").retained());
    connection.expect_no_packet();

    let topics = OUT.replace("qos", "remote_prefix = 'new/', qos");
    reconfigure(&site, &build_config(other.address(), &[&topics]));
    other
        .accept_resumed_session()
        .expect_and_acknowledge(&build_message("new/t/a", "on").retained());
}

#[test]
fn a_changed_filter_is_changed_at_the_remote() {
    let (mock_remote, site) = MockRemote::with_site(&[IN]);
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.acknowledge_subscribe("t/#", 2);
    connection.expect_no_packet();
    reconfigure(
        &site,
        &build_config(mock_remote.address(), &[&IN.replace("t/#", "new/#")]),
    );
    assert_eq!(connection.receive_frame().0, 0xe0);

    let mut connection = mock_remote.accept_resumed_session();
    let (first_byte, body) = connection.receive_frame();
    assert!(first_byte == 0xa2 && body.ends_with(b"t/#"));
    connection.acknowledge_subscribe("new/#", 2);
    let mut subscriber = connect_observer(&site, "#");
    connection.send(build_message("new/a", "").packet(1));
    assert_eq!(subscriber.receive_message(), build_message("new/a", ""));
}

#[test]
fn a_removed_bridge_takes_no_more_and_keeps_its_backlog_until_it_returns() {
    let (pair, stream) = (
        BrokerPair::start_disconnected(&[OUT], ""),
        Stream::new("t/a", 1, 100),
    );
    pair.site.connect_v5("").publish_all(stream.messages());
    reconfigure(&pair.site, NO_BRIDGE);
    let kept = "bridge removed; its backlog is kept until it returns, or its session is deleted";
    assert_eq!(pair.site.wait_for_event(kept)["waiting"], 100);
    let pair = pair.restart_site(Stop::Terminate);
    pair.site
        .connect_v5("")
        .publish(&build_message("t/a", "while it was removed"));

    let mut subscriber = connect_observer(&pair.central, "t/#");
    reconfigure(&pair.site, &build_config(pair.central.address(), &[OUT]));
    pair.site
        .connect_v5("")
        .publish(&build_message("t/a", "afterwards"));
    stream.expect_all(&mut subscriber);
    assert_eq!(
        subscriber.receive_message(),
        build_message("t/a", "afterwards")
    );
}

#[test]
fn a_removed_bridge_with_no_backlog_disconnects_and_is_removed() {
    let pair = BrokerPair::start_connected(&[OUT, "client_id = 'site'"]);
    reconfigure(&pair.site, NO_BRIDGE);
    pair.central.expect_disconnected("site", "DISCONNECT");
    pair.site.wait_for_event("bridge removed");
    pair.restart_site(Stop::Terminate).site.connect_v5(SESSION);
}

#[test]
fn a_reload_with_a_config_error_leaves_the_bridge_as_it_is() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT]);
    let mut connection = mock_remote.accept_new_session(&[]);
    site.directory().write(
        CONFIG_FILE,
        &build_config(mock_remote.address(), &[OUT, "tls.ca = 'missing.pem'"]),
    );
    assert!(site.reload().unwrap_err().contains("missing.pem"));
    site.connect_v5("").publish(&build_message("t/a", ""));
    connection.expect_and_acknowledge(&build_message("t/a", ""));
}

#[test]
fn a_restored_bridge_receives_the_messages_queued_at_the_remote() {
    let pair = BrokerPair::start_connected(&[IN]);
    pair.wait_for_import("t/probe", "t/probe");
    reconfigure(&pair.site, NO_BRIDGE);
    let (pair, sent) = (pair.restart_site(Stop::Terminate), build_message("t/a", ""));
    pair.central.connect_v5("").publish(&sent);
    let mut subscriber = connect_observer(&pair.site, "t/a");
    reconfigure(&pair.site, &build_config(pair.relay.address(), &[IN]));
    assert_eq!(subscriber.receive_message(), sent);
}

#[test]
fn correcting_the_address_before_the_first_connection_sends_nothing_twice() {
    let (pair, mock_remote) = (
        BrokerPair::start_disconnected(&[OUT], ""),
        MockRemote::new(),
    );
    let sent = build_message("t/a", "on").retained();
    pair.site.connect_v5("").publish(&sent);
    reconfigure(&pair.site, &build_config(mock_remote.address(), &[OUT]));
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.expect_and_acknowledge(&sent);
    connection.expect_no_packet();
}
