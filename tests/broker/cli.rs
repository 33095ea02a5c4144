//! Tests the `weirmq` binary through its flags, environment, log and signals.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::{
    ANY_PORT, Client, Connect, Process, build_command, expect_failure, parse_json,
};

/// Starts a broker that logs JSON, and waits for the address that it listens on.
fn start_broker(command: &mut Command) -> (Process, SocketAddr) {
    let broker = Process::spawn(command.env("WEIRMQ_LOG__FORMAT", "json"));
    let address = broker.wait_for_address(0);
    (broker, address)
}

/// Connects as `client_id`, waits until the broker has accepted it, and closes the socket.
fn connect_client(address: SocketAddr, client_id: &str) {
    Client::open(address).connect(Connect::clean(client_id));
}

#[test]
fn check_accepts_the_sample() {
    let mut command = build_command(&["check", "--config", "config/weirmq.toml"]);
    let output = command.output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, b"config/weirmq.toml is valid\n");
}

#[test]
fn an_error_in_the_file_gives_its_line_and_the_fix() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.toml"), "[limits]\nmax_inflite = 1").unwrap();
    for args in [&["check", "-c", "a.toml"][..], &["-c", "a.toml"]] {
        assert_eq!(
            expect_failure(build_command(args).current_dir(&directory)),
            "error: a.toml:2: unknown key `max_inflite`; did you mean `max_inflight`?\n  \
             2 | max_inflite = 1"
        );
    }
}

#[test]
fn a_missing_file_is_named() {
    let error = expect_failure(&mut build_command(&["--config", "absent.toml"]));
    assert!(error.contains("cannot read absent.toml"), "{error}");
}

#[test]
fn a_bad_variable_is_named() {
    let error =
        expect_failure(build_command(&["check"]).env("WEIRMQ_LIMITS__CONNECT_TIMEOUT", "5M"));
    assert!(error.contains("WEIRMQ_LIMITS__CONNECT_TIMEOUT"), "{error}");
}

#[test]
fn an_open_listener_is_refused_and_each_fix_that_it_offers_works() {
    let check = || build_command(&["check", "--listen", "0.0.0.0:1883"]);
    let (flag, variable) = ("--allow-anonymous", "WEIRMQ_AUTH__ALLOW_ANONYMOUS");
    let error = expect_failure(&mut check());
    assert!(error.contains(flag) && error.contains(variable), "{error}");
    for fixed in [check().arg(flag), check().env(variable, "true")] {
        assert!(fixed.output().unwrap().status.success());
    }
}

#[test]
fn only_commands_that_use_the_broker_flags_offer_them() {
    for (command, is_offered) in [
        ("", true),
        ("check", true),
        ("health", true),
        ("ctl", false),
        ("ctl status", false),
        ("passwd", false),
        ("passwd add", false),
        ("store", false),
        ("store info", false),
    ] {
        let args = Vec::from_iter(command.split_whitespace().chain(["--help"]));
        let help = String::from_utf8(build_command(&args).output().unwrap().stdout).unwrap();
        assert!(help.contains("--config"), "{command}: {help}");
        for flag in ["--listen", "--allow-anonymous", "--ephemeral"] {
            assert_eq!(help.contains(flag), is_offered, "{command}: {help}");
        }
    }
}

#[test]
fn a_hidden_broker_flag_still_applies_at_any_position() {
    let flag = "--listen=0.0.0.0:1883";
    for args in [
        [flag, "store", "info"],
        ["store", flag, "info"],
        ["store", "info", flag],
    ] {
        let error = expect_failure(&mut build_command(&args));
        assert!(error.starts_with("error: --listen: "), "{args:?}: {error}");
    }
}

#[test]
fn variables_override_the_file() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/config/weirmq.toml");
    // Without `--ephemeral`, the store would be created next to the sample.
    let mut command = build_command(&["--config", sample, "--ephemeral"]);
    command.env("WEIRMQ_LISTENER__BIND", "127.0.0.1:0");
    command.env("WEIRMQ_PORT", "set by Kubernetes");
    let (_broker, address) = start_broker(&mut command);
    assert_ne!(address.port(), 1883);
}

#[test]
fn a_port_in_use_gives_one_line() {
    let occupied = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupied.local_addr().unwrap().to_string();
    let error = expect_failure(build_command(&ANY_PORT).args(["--listen", &address]));
    assert!(error.starts_with(&format!("error: cannot listen on {address}: ")));
    assert!(error.contains("in use") && !error.contains('\n'), "{error}");
}

#[test]
fn each_listener_on_port_0_logs_the_port_that_it_serves() {
    let (broker, first) = start_broker(build_command(&ANY_PORT).args(ANY_PORT));
    let second = broker.wait_for_address(1);
    assert_ne!(first, second);
    connect_client(first, "a");
    connect_client(second, "b");
}

#[test]
fn either_signal_stops_either_runtime_with_status_0() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        for threads in ["1", "2"] {
            let mut command = build_command(&ANY_PORT);
            let (mut broker, _) = start_broker(command.env("WEIRMQ_RUNTIME__THREADS", threads));
            broker.send_signal(signal);
            let (status, log) = broker.wait();
            assert_eq!(status, Some(0), "{log:?}");
            assert!(
                log.iter()
                    .any(|line| parse_json(line)["signal"] == signal.as_str())
            );
        }
    }
}

#[test]
fn text_is_logfmt_without_colour_in_a_pipe() {
    let broker = Process::spawn(&mut build_command(&ANY_PORT));
    let line = broker.wait_for_line("its address", |line| line.contains("listening"));
    let expected = r#" level=INFO msg="listening" address=127.0.0.1:"#;
    assert!(
        line.starts_with("time=") && line.contains(expected),
        "{line:?}"
    );
}

#[test]
fn a_client_that_keeps_reconnecting_cannot_flood_the_log() {
    let (mut broker, address) = start_broker(&mut build_command(&ANY_PORT));
    for _ in 0..200 {
        connect_client(address, "noisy");
    }
    connect_client(address, "quiet");
    broker.send_signal(Signal::SIGTERM);
    let log: Vec<_> = broker
        .wait()
        .1
        .iter()
        .map(|line| parse_json(line))
        .collect();

    assert!(log.len() < 100, "{log:?}");
    assert!(log.iter().any(|line| line["client"] == "quiet"));
    assert!(log.iter().any(|line| line["noisiest"] == "noisy"));
}
