//! Enforces `limits.max_memory` by evicting the subscribers that use the most memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use crate::auth::SessionKind;
use crate::broker::Broker;
use crate::clock;
use crate::flow::Eviction;

/// A subscriber that uses less has only a message in transit, so its eviction frees nothing.
const MIN_EVICTION_BYTES: usize = 1024;

/// The pause between sweeps, each of which inspects every session.
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// How often the unused capacity of the routing tables is released.
const SHRINK_INTERVAL: Duration = Duration::from_secs(5);

pub async fn enforce_memory_limit(broker: Arc<Broker>) {
    loop {
        tokio::select! {
            biased;
            () = broker.memory.wait_limit_exceeded() => evict_largest(&broker).await,
            () = sleep(SHRINK_INTERVAL) => broker.router.shrink_index(),
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

async fn evict_largest(broker: &Broker) {
    let mut candidates = Vec::new();
    broker.sessions.for_each(|handle| {
        let bytes = handle.memory_bytes();
        // An offline backlog on disk is never discarded to free memory.
        if bytes >= MIN_EVICTION_BYTES
            && !handle.inspect(|flow, _, _| {
                flow.can_spill_to_disk() && flow.consumer_readiness().is_none()
            })
        {
            candidates.push((bytes, handle.clone()));
        }
    });
    candidates.sort_unstable_by_key(|(bytes, handle)| (*bytes, handle.id()));

    // Subscribers may share buffers, so only the budget shows when enough memory is free.
    while broker.memory.is_limit_exceeded()
        && let Some((bytes, handle)) = candidates.pop()
    {
        warn!(
            client = handle.client_id().for_log(),
            bytes, "limits.max_memory is reached: ending the largest holder"
        );
        let now = clock::now();
        handle.evict(Eviction::Memory, now);
        match handle.kind() {
            SessionKind::Client | SessionKind::Bridge => broker.sessions.run_timers(&handle).await,
            SessionKind::SharedGroup => {
                if let Some(group) = broker.router.get_group(handle.client_id().as_str()) {
                    group.dispatch(now);
                }
            }
            SessionKind::Local => {}
        }
    }
}
