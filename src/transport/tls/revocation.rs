//! The revocation status of a client's certificate chain.
//!
//! webpki consults only the first list whose issuer name matches. That misses a newer list, and
//! fails for two CAs with one name. So webpki builds the path, and the lists are selected here.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use webpki::{Cert, EndEntityCert, VerifiedPath};
use x509_cert::Certificate;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Encode, Tag};
use x509_cert::ext::pkix::KeyUsage;

use super::crl::Crl;
use super::pem;
use crate::config::{FileError, Snapshots};

/// In order of precedence within a chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Good,
    Unknown,
    Revoked,
}

/// The lists in a `crl` file, by issuer name.
#[derive(Debug, Clone)]
pub struct CrlSet(HashMap<Vec<u8>, Vec<Arc<Crl>>>);

impl CrlSet {
    pub fn load(path: &Path, snapshots: &Snapshots) -> Result<Self, FileError> {
        let mut by_issuer = HashMap::<_, Vec<_>>::new();
        for (number, bytes) in (1..).zip(pem::load_crls(path, snapshots)?) {
            let crl = Crl::parse(&bytes).map_err(|error| {
                let message = format!(
                    "revocation list {number} is unusable ({error}); a list must be complete and \
                     of version 2, which `openssl ca -gencrl` writes when its configuration sets \
                     `crlnumber`"
                );
                FileError::content(path, message)
            })?;
            by_issuer
                .entry(crl.issuer().into())
                .or_default()
                .push(Arc::new(crl));
        }
        Ok(Self(by_issuer))
    }

    /// Adds the lists of `previous` for each issuer name that has none here.
    pub fn add_missing_issuers(&mut self, previous: &Self) {
        for (issuer, lists) in &previous.0 {
            self.0
                .entry(issuer.clone())
                .or_insert_with(|| lists.clone());
        }
    }

    /// `Good` if any path from `end_entity` to one of `roots` is good, or else the worst status.
    pub fn check_chain(
        &self,
        roots: &RootCertStore,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        time: UnixTime,
    ) -> Status {
        let Ok(certificate) = EndEntityCert::try_from(end_entity) else {
            return Status::Unknown;
        };
        let worst_status = Cell::new(Status::Unknown);
        let verify_path = |path: &VerifiedPath<'_>| match self.check_path(path) {
            Status::Good => Ok(()),
            status => {
                worst_status.update(|worst| worst.max(status));
                Err(webpki::Error::CertRevoked)
            }
        };
        let result = certificate.verify_for_usage(
            super::crypto_provider()
                .signature_verification_algorithms
                .all,
            &roots.roots,
            intermediates,
            time,
            webpki::KeyUsage::client_auth(),
            None,
            Some(&verify_path),
        );
        result.map_or_else(|_| worst_status.get(), |_| Status::Good)
    }

    fn check_path(&self, path: &VerifiedPath<'_>) -> Status {
        let (mut subject, mut is_ca): (&Cert<'_>, _) = (path.end_entity(), false);
        let mut status = Status::Good;
        for issuer in path.intermediate_certificates() {
            status = status.max(match may_sign_crls(issuer) {
                true => self.check_certificate(subject, is_ca, &issuer.subject_public_key_info()),
                false => Status::Unknown,
            });
            (subject, is_ca) = (issuer, true);
        }
        // A trust anchor stores its key without the outer SEQUENCE.
        let root_key = AnyRef::new(Tag::Sequence, &path.anchor().subject_public_key_info);
        status.max(match root_key.and_then(|key| key.to_der()) {
            Ok(key) => self.check_certificate(subject, is_ca, &key.into()),
            Err(_) => Status::Unknown,
        })
    }

    fn check_certificate(
        &self,
        certificate: &Cert<'_>,
        is_ca: bool,
        issuer_key: &SubjectPublicKeyInfoDer<'_>,
    ) -> Status {
        let same_name = self.0.get(certificate.issuer()).into_iter().flatten();
        let signed: Vec<_> = same_name
            .filter(|crl| crl.is_signed_by(issuer_key))
            .collect();
        let is_current = |crl: &Crl| !signed.iter().any(|other| other.supersedes(crl));
        // A serial number is unique for its issuer, so a list of any scope can revoke it.
        if signed
            .iter()
            .any(|crl| crl.contains_serial(certificate.serial()) && is_current(crl))
        {
            Status::Revoked
        } else if signed
            .iter()
            .any(|crl| crl.covers_certificate(&certificate.der(), is_ca))
        {
            Status::Good
        } else {
            Status::Unknown
        }
    }
}

/// A CA without the key usage extension may sign anything (RFC 5280 section 6.3.3).
fn may_sign_crls(issuer: &Cert<'_>) -> bool {
    let usage = Certificate::from_der(&issuer.der())
        .and_then(|parsed| parsed.tbs_certificate().get_extension::<KeyUsage>());
    !matches!(usage, Ok(Some((_, usage))) if !usage.crl_sign())
}
