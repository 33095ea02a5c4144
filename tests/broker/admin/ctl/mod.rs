//! `weirmq ctl`, run in the broker's directory.

mod backup;
mod bridges;
mod commands;
mod discovery;
mod man_pages;

use std::process::Command;

use serde_json::Value;

use super::{start_broker, wait_until};
use crate::support::{Broker, Message, build_command, parse_json};

/// The configuration has port 0, so an environment variable supplies the bound port.
fn build_ctl_command(broker: &Broker, args: &[&str]) -> Command {
    let mut command = broker
        .directory()
        .configure_command(build_command(&["ctl"]));
    command.env("WEIRMQ_ADMIN__BIND", broker.listener_address(1).to_string());
    command.args(args);
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
fn run_and_get_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `weirmq ctl`, and returns its output lines with whitespace collapsed.
#[track_caller]
fn run_ctl_lines(broker: &Broker, args: &[&str]) -> Vec<String> {
    let collapse_whitespace = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    run_and_get_stdout(&mut build_ctl_command(broker, args))
        .lines()
        .map(collapse_whitespace)
        .collect()
}

#[track_caller]
fn run_ctl_json(broker: &Broker, args: &[&str]) -> Vec<Value> {
    let text = run_and_get_stdout(build_ctl_command(broker, args).arg("--json"));
    text.lines().map(parse_json).collect()
}

/// The session `behind` has three queued messages and one dropped message.
fn start_with_backlog() -> Broker {
    let (broker, api) = start_broker("");
    broker.create_offline_session("abreast", "b", 1);
    broker.create_offline_session("behind", "a", 1);
    (broker.connect_client("")).publish_all([1, 1, 1, 0].map(|qos| Message::new("a", "").qos(qos)));
    wait_until(3.0, || api.get_metrics()["weirmq_backlog_messages"]);
    broker
}
