//! How an authenticated client resumes a session or starts a new one (section 3.1.4).

use std::time::Instant;

use super::request::AuthenticatedConnect;
use crate::auth::SessionKind;
use crate::auth::ownership::TakeoverDecision;
use crate::flow::SessionHandle;
use crate::mqtt::codec::ClientId;
use crate::session::{
    ConnectOptions, Session, SessionClaim, SessionFull, SessionManager, SessionStart,
};

impl SessionClaim for AuthenticatedConnect {
    fn client_id(&self) -> ClientId {
        self.client().clone()
    }

    fn may_take_over(&self, session: &SessionHandle) -> bool {
        self.decide_takeover(session) != TakeoverDecision::Reject
    }

    fn is_clean_start(&self) -> bool {
        !self.requests_resume()
    }

    fn try_resume(&self, session: &mut Session, manager: &SessionManager, now: Instant) -> bool {
        manager.apply_settings(session, now); // A reload may not have reached the session yet.
        let is_resumed = session.run_timers(manager.router(), now)
            && self.requests_resume()
            && self.decide_takeover(session.handle()) == TakeoverDecision::Resume
            && session.authorize_resume(self.verified_previous_hash.as_deref(), now)
            && session
                .handle()
                .attach(self.policy, self.expiry().is_persistent(), now);
        if is_resumed {
            session.restart_replays(manager.router(), now);
        }
        is_resumed
    }

    fn create_session(
        &self,
        manager: &SessionManager,
        now: Instant,
    ) -> Result<Box<Session>, SessionFull> {
        let is_persistent = self.expiry().is_persistent();
        manager.check_capacity(self.client(), is_persistent)?;
        Ok(manager.create_session(
            self.client_id(),
            SessionKind::Client,
            self.policy,
            is_persistent,
            now,
        ))
    }

    fn initialize(
        &mut self,
        session: &mut Session,
        _: SessionStart,
        manager: &SessionManager,
        _: Instant,
    ) {
        let options = ConnectOptions {
            identity: self.identity().clone(),
            expiry: self.expiry(),
            requested_strategy: self.request.requested_strategy,
            encoder_config: Some(self.request.encoder_config),
            will: self.will.take(),
        };
        session.connect(options, manager.storage());
    }
}
