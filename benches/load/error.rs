//! The errors that invalidate a run.

use std::io;
use std::path::PathBuf;

use rustls::pki_types::pem;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this build has no weirmq binary; name a broker with --broker")]
    NoBroker,
    #[error("a bridge needs a second broker; name one with --remote {0}:PORT=COMMAND")]
    NoRemote(String),
    #[error("TLS needs --ca, with the certificate that signed the brokers' own")]
    NoCa,
    #[error("cannot read a certificate from {path}: {source}")]
    BadCa { path: PathBuf, source: pem::Error },
    #[error("cannot write {path}: {source}")]
    WriteFile { path: PathBuf, source: io::Error },
    #[error("an empty message is never retained; choose a --payload of 1 or more")]
    EmptyRetained,
    #[error("a soak numbers its messages; choose a --payload of 8 or more")]
    PayloadTooShort,
    #[error("port {port} is not free: {source}")]
    PortInUse { port: u16, source: io::Error },
    #[error("cannot start {program}: {source}")]
    Spawn { program: String, source: io::Error },
    #[error("the broker did not listen on port {0}")]
    NotListening(u16),
    #[error("TLS failed: {0}")]
    Tls(#[from] rustls::Error),
    #[error("the broker refused the WebSocket with {0:?}")]
    UpgradeRefused(String),
    #[error("no message crossed the bridge")]
    BridgeTimeout,
    #[error("the broker lost a persistent session")]
    SessionLost,
    #[error("the broker closed a connection")]
    Closed,
    #[error("the broker did not answer a {0}")]
    ResponseTimeout(&'static str),
    #[error("the broker refused a {request} with code {code:#04x}")]
    Refused { request: &'static str, code: u8 },
    #[error("the broker sent a malformed packet")]
    Malformed,
    #[error("the broker sent an unexpected packet, with first byte {0:#04x}")]
    Unexpected(u8),
    #[error("the broker acknowledged packet {actual} when {expected} was due")]
    WrongAck { expected: u16, actual: u16 },
    #[error("a message arrived altered")]
    Corrupted,
    #[error("a message of publisher {0} reached a client that did not subscribe to it")]
    Misrouted(usize),
    #[error("lost or reordered: message {actual} arrived when {expected} was due")]
    Skipped { expected: u64, actual: u64 },
    #[error("repeated: message {0} arrived twice")]
    Duplicate(u64),
    #[error("more messages arrived than were sent")]
    TooManyMessages,
    #[error("reordered: message {0} arrived after a later one")]
    Reordered(u64),
    #[error("stalled with {0} messages undelivered or unacknowledged")]
    Stalled(u64),
    #[error("{error}\n{diagnostics}")]
    WithDiagnostics {
        error: Box<LoadError>,
        diagnostics: String,
    },
}
