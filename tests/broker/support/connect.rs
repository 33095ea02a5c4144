//! A builder for CONNECT packets.

use super::wire::{encode_field, encode_frame};
use super::{Message, Property, Version};

/// The bit that Mosquitto's bridge sets in the protocol level.
const BRIDGE: u8 = 0x80;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Connect {
    pub(super) version: Version,
    level: u8,
    client_id: String,
    clean_session: bool,
    keep_alive: u16,
    will: Option<Message>,
    username: Option<String>,
    password: Option<Vec<u8>>,
    /// Only MQTT 5 writes these.
    properties: Vec<Property>,
}

impl Connect {
    /// MQTT 3.1.1 with a clean session, and no keep-alive to expire on a busy machine.
    pub fn clean(client_id: &str) -> Self {
        Self {
            version: Version::V3_1_1,
            level: Version::V3_1_1 as u8,
            client_id: client_id.into(),
            clean_session: true,
            keep_alive: 0,
            will: None,
            username: None,
            password: None,
            properties: Vec::new(),
        }
    }

    /// A session that is resumed and never expires, in any version.
    pub fn persistent(client_id: &str) -> Self {
        Self::clean(client_id).session_expiry(u32::MAX)
    }

    /// MQTT 5 with Clean Start, and no properties.
    pub fn v5(client_id: &str) -> Self {
        Self::clean(client_id).version(Version::V5)
    }

    pub fn version(mut self, version: Version) -> Self {
        self.version = version;
        self.level(version as u8)
    }

    pub fn bridge(mut self) -> Self {
        self.level |= BRIDGE;
        self
    }

    /// Resumes a session if there is one, with a Session Expiry Interval of `seconds`.
    pub fn session_expiry(mut self, seconds: u32) -> Self {
        self.clean_session = false;
        self.with(Property::SessionExpiry(seconds))
    }

    pub fn with(mut self, property: Property) -> Self {
        self.properties.push(property);
        self
    }

    pub fn level(self, level: u8) -> Self {
        Self { level, ..self }
    }

    pub fn keep_alive(mut self, seconds: u16) -> Self {
        self.keep_alive = seconds;
        self
    }

    pub fn will(mut self, will: &Message) -> Self {
        self.will = Some(will.clone());
        self
    }

    pub fn username(mut self, username: &str) -> Self {
        self.username = Some(username.into());
        self
    }

    pub fn password(mut self, password: &[u8]) -> Self {
        self.password = Some(password.into());
        self
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut flags = u8::from(self.clean_session) << 1;
        let mut payload = self.version.properties(&self.properties);
        payload.extend(encode_field(&self.client_id));
        if let Some(will) = &self.will {
            flags |= 0x04 | will.qos << 3 | u8::from(will.retain) << 5;
            payload.extend(self.version.properties(&will.properties));
            payload.extend(encode_field(&will.topic));
            payload.extend(encode_field(&will.payload));
        }
        if let Some(username) = &self.username {
            flags |= 0x80;
            payload.extend(encode_field(username));
        }
        if let Some(password) = &self.password {
            flags |= 0x40;
            payload.extend(encode_field(password));
        }
        let (name, keep_alive) = (
            encode_field(self.version.protocol_name()),
            self.keep_alive.to_be_bytes(),
        );
        encode_frame(0x10, &[&name, &[self.level, flags], &keep_alive, &payload])
    }
}
