//! The workloads, as data, in sets that `--workload` can name.

use crate::client::MAX_CONCURRENT_CONNECTS;
use crate::packet::{Qos, Retain, Session, Version};
use crate::topics;
use crate::workload::{Item, Metric, Task, Topics, Topology, Versions, Workload};

/// The set that runs by default.
pub const DEFAULT: &str = "core";

const SETS: &[(&str, &[Workload])] = &[
    (DEFAULT, CORE),
    ("mqtt5", MQTT_5),
    ("wide", WIDE),
    ("scale", SCALE),
    ("bridges", BRIDGES),
    (SOAK.name, &[SOAK]),
];

/// The name of each set and of each workload, once.
pub fn list_names() -> Vec<&'static str> {
    let mut names: Vec<_> = SETS.iter().map(|(set, _)| *set).collect();
    for workload in SETS.iter().flat_map(|(_, workloads)| *workloads) {
        if !names.contains(&workload.name) {
            names.push(workload.name);
        }
    }
    names
}

/// The workloads of the set with this name, or else the one workload.
pub fn find_workloads(name: &str) -> &'static [Workload] {
    let set = SETS.iter().find(|(set, _)| *set == name);
    let mut singles = SETS.iter().flat_map(|(_, workloads)| workloads.chunks(1));
    set.map(|(_, workloads)| *workloads)
        .or_else(|| singles.find(|single| single[0].name == name))
        .unwrap_or_default()
}

const PAIRS: Workload = Workload {
    name: "pairs",
    task: Task::Traffic,
    metric: Metric::CpuRate,
    topology: Topology::Pairs,
    clients: 8,
    qos: Qos::AtMostOnce,
    window: 1024,
    payload: 64,
    retain: Retain::No,
    topics: Topics::Cycle(1),
    levels: topics::LEVELS,
    items: 0,
    churn: None,
    bridged: false,
    session: Session::Clean,
    versions: Versions::All(Version::V311),
    properties: &[],
};

#[rustfmt::skip]
const FAN_OUT: Workload = Workload { name: "fan-out", topology: Topology::FanOut, clients: 200, window: 256, ..PAIRS };

#[rustfmt::skip]
const FAN_IN: Workload = Workload { name: "fan-in", topology: Topology::FanIn, clients: 200, window: 64, ..PAIRS };

#[rustfmt::skip]
const BIG_TREE: Workload = Workload { name: "big-tree", topics: Topics::Cycle(20_000), items: 200_000, ..PAIRS };

#[rustfmt::skip]
const DURABLE: Workload = Workload { name: "durable", metric: Metric::WallRate, clients: 64, qos: Qos::AtLeastOnce, window: 64, session: Session::Persistent, ..PAIRS };

#[rustfmt::skip]
const SUBSCRIBE: Workload = Workload { name: "subscribe", task: Task::Fill(Item::Subscription), ..BIG_TREE };

#[rustfmt::skip]
const SUBSCRIPTION_MEMORY: Workload = Workload { name: "subscription-memory", metric: Metric::Memory, ..SUBSCRIBE };

#[rustfmt::skip]
const RETAIN: Workload = Workload { name: "retain", task: Task::Fill(Item::Retained), items: 200_000, window: 512, ..PAIRS };

#[rustfmt::skip]
const SESSIONS: Workload = Workload { name: "sessions", task: Task::Fill(Item::Session), items: 100_000, window: MAX_CONCURRENT_CONNECTS, ..PAIRS };

#[rustfmt::skip]
const SOAK: Workload = Workload { name: "soak", task: Task::Soak, metric: Metric::Memory, clients: 15_000, window: 256, payload: 256, ..PAIRS };

#[rustfmt::skip]
const CORE: &[Workload] = &[
    PAIRS,
    FAN_OUT,
    FAN_IN,
    Workload { name: "qos1", qos: Qos::AtLeastOnce, window: 128, ..PAIRS },
    Workload { name: "qos2", qos: Qos::ExactlyOnce, window: 128, ..PAIRS },
    BIG_TREE,
    Workload { name: "large", payload: 64 * 1024, window: 8, ..PAIRS },
    Workload { name: "sparse", clients: 2000, window: 1, ..PAIRS },
    DURABLE,
    Workload { name: "latency", metric: Metric::Latency, clients: 1, window: 1, ..PAIRS },
    Workload { name: "idle", task: Task::Idle, metric: Metric::Memory, topology: Topology::Idle, clients: 10_000, ..PAIRS },
    SUBSCRIBE,
    SUBSCRIPTION_MEMORY,
    Workload { name: "start-memory", task: Task::Start, metric: Metric::Memory, ..PAIRS },
];

