//! Protocol errors in received packets.

use crate::mqtt::topic::TopicError;

/// An error that closes the connection [MQTT-4.8.0-1].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    /// The packet cannot be parsed.
    #[error("malformed packet: {0}")]
    Malformed(&'static str),
    /// The packet is well formed, but violates the protocol.
    #[error("protocol error: {0}")]
    Violation(&'static str),
    #[error("invalid topic name: {0}")]
    TopicName(TopicError),
    #[error("invalid topic filter: {0}")]
    TopicFilter(TopicError),
    #[error("packet larger than limits.max_packet_size")]
    TooLarge,
    #[error("the response exceeds the client's Maximum Packet Size")]
    ResponseTooLarge,
    #[error("unsupported protocol level {0}")]
    UnsupportedVersion(u8),
    #[error("a topic alias of 0, or above limits.max_topic_aliases")]
    TopicAlias,
    #[error("more unacknowledged publishes than limits.max_inflight")]
    ReceiveMaximum,
}
