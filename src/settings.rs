//! The configuration with the files that it names, which a reload replaces as a whole.

use std::sync::Arc;

use tracing::warn;

use crate::auth::ownership::TakeoverDecision;
use crate::auth::passwords::Passwords;
use crate::auth::{
    Acl, Identity, OwnerStatus, PasswordTable, Permissions, Quotas, SessionKind, ownership,
};
use crate::config::{Backpressure, Config, FileError, Limits, Policy, Strategy};
use crate::mqtt::codec::ClientId;

#[derive(Clone)]
pub struct Settings {
    pub config: Config,
    pub limits: Arc<Limits>,
    pub passwords: Arc<PasswordTable>,
    pub quotas: Arc<Quotas>,
    acl: Option<Arc<Acl>>,
}

impl Settings {
    /// Reads the files that `config` names.
    pub fn load(config: Config) -> Result<Self, FileError> {
        let settings = Self {
            limits: Arc::new(config.limits.clone()),
            passwords: Arc::new(PasswordTable::load(&config.auth)?),
            quotas: Arc::new(Quotas::new(&config.limits.rules)),
            acl: None,
            config,
        };
        let acl = settings.config.auth.acl_file.as_deref().map(Acl::load);
        Ok(settings.with_acl(acl.transpose()?))
    }

    /// Replaces the passwords. `is_partial` says whether their file was still growing.
    pub fn with_passwords(self, passwords: Arc<Passwords>, is_partial: bool) -> Self {
        Self {
            passwords: Arc::new(self.passwords.with_passwords(passwords, is_partial)),
            ..self
        }
    }

    pub fn acl(&self) -> Option<&Acl> {
        self.acl.as_deref()
    }

    pub fn with_acl(self, acl: Option<Acl>) -> Self {
        let auth = &self.config.auth;
        let has_users = auth.has_passwords() || ownership::has_certificate_users(&self.config);
        if !has_users && acl.as_ref().is_some_and(Acl::has_users) {
            warn!("the ACL file names users, but with no passwords every client is anonymous");
        }
        Self {
            acl: acl.map(Arc::new),
            ..self
        }
    }

    /// Shares the unchanged ACL and quotas of `previous`, so that clients need no update for them.
    pub fn keep_unchanged(&mut self, previous: &Self) {
        if self.acl == previous.acl {
            self.acl.clone_from(&previous.acl);
        }
        if self.limits.rules == previous.limits.rules {
            self.quotas = previous.quotas.clone();
        }
    }

    pub fn get_policy(
        &self,
        client: &ClientId,
        kind: SessionKind,
        identity: &Identity,
        requested_strategy: Option<Strategy>,
    ) -> Policy {
        let username = identity.username.as_deref();
        if kind == SessionKind::Bridge {
            // A bridge that is no longer configured keeps its backlog.
            let bridge = self.config.find_bridge(client.as_str());
            let lossless = || Backpressure::default().resolve_client_policy("", None);
            return bridge
                .map_or_else(lossless, |bridge| self.config.resolve_bridge_policy(bridge));
        }
        (self.config.backpressure).resolve_requested_policy(
            client.as_str(),
            username,
            requested_strategy,
        )
    }

    pub fn get_group_policy(&self, name: &ClientId) -> Policy {
        self.get_policy(name, SessionKind::SharedGroup, &Identity::default(), None)
    }

    /// Returns `None` if no ACL applies, in which case everything is allowed.
    pub fn get_permissions(
        &self,
        client: &ClientId,
        kind: SessionKind,
        identity: &Identity,
    ) -> Option<Arc<Permissions>> {
        let acl = self.acl.as_ref().filter(|_| kind == SessionKind::Client)?;
        Some(Arc::new(Permissions::new(acl, client, identity.user())))
    }

    /// Decides whether the client `claimant` may take over a session of `owner`.
    pub fn decide_takeover(&self, owner: &Identity, claimant: &Identity) -> TakeoverDecision {
        ownership::decide_takeover(&self.config, &self.passwords, owner, claimant)
    }

    pub fn get_owner_status(&self, owner: &Identity) -> OwnerStatus<'_> {
        self.passwords.get_owner_status(&self.config.auth, owner)
    }

    pub fn has_unknown_owner(&self, owner: &Identity) -> bool {
        ownership::has_unknown_owner(&self.config, owner)
    }
}
