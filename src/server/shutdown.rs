//! Graceful shutdown: publishes the wills, and then delivers queued messages until a deadline.

use std::iter;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use tracing::{info, warn};

use crate::auth::SessionKind;
use crate::broker::Broker;
use crate::transport::{Lifecycle, Phase};

/// Below the 10 s that Docker allows before it kills a container.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The time that the remaining connections have to close and to log their reasons.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

pub async fn drain_connections(broker: &Broker, lifecycle: &Lifecycle) {
    let enter_phase = |phase| {
        lifecycle.set_phase(phase);
        broker.sessions.for_each(|handle| handle.wake_consumer());
    };
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    enter_phase(Phase::Stopping);
    let _ = timeout_at(deadline, lifecycle.wait_publishing_stopped()).await;
    if broker.store.is_none() {
        // Offline sessions end with the process, so their delayed wills are published now.
        let handles: Vec<_> = iter::from_fn(|| broker.sessions.timers().pop(|_| true)).collect();
        for handle in handles {
            broker
                .sessions
                .run_on_offline_session(&handle, |session, now| {
                    session.publish_will_at_shutdown(&broker.router, now)
                })
                .await;
        }
    }
    enter_phase(Phase::Draining);
    let _ = timeout_at(deadline, lifecycle.wait_connections_closed()).await;
    enter_phase(Phase::Closing);
    let _ = timeout(CLOSE_TIMEOUT, lifecycle.wait_connections_closed()).await;
    broker.save_retained().await;
}

pub fn log_remaining_messages(broker: &Broker) {
    let (mut sessions, mut messages) = (0, 0);
    broker.sessions.for_each(|handle| {
        handle.log_drops();
        sessions += usize::from(matches!(
            handle.kind(),
            SessionKind::Client | SessionKind::Bridge
        ));
        messages += handle.inflight_count() + handle.queued_messages();
    });
    if broker.store.is_some() {
        info!(sessions, stored = messages, "stopped");
    } else if messages > 0 {
        warn!(sessions, messages, "stopped with messages undelivered");
    } else {
        info!(sessions, "stopped");
    }
}
