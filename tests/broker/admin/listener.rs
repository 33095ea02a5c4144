//! The token, and the responses to unauthenticated and invalid requests.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use super::{Api, TOKEN, build_retained, start_broker};
use crate::support::{
    Broker, BrokerDirectory, Stop, build_command, connect_socket, expect_failure,
};

const NO_TOKEN: &str = "admin.bind = '127.0.0.1:0'\n";

#[test]
fn a_token_is_generated_once_with_mode_0600_and_never_logged() {
    let broker = Broker::with_config(NO_TOKEN);
    let file = broker.directory().path().join("weirmq-data/admin-token");
    let token = fs::read_to_string(&file).unwrap().trim().to_owned();
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    assert!(token.len() >= 43, "{token}");
    assert!(!broker.read_log().contains(&token));

    let broker = broker.restart(Stop::Kill);
    Api::new(broker.listener_address(1), &token).get("status");
}

#[test]
fn only_the_exact_token_is_accepted() {
    let (broker, api) = start_broker("log.level = 'trace'");
    for wrong in ["open", "open-sesame!", "OPEN-SESAME"] {
        let response = Api::new(api.address, wrong).send("GET status", "");
        assert_eq!(response.headers["www-authenticate"], "Bearer");
        response.expect_error(401, "wrong");
    }
    let unauthenticated = Api::new(api.address, "");
    (unauthenticated.send(&format!("GET status?token={TOKEN}"), ""))
        .expect_error(401, "Bearer TOKEN");
    api.request_json("POST reload");
    broker.wait_for_event("wrong admin token");
    broker.wait_for_event("admin change");
    assert!(!broker.read_log().to_lowercase().contains("sesame"));
}

#[test]
fn a_token_file_saved_on_windows_reads_the_same() {
    let home = BrokerDirectory::new(&format!("{NO_TOKEN}admin.token_file = 'token'"));
    let broker = home
        .with_file("token", "\u{feff}a-long-enough-secret \r\n\r\n")
        .start();
    Api::new(broker.listener_address(1), "a-long-enough-secret").get("status");
}

#[test]
fn an_invalid_token_is_refused_without_being_shown() {
    for (settings, expected_hint) in [
        ("admin.token = 'hunter 2'", "no spaces"),
        ("admin.token_file = 'spaced'", "no spaces"),
        ("admin.token = 'hunter2'", "at least 16"),
        ("admin.token_file = 'short'", "at least 16"),
        ("admin.token_file = 'empty'", "holds no token"),
        ("admin = { token = 'hunter', token_file = 'a' }", "keep one"),
    ] {
        let home = BrokerDirectory::new(settings).with_file("empty", "\n");
        let home = home.with_file("spaced", "hunter 2");
        let home = home.with_file("short", "hunter2");
        let error = expect_failure(&mut home.configure_command(build_command(&["check"])));
        assert!(
            error.contains(expected_hint) && !error.contains("hunter"),
            "{error}"
        );
    }
}

#[test]
fn with_storage_off_and_no_token_the_api_is_locked_and_says_why() {
    let broker = Broker::without_storage(NO_TOKEN);
    let api = Api::new(broker.listener_address(1), "anything");
    (api.send("GET status", "")).expect_error(401, "WEIRMQ_ADMIN__TOKEN");
    api.send("GET /healthz", "").expect(200);
    assert!(broker.read_log().contains("WEIRMQ_ADMIN__TOKEN"));
    assert_eq!(fs::read_dir(broker.directory().path()).unwrap().count(), 1);
}

#[test]
fn a_port_in_use_names_the_key() {
    let (_broker, api) = start_broker("");
    let error =
        BrokerDirectory::new(&format!("admin.bind = '{}'", api.address)).expect_start_failure();
    assert!(error.contains("`admin.bind`"), "{error}");
}

#[test]
fn unauthenticated_endpoints_reveal_no_client_or_topic() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("private-id", "$share/private-group/private/#", 1);
    broker
        .connect_client("private")
        .publish(&build_retained("private/a", ""));
    for path in ["/healthz", "/metrics"] {
        let response = Api::new(api.address, "").send(&format!("GET {path}"), "");
        assert!(!response.expect(200).contains("private"));
    }
}

#[test]
fn stalled_connections_block_no_request_and_evict_no_watch() {
    let (broker, api) = start_broker("");
    let mut watch = api.watch("filter=a");
    let stall = |_| {
        let mut socket = connect_socket(api.address);
        socket.write_all(b"GET /healthz HT").unwrap();
        socket
    };
    let stalled: Vec<_> = (0..300).map(stall).collect();
    api.send("GET /healthz", "").expect(200);
    assert!(!matches!(stalled[0].peek(&mut [0]), Ok(1)));
    broker
        .connect_client("")
        .publish(&build_retained("a", "still here"));
    assert_eq!(watch.read_line()["payload"], "still here");
}

#[test]
fn a_bad_request_receives_a_specific_error() {
    let (_broker, api) = start_broker("limits.max_packet_size = '1KiB'");
    for (request, status, text) in [
        ("GET nothing", 404, "openapi.json"),
        ("PUT status", 405, "openapi.json"),
        ("GET client", 400, "`id`"),
        ("GET client?id=nobody", 404, "no session"),
        ("GET clients?limit=1001", 400, "1 to 1000"),
        ("GET clients?state=slow", 400, "`lagging`"),
        ("GET retained?filtre=a", 400, "`filter`"),
        ("GET retained?filter=a%2B", 400, "invalid"),
        ("DELETE retained", 400, "`filter`"),
        ("GET watch?filter=$share/g/a", 400, "shared"),
    ] {
        api.send(request, "").expect_error(status, text);
    }
    let long = format!(r#"{{"topic":"a","payload":"{}"}}"#, "x".repeat(1024));
    for (body, status, text) in [
        ("{", 400, "EOF"),
        (r#"{"topic":"a"}"#, 400, "either"),
        (r#"{"topic":"a","payload_base64":"!"}"#, 400, "not base64"),
        (r#"{"topic":"a","payload":"","retian":true}"#, 400, "retian"),
        (r#"{"topic":"a","payload":"","qos":4}"#, 400, "0, 1 or 2"),
        (r#"{"topic":"a/+","payload":""}"#, 400, "invalid"),
        (r#"{"topic":"a\u0000","payload":""}"#, 400, "invalid"),
        (r#"{"topic":"$SYS/broker/a","payload":""}"#, 400, "only"),
        (&long, 413, "max_packet_size"),
    ] {
        api.send("POST publish", body).expect_error(status, text);
    }
    let unsent = format!(
        "POST /api/v1/publish HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\
         Content-Length: 1000000000\r\n\r\n"
    );
    api.send_raw(&unsent).expect_error(413, "max_packet_size");
}
