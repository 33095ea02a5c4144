//! New subscriptions to `$SYS`, which wait for the current values.

use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::flow::{SessionHandle, SubscriberId};
use crate::mqtt::codec::SubscriptionOptions;
use crate::mqtt::topic::TopicFilter;

/// The limit on one client's pending filters. Further ones receive the next periodic values.
const MAX_FILTERS_PER_CLIENT: usize = 1024;

type Subscriptions = AHashMap<
    SubscriberId,
    (
        Arc<SessionHandle>,
        AHashMap<TopicFilter, SubscriptionOptions>,
    ),
>;

#[derive(Default)]
pub struct PendingSysSubscriptions {
    pending: Mutex<Subscriptions>,
    added: Notify,
}

impl PendingSysSubscriptions {
    /// Queues a subscription if its filter is under `$SYS`.
    pub fn queue_subscription(
        &self,
        handle: &Arc<SessionHandle>,
        filter: &TopicFilter,
        options: SubscriptionOptions,
    ) {
        if filter.as_bytes().starts_with(b"$SYS/") {
            let mut pending = self.pending.lock();
            let (_, filters) = pending
                .entry(handle.id())
                .or_insert_with(|| (handle.clone(), AHashMap::new()));
            if filters.len() < MAX_FILTERS_PER_CLIENT {
                filters.insert(filter.clone(), options);
            }
            self.added.notify_one();
        }
    }

    /// Waits until a subscription is pending, and takes all of them. This is cancel safe.
    pub async fn take(&self) -> Subscriptions {
        self.added.notified().await;
        std::mem::take(&mut self.pending.lock())
    }
}
