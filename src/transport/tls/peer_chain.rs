//! The certificate chain of a connected client, kept so that a reload can verify it again.
//!
//! The whole chain is kept, and not only its CA, because it may also lead to another CA in the file.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, Error, ServerConnection};

use super::Acceptor;
use super::acceptor::ConfigSnapshot;
use crate::auth::{ChainError, ClientCertificate};

#[derive(Debug)]
pub struct PeerChain {
    acceptor: Acceptor,
    chain: Box<[CertificateDer<'static>]>,
    /// The chain is verified as of this time, so that a later expiry does not affect the result.
    handshake_time: UnixTime,
    /// The generation of the last configuration that accepted the chain.
    verified_generation: AtomicU64,
}

impl PeerChain {
    /// The chain of a handshake that began under `snapshot`, or `None` without `client_ca`.
    pub fn new(
        acceptor: &Acceptor,
        snapshot: &ConfigSnapshot,
        connection: &ServerConnection,
    ) -> Option<Self> {
        Some(Self {
            chain: connection.peer_certificates()?.into(),
            acceptor: acceptor.clone(),
            handshake_time: UnixTime::now(),
            verified_generation: snapshot.generation().into(),
        })
    }
}

impl ClientCertificate for PeerChain {
    /// Verifies at most once per generation.
    fn verify_chain(&self) -> Result<(), ChainError> {
        let snapshot = self.acceptor.snapshot();
        if self.verified_generation.load(Relaxed) == snapshot.generation() {
            return Ok(());
        }
        if let Some(verifier) = snapshot.verifier()
            && let Some((end_entity, intermediates)) = self.chain.split_first()
            && let Err(error) =
                verifier.verify_client_cert(end_entity, intermediates, self.handshake_time)
        {
            match error {
                // A missing list refuses new handshakes, but is no evidence against this client.
                Error::InvalidCertificate(CertificateError::UnknownRevocationStatus) => {}
                Error::InvalidCertificate(CertificateError::Revoked) => {
                    return Err(ChainError::Revoked);
                }
                _ => return Err(ChainError::Untrusted),
            }
        }
        self.verified_generation
            .store(snapshot.generation(), Relaxed);
        Ok(())
    }
}
