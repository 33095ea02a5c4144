//! `/metrics`: the broker's statistics in the Prometheus text format.
//!
//! Label values are bridge names and reasons. Every reason is present from startup.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use crate::admin::service::{AdminService, BrokerStats, ByReason, Client, StoreStatus};
use crate::config::Bridge;

/// A metric's name after `weirmq_`, its value, and its help. It is a counter if its name ends
/// in `_total`, and otherwise a gauge.
type Metric<Source, Value = u64> = (&'static str, fn(&Source) -> Value, &'static str);

#[rustfmt::skip]
const COUNTS: &[Metric<BrokerStats>] = &[
    ("messages_received_total", |s| s.received.messages, "PUBLISH packets received."),
    ("messages_sent_total", |s| s.sent.messages, "PUBLISH packets sent."),
    ("message_received_bytes_total", |s| s.received.message_bytes, "Bytes of PUBLISH packets received."),
    ("message_sent_bytes_total", |s| s.sent.message_bytes, "Bytes of PUBLISH packets sent."),
    ("packets_received_total", |s| s.received.packets, "MQTT packets of every kind received."),
    ("packets_sent_total", |s| s.sent.packets, "MQTT packets of every kind sent."),
    ("received_bytes_total", |s| s.received.bytes, "Bytes of MQTT packets received."),
    ("sent_bytes_total", |s| s.sent.bytes, "Bytes of MQTT packets sent."),
    ("messages_unmatched_total", |s| s.unmatched_messages, "Messages that no subscription matched."),
    ("messages_denied_total", |s| s.denied_messages, "Messages that their publisher may not write."),
    ("messages_refused_total", |s| s.refused_messages, "Messages refused by a limit or a full store."),
    ("connections_total", |s| s.sockets, "Connections accepted, whether or not they logged in."),
    ("logins_total", |s| s.logins, "Connections that logged in."),
    ("sessions_expired_total", |s| s.clients.expired, "Offline sessions that expired."),
    ("clients_connected", |s| s.clients.connected, "Clients that are connected."),
    ("clients_offline", |s| s.clients.offline, "Sessions whose client is disconnected."),
    ("clients_lagging", |s| s.clients.lagging, "Connected subscribers that are falling behind."),
    ("clients_dropping", |s| s.clients.dropping, "Subscribers with drops since they last caught up."),
    ("shared_groups", |s| s.clients.groups, "Groups of shared subscriptions."),
    ("subscriptions", |s| s.clients.subscriptions, "Subscriptions, shared ones included."),
    ("backlog_messages", |s| s.backlog.messages, "Messages queued for subscribers."),
    ("backlog_bytes", |s| s.backlog.bytes, "Bytes queued for subscribers."),
    ("backlog_stored_messages", |s| s.backlog.stored_messages, "Queued messages that are only on disk."),
    ("backlog_stored_bytes", |s| s.backlog.stored_bytes, "Queued bytes that are only on disk."),
    ("messages_in_flight", |s| s.backlog.in_flight, "Messages sent and not yet acknowledged."),
    ("retained_messages", |s| s.retained_messages, "Topics with a retained message."),
    ("retained_bytes", |s| s.retained_bytes, "The size of all retained messages."),
    ("retained_expired_total", |s| s.retained_expired, "Retained messages that expired."),
    ("flow_memory_bytes", |s| s.memory.flow_bytes, "Memory counted against limits.max_memory."),
    ("flow_memory_limit_bytes", |s| s.memory.max_flow_bytes, "limits.max_memory."),
    ("state_memory_bytes", |s| s.memory.state_bytes, "Memory counted against limits.max_state_memory."),
    ("state_memory_limit_bytes", |s| s.memory.max_state_bytes, "limits.max_state_memory."),
    ("resident_memory_bytes", |s| s.memory.resident_bytes, "The resident memory of the process."),
];

#[rustfmt::skip]
const DURATIONS: &[Metric<BrokerStats, f64>] = &[
    ("uptime_seconds", |s| s.uptime_seconds, "The time since the broker started."),
    ("paced_seconds_total", |s| s.paced_seconds, "Time that publishers waited for subscribers or a rate limit."),
    ("backlog_oldest_seconds", |s| s.backlog.oldest_seconds, "The age of the oldest undelivered message, in flight included."),
];

#[rustfmt::skip]
const REASONS: &[Metric<BrokerStats, ByReason>] = &[
    ("messages_dropped_total", |s| s.dropped.clone(), "Copies of messages that a subscriber did not get."),
    ("disconnects_total", |s| s.disconnects.clone(), "Connections that ended after a login."),
    ("logins_refused_total", |s| s.refused_logins.clone(), "Connections that ended before a login."),
];

