//! The randomly generated configuration of a scenario: its clients and the broker's settings.

use std::fmt::Write;
use std::time::Duration;

use super::mqtt::Version;
use super::rng::{choose, one_in, random_range};
use crate::config::{Config, Strategy};

pub const MAX_STALL: Duration = Duration::from_millis(250);

/// The one shared subscription. No other filter matches its topics.
pub const GROUP: &str = "$share/workers/job/#";

pub const FILTERS: [&str; 8] = [
    "live/#",
    "state/#",
    "will/+",
    "live/+/1",
    "+/+/0",
    "live/1/1",
    "state/2/1",
    GROUP,
];

/// The index of the client that has a lossless flow, and reconnects after each fault injection
/// phase to check the retained messages.
pub const OBSERVER: usize = 0;

const MAX_CLIENTS: usize = 6;

/// Each client has two live topics, two retained ones and that of its will.
pub const MAX_TOPICS: usize = 5 * MAX_CLIENTS;

/// A limit that a few stalled clients can exceed.
const LOW_MEMORY_LIMIT: usize = 48 * 1024;

#[derive(Debug)]
pub struct ScenarioConfig {
    pub clients: Vec<ClientConfig>,
    pub group: BackpressureRule,
    pub has_store: bool,
    pub has_low_memory: bool,
    pub max_inflight: u16,
}

#[derive(Debug, Clone, Copy)]
pub struct ClientConfig {
    pub version: Version,
    /// In seconds. Unless it is 0, the session does not expire during the run.
    pub session_expiry: u32,
    /// The QoS of all its subscriptions.
    pub qos: u8,
    pub rule: BackpressureRule,
    pub receive_maximum: u16,
    pub keep_alive: u16,
    /// The socket's buffer size in each direction.
    pub socket_bytes: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct BackpressureRule {
    pub strategy: Strategy,
    pub limit: QueueLimit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueLimit {
    /// The default limit, which no run approaches.
    Default,
    Bytes(usize),
    Messages(usize),
}

impl BackpressureRule {
    const DEFAULT: Self = Self {
        strategy: Strategy::Buffer,
        limit: QueueLimit::Default,
    };

    fn generate() -> Self {
        use Strategy::{Buffer, Drop, Error, Latest};
        let (bytes, messages) = (random_range(500..8000), choose(&[2, 5, 12, MAX_TOPICS]));
        Self {
            strategy: choose(&[Buffer, Buffer, Buffer, Drop, Latest, Error]),
            limit: choose(&[
                QueueLimit::Default,
                QueueLimit::Bytes(bytes),
                QueueLimit::Messages(messages),
            ]),
        }
    }

    pub fn may_drop(self) -> bool {
        self.strategy.is_lossy() && self.limit != QueueLimit::Default
    }

    fn write_toml(self, client: &str, toml: &mut String) {
        let limit = match self.limit {
            QueueLimit::Default => String::new(),
            QueueLimit::Bytes(bytes) => format!("max_bytes = {bytes}"),
            QueueLimit::Messages(messages) => format!("max_messages = {messages}"),
        };
        let rule = format!("client_id = '{client}'\nstrategy = '{}'", self.strategy);
        writeln!(toml, "[[backpressure.rule]]\n{rule}\n{limit}").unwrap();
    }
}

impl ClientConfig {
    fn generate() -> Self {
        Self {
            version: choose(&Version::ALL),
            session_expiry: choose(&[0, 86_400, u32::MAX]),
            qos: choose(&[0, 1, 1, 2, 2]),
            rule: BackpressureRule::generate(),
            receive_maximum: choose(&[1, 3, u16::MAX]),
            keep_alive: choose(&[0, 0, 2]),
            socket_bytes: choose(&[100, 1000, 16_000]),
        }
    }

    pub fn is_persistent(self) -> bool {
        self.session_expiry > 0
    }
}

impl ScenarioConfig {
    pub fn generate() -> Self {
        let clients = (0..random_range(3..MAX_CLIENTS + 1)).map(|_| ClientConfig::generate());
        let mut scenario = Self {
            clients: clients.collect(),
            group: BackpressureRule::generate(),
            has_store: !one_in(10),
            has_low_memory: one_in(6),
            max_inflight: choose(&[2, 8, 64]),
        };
        if scenario.has_low_memory {
            // `LOW_MEMORY_LIMIT` is a twentieth of the configurable minimum, so the in-flight
            // window is reduced too.
            scenario.max_inflight = scenario.max_inflight.min(8);
        }
        let observer = &mut scenario.clients[OBSERVER];
        (observer.session_expiry, observer.rule) = (0, BackpressureRule::DEFAULT);
        for client in 0..scenario.clients.len() {
            // MQTT 3.1 has no Session Present flag to report a lost session.
            if scenario.may_lose_session(client)
                && scenario.clients[client].version == Version::V3_1
            {
                scenario.clients[client].version = Version::V3_1_1;
            }
        }
        scenario
    }

    /// Whether the settings let the broker end the client's persistent session.
    pub fn may_lose_session(&self, client: usize) -> bool {
        let client_config = self.clients[client];
        let is_in_memory = client_config.rule.strategy.is_lossy() || self.group.strategy.is_lossy();
        client_config.is_persistent() && (!self.has_store || (self.has_low_memory && is_in_memory))
    }

    pub fn build_broker_config(&self) -> Config {
        let mut toml = format!("backpressure.max_stall = '{MAX_STALL:?}'\n");
        for (client, client_config) in self.clients.iter().enumerate() {
            client_config.rule.write_toml(&client_id(client), &mut toml);
        }
        self.group.write_toml("$share/*", &mut toml);
        let mut config: Config = toml.parse().unwrap();
        config.limits.max_inflight = self.max_inflight;
        config.limits.max_state_memory = 1 << 30;
        config.limits.max_memory = match self.has_low_memory {
            true => LOW_MEMORY_LIMIT,
            false => 1 << 30,
        };
        config.storage.enabled = self.has_store;
        config.storage.flush_interval = Duration::from_millis(choose(&[200, 1000]));
        config
    }
}

pub fn client_id(client: usize) -> String {
    format!("c{client}")
}
