//! Server and client TLS 1.2 and 1.3 with rustls, configured from PEM files.

mod acceptor;
mod connector;
mod crl;
mod error;
mod handshake_pool;
mod peer_chain;
mod pem;
mod pinned;
mod revocation;
mod verifier;

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};

pub use acceptor::{Acceptor, get_common_name};
pub use connector::Connector;
pub use error::describe_error;
pub use peer_chain::PeerChain;

/// The provider is always passed explicitly, so that another crate's features cannot change it.
fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// The `expect` message for selecting protocol versions.
const CIPHER_SUITES_AVAILABLE: &str = "aws-lc-rs has cipher suites for TLS 1.2 and 1.3";
