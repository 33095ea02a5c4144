//! The errors of the public API.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use crate::broker::TaskFailure;
use crate::config::{self, Bind, FileError};
use crate::storage;

/// Why the broker could not start, reload or stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A reload found the configuration, or a file that it names, invalid.
    #[error(transparent)]
    Config(#[from] config::Error),
    /// A password, ACL, token or certificate file is unreadable or invalid.
    #[error(transparent)]
    File(#[from] FileError),
    /// An MQTT listener could not be bound.
    #[error(
        "cannot listen on {address}: {source}{}",
        get_bind_hint(address, source)
    )]
    Listen {
        /// The configured address.
        address: Bind,
        /// The operating system's error.
        source: io::Error,
    },
    /// The admin listener could not be bound.
    #[error("cannot listen on {address}: {source}; choose another `admin.bind`")]
    ListenAdmin {
        /// The configured address.
        address: SocketAddr,
        /// The operating system's error.
        source: io::Error,
    },
    /// The broker's thread or runtime could not be created.
    #[error("cannot start the runtime: {0}")]
    Runtime(#[source] io::Error),
    /// The store could not be opened, or its last commit failed.
    #[error(transparent)]
    Store(#[from] storage::Error),
    /// A task that the broker depends on has panicked.
    #[error(transparent)]
    Task(#[from] TaskFailure),
    /// The broker stopped before the operation completed.
    #[error("the broker has stopped")]
    Stopped,
}

/// Why an in-process publish was not acknowledged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The topic is not a valid topic name, for this reason.
    #[error("invalid topic name: {0}")]
    InvalidTopic(String),
    /// The topic is under `$SYS/broker/`.
    #[error("topics under $SYS/broker/ are reserved for the broker")]
    ReservedTopic,
    /// The PUBLISH packet would exceed `limits.max_packet_size`.
    #[error("packet too large: packet_bytes={packet_bytes} limits.max_packet_size={max_bytes}")]
    TooLarge {
        /// The size of the packet.
        packet_bytes: usize,
        /// The limit.
        max_bytes: usize,
    },
    /// This limit on the store or on retained messages is reached. No subscriber got the message.
    #[error("quota exceeded: {0}")]
    QuotaExceeded(String),
    /// The broker has stopped. The message may or may not have been delivered and stored.
    #[error("the broker has stopped")]
    Stopped,
}

/// Why an in-process subscription could not be created, or has ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscriptionError {
    /// The topic filter is invalid or shared, for this reason.
    #[error("invalid topic filter: {0}")]
    InvalidFilter(String),
    /// The subscription was not read fast enough, and its queued messages were dropped.
    #[error("slow consumer: the queue reached backpressure.max_bytes or max_messages")]
    SlowConsumer,
    /// The subscription was the largest user of memory when `limits.max_memory` was reached, and
    /// its queued messages were dropped.
    #[error("memory limit exceeded: the subscription was the largest user of limits.max_memory")]
    MemoryLimit,
    /// The broker has stopped.
    #[error("the broker has stopped")]
    Stopped,
}

/// Returns the remedy for a failed bind, as a suffix for its error message.
fn get_bind_hint(address: &Bind, error: &io::Error) -> &'static str {
    match (error.kind(), address) {
        (ErrorKind::AddrInUse, _) => {
            "; stop the program that uses it, or choose another with --listen or `listener.bind`"
        }
        (ErrorKind::AddrNotAvailable, _) => "; use an address that this machine has",
        (ErrorKind::PermissionDenied, Bind::Tcp(_)) => "; ports below 1024 need privileges",
        (ErrorKind::PermissionDenied, Bind::Unix(_)) => {
            "; weirmq's user needs write access to the socket's directory"
        }
        (ErrorKind::NotFound, Bind::Unix(_)) => "; create the socket's directory",
        (ErrorKind::AlreadyExists, Bind::Unix(_)) => "; move it, or choose another path",
        _ => "",
    }
}
