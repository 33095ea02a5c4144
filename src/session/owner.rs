//! Binds a session to its user's password, and suspends it when that user is removed.
//!
//! A suspended session stops queueing at once, and ends after [`GRACE_PERIOD`]. Until then it can
//! be resumed if it has skipped no message, but only with the password that its user had. A later
//! owner of the same name therefore never gets its backlog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::persistence::Persistence;
use crate::auth::OwnerStatus;
use crate::auth::passwords::PasswordHash;
use crate::flow::SessionHandle;
use crate::storage::Suspension;

pub const GRACE_PERIOD: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct OwnerPassword {
    /// The user's hash when it was last looked up.
    hash: Option<Arc<PasswordHash>>,
    /// Identifies that hash, also after a restart.
    fingerprint: Option<u64>,
}

impl OwnerPassword {
    pub fn restore(fingerprint: Option<u64>) -> Self {
        Self {
            hash: None,
            fingerprint,
        }
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.fingerprint
    }

    /// Suspends a persistent session if its user has been removed, and resumes queueing if the
    /// user's line is back unchanged.
    pub fn apply_status(
        &mut self,
        status: OwnerStatus<'_>,
        is_persistent: bool,
        handle: &SessionHandle,
        mut persistence: Option<&mut Persistence>,
        now: Instant,
    ) {
        match (status, handle.suspension().is_some()) {
            (OwnerStatus::Present(hash), is_suspended) => {
                let is_active = !is_suspended
                    || (hash.compute_stored_fingerprint() == self.fingerprint
                        && end_suspension(handle, persistence.as_deref_mut(), now));
                if is_active && self.hash.as_ref() != Some(hash) {
                    (self.hash, self.fingerprint) =
                        (Some(hash.clone()), hash.compute_stored_fingerprint());
                    if let Some(persistence) = persistence {
                        persistence.update_record(handle, |record| {
                            record.password_fingerprint = self.fingerprint
                        });
                    }
                }
            }
            (OwnerStatus::Removed, false) if is_persistent => {
                self.suspend(handle, persistence, now)
            }
            (OwnerStatus::Unchecked, true) => _ = end_suspension(handle, persistence, now),
            _ => {}
        }
    }

    fn suspend(
        &mut self,
        handle: &SessionHandle,
        persistence: Option<&mut Persistence>,
        now: Instant,
    ) {
        // A skip must not be acknowledged before the record that says so exists.
        let storage = persistence
            .as_ref()
            .map(|persistence| persistence.storage().clone());
        let _transaction = storage.as_ref().map(|storage| storage.begin_transaction());
        let suspension = Suspension {
            since: now,
            password_hash: self.hash.take().and_then(|hash| hash.to_text()),
            has_skipped: false,
        };
        handle.suspend(suspension, now);
        if let Some(persistence) = persistence {
            persistence.save_suspension(handle);
        }
        warn!(
            client = handle.client_id().for_log(),
            user = handle.identity().for_log(),
            waiting = handle.queued_messages(),
            grace_period_seconds = GRACE_PERIOD.as_secs(),
            "session suspended"
        );
    }
}

/// Returns whether a client may resume the session, and if so ends any suspension.
/// `verified_hash` is an earlier hash of its user that its password matches.
pub fn authorize_resume(
    verified_hash: Option<&str>,
    handle: &SessionHandle,
    persistence: Option<&mut Persistence>,
    now: Instant,
) -> bool {
    handle.suspension().is_none_or(|suspension| {
        let is_same_user =
            verified_hash.is_some() && suspension.password_hash.as_deref() == verified_hash;
        is_same_user && end_suspension(handle, persistence, now)
    })
}

/// Resumes queueing, unless a message was skipped. Returns whether it has.
fn end_suspension(
    handle: &SessionHandle,
    persistence: Option<&mut Persistence>,
    now: Instant,
) -> bool {
    if !handle.end_suspension(now) {
        return false;
    }
    if let Some(persistence) = persistence {
        persistence.save_suspension(handle);
    }
    info!(
        client = handle.client_id().for_log(),
        "session no longer suspended"
    );
    true
}
