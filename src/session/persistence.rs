//! What a durable session writes to the store, apart from its flow's messages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::timeout_at;

use crate::clock;
use crate::flow::SessionHandle;
use crate::mqtt::codec::{RetainHandling, SubscriptionOptions};
use crate::mqtt::topic::TopicFilter;
use crate::storage::{Change, CommitSeq, InflightState, Key, SessionRecord, Storage};

const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the store did not return the session's messages in flight within {READ_TIMEOUT:?}")]
pub struct UnreadableInflight;

pub struct Persistence {
    storage: Arc<dyn Storage>,
    key: Key,
    /// The last saved record, without the suspension, which the flow adds.
    record: Option<SessionRecord>,
    /// The commit that covers all output of the session, or `None` if its record has changed since.
    required_commit: Option<CommitSeq>,
    /// The unanswered read of the messages in flight, and its deadline.
    inflight_read: Option<(oneshot::Receiver<InflightState>, Instant)>,
}

impl Persistence {
    /// `record` is that of a session that was read from the store.
    pub fn new(storage: Arc<dyn Storage>, key: Key, record: Option<SessionRecord>) -> Box<Self> {
        Box::new(Self {
            storage,
            key,
            required_commit: record.as_ref().map(|_| CommitSeq::OPENED),
            record,
            inflight_read: None,
        })
    }

    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn set_required_commit(&mut self, commit_seq: CommitSeq) {
        self.required_commit = Some(commit_seq);
    }

    pub fn is_committed(&self) -> bool {
        (self.required_commit).is_some_and(|commit_seq| self.storage.is_committed(commit_seq))
    }

    /// Saves `record` unless it is unchanged.
    pub fn save_record(&mut self, record: SessionRecord, handle: &SessionHandle) {
        if self.record.as_ref() != Some(&record) {
            (self.record, self.required_commit) = (Some(record.clone()), None);
            handle.save_session_record(record);
        }
    }

    /// Applies `update` to the saved record, if there is one.
    pub fn update_record(
        &mut self,
        handle: &SessionHandle,
        update: impl FnOnce(&mut SessionRecord),
    ) {
        if let Some(mut record) = self.record.clone() {
            update(&mut record);
            self.save_record(record, handle);
        }
    }

    /// Saves the record again with the flow's current suspension, and requests a commit.
    pub fn save_suspension(&mut self, handle: &SessionHandle) {
        if let Some(record) = self.record.take() {
            self.save_record(record, handle);
            self.storage.request_commit();
        }
    }

    /// Saves a subscription, or with `None` its removal. The stored Retain Handling says whether a
    /// restart must replay retained messages.
    pub fn save_subscription(
        &self,
        filter: &TopicFilter,
        options: Option<&SubscriptionOptions>,
        is_replaying: bool,
    ) {
        let retain_handling = match is_replaying {
            true => RetainHandling::Always,
            false => RetainHandling::Never,
        };
        let options = options.map(|&options| SubscriptionOptions {
            retain_handling,
            ..options
        });
        (self.storage).submit_batch(Change::Subscription(self.key, filter.clone(), options).into());
    }

    /// Reads the messages in flight. This is cancel-safe.
    ///
    /// The store retries a failed read until it succeeds. Later calls share that read and its
    /// deadline, so repeated attempts neither accumulate reads nor keep the session locked.
    pub async fn load_inflight(&mut self) -> Result<InflightState, UnreadableInflight> {
        let (receiver, deadline) = self.inflight_read.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            (self.storage).load_inflight(self.key, Box::new(|state| drop(sender.send(state))));
            (receiver, clock::now() + READ_TIMEOUT)
        });
        let result = timeout_at((*deadline).into(), receiver).await;
        let result = result.or(Err(UnreadableInflight))?;
        self.inflight_read = None;
        result.or(Err(UnreadableInflight))
    }
}
