//! The request and response bodies that the API shares with `weirmq ctl`. The others are the
//! reports in [`crate::admin::service`].

use std::time::Instant;

use base64::prelude::BASE64_STANDARD;
use base64::{DecodeError, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::mqtt::message::MessageChunk;

/// The maximum number of items in one page.
pub const MAX_LIMIT: usize = 1000;

/// The `limit` that asks for a whole list of clients or subscriptions.
pub const ALL: &str = "all";

/// The response header with the approximate size of a backup, in bytes.
pub const SIZE_HINT_HEADER: &str = "weirmq-size-hint";

/// Bytes in JSON: as text if they are UTF-8, and otherwise as base64. Exactly one is present.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Payload {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub payload_base64: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("give either `payload` or `payload_base64`")]
    NotExactlyOne,
    #[error("`payload_base64` is not base64: {0}")]
    Base64(#[from] DecodeError),
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
    /// The size of the whole payload, before truncation.
    pub size: usize,
    pub age_seconds: f64,
    #[serde(flatten)]
    pub content: Payload,
    pub truncated: bool,
}

/// One level in the tree of retained topics.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Branch {
    pub topic: String,
    pub has_children: bool,
    #[schema(required)]
    pub message: Option<Message>,
}

/// One line of the `/watch` stream.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Event {
    Message(Message),
    /// The total number of messages dropped for this watch.
    Dropped {
        dropped: u64,
    },
    /// The first line, which is sent once the subscription is active.
    Watching {
        watching: String,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Publication)]
pub struct PublishRequest {
    pub topic: String,
    #[serde(flatten)]
    pub content: Payload,
    #[serde(default)]
    pub qos: u8,
    #[serde(default)]
    pub retain: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PublishResponse {
    /// Whether a subscription matched.
    pub matched: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Deleted)]
pub struct DeleteResponse {
    /// The number of deleted messages.
    pub deleted: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReloadResponse {
    /// The changed keys that were not applied.
    pub needs_restart: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EmptyResponse {}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorResponse {
    pub error: String,
}

impl Payload {
    /// Encodes the first `max_bytes` of `bytes`. Text is truncated at a character boundary.
    pub fn new(bytes: &[u8], max_bytes: usize) -> Self {
        let head = &bytes[..bytes.len().min(max_bytes)];
        let text = match str::from_utf8(head) {
            Err(error) if error.error_len().is_none() && head.len() < bytes.len() => {
                str::from_utf8(&head[..error.valid_up_to()])
            }
            text => text,
        };
        match text {
            Ok(text) => Self {
                payload: Some(text.into()),
                payload_base64: None,
            },
            Err(_) => Self::encode_base64(head),
        }
    }

    /// Encodes `bytes` as base64, so that the length does not depend on their content.
    pub fn encode_base64(bytes: &[u8]) -> Self {
        Self {
            payload: None,
            payload_base64: Some(BASE64_STANDARD.encode(bytes)),
        }
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, PayloadError> {
        match (self.payload, self.payload_base64) {
            (Some(text), None) => Ok(text.into()),
            (None, Some(encoded)) => Ok(BASE64_STANDARD.decode(encoded)?),
            _ => Err(PayloadError::NotExactlyOne),
        }
    }
}

impl Message {
    /// The first message of `chunk`.
    pub(super) fn new(chunk: &MessageChunk, max_payload: usize, now: Instant) -> Self {
        let publish = chunk.first();
        Self {
            topic: String::from_utf8_lossy(publish.topic).into(),
            qos: publish.layout.qos as u8,
            retain: publish.layout.retain,
            size: publish.payload.len(),
            age_seconds: (now - chunk.received()).as_secs_f64(),
            content: Payload::new(publish.payload, max_payload),
            truncated: publish.payload.len() > max_payload,
        }
    }
}
