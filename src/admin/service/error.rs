//! The errors of admin operations. Their texts are the `error` field of an API response.

use std::time::Duration;

use crate::mqtt::message::QuotaError;
use crate::mqtt::topic::TopicError;
use crate::session::UnreadableInflight;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no session with that client id")]
    NoSuchClient,
    #[error("that client is not connected")]
    NotConnected,
    #[error("a shared group ends with its last member; only its backlog can be deleted")]
    IsGroup,
    #[error(
        "a bridge needs its session; delete its backlog, or first remove the bridge from the \
         configuration"
    )]
    IsBridge,
    #[error("invalid topic or filter: {0}")]
    Topic(#[from] TopicError),
    #[error("a shared subscription filter is not supported here; remove its $share/GROUP/ prefix")]
    SharedFilter,
    #[error("the QoS must be 0, 1 or 2, but is {0}")]
    InvalidQoS(u8),
    #[error("the message is too large: packet_bytes={size} limits.max_packet_size={limit}")]
    PacketTooLarge { size: usize, limit: usize },
    #[error("the topic is too long: topic_bytes={0}, and MQTT allows 65535")]
    TopicTooLong(usize),
    #[error("only the broker publishes to $SYS/broker")]
    ReservedTopic,
    #[error("the message cannot be stored: {0}")]
    QuotaExceeded(#[from] QuotaError),
    #[error(
        "the change was applied in memory, but the storage commit did not complete within {} s",
        .0.as_secs()
    )]
    CommitTimeout(Duration),
    #[error(transparent)]
    Unreadable(#[from] UnreadableInflight),
}
