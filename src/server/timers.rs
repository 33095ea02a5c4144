//! The periodic tasks: Will Delay and Session Expiry timers, saving retained messages, message
//! expiry, and lag detection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::coop;
use tokio::time::{sleep, timeout_at};
use tracing::info;

use crate::admin::service::run_blocking;
use crate::broker::Broker;
use crate::clock;
use crate::telemetry::stats::Count;

const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A sweep inspects every flow, so the pause after it is at least this multiple of its duration.
const SWEEP_PAUSE_FACTOR: u32 = 50;

pub async fn run_session_timers(broker: Arc<Broker>) {
    let timers = broker.sessions.timers();
    loop {
        while let Some(handle) = timers.pop(|deadline| deadline <= clock::now()) {
            broker.sessions.run_timers(&handle).await;
            coop::consume_budget().await;
        }
        match timers.next() {
            Some(deadline) => {
                drop(timeout_at(deadline.into(), timers.wait_deadline_changed()).await)
            }
            None => timers.wait_deadline_changed().await,
        }
    }
}

pub async fn save_retained(broker: Arc<Broker>) {
    loop {
        sleep(broker.settings().config.storage.flush_interval).await;
        broker.save_retained().await;
    }
}

/// Frees expired messages that are not being read, finds lagging consumers, and logs drops.
pub async fn sweep_flows(broker: Arc<Broker>) {
    loop {
        let (started_at, broker) = (clock::now(), broker.clone());
        run_blocking(move || {
            if broker.router.take_expiry_scan_request() {
                remove_expired_messages(&broker, started_at);
            }
            broker
                .sessions
                .for_each(|handle| handle.check_lag_and_drops(started_at));
        })
        .await;
        sleep(MIN_SWEEP_INTERVAL.max((clock::now() - started_at) * SWEEP_PAUSE_FACTOR)).await;
    }
}

fn remove_expired_messages(broker: &Broker, now: Instant) {
    let (count, mut has_more) = broker.router.retained().remove_expired(now);
    if count > 0 {
        broker.stats.add(Count::RetainedExpired, count);
        info!(count, "retained messages expired");
    }
    broker
        .sessions
        .for_each(|handle| has_more |= handle.remove_expired(now));
    if has_more {
        broker.router.schedule_expiry_scan();
    }
}
