//! The errors of `weirmq ctl` and `weirmq health`.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::admin::token;
use crate::config::{self, FileError};
use crate::telemetry::logging::Escaped;

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "the configuration has no [admin] section; pass the broker's --config, add the section \
         and restart the broker, or pass --url"
    )]
    AdminDisabled,
    #[error("the configured port is 0; set `{0}` to the address in the broker's log")]
    UnknownPort(&'static str),
    #[error("--url takes a URL such as http://127.0.0.1:18083 or https://broker.example:18083")]
    InvalidUrl,
    #[error("--url needs the token in WEIRMQ_ADMIN__TOKEN, or --token-file")]
    MissingToken,
    #[error("WEIRMQ_ADMIN__TOKEN: {0}")]
    InvalidToken(&'static str),
    #[error("{}", token::MISSING_TOKEN_ERROR)]
    ApiLocked,
    #[error(
        "there is no token in {}; the broker generates it at startup if [admin] and storage are enabled",
        .0.display()
    )]
    MissingTokenFile(PathBuf),
    #[error(
        "cannot reach {address}: {source}; is the broker running and listening on this address?"
    )]
    Unreachable { address: String, source: io::Error },
    #[error(
        "{address} did not answer the health probe within {} s; the broker is suspended, \
         overloaded or still starting",
        timeout.as_secs()
    )]
    ProbeTimeout { address: String, timeout: Duration },
    #[error(
        "{address} rejected the health probe; expected weirmq {} on this host",
        env!("CARGO_PKG_VERSION")
    )]
    ProbeRejected { address: String },
    #[error("the store is failing; see the broker's log")]
    StoreFailing,
    #[error("TLS with {address} failed: {cause}")]
    Tls { address: String, cause: String },
    #[error(
        "no response from {address}: {source}; check that this is the admin listener, and whether \
         it uses TLS"
    )]
    NoResponse { address: String, source: io::Error },
    #[error("the request is too long for a URL")]
    UrlTooLong,
    #[error("{}", .0.lines().map(|line| Escaped(line).to_string()).collect::<Vec<_>>().join("\n"))]
    ErrorResponse(String),
    #[error("the response is incomplete: {0}")]
    IncompleteResponse(#[source] io::Error),
    #[error("the response does not match the API of weirmq {}: {}", env!("CARGO_PKG_VERSION"), Escaped(&.0.to_string()))]
    InvalidResponse(#[from] serde_json::Error),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot write to standard output: {0}")]
    Output(#[source] io::Error),
    #[error("cannot start the runtime: {0}")]
    Runtime(#[source] io::Error),
}
