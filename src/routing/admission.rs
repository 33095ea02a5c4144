//! The first stage of a publish: whether the publisher's permissions and the limits admit an entry.
//!
//! A denied entry is skipped. A refused entry is skipped if its acknowledgement can report the
//! refusal, and otherwise stops the batch, so that the publisher's messages stay in order.

use std::sync::Arc;

use smallvec::SmallVec;

use super::retained::WriteMode;
use crate::auth::{Denial, WriteAccess};
use crate::flow::{Pacer, SubscriberId};
use crate::mqtt::codec::PacketFormat;
use crate::mqtt::message::{Batch, Entry, MessageOrigin, QuotaError};
use crate::storage::Storage;
use crate::telemetry::stats::{Count, Stats};

/// The publisher of a batch.
pub struct Publisher<'a> {
    pub id: Option<SubscriberId>,
    pub origin: Option<&'a Arc<MessageOrigin>>,
    pub pacer: &'a mut Pacer,
    pub access: WriteAccess<'a>,
    pub on_quota_exceeded: OnQuotaExceeded,
    /// How a retained QoS 0 message is stored. One of QoS 1 or 2 is always stored at once.
    pub write_mode: WriteMode,
    /// See [`DeliveryOptions::is_transient`](crate::mqtt::message::DeliveryOptions::is_transient).
    pub is_transient: bool,
}

impl<'a> Publisher<'a> {
    /// A publisher without a session. The broker's own messages ignore the limit on the store.
    pub fn new(access: WriteAccess<'a>, pacer: &'a mut Pacer) -> Self {
        Self {
            id: None,
            origin: None,
            pacer,
            access,
            on_quota_exceeded: match access {
                WriteAccess::Broker => OnQuotaExceeded::IgnoreStoreLimit,
                WriteAccess::Client(_) => OnQuotaExceeded::StopBatch,
            },
            write_mode: WriteMode::Deferred,
            is_transient: false,
        }
    }
}

/// How to handle a message that exceeds a retained-message, memory or store limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnQuotaExceeded {
    /// The message cannot be sent again, so it is stored even if the store is full.
    IgnoreStoreLimit,
    /// Processing of the batch stops, and the publisher resends its unacknowledged messages.
    StopBatch,
    /// The acknowledgement carries a reason code if it can. Otherwise the batch stops.
    SendReasonCode,
}

/// The result of publishing a batch.
#[derive(Debug, Default)]
pub struct PublishResult {
    /// The outcome of each entry before the one that stopped the batch.
    pub outcomes: SmallVec<PublishOutcome, 16>,
    /// The first refusal among `outcomes`.
    pub refusal: Option<QuotaError>,
    /// A refusal that no acknowledgement can carry. No later entry was published.
    pub fatal_refusal: Option<QuotaError>,
    pub store_effect: StoreEffect,
    /// The index of the first denied entry, and the rule that denied it.
    pub denial: Option<(usize, Denial)>,
}

impl PublishResult {
    /// Counts the messages of `batch` as received, and by outcome.
    pub fn count_outcomes(&self, batch: &Batch<'_>, stats: &Stats) {
        let (mut message_count, mut byte_count) = (0, 0);
        let (mut unmatched_count, mut denied_count, mut refused_count) = (0, 0, 0);
        for (index, entry) in batch.entries().iter().enumerate() {
            message_count += entry.count;
            byte_count += entry.frames.len();
            match self.outcomes.get(index) {
                Some(PublishOutcome::Matched) => {}
                Some(PublishOutcome::Unmatched) => unmatched_count += entry.count,
                Some(PublishOutcome::Denied) => denied_count += entry.count,
                Some(PublishOutcome::Refused) | None => refused_count += entry.count,
            }
        }
        stats.add(Count::MessagesReceived, message_count);
        stats.add(Count::MessageBytesReceived, byte_count);
        stats.add(Count::MessagesUnmatched, unmatched_count);
        stats.add(Count::MessagesDenied, denied_count);
        stats.add(Count::MessagesRefused, refused_count);
    }
}

/// What a batch has written to the store, in ascending order of required durability.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoreEffect {
    #[default]
    Nothing,
    /// Only changes that no acknowledgement depends on.
    Deferred,
    /// Changes that must be committed before the acknowledgements are sent.
    CommitRequired,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PublishOutcome {
    Matched,
    Unmatched,
    Denied,
    Refused,
}

/// The reason for which an entry is not published.
pub enum Rejection {
    Denied(Denial),
    Refused(QuotaError),
}

/// The admission rules for one batch.
pub struct Admission<'a> {
    access: WriteAccess<'a>,
    on_quota_exceeded: OnQuotaExceeded,
    is_store_full: bool,
}

impl<'a> Admission<'a> {
    pub fn new(publisher: &Publisher<'a>, storage: Option<&dyn Storage>) -> Self {
        let on_quota_exceeded = publisher.on_quota_exceeded;
        Self {
            access: publisher.access,
            on_quota_exceeded,
            is_store_full: on_quota_exceeded != OnQuotaExceeded::IgnoreStoreLimit
                && storage.is_some_and(Storage::is_full),
        }
    }

    /// Whether entries that would grow the store must be refused.
    pub fn is_store_full(&self) -> bool {
        self.is_store_full
    }

    /// Checks `entry` against the permissions and the store limit. The limits on retained messages
    /// are checked when the message is retained, because they depend on the value that it replaces.
    pub fn check_entry(
        &self,
        entry: &Entry<'_>,
        has_durable_subscriber: impl FnOnce() -> bool,
    ) -> Result<(), Rejection> {
        self.access
            .check_write(entry.topic)
            .map_err(Rejection::Denied)?;
        if self.is_store_full && has_durable_subscriber() {
            return Err(Rejection::Refused(QuotaError::Store));
        }
        Ok(())
    }

    /// Whether the acknowledgement of `entry` can carry the reason code of a refusal.
    pub fn can_report_refusal(&self, entry: &Entry<'_>) -> bool {
        self.on_quota_exceeded == OnQuotaExceeded::SendReasonCode
            && entry.layout.format == PacketFormat::V5
            && entry.layout.qos.is_acknowledged()
    }
}
