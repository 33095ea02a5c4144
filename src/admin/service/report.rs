//! The reports that the admin API serializes. Their field names are public.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::{Object, ObjectBuilder, Type};

pub use crate::storage::Status as StoreStatus;
use crate::telemetry::stats::{DropReason, Labelled};

/// Counts by the label of their reason.
pub type ByReason = BTreeMap<String, u64>;

/// A snapshot of the broker's statistics. Counters start at zero when the broker starts.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BrokerStats {
    pub version: String,
    pub uptime_seconds: f64,
    pub received: Traffic,
    pub sent: Traffic,
    /// Of the messages received: those that no subscription matched, that their publisher
    /// may not write, and that a limit or a full store refused.
    pub unmatched_messages: u64,
    pub denied_messages: u64,
    pub refused_messages: u64,
    /// Message copies that were dropped before delivery. Every reason is present.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub dropped: ByReason,
    /// The total time that publishers have waited for subscribers or for a rate limit.
    pub paced_seconds: f64,
    pub sockets: u64,
    pub logins: u64,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub refused_logins: ByReason,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub disconnects: ByReason,
    pub clients: Clients,
    pub backlog: Backlog,
    pub retained_messages: u64,
    pub retained_bytes: u64,
    /// Retained messages that were removed when their Message Expiry Interval passed.
    pub retained_expired: u64,
    pub memory: Memory,
    /// `None` if storage is disabled.
    #[schema(required, value_type = Option<StoreStatusSchema>)]
    pub store: Option<StoreStatus>,
    pub bridges: Vec<Client>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Traffic {
    /// MQTT packets of every kind, and their bytes.
    pub packets: u64,
    pub bytes: u64,
    /// The PUBLISH packets among them.
    pub messages: u64,
    pub message_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct Clients {
    pub connected: u64,
    pub most_connected: u64,
    pub offline: u64,
    pub expired: u64,
    /// Sessions and groups in these states.
    pub lagging: u64,
    pub dropping: u64,
    pub groups: u64,
    pub subscriptions: u64,
    /// Those of the subscriptions that are shared.
    pub shared_subscriptions: u64,
}

/// The undelivered messages of one client, or of all clients.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct Backlog {
    pub messages: u64,
    pub bytes: u64,
    /// The subset of `messages` and `bytes` that is only on disk.
    pub stored_messages: u64,
    pub stored_bytes: u64,
    /// Messages that were sent and not yet acknowledged. `messages` excludes them.
    pub in_flight: u64,
    /// The age of the oldest undelivered message, in flight or in the socket included, or 0.
    pub oldest_seconds: f64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Memory {
    /// The memory counted against `limits.max_memory`.
    pub flow_bytes: u64,
    pub max_flow_bytes: u64,
    /// The memory counted against `limits.max_state_memory`.
    pub state_bytes: u64,
    pub max_state_bytes: u64,
    pub resident_bytes: u64,
}

/// A session, a shared group or a bridge. Counts are since it began or the broker started.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Client {
    /// For a group, `$share/GROUP/FILTER`. For a bridge, `$bridge/NAME`.
    pub client_id: String,
    pub kind: Kind,
    pub state: State,
    /// A client that is dropping may be connected or not.
    pub connected: bool,
    #[schema(required)]
    pub username: Option<String>,
    /// The peer address of the current or last connection since the broker started.
    #[schema(required)]
    pub address: Option<String>,
    #[schema(required)]
    pub mqtt: Option<String>,
    #[schema(required)]
    pub connected_seconds: Option<f64>,
    #[schema(schema_with = build_strategy_schema)]
    pub strategy: String,
    /// The capacity of the flow. Messages that are only on disk do not count against it.
    pub max_bytes: u64,
    #[schema(required)]
    pub max_messages: Option<u64>,
    pub backlog: Backlog,
    /// The number of messages that were dequeued for sending.
    pub taken: u64,
    /// The sum of `dropped_by_reason`, excluding `denied`.
    pub dropped: u64,
    /// Reasons with no drops are left out.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub dropped_by_reason: ByReason,
    /// For a shared group, the member count.
    pub subscriptions: u64,
    /// For a bridge, this is also the last failure to connect.
    #[schema(required)]
    pub last_disconnect: Option<Disconnect>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Client,
    Group,
    Bridge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum State {
    Healthy,
    /// Connected, and several seconds behind or too far behind to pace its publishers.
    Lagging,
    /// The strategy or the backlog limit has dropped messages since the client last caught up.
    Dropping,
    Offline,
    /// A recent session that ended abnormally or with undelivered messages.
    Ended,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Disconnect {
    /// A key of `disconnects` in the status.
    pub reason: String,
    pub text: String,
    pub seconds_ago: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Subscription {
    pub filter: String,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    #[schema(required)]
    pub identifier: Option<u32>,
}

/// A page of a list, with the length of the whole list.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub total: usize,
    pub items: Vec<T>,
}

/// A page of a list, with the cursor of the next page if there is one.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CursorPage<T> {
    /// The `after` parameter for the next page, or null on the last page.
    #[schema(required)]
    pub next: Option<String>,
    pub items: Vec<T>,
}

/// The state of the store.
// This describes `StoreStatus`, so that the storage layer does not depend on OpenAPI.
#[derive(ToSchema)]
#[schema(as = StoreStatus)]
#[expect(dead_code)]
struct StoreStatusSchema {
    used_bytes: u64,
    /// 2^64 - 1 if no limit is known.
    capacity_bytes: u64,
    file_bytes: u64,
    is_full: bool,
    is_failing: bool,
    sync_time: HistogramSchema,
}

#[derive(ToSchema)]
#[schema(as = Histogram)]
#[expect(dead_code)]
struct HistogramSchema {
    /// Pairs of an upper bound in seconds and a cumulative count.
    buckets: Vec<Vec<f64>>,
    sum: f64,
    count: u64,
}

fn build_strategy_schema() -> Object {
    let schema = ObjectBuilder::new().schema_type(Type::String);
    schema
        .enum_values(Some(["buffer", "drop", "latest", "error"]))
        .build()
}

impl BrokerStats {
    /// The number of dropped messages, excluding those that the ACL denied.
    pub fn count_lost_messages(&self) -> u64 {
        let is_loss = |(reason, _): &(&String, _)| *reason != DropReason::Denied.label();
        self.dropped.iter().filter(is_loss).map(|(_, n)| n).sum()
    }
}

impl<T> CursorPage<T> {
    pub fn map<R>(self, convert: impl FnMut(T) -> R) -> CursorPage<R> {
        CursorPage {
            next: self.next,
            items: self.items.into_iter().map(convert).collect(),
        }
    }
}
