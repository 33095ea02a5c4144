//! The log lines about a flow: its changes of condition, its drops and its end.

use std::time::Instant;

use tracing::{debug, info, warn};

use super::state::{Condition, Flow};
use super::stats::QueueStats;
use crate::mqtt::codec::ClientId;
use crate::telemetry::stats::{DropReason, Labelled};

/// Logs that `flow` has left the condition `previous`, or has stopped pacing its publishers.
pub fn log_condition(
    client: &ClientId,
    previous: Condition,
    flow: &Flow,
    unacknowledged: usize,
    now: Instant,
) {
    let client = client.for_log();
    let (queued_count, bytes) = (flow.queued_messages(), flow.queued_bytes());
    match (previous, flow.condition()) {
        (_, Condition::Lagging) if flow.has_stopped_pacing() => {
            warn!(
                client,
                waiting = queued_count,
                bytes,
                "client is lagging, and paces no publisher"
            );
        }
        (_, Condition::Lagging) => {
            let lag_seconds = flow
                .oldest_undelivered()
                .map(|oldest| (now - oldest).as_secs());
            warn!(
                client,
                lag_seconds,
                waiting = queued_count,
                unacknowledged,
                "client is lagging"
            );
        }
        (Condition::Dropping, Condition::Dropping) => {}
        (_, Condition::Dropping) => {
            let strategy = flow.policy().strategy;
            warn!(client, %strategy, "flow is full: dropping messages");
        }
        (Condition::Lagging | Condition::Dropping, Condition::Healthy) => {
            let dropped = flow.stats().total_dropped();
            info!(client, dropped, "client has caught up");
        }
        _ => {}
    }
}

/// Logs one line for each reason with drops since the last call.
pub fn log_drops(client: &ClientId, stats: &mut QueueStats) {
    let client = client.for_log();
    stats.take_unlogged(|reason, count| match reason {
        DropReason::Denied => info!(client, count, "messages withheld by the ACL"),
        // The lines about the session's end and the operator's request give these counts.
        DropReason::SessionEnded | DropReason::Deleted => {}
        _ => warn!(client, reason = reason.label(), count, "messages dropped"),
    });
}

pub fn log_offline_end(client: &ClientId, flow: &Flow) {
    let client = client.for_log();
    match flow.stats().dropped(DropReason::SessionEnded) {
        0 => debug!(client, "offline session ended"),
        dropped => warn!(
            client,
            dropped, "offline session ended with messages undelivered"
        ),
    }
}
