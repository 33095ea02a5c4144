//! Validates the constraints across keys and sections, after every value has been deserialized.

use std::net::Ipv4Addr;

use super::document::Document;
use super::{Admin, Bind, Config, Error, Listener, Problem};

impl Config {
    pub(super) fn validate(&self, document: &Document) -> Result<(), Error> {
        self.validate_auth(document)?;
        self.validate_listeners(document)?;
        if let Some(problem) = self.admin.as_ref().and_then(Admin::find_problem) {
            return Err(document.build_error(document.get(&["admin", "token"]), problem));
        }
        self.validate_bridges(document)?;
        self.validate_rules(document)
    }

    fn validate_bridges(&self, document: &Document) -> Result<(), Error> {
        for (index, bridge) in self.bridges.iter().enumerate() {
            let is_duplicate = self.bridges[..index]
                .iter()
                .any(|other| other.name == bridge.name);
            let duplicate = is_duplicate.then(|| Problem::DuplicateBridge(bridge.name.clone()));
            if let Some(problem) = bridge.find_problem().or(duplicate) {
                return Err(document.build_error(document.get_table(&["bridge"], index), problem));
            }
        }
        Ok(())
    }

    fn validate_auth(&self, document: &Document) -> Result<(), Error> {
        let loopback = Listener::plain(Bind::Tcp((Ipv4Addr::LOCALHOST, 0).into()));
        let no_client_allowed = (self.listeners.is_empty() && !self.accepts_any_client(&loopback))
            .then_some(("allow_anonymous", Problem::NoClientAllowed));
        match self.auth.find_problem().or(no_client_allowed) {
            Some((key, problem)) => {
                Err(document.build_error(document.get(&["auth", key]), problem))
            }
            None => Ok(()),
        }
    }

    fn accepts_any_client(&self, listener: &Listener) -> bool {
        self.auth.has_passwords() || self.auth.allows_anonymous(listener)
    }

    fn validate_listeners(&self, document: &Document) -> Result<(), Error> {
        for (index, listener) in self.listeners.iter().enumerate() {
            let bind = &listener.bind;
            let has_fixed_address = !matches!(bind, Bind::Tcp(address) if address.port() == 0);
            let is_duplicate = self.listeners[..index]
                .iter()
                .any(|other| other.bind == *bind);
            let problem = if let Some((key, dependency)) = listener.find_unmet_dependency() {
                Problem::MissingDependency(key, dependency)
            } else if has_fixed_address && is_duplicate {
                Problem::DuplicateListener(bind.clone())
            } else if self.accepts_any_client(listener) {
                continue;
            } else if listener
                .allow_anonymous
                .or(self.auth.allow_anonymous)
                .is_some()
            {
                Problem::NoClientAllowed
            } else {
                Problem::UnauthenticatedListener(bind.clone())
            };
            let table = document.get_table(&["listener"], index);
            return Err(
                document.build_error(table.and_then(|table| table.get_ref().get("bind")), problem)
            );
        }
        Ok(())
    }

    fn validate_rules(&self, document: &Document) -> Result<(), Error> {
        let backpressure_index = self
            .backpressure
            .rules
            .iter()
            .position(|rule| !rule.has_pattern());
        let quota_index = self
            .limits
            .rules
            .iter()
            .position(|rule| !rule.has_pattern());
        for (section, index) in [
            ("backpressure", backpressure_index),
            ("limits", quota_index),
        ] {
            if let Some(index) = index {
                let table = document.get_table(&[section, "rule"], index);
                return Err(document.build_error(table, Problem::RuleWithoutPattern));
            }
        }
        Ok(())
    }
}
