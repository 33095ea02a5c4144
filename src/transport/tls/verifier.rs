//! Verifies client certificates against `client_ca` and `crl`.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::crypto_provider;
use super::revocation::{CrlSet, Status};

#[derive(Debug)]
pub struct ClientVerifier {
    /// Checks everything but revocation.
    inner: Arc<dyn ClientCertVerifier>,
    roots: Arc<RootCertStore>,
    crls: Option<CrlSet>,
}

impl ClientVerifier {
    /// `roots` must not be empty.
    pub fn new(roots: Arc<RootCertStore>, crls: Option<CrlSet>) -> Self {
        let builder = WebPkiClientVerifier::builder_with_provider(roots.clone(), crypto_provider());
        let inner = builder.build().expect("`roots` is not empty");
        Self { inner, roots, crls }
    }

    pub fn roots(&self) -> &Arc<RootCertStore> {
        &self.roots
    }

    pub fn crls(&self) -> Option<&CrlSet> {
        self.crls.as_ref()
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.inner.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self
            .inner
            .verify_client_cert(end_entity, intermediates, now)?;
        let check = |crls: &CrlSet| crls.check_chain(&self.roots, end_entity, intermediates, now);
        match self.crls().map_or(Status::Good, check) {
            Status::Good => Ok(verified),
            Status::Unknown => Err(CertificateError::UnknownRevocationStatus.into()),
            Status::Revoked => Err(CertificateError::Revoked.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
