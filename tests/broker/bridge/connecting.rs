//! Protocol negotiation with the remote, Keep Alive, and logging of connection failures.

use std::io::Write;

use super::mock_remote::{LEVEL_4, LEVEL_4_BRIDGE, LEVEL_5, MockRemote};
use super::{BOTH, BrokerPair, OUT, SESSION, V5, build_config, build_message};
use crate::support::reason::{NOT_AUTHORIZED, SESSION_TAKEN_OVER};
use crate::support::{Broker, BrokerDirectory, Connect, Packet, Property, Stop};

const CANNOT_CONNECT: &str = "bridge cannot connect";

#[test]
fn a_remote_without_mqtt_5_is_offered_the_bridge_bit() {
    let (mock_remote, site) = MockRemote::with_site(&[BOTH]);
    let connection = mock_remote.accept_connection();
    assert_eq!(connection.level, LEVEL_5);
    connection.refuse_level();
    let mut connection = mock_remote.accept_new_session(&[]);
    assert_eq!(connection.level, LEVEL_4_BRIDGE);
    connection.acknowledge_subscribe("t/#", 2);
    assert_eq!(site.wait_for_event("bridge connected")["mqtt"], "3.1.1");
}

#[test]
fn a_protocol_fallback_after_a_close_counts_only_the_second_time() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT]);
    drop(mock_remote.accept_connection());
    assert_eq!(mock_remote.accept_new_session(&[]).level, LEVEL_4_BRIDGE);
    let _connection = mock_remote.accept_resumed_session();
    assert_eq!(site.wait_for_event("bridge connected")["mqtt"], "5");
}

#[test]
fn a_remote_with_no_guard_against_loops_gets_no_filter_that_would_loop() {
    let (mock_remote, site) = MockRemote::with_site(&["topics = [
        { filter = 't/#', direction = 'both' },
        { filter = '+/state', direction = 'in' },
        { filter = 'commands/a/#', direction = 'in' },
    ]"]);
    mock_remote.accept_connection().refuse_level();
    mock_remote.accept_connection().refuse_level();
    let mut connection = mock_remote.accept_new_session(&[]);
    assert_eq!(connection.level, LEVEL_4);
    connection.acknowledge_subscribe("commands/a/#", 1);
    site.connect_v5("")
        .publish(&build_message("t/a", "still goes out"));
    connection.expect_and_acknowledge(&build_message("t/a", "still goes out"));
    for filter in ["t/#", "+/state"] {
        let event =
            site.wait_for_event_containing("filter refused: nothing comes in on it", filter);
        assert!(
            event["reason"]
                .to_string()
                .contains("neither MQTT 5 nor the bridge bit")
        );
    }
}

#[test]
fn its_client_id_is_its_own_and_survives_a_restart() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT, V5]);
    let first = mock_remote.accept_new_session(&[]);
    assert!(first.client_id.starts_with("up-"));
    let _site = site.restart(Stop::Terminate);
    let second = mock_remote.accept_resumed_session();
    assert_eq!(second.client_id, first.client_id);
    let _duplicate = Broker::with_config(&build_config(mock_remote.address(), &[OUT]));
    assert_ne!(mock_remote.accept_connection().client_id, first.client_id);
}

#[test]
fn the_bridge_pings_at_the_remotes_server_keep_alive() {
    let (mock_remote, _site) = MockRemote::with_site(&[OUT, "keep_alive = '1h'"]);
    let mut connection = mock_remote.accept_new_session(&[0x13, 0, 2]);
    assert_eq!(connection.receive_frame(), (0xc0, Vec::new()));
}

#[test]
fn the_remotes_disconnect_reason_is_logged() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT]);
    let words = vec![Property::ReasonString("by your twin".into())];
    mock_remote
        .accept_new_session(&[])
        .send(Packet::DisconnectWith(SESSION_TAKEN_OVER, words));
    site.wait_for_event_containing(
        "bridge disconnected",
        "with this client id (0x8e: by your twin)",
    );
}

#[test]
fn a_failure_is_logged_once_until_it_changes() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT, V5]);
    (0..3).for_each(|_| drop(mock_remote.accept_connection()));
    let mut socket = mock_remote.socket();
    socket.write_all(b"HTTP/1.1 400 Bad Request\r\n").unwrap();
    site.wait_for_event_containing(CANNOT_CONNECT, "does that port speak MQTT");
    assert_eq!(
        site.read_log().matches("without answering CONNECT").count(),
        1
    );
}

#[test]
fn no_client_can_have_the_bridges_session() {
    let pair = BrokerPair::start_disconnected(&[OUT], "");
    pair.site
        .send_connect(Connect::v5(SESSION))
        .expect_refusal(NOT_AUTHORIZED);
}

#[test]
fn an_error_in_the_settings_prevents_the_start_and_is_explained() {
    let address = "127.0.0.1:1".parse().unwrap();
    let with = |keys: &str| build_config(address, &[OUT, keys]);
    let topic = |keys: &str| build_config(address, &[&format!("topics = [{{ {keys} }}]")]);
    let long = "x".repeat(70_000);
    for (config, expected_error) in [
        (build_config(address, &[]), "topics"),
        (
            build_config(address, &["topics = []"]),
            "at least one filter",
        ),
        (with("").repeat(2), "up"),
        (with("").replace("'up'", "'a/b'"), "letters, digits"),
        (
            with("").replace("127.0.0.1:1", "mqtt://localhost:1"),
            "no scheme",
        ),
        (
            with("").replace("127.0.0.1:1", "localhost"),
            "a host and a port",
        ),
        (with("mqtt = '3.1'"), "3.1.1"),
        (with("adress = 'x'"), "did you mean `address`"),
        (with("client_id = ''"), "empty"),
        (with("password = 'x'"), "`username`"),
        (
            with(&format!("username = 'a'\npassword = '{long}'")),
            "65,535",
        ),
        (with("username = 'a'\nsecret_file = 'long'"), "65,535"),
        (with("username = 'a'\nsecret_file = 'missing'"), "missing"),
        (with("tls.cert = 'cert.pem'"), "`key`"),
        (with("tls.ca = 'missing.pem'"), "missing.pem"),
        (with("tls.server_name = 'not a name'"), "`server_name`"),
        (topic("filter = 't'"), "direction"),
        (topic("filter = 't', direction = 'up'"), "both"),
        (
            topic("filter = 't', direction = 'in', qos = 3"),
            "0, 1 or 2",
        ),
        (
            topic("filter = '#', direction = 'in', local_prefix = 'a'"),
            "ends in `/`",
        ),
        (
            topic("filter = 't', direction = 'in', remote_prefix = '+/'"),
            "invalid",
        ),
        (topic("filter = '$share/g/t', direction = 'in'"), "shared"),
    ] {
        let refusal = BrokerDirectory::new(&config)
            .with_file("long", &long)
            .expect_start_failure();
        assert!(
            refusal.contains(expected_error),
            "{expected_error}: {refusal}"
        );
    }
}

#[test]
fn a_login_in_the_address_is_refused_and_not_shown() {
    let config = build_config("127.0.0.1:1".parse().unwrap(), &[OUT]);
    let refusal = BrokerDirectory::new(&config.replace("127.", "mqtt://ann:hunter2@127."))
        .expect_start_failure();
    assert!(
        refusal.contains("`password`") && !refusal.contains("hunter2"),
        "{refusal}"
    );
}
