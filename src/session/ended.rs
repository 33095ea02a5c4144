//! The most recent sessions that ended abnormally: with dropped messages, or for an unusual reason.
//!
//! A clean session ends with its connection, which is just when an operator asks about it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::auth::Identity;
use crate::flow::{ClientInfo, Flow, SessionHandle};

const MAX_SESSIONS: usize = 1000;

/// The limit on a client id plus its user name. A session with longer names is only logged.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Default)]
pub struct EndedSessionHistory(Mutex<VecDeque<Arc<SessionHandle>>>);

impl EndedSessionHistory {
    pub fn record_if_abnormal(&self, handle: Arc<SessionHandle>) {
        let is_notable = |flow: &Flow, info: &ClientInfo, identity: &Identity| {
            let user = identity.username.as_deref().unwrap_or_default();
            let is_unusual = info
                .last_disconnect
                .as_ref()
                .is_some_and(|last| !last.is_routine);
            (is_unusual || flow.stats().total_dropped() > 0)
                && handle.client_id().as_str().len() + user.len() <= MAX_NAME_BYTES
        };
        if handle.inspect(is_notable) {
            handle.replace_permissions(None, false); // The permissions would keep a whole ACL in memory.
            let mut sessions = self.0.lock();
            sessions.retain(|other| other.client_id() != handle.client_id());
            sessions.truncate(MAX_SESSIONS - 1);
            sessions.push_front(handle);
        }
    }

    pub fn list_handles(&self) -> Vec<Arc<SessionHandle>> {
        self.0.lock().iter().cloned().collect()
    }
}
