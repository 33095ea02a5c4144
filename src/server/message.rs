//! The application message that in-process publishers and subscribers exchange.

use std::sync::Arc;

use bytes::Bytes;

use crate::mqtt::codec;
use crate::mqtt::message::MessageChunk;

/// The MQTT Quality of Service level of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QoS {
    /// QoS 0: not queued for offline sessions, and never waits for the disk.
    AtMostOnce,
    /// QoS 1: acknowledged, and possibly delivered more than once.
    AtLeastOnce,
    /// QoS 2: acknowledged, and delivered once.
    ExactlyOnce,
}

impl QoS {
    pub(super) fn to_codec(self) -> codec::QoS {
        match self {
            Self::AtMostOnce => codec::QoS::AtMostOnce,
            Self::AtLeastOnce => codec::QoS::AtLeastOnce,
            Self::ExactlyOnce => codec::QoS::ExactlyOnce,
        }
    }
}

/// An MQTT application message, without MQTT 5 properties.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The topic name.
    pub topic: String,
    /// The payload.
    pub payload: Bytes,
    /// The QoS with which the message is published.
    pub qos: QoS,
    /// When publishing, whether the message becomes its topic's retained message. When receiving,
    /// whether it was retained before the subscription was created.
    pub retain: bool,
    /// When receiving, the client or bridge that published the message. It is `None` for a retained
    /// message that is replayed, for one from this process or the admin API, and if the client id
    /// and the user name together exceed 512 bytes. Publishing ignores it.
    pub sender: Option<Arc<Sender>>,
}

/// The client that published a [`Message`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sender {
    /// The client id, which is `$bridge/NAME` for a message that a bridge has imported.
    pub client_id: String,
    /// The authenticated user name, or `None` for an anonymous client.
    pub username: Option<String>,
}

impl Message {
    /// Creates a QoS 1 message that is not retained.
    pub fn new(topic: impl Into<String>, payload: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.into(),
            payload: payload.into(),
            qos: QoS::AtLeastOnce,
            retain: false,
            sender: None,
        }
    }

    /// Sets [`qos`](Self::qos).
    #[must_use]
    pub fn with_qos(self, qos: QoS) -> Self {
        Self { qos, ..self }
    }

    /// Sets [`retain`](Self::retain).
    #[must_use]
    pub fn with_retain(self, retain: bool) -> Self {
        Self { retain, ..self }
    }

    /// Copies the messages, so that the application does not keep a counted buffer alive.
    pub(super) fn copy_from_chunk(chunk: &MessageChunk) -> impl Iterator<Item = Self> {
        let sender = chunk.origin().map(|origin| {
            Arc::new(Sender {
                client_id: origin.client_id.as_str().into(),
                username: origin.username.as_deref().map(Into::into),
            })
        });
        chunk.iter_messages().map(move |publish| Self {
            topic: String::from_utf8_lossy(publish.topic).into(),
            payload: Bytes::copy_from_slice(publish.payload),
            qos: match chunk.qos() {
                codec::QoS::AtMostOnce => QoS::AtMostOnce,
                codec::QoS::AtLeastOnce => QoS::AtLeastOnce,
                codec::QoS::ExactlyOnce => QoS::ExactlyOnce,
            },
            retain: chunk.options().retain,
            sender: sender.clone(),
        })
    }
}
