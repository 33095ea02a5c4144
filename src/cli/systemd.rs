//! Reports the broker's state to systemd. Without `NOTIFY_SOCKET`, nothing is sent.

use std::io;

use sd_notify::{NotifyState, notify};
use tracing::warn;

/// Sent after the start and after each reload, whether or not the reload has succeeded.
pub(super) fn notify_ready(status: &str) {
    log_failure(notify(&[NotifyState::Ready, NotifyState::Status(status)]));
}

/// systemd 253 and later use the timestamp to distinguish this reload from an earlier one.
pub(super) fn notify_reloading() {
    let now = NotifyState::monotonic_usec_now();
    log_failure(now.and_then(|now| notify(&[NotifyState::Reloading, now])));
}

pub(super) fn notify_stopping() {
    let status = NotifyState::Status("Stopping");
    log_failure(notify(&[NotifyState::Stopping, status]));
}

fn log_failure(result: io::Result<()>) {
    if let Err(error) = result {
        warn!(%error, "cannot write to NOTIFY_SOCKET");
    }
}
