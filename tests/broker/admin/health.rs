//! `/healthz` and `weirmq health`.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use nix::sys::signal::Signal;

use super::{Api, TOKEN, attach_api, build_config, start_broker, wait_until};
use crate::support::{
    Authority, Broker, BrokerDirectory, MIB, Message, Stop, build_command, expect_failure,
};

fn build_health_command(home: &BrokerDirectory, variable: &str, address: impl ToString) -> Command {
    let mut command = home.configure_command(build_command(&["health"]));
    command.env(variable, address.to_string());
    command
}

/// Writes past 2 MiB fail, as on a disk that has broken.
fn start_with_file_size_limit(config: &str) -> Broker {
    let mut shell = Command::new("/bin/sh");
    let script = r#"trap "" XFSZ && ulimit -f 4096 && exec "$0" "$@""#;
    shell.env_clear().args(["-c", script]);
    shell.arg(build_command(&[]).get_program());
    Broker::launch(shell, BrokerDirectory::new(config))
}

#[test]
fn health_fails_when_the_store_does() {
    let (broker, api) = attach_api(start_with_file_size_limit(&build_config("")));
    let mut health = build_health_command(broker.directory(), "WEIRMQ_ADMIN__BIND", api.address);
    assert_eq!(api.send("GET /healthz", "").expect(200), "ok\n");
    assert!(health.status().unwrap().success());

    let oversized = Message::new("a", vec![0; 8 * MIB]).qos(1).retained();
    let mut publisher = broker.connect_client("publisher");
    publisher.send(oversized.packet(1));
    wait_until(503, || api.send("GET /healthz", "").status);
    assert_eq!(api.get_metrics()["weirmq_store_failing"], 1.0);
    assert!(expect_failure(&mut health).contains("the store is failing"));
}

#[test]
fn a_store_that_is_merely_full_is_healthy() {
    let (_broker, api) = start_broker("storage.min_free_disk = '1000TiB'");
    wait_until(1.0, || api.get_metrics()["weirmq_store_full"]);
    api.send("GET /healthz", "").expect(200);
}

#[test]
fn without_an_admin_listener_health_connects_to_the_first_listener() {
    let broker = Broker::start();
    // As in a container whose broker was given --allow-anonymous.
    let wildcard_address = format!("0.0.0.0:{}", broker.address().port());
    let mut health = build_health_command(
        broker.directory(),
        "WEIRMQ_LISTENER__BIND",
        wildcard_address,
    );
    assert!(health.status().unwrap().success());
    broker.connect_client("later").ping();
    assert!(!broker.read_log().contains("WARN"), "{}", broker.read_log());
}

#[test]
fn health_fails_once_the_broker_has_stopped() {
    let listeners = "[[listener]]\nbind = '127.0.0.1:0'";
    let broker = Broker::with_config(&format!("{listeners}\n[[listener]]\nbind = 'unix:socket'"));
    let mut health = build_health_command(broker.directory(), "WEIRMQ_LOG__LEVEL", "info");
    health.args(["--listen", "unix:socket"]);
    assert!(health.status().unwrap().success());
    let _home = broker.stop(Stop::Kill);
    assert!(expect_failure(&mut health).contains("is the broker running"));
}

#[test]
fn without_an_admin_listener_health_fails_when_the_store_does() {
    let broker = start_with_file_size_limit("");
    let mut health = build_health_command(
        broker.directory(),
        "WEIRMQ_LISTENER__BIND",
        broker.address(),
    );
    assert!(health.status().unwrap().success());

    let oversized = Message::new("a", vec![0; 8 * MIB]).qos(1).retained();
    let mut publisher = broker.connect_client("publisher");
    publisher.send(oversized.packet(1));
    wait_until(Some(1), || health.output().unwrap().status.code());
    assert!(expect_failure(&mut health).contains("the store is failing"));
}

#[test]
fn without_an_admin_listener_health_fails_while_the_broker_is_suspended() {
    let broker = Broker::start();
    let mut health = build_health_command(
        broker.directory(),
        "WEIRMQ_LISTENER__BIND",
        broker.address(),
    );
    broker.send_signal(Signal::SIGSTOP);
    assert!(expect_failure(&mut health).contains("did not answer the health probe within 5 s"));
    broker.send_signal(Signal::SIGCONT);
    assert!(health.status().unwrap().success());
}

#[test]
fn every_kind_of_listener_answers_health_without_a_warning_or_a_refused_login() {
    const TLS: &str = "tls = { cert = 'cert.pem', key = 'key.pem', client_ca = 'ca.pem' }";
    const WEBSOCKET: &str = "protocol = 'websocket'";
    let tcp_listeners = [
        "",
        TLS,
        WEBSOCKET,
        "proxy_from = ['127.0.0.1']",
        &format!("{TLS}\n{WEBSOCKET}\nproxy_from = ['192.0.2.0/24']"),
    ];
    let mut settings = build_config("auth = { username = 'ann', password = 'secret' }\n");
    for keys in tcp_listeners {
        settings += &format!("\n[[listener]]\nbind = '127.0.0.1:0'\n{keys}");
    }
    settings += "\n[[listener]]\nbind = 'unix:socket'";
    let authority = Authority::new("ca");
    let server = authority.issue("localhost");
    let home = BrokerDirectory::new(&settings)
        .with_file("cert.pem", &server.cert)
        .with_file("key.pem", &server.key)
        .with_file("ca.pem", &authority.cert());
    let broker = home.start();
    let api = Api::new(broker.listener_address(tcp_listeners.len() + 1), TOKEN);

    let addresses =
        (0..tcp_listeners.len()).map(|index| broker.listener_address(index).to_string());
    for address in addresses.chain(["unix:socket".into()]) {
        // Without --config, the command knows of no [admin] section.
        let mut health = build_command(&["health", "--listen", &address]);
        let status = health
            .current_dir(broker.directory().path())
            .status()
            .unwrap();
        assert!(status.success(), "{address}");
    }
    broker.reload().unwrap();
    assert!(!broker.read_log().contains("WARN"), "{}", broker.read_log());
    let metrics = api.get_metrics();
    let refusals = metrics
        .iter()
        .filter(|(name, _)| name.starts_with("weirmq_logins_refused_total"));
    assert_eq!(
        refusals.map(|(_, &count)| count).reduce(f64::max),
        Some(0.0)
    );
}

#[test]
fn health_fails_if_another_program_has_the_port() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    thread::spawn(move || server.accept().unwrap().0.write_all(b"220 ready\r\n"));
    let error = expect_failure(&mut build_command(&["health", "--listen", &address]));
    assert!(error.contains("health probe"), "{error}");
}
