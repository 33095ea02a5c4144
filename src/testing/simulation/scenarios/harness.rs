//! A broker on the simulated host, and clients that a scenario drives one packet at a time.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::runtime;
use tokio::time::timeout;

use crate::broker::Broker;
use crate::flow::SessionHandle;
use crate::testing::simulation::host::{Crash, Host};
use crate::testing::simulation::mqtt::{Connect, Message, Packet, Publish, Version, take_packet};
use crate::testing::simulation::scheduler::{Role, Scheduler};

const SOCKET_BYTES: usize = 1024 * 1024;

/// The virtual time after which an expected packet counts as missing.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Harness {
    pub host: Rc<Host>,
}

/// An MQTT 5 client.
pub struct Client {
    pipe: DuplexStream,
    unread: Vec<u8>,
}

/// Runs `scenario` in virtual time against a broker with the settings in `toml`.
pub fn run_scenario(toml: &str, scenario: impl AsyncFnOnce(Harness) + 'static) {
    let mut builder = runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (scheduler, history) = (Rc::<Scheduler>::default(), Rc::<RefCell<_>>::default());
        let host = Host::new(toml.parse().unwrap(), scheduler.clone(), history);
        host.start();
        let harness = Harness { host: host.clone() };
        scheduler.spawn(Role::Scenario, async move { scenario(harness).await });
        scheduler.run(|| host.after_step()).await;
    });
}

impl Harness {
    pub fn get_broker(&self) -> Arc<Broker> {
        self.host.broker().unwrap()
    }

    pub fn get_subscriber_handle(&self, client_id: &str) -> Arc<SessionHandle> {
        self.get_broker().sessions.get(&client_id.into()).unwrap()
    }

    /// Commits what is recorded, then kills and restarts the broker before any other task runs.
    pub fn commit_and_restart(&self) {
        self.host.commit_now();
        self.kill_and_restart();
    }

    pub fn kill_and_restart(&self) {
        self.host.crash(Crash::Kill);
        self.host.start();
    }

    /// Sends `connect`, and returns the client with the Session Present and the code of CONNACK.
    pub async fn try_connect(&self, connect: Connect) -> (Client, bool, u8) {
        let mut client = Client {
            pipe: self.host.connect(SOCKET_BYTES).unwrap(),
            unread: Vec::new(),
        };
        let connect = Packet::Connect(connect.version(Version::V5));
        client.send_packet(connect).await;
        match client.receive_packet().await {
            Packet::ConnAck {
                session_present,
                code,
                ..
            } => (client, session_present, code),
            other => panic!("expected CONNACK, got {other:?}"),
        }
    }

    pub async fn resume_session(&self, client_id: &str) -> Client {
        let (client, session_present, code) =
            self.try_connect(Connect::persistent(client_id)).await;
        assert_eq!((session_present, code), (true, 0));
        client
    }

    /// Connects with a new session, and subscribes to `filter` at QoS 2.
    pub async fn connect_subscriber(&self, connect: Connect, filter: &str) -> Client {
        let (mut client, session_present, code) = self.try_connect(connect).await;
        assert_eq!((session_present, code), (false, 0));
        let subscribe = Packet::Subscribe(1, vec![(filter.into(), 2)]);
        client.send_packet(subscribe).await;
        assert_eq!(client.receive_packet().await, Packet::SubAck(1, vec![2]));
        client
    }

    /// Publishes `messages` from a new connection, and waits for each PUBACK or PUBREC.
    pub async fn publish_messages(&self, messages: &[Message]) {
        let (mut publisher, ..) = self.try_connect(Connect::clean("")).await;
        for (id, message) in (1..).zip(messages) {
            publisher.send_packet(message.packet(id)).await;
            let expected = match message.qos {
                1 => Packet::PubAck(id),
                _ => Packet::PubRec(id),
            };
            assert_eq!(publisher.receive_packet().await, expected);
        }
    }
}

impl Client {
    pub async fn send_packet(&mut self, packet: Packet) {
        let bytes = packet.encode_as(Version::V5);
        self.pipe.write_all(&bytes).await.unwrap();
    }

    /// Returns the next packet, or `None` if the connection closes or stays idle.
    pub async fn try_receive_packet(&mut self) -> Option<Packet> {
        loop {
            if let Some(packet) = take_packet(&mut self.unread, Version::V5) {
                return Some(packet);
            }
            let read = timeout(RECEIVE_TIMEOUT, self.pipe.read_buf(&mut self.unread));
            read.await.ok()?.ok().filter(|&byte_count| byte_count > 0)?;
        }
    }

    pub async fn receive_packet(&mut self) -> Packet {
        self.try_receive_packet().await.expect("no packet arrived")
    }

    /// Receives the next `count` packets, which must be PUBLISH, without acknowledging them.
    pub async fn receive_messages(&mut self, count: usize) -> Vec<Message> {
        let mut messages = Vec::new();
        while messages.len() < count {
            match self.receive_packet().await {
                Packet::Publish(Publish { message, .. }) => messages.push(message),
                other => panic!("expected PUBLISH, got {other:?}"),
            }
        }
        messages
    }
}

/// Builds `count` numbered QoS 1 messages on the topic `a`.
pub fn build_messages(count: usize) -> Vec<Message> {
    let build_message = |number: usize| Message::new("a", number.to_string()).qos(1);
    (0..count).map(build_message).collect()
}
