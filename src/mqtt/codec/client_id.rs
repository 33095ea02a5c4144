//! The Client Identifier, which is the key of a session.

use std::sync::Arc;

use crate::mqtt::topic;

/// A Client Identifier: a UTF-8 string of up to 64 KiB.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ClientId(Arc<str>);

impl ClientId {
    /// Generates an identifier for a client that sent an empty one [MQTT-3.1.3-6]. It is random, so
    /// that no other client can guess it.
    pub fn generate() -> Self {
        Self(format!("auto-{:032x}", rand::random::<u128>()).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The identifier, truncated for logging.
    pub fn for_log(&self) -> &str {
        topic::truncate_for_log(&self.0)
    }
}

impl From<&str> for ClientId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}
