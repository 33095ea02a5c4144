//! Publishes the statistics under `$SYS/broker/`, with Mosquitto's topic names and formats.
//!
//! A new subscription receives the current values with RETAIN set, but they are never stored as
//! retained messages. They have QoS 0, so no offline session queues them.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{self, MissedTickBehavior};

use super::report::{BrokerStats, ByReason};
use super::stats::StatsCollector;
use crate::auth::{SYS_PREFIX, WriteAccess};
use crate::broker::Broker;
use crate::config::Bridge;
use crate::flow::Pacer;
use crate::mqtt::codec::{Publish, QoS};
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::mqtt::topic::TopicName;
use crate::routing::Publisher;

const PUBLISH_INTERVAL: Duration = Duration::from_secs(10);

/// The time constants of the exponential moving averages.
const LOAD_WINDOW_MINUTES: [f64; 3] = [1.0, 5.0, 15.0];

type Counter = fn(&BrokerStats) -> u64;

const LOAD_COUNTERS: [(&str, Counter); 9] = [
    ("bytes/received", |stats| stats.received.bytes),
    ("bytes/sent", |stats| stats.sent.bytes),
    ("messages/received", |stats| stats.received.packets),
    ("messages/sent", |stats| stats.sent.packets),
    ("publish/received", |stats| stats.received.messages),
    ("publish/sent", |stats| stats.sent.messages),
    ("publish/dropped", BrokerStats::count_lost_messages),
    ("connections", |stats| {
        stats.logins + stats.refused_logins.values().sum::<u64>()
    }),
    ("sockets", |stats| stats.sockets),
];

/// The values that depend on earlier samples.
#[derive(Default)]
struct History {
    uptime_seconds: f64,
    /// For each of `LOAD_COUNTERS`: its last count, and its rates per minute.
    loads: [(u64, [f64; LOAD_WINDOW_MINUTES.len()]); LOAD_COUNTERS.len()],
    peak_resident_bytes: u64,
}

pub struct SysPublisher {
    broker: Arc<Broker>,
    collector: Arc<StatsCollector>,
    history: History,
}

impl SysPublisher {
    pub fn new(broker: Arc<Broker>, collector: Arc<StatsCollector>) -> Self {
        Self {
            broker,
            collector,
            history: History::default(),
        }
    }