#[rustfmt::skip]
const STORE: &[Metric<StoreStatus, f64>] = &[
    ("store_used_bytes", |s| s.used_bytes as f64, "The live data in the store."),
    ("store_capacity_bytes", |s| s.capacity_bytes as f64, "The live data at which the store is full."),
    ("store_file_bytes", |s| s.file_bytes as f64, "The disk space used by the store's file."),
    ("store_full", |s| s.is_full.into(), "1 while the store refuses new data."),
    ("store_failing", |s| s.is_failing.into(), "1 while the store can't write or read."),
];

#[rustfmt::skip]
const BRIDGES: &[Metric<Client>] = &[
    ("bridge_connected", |b| b.connected.into(), "1 while the bridge is connected."),
    ("bridge_backlog_messages", |b| b.backlog.messages, "Messages that are queued for the bridge."),
    ("bridge_messages_dropped_total", |b| b.dropped, "Messages that the bridge did not forward."),
];

/// Returns the statistics in the Prometheus text format.
#[utoipa::path(
    get, path = "/metrics", operation_id = "metrics",
    security(),
    responses((status = 200, description = "OK", body = String)),
)]
pub async fn scrape(State(service): State<Arc<AdminService>>) -> impl IntoResponse {
    let (mut registry, mut body) = (Registry::with_prefix("weirmq"), String::new());
    registry.register_collector(Box::new(StatsEncoder(service.stats().get_stats().await)));
    text::encode_registry(&mut body, &registry).expect("every value has a text encoding");
    let format = "text/plain; version=0.0.4; charset=utf-8";
    ([(CONTENT_TYPE, format)], body)
}

#[derive(Debug)]
struct StatsEncoder(BrokerStats);

impl Collector for StatsEncoder {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (out, stats) = (&mut encoder, &self.0);
        let version = [("version", stats.version.as_str())];
        (out.encode_descriptor("build_info", "The version of weirmq.", None, Gauge)?)
            .encode_family(&version)?
            .encode_gauge(&1)?;
        encode_unlabelled(out, COUNTS, stats)?;
        encode_unlabelled(out, DURATIONS, stats)?;
        for (name, counts, help) in REASONS {
            encode_labelled(out, name, help, "reason", counts(stats))?;
        }
        for (name, value, help) in BRIDGES {
            let samples = stats.bridges.iter().map(|bridge| {
                let id = &bridge.client_id;
                (Bridge::parse_session_id(id).unwrap_or(id), value(bridge))
            });
            encode_labelled(out, name, help, "bridge", samples)?;
        }
        stats
            .store
            .iter()
            .try_for_each(|status| encode_store(out, status))
    }
}

fn encode_store(out: &mut DescriptorEncoder, status: &StoreStatus) -> fmt::Result {
    encode_unlabelled(out, STORE, status)?;
    let (time, mut previous_count) = (&status.sync_time, 0);
    let buckets = (time.buckets.into_iter())
        .chain([(f64::INFINITY, time.count)])
        .map(|(bound, count)| (bound, count - std::mem::replace(&mut previous_count, count)));
    let help = "How long a commit takes, with its sync.";
    (out.encode_descriptor("store_sync_seconds", help, None, Histogram)?)
        .encode_histogram::<NoLabelSet>(time.sum, time.count, &Vec::from_iter(buckets), None)
}

// Counters are encoded like gauges, under their full name. The library's counter encoding puts
// `_total` on the sample only, which is OpenMetrics, and not every scraper accepts that.
fn encode_unlabelled<Source, Value: EncodeGaugeValue>(
    out: &mut DescriptorEncoder,
    metrics: &[Metric<Source, Value>],
    source: &Source,
) -> fmt::Result {
    metrics.iter().try_for_each(|(name, value, help)| {
        (out.encode_descriptor(name, help, None, get_metric_type(name))?)
            .encode_gauge(&value(source))
    })
}

fn encode_labelled(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    label: &str,
    values: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
) -> fmt::Result {
    let mut metric = out.encode_descriptor(name, help, None, get_metric_type(name))?;
    values.into_iter().try_for_each(|(key, value)| {
        (metric.encode_family(&[(label, key.as_ref())])?).encode_gauge(&value)
    })
}

fn get_metric_type(name: &str) -> MetricType {
    match name.ends_with("_total") {
        true => Counter,
        false => Gauge,
    }
}
