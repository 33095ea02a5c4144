//! Reason Codes (section 2.4 of MQTT 5), and the code for each protocol error. For MQTT 3, the
//! encoder maps each to the nearest return code.

use super::error::ProtocolError;
use super::types::QoS;
use crate::mqtt::topic::TopicError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Reason {
    /// The same value means Granted QoS 0.
    Success = 0x00,
    GrantedQoS1 = 0x01,
    GrantedQoS2 = 0x02,
    NoMatchingSubscribers = 0x10,
    NoSubscriptionExisted = 0x11,
    UnspecifiedError = 0x80,
    MalformedPacket = 0x81,
    ProtocolError = 0x82,
    ImplementationSpecific = 0x83,
    UnsupportedProtocolVersion = 0x84,
    ClientIdNotValid = 0x85,
    BadUserNameOrPassword = 0x86,
    NotAuthorized = 0x87,
    ServerUnavailable = 0x88,
    ServerShuttingDown = 0x8b,
    BadAuthenticationMethod = 0x8c,
    KeepAliveTimeout = 0x8d,
    SessionTakenOver = 0x8e,
    TopicFilterInvalid = 0x8f,
    TopicNameInvalid = 0x90,
    PacketIdNotFound = 0x92,
    ReceiveMaximumExceeded = 0x93,
    TopicAliasInvalid = 0x94,
    PacketTooLarge = 0x95,
    QuotaExceeded = 0x97,
    AdministrativeAction = 0x98,
}

impl Reason {
    pub fn from_granted_qos(qos: QoS) -> Self {
        match qos {
            QoS::AtMostOnce => Self::Success,
            QoS::AtLeastOnce => Self::GrantedQoS1,
            QoS::ExactlyOnce => Self::GrantedQoS2,
        }
    }

    /// The code for PUBREL or PUBCOMP, depending on whether the Packet Identifier was found.
    pub fn from_packet_id_lookup(was_found: bool) -> Self {
        if was_found {
            Self::Success
        } else {
            Self::PacketIdNotFound
        }
    }
}

impl ProtocolError {
    pub fn reason(self) -> Reason {
        match self {
            Self::Malformed(_)
            | Self::TopicName(TopicError::InvalidUtf8)
            | Self::TopicFilter(TopicError::InvalidUtf8) => Reason::MalformedPacket,
            Self::Violation(_) => Reason::ProtocolError,
            Self::TopicName(_) => Reason::TopicNameInvalid,
            Self::TopicFilter(_) => Reason::TopicFilterInvalid,
            Self::TooLarge | Self::ResponseTooLarge => Reason::PacketTooLarge,
            Self::UnsupportedVersion(_) => Reason::UnsupportedProtocolVersion,
            Self::TopicAlias => Reason::TopicAliasInvalid,
            Self::ReceiveMaximum => Reason::ReceiveMaximumExceeded,
        }
    }
}
