//! Reason enums, with their labels in metrics and the API.

/// An enum with a label for each of its values.
pub trait Labelled: Copy + 'static {
    const ALL: &[Self];

    fn label(self) -> &'static str;
}

macro_rules! labelled {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $value:ident = $label:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $value,)+
        }

        impl Labelled for $name {
            const ALL: &[Self] = &[$(Self::$value),+];

            fn label(self) -> &'static str {
                match self {
                    $(Self::$value => $label,)+
                }
            }
        }
    };
}

labelled! {
    /// Why a message that matched a subscription was not delivered.
    DropReason {
        /// The flow was full under `drop`.
        Full = "full",
        /// A newer message replaced it under `latest`.
        Superseded = "superseded",
        /// It had QoS 0, and the client was not connected.
        Offline = "offline",
        /// The session ended first.
        SessionEnded = "session_ended",
        /// Its Message Expiry Interval passed.
        Expired = "expired",
        /// It was larger than the client's Maximum Packet Size.
        TooLarge = "too_large",
        /// The backlog on disk had reached its rule's `max_backlog`.
        BacklogLimit = "backlog_limit",
        /// The stored message was corrupt.
        Corrupt = "damaged",
        /// The ACL does not let the client read it.
        Denied = "denied",
        /// An operator deleted the backlog.
        Deleted = "deleted",
        /// The subscriber or a bridge's remote refused it, or the bridge no longer covers its topic.
        Rejected = "rejected",
        /// It had QoS 0, and was still in the socket when the connection ended.
        ConnectionClosed = "connection_closed",
        /// The session's user had been removed, so the session was suspended.
        UserRemoved = "user_removed",
    }
}

labelled! {
    /// Why an established connection ended.
    DisconnectReason {
        Disconnect = "disconnect",
        ClosedByPeer = "hangup",
        Network = "network",
        KeepAlive = "keep_alive",
        TakenOver = "taken_over",
        SlowConsumer = "slow_consumer",
        Memory = "memory",
        Protocol = "protocol",
        /// The client published a message that exceeded a retention or storage limit.
        Limit = "limit",
        Revoked = "revoked",
        Operator = "operator",
        Shutdown = "shutdown",
        /// The connection's task panicked.
        InternalError = "internal_error",
    }
}

labelled! {
    /// Why a connection was refused.
    ConnectRefusalReason {
        Credentials = "credentials",
        Anonymous = "anonymous",
        NotOwner = "not_owner",
        Quota = "quota",
        Limit = "limit",
        Timeout = "timeout",
        Transport = "transport",
        Protocol = "protocol",
    }
}
