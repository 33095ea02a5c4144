//! What a bridge knows about its session at the remote, from one connection to the next.

use crate::mqtt::codec::QoS;
use crate::mqtt::topic::TopicFilter;

#[derive(Default)]
pub struct RemoteSessionState {
    /// The filters that were requested from the remote, each with its QoS once that is granted.
    pub subscriptions: Vec<(TopicFilter, Option<QoS>)>,
    /// The remote has started a new session, so its packet identifiers start again.
    pub is_session_lost: bool,
    /// The remote may have an older session, with QoS 2 exchanges that the local one lacks.
    pub may_have_orphaned_ids: bool,
    /// The local session has never connected, so the retained messages are still in its flow.
    pub is_never_connected: bool,
    /// A prefix has changed, so the remote lacks the retained messages under their new topics.
    pub is_prefix_changed: bool,
    /// How often the remote has closed the connection on the oldest message in flight.
    pub(super) failed_attempt_count: usize,
    /// The last close removed its own cause, so the next connection needs no backoff.
    pub skips_backoff: bool,
}

impl RemoteSessionState {
    /// The state of an unknown remote. Only a configured client id can have been used before.
    pub fn new(has_client_id: bool, is_never_connected: bool) -> Self {
        Self {
            may_have_orphaned_ids: has_client_id,
            is_never_connected,
            ..Self::default()
        }
    }
}
