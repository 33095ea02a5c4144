//! The definition of a workload: its clients, its task and its metric.

use crate::packet::{Qos, Retain, Session, Version};

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub task: Task,
    pub metric: Metric,
    pub topology: Topology,
    /// The client count of the [`Topology`], of each connect storm batch, or of a soak test.
    pub clients: usize,
    pub qos: Qos,
    /// How many messages a publisher may have undelivered or unacknowledged, or how many clients
    /// may be connecting at once.
    pub window: usize,
    /// Bytes in each payload.
    pub payload: usize,
    pub retain: Retain,
    pub topics: Topics,
    /// Levels in each topic.
    pub levels: usize,
    /// The number of [`Item`]s that the task creates. For traffic, these are unmatched
    /// subscriptions.
    pub items: usize,
    /// If set, one subscription is added and another removed per this many deliveries.
    pub churn: Option<u64>,
    /// Whether the subscribers are on a second broker, to which the first is bridged.
    pub bridged: bool,
    /// The kind of session that subscribers ask for.
    pub session: Session,
    pub versions: Versions,
    /// The user properties of each message, as names and values.
    pub properties: &'static [(&'static str, &'static str)],
}

impl Workload {
    pub fn unit(&self) -> String {
        let noun = match self.task {
            Task::Fill(Item::Subscription) => "subscription",
            Task::Fill(Item::Retained) => "topic",
            Task::Fill(Item::Session) => "session",
            Task::ConnectStorm => "connection",
            _ => "message",
        };
        match (self.metric, self.task) {
            (Metric::CpuRate, _) => format!("k {noun}s per CPU second"),
            (Metric::WallRate, _) => format!("k {noun}s per second"),
            (Metric::Latency, _) => "µs, 99th percentile".into(),
            (Metric::Memory, Task::Fill(_)) => format!("bytes per {noun}"),
            (Metric::Memory, Task::Idle) => "KiB per client".into(),
            (Metric::Memory, Task::Soak) => "MiB, after all have left".into(),
            (Metric::Memory, _) => "MiB".into(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Task {
    /// The clients of the [`Topology`] exchange messages.
    Traffic,
    /// The clients connect and send nothing.
    Idle,
    /// No client connects.
    Start,
    /// The clients create state in the broker.
    Fill(Item),
    /// New subscribers read all the retained messages.
    Replay,
    /// Batches of clients connect and disconnect.
    ConnectStorm,
    /// Clients exchange messages while they reconnect and stall.
    Soak,
}

#[derive(Clone, Copy)]
pub enum Item {
    /// A subscription that matches no message.
    Subscription,
    /// A topic with a retained message.
    Retained,
    /// An offline session with one subscription.
    Session,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// Work done per second of the broker's CPU time.
    CpuRate,
    /// Operations per wall-clock second, for a broker that waits for disk I/O.
    WallRate,
    /// The 99th percentile of the time from publish to delivery.
    Latency,
    /// Resident memory, or its growth for each client or item.
    Memory,
}

impl Metric {
    pub fn is_higher_better(self) -> bool {
        matches!(self, Self::CpuRate | Self::WallRate)
    }
}

#[derive(Clone, Copy)]
pub enum Topology {
    /// `clients` publishers, each with a subscriber of its own.
    Pairs,
    /// One publisher and `clients` subscribers.
    FanOut,
    /// `clients` publishers and one subscriber.
    FanIn,
    /// `clients` publishers, and as many subscribers that share one subscription.
    Group,
    /// `clients` subscribers and no publisher.
    Idle,
}

#[derive(Clone, Copy)]
pub enum Topics {
    /// Each publisher cycles through this many.
    Cycle(usize),
    /// Each message has a topic that no other has.
    Unique,
}

/// The protocol version of each client.
#[derive(Clone, Copy)]
pub enum Versions {
    All(Version),
    /// Every second subscriber uses MQTT 3.1.1, and all other clients use MQTT 5.
    Mixed,
}

impl Versions {
    pub fn get_publisher_version(self) -> Version {
        match self {
            Self::All(version) => version,
            Self::Mixed => Version::V5,
        }
    }

    pub fn get_subscriber_version(self, index: usize) -> Version {
        match self {
            Self::All(version) => version,
            Self::Mixed if index.is_multiple_of(2) => Version::V311,
            Self::Mixed => Version::V5,
        }
    }
}
