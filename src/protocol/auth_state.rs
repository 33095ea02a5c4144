//! A connection's login and quota, which a reload can change while the connection is open.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use crate::auth::{Login, LoginStatus, PasswordTable, QuotaPermit, Quotas, Rejection};
use crate::broker::Broker;
use crate::flow::{Pacer, SessionHandle};
use crate::mqtt::codec::ClientId;
use crate::settings::Settings;

pub struct AuthState {
    pub login: Arc<Login>,
    /// The version against which `login` was last checked.
    passwords: Arc<PasswordTable>,
    quotas: Arc<Quotas>,
    quota_permit: Option<Box<QuotaPermit>>,
}

impl AuthState {
    /// `login` must be valid under `settings`.
    pub fn new(login: Arc<Login>, client: &ClientId, settings: &Settings, now: Instant) -> Self {
        let acquire_permit =
            || (settings.quotas).acquire_permit(client, login.identity.username.as_deref(), now);
        let quota_permit = login.is_incoming().then(acquire_permit).flatten();
        Self {
            login,
            passwords: settings.passwords.clone(),
            quotas: settings.quotas.clone(),
            quota_permit,
        }
    }

    /// The `max_connections` of its `[[limits.rule]]`, if this connection exceeds that.
    pub fn get_exceeded_limit(&self) -> Option<usize> {
        self.quota_permit.as_ref()?.exceeded_limit()
    }

    pub fn has_quota(&self) -> bool {
        self.quota_permit.is_some()
    }

    /// Whether the rate limit delays the next message. If so, `pacer` holds the deadline.
    #[inline]
    pub fn must_wait(&mut self, pacer: &mut Pacer, now: Instant) -> bool {
        while let Some(permit) = &mut self.quota_permit
            && let Some(deadline) = permit.acquire_token(now)
        {
            if pacer.pause_until(deadline, now) {
                return true;
            }
        }
        false
    }

    /// Checks the login against the current settings, and joins the current quota.
    pub fn apply_settings(
        &mut self,
        broker: &Broker,
        handle: &Arc<SessionHandle>,
        now: Instant,
    ) -> Result<(), Rejection> {
        let settings = broker.settings();
        let previous = mem::replace(&mut self.passwords, settings.passwords.clone());
        let status = (self.passwords).check_login(&settings.config.auth, &self.login, &previous)?;
        if status == LoginStatus::NeedsReauthentication {
            broker.queue_reauthentication(self.login.clone(), handle.clone());
        }
        if !Arc::ptr_eq(&self.quotas, &settings.quotas) {
            *self = Self::new(self.login.clone(), handle.client_id(), &settings, now);
        }
        Ok(())
    }
}
