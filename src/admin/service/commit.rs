//! Waits for storage, so that a response confirms only a durable change.

use std::time::Duration;

use tokio::time::timeout;

use super::error::Error;
use crate::broker::Broker;

/// Bounds the delay of a response while the disk is failing.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits until every earlier change is on disk. Returns immediately if storage is disabled.
pub async fn wait_for_commit(broker: &Broker) -> Result<(), Error> {
    let Some(store) = &broker.store else {
        return Ok(());
    };
    let result = timeout(COMMIT_TIMEOUT, store.flush()).await;
    result.or(Err(Error::CommitTimeout(COMMIT_TIMEOUT)))
}
