//! The Will Message, which is published when a connection ends without DISCONNECT.
//!
//! With a store, a will is kept there from CONNECT until it is published or
//! withdrawn, so that a crash of the broker publishes it at the next start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use crate::auth::{Denial, Identity, Permissions, WriteAccess};
use crate::flow::{Pacer, SubscriberId};
use crate::memory::{Block, Budget};
use crate::mqtt::codec::{self, ClientId};
use crate::mqtt::message::{Batch, MessageChunk, MessageOrigin, QuotaError};
use crate::routing::retained::WriteMode;
use crate::routing::{OnQuotaExceeded, Publisher, Router};
use crate::storage::{Change, Key, Storage, WillRecord};
use crate::telemetry::stats::{Count, Stats};

pub struct Will {
    record: WillRecord,
    stored: Option<(Arc<dyn Storage>, Key)>,
    /// Whether it was counted as denied at CONNECT.
    was_denied: bool,
}

impl Will {
    pub fn new(
        will: codec::Will,
        client: &ClientId,
        identity: &Identity,
        state_memory: &Budget,
        now: Instant,
    ) -> Result<Box<Self>, QuotaError> {
        QuotaError::check_memory(state_memory, will.frame.len())?;
        let record = WillRecord {
            client: client.clone(),
            identity: identity.clone(),
            message: MessageChunk::new(Block::new(will.frame, state_memory), 1, will.layout, now),
            delay: will.delay,
        };
        Ok(Box::new(Self {
            record,
            stored: None,
            was_denied: false,
        }))
    }

    pub fn restore(record: WillRecord, storage: Arc<dyn Storage>, key: Key) -> Box<Self> {
        Box::new(Self {
            record,
            stored: Some((storage, key)),
            was_denied: false,
        })
    }

    pub fn delay(&self) -> Duration {
        Duration::from_secs(self.record.delay.into())
    }

    pub fn owner(&self) -> (&ClientId, &Identity) {
        (&self.record.client, &self.record.identity)
    }

    /// Publishes the will under its owner's current `permissions`. `session_id` identifies the owner's
    /// session, if that still exists.
    pub fn publish(
        &self,
        session_id: Option<SubscriberId>,
        permissions: Option<&Permissions>,
        router: &Router,
        now: Instant,
    ) {
        let _transaction = self
            .stored
            .as_ref()
            .map(|(storage, _)| storage.begin_transaction());
        let (client_id, identity) = self.owner();
        let origin = MessageOrigin::new(
            client_id,
            identity.user(),
            self.record.message.frames().budget(),
        );
        let publish = |batch: &Batch<'_>| {
            let pacer = &mut Pacer::new_non_blocking(now);
            let publisher = Publisher {
                id: session_id,
                origin: origin.as_ref(),
                on_quota_exceeded: OnQuotaExceeded::IgnoreStoreLimit,
                // The will must be retained in the same commit that deletes it from the store.
                write_mode: WriteMode::Immediate,
                ..Publisher::new(WriteAccess::Client(permissions), pacer)
            };
            let result = router.publish(batch, publisher, now);
            if let Some((_, rule)) = result.denial {
                self.report_denial(rule, router.stats());
            }
            result.fatal_refusal.or(result.refusal)
        };
        let mut batch = self.record.message.batch();
        if let Some(reason) = publish(&batch) {
            // No client can resend the will, so it is published without RETAIN.
            warn!(client = self.record.client.for_log(), %reason, "will published but not retained");
            router.stats().add(Count::MessagesRefused, 1);
            batch.clear_retain();
            publish(&batch);
        }
        self.withdraw();
    }

    fn report_denial(&self, rule: Denial, stats: &Stats) {
        stats.add(Count::MessagesDenied, usize::from(!self.was_denied));
        let (client, identity) = self.owner();
        let (client, topic) = (client.for_log(), self.record.message.topic().for_log());
        warn!(client, user = identity.for_log(), topic, %rule, "will denied");
    }

    /// Logs and counts a will that `permissions` deny. It is kept, since they may change before it
    /// is due.
    pub(super) fn check_access(&mut self, permissions: Option<&Permissions>, stats: &Stats) {
        if let Err(rule) = WriteAccess::Client(permissions).check_write(self.record.message.topic())
        {
            self.report_denial(rule, stats);
            self.was_denied = true;
        }
    }

    /// Saves the will under the key of its session, or under a new key if that is not durable.
    pub(super) fn save(&mut self, storage: &Arc<dyn Storage>, session_key: Option<Key>) {
        let key = session_key.unwrap_or_else(|| storage.allocate_key());
        storage.submit_batch(Change::Will(key, Some(self.record.clone())).into());
        // CONNACK does not wait for this, and concurrent connections share the commit.
        storage.request_commit();
        self.stored = Some((storage.clone(), key));
    }

    pub(super) fn withdraw(&self) {
        if let Some((storage, key)) = &self.stored {
            storage.submit_batch(Change::Will(*key, None).into());
            storage.request_commit();
        }
    }
}