#[rustfmt::skip]
const MQTT_5: &[Workload] = &[
    Workload { name: "v5-pairs", versions: Versions::All(Version::V5), properties: &[("site", "north"), ("unit", "celsius")], ..PAIRS },
    Workload { name: "mixed-fan-out", versions: Versions::Mixed, ..FAN_OUT },
    Workload { name: "group", topology: Topology::Group, versions: Versions::All(Version::V5), ..PAIRS },
];

#[rustfmt::skip]
const WIDE: &[Workload] = &[
    Workload { name: "empty", payload: 0, ..PAIRS },
    Workload { name: "1kb", payload: 1000, window: 256, ..PAIRS },
    Workload { name: "1mb", payload: 1_000_000, clients: 4, window: 4, ..PAIRS },
    Workload { name: "8mb", payload: 8_000_000, clients: 2, window: 2, ..PAIRS },
    Workload { name: "one-pair", clients: 1, ..PAIRS },
    Workload { name: "many-pairs", clients: 7500, window: 16, ..PAIRS },
    Workload { name: "wide-fan-out", clients: 15_000, window: 16, ..FAN_OUT },
    Workload { name: "wide-fan-in", clients: 15_000, window: 4, ..FAN_IN },
    Workload { name: "fan-out-qos1", qos: Qos::AtLeastOnce, window: 128, ..FAN_OUT },
    Workload { name: "fan-out-qos2", qos: Qos::ExactlyOnce, window: 128, ..FAN_OUT },
    Workload { name: "fan-in-qos1", qos: Qos::AtLeastOnce, ..FAN_IN },
    Workload { name: "fan-in-qos2", qos: Qos::ExactlyOnce, ..FAN_IN },
    Workload { name: "fresh-topics", topics: Topics::Unique, ..PAIRS },
    Workload { name: "deep-topics", topics: Topics::Cycle(1000), levels: 32, window: 256, ..PAIRS },
    Workload { name: "churn", topics: Topics::Cycle(100), churn: Some(100), ..PAIRS },
    Workload { name: "retained-writes", topics: Topics::Cycle(10_000), retain: Retain::Yes, ..PAIRS },
    Workload { name: "retained-replay", task: Task::Replay, items: 100_000, ..RETAIN },
    Workload { name: "connect-storm", task: Task::ConnectStorm, clients: 5000, window: MAX_CONCURRENT_CONNECTS, ..PAIRS },
];

#[rustfmt::skip]
const SCALE: &[Workload] = &[
    SUBSCRIBE,
    Workload { name: "subscribe-10x", items: 2_000_000, ..SUBSCRIBE },
    SUBSCRIPTION_MEMORY,
    Workload { name: "subscription-memory-10x", items: 2_000_000, ..SUBSCRIPTION_MEMORY },
    RETAIN,
    Workload { name: "retain-10x", items: 2_000_000, ..RETAIN },
    Workload { name: "retained-memory", metric: Metric::Memory, ..RETAIN },
    Workload { name: "retained-memory-10x", metric: Metric::Memory, items: 2_000_000, ..RETAIN },
    SESSIONS,
    Workload { name: "sessions-10x", items: 1_000_000, ..SESSIONS },
    Workload { name: "session-memory", metric: Metric::Memory, ..SESSIONS },
    Workload { name: "session-memory-10x", metric: Metric::Memory, items: 1_000_000, ..SESSIONS },
];

#[rustfmt::skip]
const BRIDGES: &[Workload] = &[
    Workload { name: "bridge", bridged: true, metric: Metric::WallRate, ..PAIRS },
    Workload { name: "bridge-cpu", bridged: true, ..PAIRS },
    Workload { name: "bridge-durable", bridged: true, ..DURABLE },
    Workload { name: "bridge-durable-cpu", bridged: true, metric: Metric::CpuRate, ..DURABLE },
];
