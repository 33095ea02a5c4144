//! The broker's configuration: a TOML file, overridden by environment variables and then by flags.
//!
//! Every key is optional, and a loaded [`Config`] is valid: each value is range-checked during
//! deserialization, and constraints across keys are checked last. The only other module of the
//! crate that this one imports is `mqtt::topic`.
//!
//! To add a section, derive `Deserialize` for a struct and add it as a field of [`Config`]. It then
//! has environment overrides and errors with line numbers. A test requires its keys in
//! `config/weirmq.toml` and `docs/configuration.md`.

mod admin;
mod auth;
mod backpressure;
mod bridge;
mod bridge_topic;
mod cgroup;
mod document;
mod error;
mod file;
mod limits;
mod listener;
mod load;
mod machine;
mod overrides;
mod pattern;
mod process;
mod quota;
mod reload;
mod rule;
mod secret;
mod storage;
mod strategy;
mod unknown_key;
mod validate;
mod value;

#[cfg(test)]
mod sample_tests;

use serde::Deserialize;

pub use admin::Admin;
pub use auth::Auth;
pub use backpressure::{Backpressure, Policy};
pub use bridge::{Address, Bridge, BridgeMqttVersion, BridgeTls};
pub use bridge_topic::BridgeTopic;
pub use error::{Error, Origin, Problem};
pub use file::{FileError, Snapshots, iter_significant_lines, read_text, trim_line};
pub use limits::Limits;
pub use listener::{Bind, Listener, Protocol, Tls};
pub use load::Source;
pub use overrides::Overrides;
pub use process::{Log, LogFormat, Runtime};
pub use quota::{Quota, Scope};
pub use secret::Secret;
pub use storage::Storage;
pub use strategy::Strategy;
pub use value::InvalidValue;

/// The complete configuration of a broker.
///
/// Parse it from TOML with [`str::parse`], or load it with [`Source::load`]. Both validate it.
/// Assigning to a field bypasses that validation.
///
/// ```
/// let config: weirmq::config::Config = "limits.max_inflight = 64".parse()?;
/// assert_eq!(config.limits.max_inflight, 64);
/// # Ok::<(), weirmq::config::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// `[runtime]`: the worker threads.
    pub runtime: Runtime,
    /// `[[listener]]`: the MQTT listeners. If empty, the daemon listens on loopback port 1883.
    #[serde(rename = "listener", deserialize_with = "value::deserialize_tables")]
    pub listeners: Vec<Listener>,
    /// `[auth]`: authentication and authorization.
    pub auth: Auth,
    /// `[backpressure]`: the strategy and capacity of each client's flow.
    pub backpressure: Backpressure,
    /// `[limits]`: resource limits and quotas.
    pub limits: Limits,
    /// `[storage]`: persistence.
    pub storage: Storage,
    /// `[admin]`: the HTTP listener for health checks, metrics, the API and the dashboard, if
    /// enabled.
    pub admin: Option<Admin>,
    /// `[[bridge]]`: outbound connections to other brokers.
    #[serde(rename = "bridge", deserialize_with = "value::deserialize_tables")]
    pub bridges: Vec<Bridge>,
    /// `[log]`: the log level and format.
    pub log: Log,
}

impl Config {
    /// Finds the bridge whose local session has the client id `session_id`.
    pub fn find_bridge(&self, session_id: &str) -> Option<&Bridge> {
        let name = Bridge::parse_session_id(session_id)?;
        self.bridges.iter().find(|bridge| bridge.name == name)
    }

    /// Returns the policy of the outbound flow of `bridge`.
    pub fn resolve_bridge_policy(&self, bridge: &Bridge) -> Policy {
        let policy = self
            .backpressure
            .resolve_policy(&bridge.to_backpressure_rule());
        let is_reliable = |topic: &BridgeTopic| topic.outbound.is_some() && topic.qos > 0;
        Policy {
            // Without storage, `buffer` and `error` would discard the whole backlog on overflow.
            strategy: match self.storage.enabled || policy.strategy.is_lossy() {
                true => policy.strategy,
                false => Strategy::Drop,
            },
            upgrades_retained: bridge.topics.iter().any(is_reliable),
            ..policy
        }
    }
}
