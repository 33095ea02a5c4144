//! Collects the broker-wide statistics.
//!
//! Counters are read directly. Queue sizes come from a scan of every flow, which keeps their
//! bookkeeping off the data path.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::blocking::BlockingLimiter;
use super::queue_owner::{QueueOwner, get_state};
use super::report::{
    Backlog, BrokerStats, ByReason, Client, Clients, Kind, Memory, State, Traffic,
};
use crate::broker::Broker;
use crate::storage::Store;
use crate::telemetry::stats::{Count, DropReason, Labelled};

/// A snapshot is cached for this multiple of its scan time, which bounds the CPU use of scans.
const SNAPSHOT_TTL_FACTOR: u32 = 50;

#[derive(Clone, Default)]
struct QueueStatsSnapshot {
    clients: Clients,
    backlog: Backlog,
    bridges: Vec<Client>,
}

/// Totals since the broker started. Reading them needs no scan.
#[derive(Debug, Clone, Copy, Default)]
pub struct TrafficCounters {
    pub messages_received: u64,
    pub messages_sent: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// Excludes messages that the ACL denied, which are not a loss.
    pub dropped: u64,
}

pub struct StatsCollector {
    broker: Arc<Broker>,
    started_at: Instant,
    /// The latest scan of the flows, and its expiry time.
    cached_snapshot: Mutex<Option<(QueueStatsSnapshot, Instant)>>,
    /// Separate from the search limiter, so that a scrape and a search do not wait for each other.
    limiter: BlockingLimiter,
}

impl StatsCollector {
    pub(super) fn new(broker: Arc<Broker>) -> Self {
        Self {
            broker,
            started_at: Instant::now(),
            cached_snapshot: Mutex::default(),
            limiter: BlockingLimiter::new(1),
        }
    }

    pub fn get_traffic_counters(&self) -> TrafficCounters {
        let stats = &self.broker.stats;
        let loss_reasons = (DropReason::ALL.iter()).filter(|&&reason| reason != DropReason::Denied);
        TrafficCounters {
            messages_received: stats.get(Count::MessagesReceived),
            messages_sent: stats.get(Count::MessagesSent),
            bytes_received: stats.get(Count::BytesReceived),
            bytes_sent: stats.get(Count::BytesSent),
            dropped: loss_reasons.map(|&reason| stats.drops(reason)).sum(),
        }
    }

    /// Whether the store, if there is one, can write.
    pub fn is_healthy(&self) -> bool {
        !(self.broker.store.as_ref()).is_some_and(|store| store.status().is_failing)
    }

    pub async fn get_stats(self: &Arc<Self>) -> BrokerStats {
        let collector = self.clone();
        self.limiter.run(move || collector.collect_stats()).await
    }

    fn collect_stats(&self) -> BrokerStats {
        let (broker, stats, snapshot) =
            (&self.broker, &self.broker.stats, self.get_queue_snapshot());
        let (connected, most_connected) = stats.connected();
        BrokerStats {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started_at.elapsed().as_secs_f64(),
            received: Traffic {
                packets: stats.get(Count::PacketsReceived),
                bytes: stats.get(Count::BytesReceived),
                messages: stats.get(Count::MessagesReceived),
                message_bytes: stats.get(Count::MessageBytesReceived),
            },
            sent: Traffic {
                packets: stats.get(Count::PacketsSent),
                bytes: stats.get(Count::BytesSent),
                messages: stats.get(Count::MessagesSent),
                message_bytes: stats.get(Count::MessageBytesSent),
            },
            unmatched_messages: stats.get(Count::MessagesUnmatched),
            denied_messages: stats.get(Count::MessagesDenied),
            refused_messages: stats.get(Count::MessagesRefused),
            dropped: count_by_reason(|reason| stats.drops(reason)),
            paced_seconds: stats.get(Count::PacedMicros) as f64 / 1e6,
            sockets: stats.get(Count::Sockets),
            logins: stats.get(Count::Logins),
            refused_logins: count_by_reason(|reason| stats.refusals(reason)),
            disconnects: count_by_reason(|reason| stats.disconnects(reason)),
            clients: Clients {
                connected,
                most_connected,
                expired: stats.get(Count::SessionsExpired),
                ..snapshot.clients
            },
            backlog: snapshot.backlog,
            retained_messages: broker.router.retained().len() as u64,
            retained_bytes: broker.router.retained().bytes() as u64,
            retained_expired: stats.get(Count::RetainedExpired),
            memory: Memory {
                flow_bytes: broker.memory.used() as u64,
                max_flow_bytes: broker.memory.limit() as u64,
                state_bytes: broker.state_memory.used() as u64,
                max_state_bytes: broker.state_memory.limit() as u64,
                resident_bytes: read_resident_bytes().unwrap_or(0),
            },
            store: broker.store.as_ref().map(Store::status),
            bridges: snapshot.bridges,
        }
    }

    fn get_queue_snapshot(&self) -> QueueStatsSnapshot {
        let (mut cached, now) = (self.cached_snapshot.lock(), Instant::now());
        cached.take_if(|(_, expires_at)| *expires_at <= now);
        let scan_flows = || {
            let mut snapshot = QueueStatsSnapshot::default();
            QueueOwner::list_all(&self.broker)
                .iter()
                .for_each(|owner| snapshot.add_flow(owner, now));
            snapshot
                .bridges
                .sort_by(|a, b| a.client_id.cmp(&b.client_id));
            (snapshot, now + now.elapsed() * SNAPSHOT_TTL_FACTOR)
        };
        cached.get_or_insert_with(scan_flows).0.clone()
    }
}

impl QueueStatsSnapshot {
    fn add_flow(&mut self, owner: &QueueOwner, now: Instant) {
        let Self {
            clients,
            backlog: total,
            bridges,
        } = self;
        let is_offline = owner.handle().inspect(|flow, _, _| {
            let backlog = owner.measure_backlog(flow, now);
            total.messages += backlog.messages;
            total.bytes += backlog.bytes;
            total.stored_messages += backlog.stored_messages;
            total.stored_bytes += backlog.stored_bytes;
            total.in_flight += backlog.in_flight;
            total.oldest_seconds = total.oldest_seconds.max(backlog.oldest_seconds);
            clients.lagging += u64::from(get_state(flow) == State::Lagging);
            clients.dropping += u64::from(get_state(flow) == State::Dropping);
            clients.subscriptions += owner.handle().subscription_count() as u64;
            flow.consumer_readiness().is_none() && !flow.has_ended()
        });
        match owner {
            QueueOwner::Session(_) => clients.offline += u64::from(is_offline),
            QueueOwner::Group(group) => {
                clients.groups += 1;
                clients.shared_subscriptions += group.member_count() as u64;
            }
        }
        if owner.kind() == Kind::Bridge {
            bridges.push(owner.build_report(now));
        }
    }
}

fn count_by_reason<R: Labelled>(count: impl Fn(R) -> u64) -> ByReason {
    let entry = |&reason: &R| (reason.label().into(), count(reason));
    R::ALL.iter().map(entry).collect()
}

fn read_resident_bytes() -> Option<u64> {
    let (pid, mut system) = (sysinfo::get_current_pid().ok()?, System::new().ok()?);
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Some(system.process(pid)?.memory())
}