    /// Publishes all topics at each [`PUBLISH_INTERVAL`], and sends them to each new subscription.
    pub async fn run(mut self) {
        let mut ticks =
            time::interval_at(time::Instant::now() + PUBLISH_INTERVAL, PUBLISH_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let new_subscriptions = tokio::select! {
                biased;
                _ = ticks.tick() => None,
                pending = self.broker.pending_sys_subscriptions.take() => Some(pending),
            };
            let (stats, now) = (self.collector.get_stats().await, Instant::now());
            if new_subscriptions.is_none() {
                self.history.update_load_averages(&stats);
            }
            let values = self.history.format_values(&stats);
            let messages = values.0.iter().map(|(topic, value)| {
                let topic = TopicName::from_validated(topic.as_bytes());
                Publish::new_without_properties(topic, value.as_bytes(), QoS::AtMostOnce, true)
            });
            let Some(new_subscriptions) = new_subscriptions else {
                if let Some(chunk) = MessageChunk::encode(messages, &self.broker.memory, now) {
                    let mut batch = chunk.batch();
                    batch.clear_retain();
                    let pacer = &mut Pacer::new_non_blocking(now);
                    let publisher = Publisher {
                        is_transient: true,
                        ..Publisher::new(WriteAccess::Broker, pacer)
                    };
                    self.broker.router.publish(&batch, publisher, now);
                }
                continue;
            };
            let requests = new_subscriptions
                .values()
                .flat_map(|(handle, filters)| filters.iter().map(move |filter| (handle, filter)))
                .collect::<Vec<_>>();
            for (handle, (filter, options)) in requests {
                let matches = messages
                    .clone()
                    .filter(|message| filter.matches(TopicName::from_validated(message.topic)));
                if let Some(chunk) = MessageChunk::encode(matches, &self.broker.memory, now) {
                    let delivery_options = DeliveryOptions {
                        is_transient: true,
                        ..DeliveryOptions::for_retained_message(chunk.layout(), options)
                    };
                    let authorized = handle.filter_authorized(
                        [chunk.with_options(delivery_options)],
                        handle.routing_permissions().as_deref(),
                        now,
                    );
                    Pacer::new_non_blocking(now).enqueue_chunks(handle, &authorized, now);
                }
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

impl History {
    fn update_load_averages(&mut self, stats: &BrokerStats) {
        let minutes = (stats.uptime_seconds - self.uptime_seconds) / 60.0;
        self.uptime_seconds = stats.uptime_seconds;
        for ((_, counter), (count, rates)) in LOAD_COUNTERS.iter().zip(&mut self.loads) {
            let current_rate = (counter(stats) - *count) as f64 / minutes;
            *count = counter(stats);
            for (rate, window) in rates.iter_mut().zip(LOAD_WINDOW_MINUTES) {
                *rate = current_rate + (*rate - current_rate) * (-minutes / window).exp();
            }
        }
    }

    fn format_values(&mut self, stats: &BrokerStats) -> TopicValues {
        let (clients, backlog, mut values) =
            (&stats.clients, &stats.backlog, TopicValues::default());
        self.peak_resident_bytes = self.peak_resident_bytes.max(stats.memory.resident_bytes);
        let stored_count = stats.retained_messages + backlog.messages + backlog.in_flight;
        values.insert("version", format_args!("weirmq version {}", stats.version));
        values.insert(
            "uptime",
            format_args!("{} seconds", stats.uptime_seconds as u64),
        );
        for (topic, count) in [
            ("bytes/received", stats.received.bytes),
            ("bytes/sent", stats.sent.bytes),
            ("clients/connected", clients.connected),
            ("clients/active", clients.connected),
            ("clients/disconnected", clients.offline),
            ("clients/inactive", clients.offline),
            ("clients/expired", clients.expired),
            ("clients/maximum", clients.most_connected),
            ("clients/total", clients.connected + clients.offline),
            ("heap/current", stats.memory.resident_bytes),
            ("heap/maximum", self.peak_resident_bytes),
            ("messages/received", stats.received.packets),
            ("messages/sent", stats.sent.packets),
            ("messages/inflight", backlog.in_flight),
            ("messages/stored", stored_count),
            ("publish/bytes/received", stats.received.message_bytes),
            ("publish/bytes/sent", stats.sent.message_bytes),
            ("publish/messages/dropped", stats.count_lost_messages()),
            ("publish/messages/received", stats.received.messages),
            ("publish/messages/sent", stats.sent.messages),
            ("retained messages/count", stats.retained_messages),
            ("shared_subscriptions/count", clients.shared_subscriptions),
            ("store/messages/bytes", stats.retained_bytes + backlog.bytes),
            ("store/messages/count", stored_count),
            ("subscriptions/count", clients.subscriptions),
            // The rest are weirmq's own.
            ("backpressure/clients/lagging", clients.lagging),
            ("backpressure/clients/dropping", clients.dropping),
            ("backpressure/memory/bytes", stats.memory.flow_bytes),
            ("backpressure/waiting/messages", backlog.messages),
            ("backpressure/waiting/bytes", backlog.bytes),
            (
                "backpressure/waiting/oldest_seconds",
                backlog.oldest_seconds as u64,
            ),
            ("publish/messages/denied", stats.denied_messages),
            ("publish/messages/refused", stats.refused_messages),
        ] {
            values.insert(topic, count);
        }
        for ((name, _), (_, rates)) in LOAD_COUNTERS.iter().zip(&self.loads) {
            for (rate, window) in rates.iter().zip(LOAD_WINDOW_MINUTES) {
                values.insert(
                    format_args!("load/{name}/{window}min"),
                    format_args!("{rate:.2}"),
                );
            }
        }
        values.insert(
            "backpressure/paced_seconds",
            format_args!("{:.2}", stats.paced_seconds),
        );
        values.insert_by_reason("backpressure/dropped", &stats.dropped);
        values.insert_by_reason("disconnects", &stats.disconnects);
        values.insert_by_reason("refused_logins", &stats.refused_logins);
        for bridge in &stats.bridges {
            let name = Bridge::parse_session_id(&bridge.client_id).unwrap_or_default();
            let mut insert = |topic, value: &dyn Display| {
                values.insert(format_args!("connection/{name}/{topic}"), value)
            };
            insert("state", &u8::from(bridge.connected));
            insert("backlog/messages", &bridge.backlog.messages);
            insert("backlog/bytes", &bridge.backlog.bytes);
            insert(
                "backlog/oldest_seconds",
                &(bridge.backlog.oldest_seconds as u64),
            );
            insert("dropped", &bridge.dropped);
            if let Some(last) = &bridge.last_disconnect {
                insert("last_error", &last.text);
            }
        }
        if let Some(store) = &stats.store {
            values.insert("storage/used_bytes", store.used_bytes);
            values.insert("storage/capacity_bytes", store.capacity_bytes);
            values.insert("storage/waiting/messages", backlog.stored_messages);
            values.insert("storage/waiting/bytes", backlog.stored_bytes);
            values.insert("storage/full", u8::from(store.is_full));
            values.insert("storage/failing", u8::from(store.is_failing));
        }
        values
    }
}

/// Topics and their payloads.
#[derive(Default)]
struct TopicValues(Vec<(String, String)>);

impl TopicValues {
    fn insert(&mut self, topic: impl Display, value: impl Display) {
        self.0
            .push((format!("{SYS_PREFIX}{topic}"), value.to_string()));
    }

    fn insert_by_reason(&mut self, parent: &str, counts: &ByReason) {
        for (reason, count) in counts {
            self.insert(format_args!("{parent}/{reason}"), count);
        }
    }
}
