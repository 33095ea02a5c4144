//! A broker process in its own directory, with helpers to connect clients and wait for log events.

use std::net::SocketAddr;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{
    BrokerDirectory, Client, Connect, Message, Packet, Process, Property, build_command, parse_json,
};

/// How a broker's process ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Terminate,
    Kill,
}

impl Stop {
    pub const BOTH: [Self; 2] = [Self::Terminate, Self::Kill];
}

pub struct Broker {
    process: Process,
    address: SocketAddr,
    /// Declared after `process`, so that it is dropped after the process exits.
    directory: BrokerDirectory,
}

impl Broker {
    /// A broker with the default settings.
    pub fn start() -> Self {
        Self::with_config("")
    }

    pub fn with_config(config: &str) -> Self {
        BrokerDirectory::new(config).start()
    }

    /// A broker that keeps everything in memory.
    pub fn without_storage(config: &str) -> Self {
        Self::with_config(&format!("storage.enabled = false\n{config}"))
    }

    /// A broker started after the shell's `ulimit` with these arguments.
    pub fn with_ulimit(arguments: &str) -> Self {
        let mut shell = Command::new("/bin/sh");
        let script = format!(r#"ulimit {arguments} && exec "$0" "$@""#);
        shell.env_clear().args(["-c", &script]);
        shell.arg(build_command(&[]).get_program());
        Self::launch(shell, BrokerDirectory::new("[runtime]\nthreads = 2"))
    }

    /// Starts `command`, which runs the binary, in `directory`.
    pub fn launch(command: Command, directory: BrokerDirectory) -> Self {
        let process = Process::spawn(&mut directory.configure_broker_command(command));
        Self {
            address: process.wait_for_address(0),
            process,
            directory,
        }
    }

    /// Stops the process, which must not have failed, and returns its directory.
    #[track_caller]
    pub fn stop(mut self, stop: Stop) -> BrokerDirectory {
        let (signal, expected) = match stop {
            Stop::Terminate => (Signal::SIGTERM, Some(0)),
            Stop::Kill => (Signal::SIGKILL, None),
        };
        self.process.send_signal(signal);
        let (status, log) = self.process.wait();
        assert_eq!(status, expected);
        assert_eq!(log.iter().find(|line| line.contains("panicked")), None);
        self.directory
    }

    /// Starts a new process in the same directory, with another port and a new log.
    #[track_caller]
    pub fn restart(self, stop: Stop) -> Self {
        self.stop(stop).start()
    }

    pub fn directory(&self) -> &BrokerDirectory {
        &self.directory
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address of a listener, counted from 0.
    pub fn listener_address(&self, index: usize) -> SocketAddr {
        self.process.wait_for_address(index)
    }

    /// Opens a connection without sending a packet.
    pub fn open_connection(&self) -> Client {
        Client::open(self.address)
    }

    /// Opens a connection and sends CONNECT, without reading the CONNACK.
    pub fn send_connect(&self, connect: Connect) -> Client {
        let mut client = self.open_connection();
        client.send(Packet::Connect(connect));
        client
    }

    /// Connects, and expects Session Present 0.
    #[track_caller]
    pub fn connect(&self, connect: Connect) -> Client {
        let mut client = self.open_connection();
        assert!(!client.connect(connect), "a session was present");
        client
    }

    /// Connects, and expects Session Present 1.
    #[track_caller]
    pub fn resume(&self, client_id: &str) -> Client {
        self.resume_with(Connect::persistent(client_id))
    }

    #[track_caller]
    pub fn resume_with(&self, connect: Connect) -> Client {
        let mut client = self.open_connection();
        assert!(client.connect(connect), "the session was lost");
        client
    }

    /// Connects a client with a clean session.
    #[track_caller]
    pub fn connect_client(&self, client_id: &str) -> Client {
        self.connect(Connect::clean(client_id))
    }

    /// Connects an MQTT 5 client whose session ends with its connection.
    #[track_caller]
    pub fn connect_v5(&self, client_id: &str) -> Client {
        self.connect(Connect::v5(client_id))
    }

    /// Connects a client with a clean session and one subscription.
    #[track_caller]
    pub fn connect_subscriber(&self, client_id: &str, filter: &str, qos: u8) -> Client {
        self.connect_client(client_id)
            .with_subscription(filter, qos)
    }

    /// Waits until the broker's timers have advanced by at least `seconds`, using a delayed will.
    pub fn wait_broker_seconds(&self, seconds: u32) {
        let alarm = Message::new("$alarm", "");
        let mut listener = self.connect_subscriber("", &alarm.topic, 0);
        let will = alarm.clone().with([Property::WillDelay(seconds)]);
        drop(self.connect(Connect::v5("").session_expiry(seconds).will(&will)));
        assert_eq!(listener.receive_message(), alarm);
    }

    /// Creates an offline session with one subscription.
    #[track_caller]
    pub fn create_offline_session(&self, client_id: &str, filter: &str, qos: u8) {
        let client = self.connect(Connect::persistent(client_id));
        client.with_subscription(filter, qos).disconnect();
    }

    /// Waits for the first log event with `message`.
    #[track_caller]
    pub fn wait_for_event(&self, message: &str) -> Value {
        let predicate = |line: &str| parse_json(line)["message"] == message;
        parse_json(&self.process.wait_for_line(message, predicate))
    }

    /// Waits for the first log event with `message` that contains `text` in any field.
    #[track_caller]
    pub fn wait_for_event_containing(&self, message: &str, text: &str) -> Value {
        let predicate = |line: &str| parse_json(line)["message"] == message && line.contains(text);
        parse_json(
            &self
                .process
                .wait_for_line(&format!("`{message}` with {text}"), predicate),
        )
    }

    /// Waits for the first log event with `message` for `client_id`.
    #[track_caller]
    pub fn wait_for_client_event(&self, client_id: &str, message: &str) -> Value {
        let what = format!("`{message}` for {client_id}");
        parse_json(&self.process.wait_for_line(&what, |line| {
            let event = parse_json(line);
            event["message"] == message && event["client"] == client_id
        }))
    }

    /// Waits for the first log event with `message` for the connection from `peer`.
    #[track_caller]
    pub fn wait_for_peer_event(&self, peer: SocketAddr, message: &str) -> Value {
        let what = format!("`{message}` from {peer}");
        parse_json(&self.process.wait_for_line(&what, |line| {
            let event = parse_json(line);
            event["message"] == message && event["peer"] == peer.to_string()
        }))
    }

    /// Waits for the first log event with `message` for `client_id`, and asserts that its reason
    /// contains `text`.
    #[track_caller]
    pub fn expect_reason(&self, client_id: &str, message: &str, text: &str) {
        let event = self.wait_for_client_event(client_id, message);
        assert!(event["reason"].as_str().unwrap().contains(text), "{event}");
    }

    /// Waits for the client's first disconnection, whose reason must contain `text`.
    #[track_caller]
    pub fn expect_disconnected(&self, client_id: &str, text: &str) {
        self.expect_reason(client_id, "client disconnected", text);
    }

    /// Returns the log read so far, which includes every event that was waited for.
    pub fn read_log(&self) -> String {
        self.process.lines().join("\n")
    }

    /// Calls `change`, and waits until the broker has reloaded `what`. Returns the logged error on
    /// failure.
    #[track_caller]
    pub fn reload_after(&self, what: &str, change: impl FnOnce()) -> Result<(), String> {
        let seen = self.process.lines().len();
        change();
        let line = self.process.wait_for_line_after(seen, "a reload", |line| {
            let event = parse_json(line);
            let message = event["message"].as_str();
            matches!(message, Some("reloaded" | "reload failed")) && event["what"] == what
        });
        let error = parse_json(&line)["error"].as_str().map(String::from);
        error.map_or(Ok(()), Err)
    }

    pub fn send_signal(&self, signal: Signal) {
        self.process.send_signal(signal);
    }

    /// Sends SIGHUP, and waits for the outcome.
    #[track_caller]
    pub fn reload(&self) -> Result<(), String> {
        self.reload_after("settings", || self.process.send_signal(Signal::SIGHUP))
    }

    /// Sends SIGTERM, and waits until the broker has begun to stop.
    pub fn terminate(&self) {
        self.process.send_signal(Signal::SIGTERM);
        self.wait_for_event("stopping");
    }

    /// Waits for an exit with status 0.
    #[track_caller]
    pub fn expect_clean_exit(&mut self) {
        assert_eq!(self.process.wait().0, Some(0));
    }
}
