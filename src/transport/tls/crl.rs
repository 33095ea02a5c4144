//! One certificate revocation list (RFC 5280 section 5): its signer, its age and its scope.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use webpki::{CertRevocationList, OwnedCertRevocationList, RawPublicKeyEntity};
use x509_cert::Certificate;
use x509_cert::der::asn1::{AnyRef, BitStringRef, Uint};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{self, Decode, Encode, Tagged};
use x509_cert::ext::Extensions;
use x509_cert::ext::pkix::name::{DistributionPointName, GeneralName};
use x509_cert::ext::pkix::{CrlDistributionPoints, IssuingDistributionPoint};
use x509_cert::time::Time;

const CRL_NUMBER: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.20");
const ISSUING_DISTRIBUTION_POINT: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.28");

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("{0}")]
    Unsupported(#[from] webpki::Error),
    #[error("{0}")]
    Encoding(#[from] der::Error),
}

#[derive(Debug)]
pub struct Crl {
    entries: CertRevocationList<'static>,
    /// The length and big-endian bytes of the CRL number, which sort as the number does.
    number: Option<(usize, Vec<u8>)>,
    this_update: Duration,
    scope: Option<IssuingDistributionPoint>,
    signed_bytes: Vec<u8>,
    algorithm: Vec<u8>,
    signature: Vec<u8>,
    /// The result of the signature check for each CA public key that has been tried.
    signature_cache: Mutex<HashMap<Vec<u8>, bool>>,
}

impl Crl {
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        // webpki rejects version 1, delta and indirect lists, but exposes no field but the issuer.
        let entries = OwnedCertRevocationList::from_der(bytes)?.into();
        let [signed, algorithm, signature] = Vec::<AnyRef>::from_der(bytes)?[..] else {
            return Err(webpki::Error::BadDer.into());
        };
        let fields: Vec<AnyRef> = signed.decode_as()?;
        let [_version, _algorithm, _issuer, this_update, .., last] = &fields[..] else {
            return Err(webpki::Error::BadDer.into());
        };
        let extensions = match last.tag().is_context_specific() {
            true => Extensions::from_der(last.value())?,
            false => Extensions::new(),
        };
        let find_extension = |id| {
            let extension = extensions.iter().find(|extension| extension.extn_id == id);
            extension.map(|extension| extension.extn_value.as_bytes())
        };
        let number = find_extension(CRL_NUMBER).map(Uint::from_der).transpose()?;
        let scope =
            find_extension(ISSUING_DISTRIBUTION_POINT).map(IssuingDistributionPoint::from_der);
        Ok(Self {
            entries,
            number: number.map(|number| (number.as_bytes().len(), number.as_bytes().into())),
            this_update: Time::from_der(&this_update.to_der()?)?.to_unix_duration(),
            scope: scope.transpose()?,
            signed_bytes: signed.to_der()?,
            algorithm: algorithm.value().into(),
            signature: signature.decode_as::<BitStringRef>()?.raw_bytes().into(),
            signature_cache: Mutex::default(),
        })
    }

    pub fn issuer(&self) -> &[u8] {
        self.entries.issuer()
    }

    pub fn is_signed_by(&self, public_key: &SubjectPublicKeyInfoDer<'_>) -> bool {
        if let Some(&is_valid) = self.signature_cache.lock().get(&**public_key) {
            return is_valid;
        }
        let algorithms = super::crypto_provider()
            .signature_verification_algorithms
            .all;
        let is_valid = RawPublicKeyEntity::try_from(public_key).is_ok_and(|key| {
            algorithms.iter().any(|&algorithm| {
                *algorithm.signature_alg_id() == *self.algorithm
                    && key
                        .verify_signature(algorithm, &self.signed_bytes, &self.signature)
                        .is_ok()
            })
        });
        self.signature_cache
            .lock()
            .insert(public_key.to_vec(), is_valid);
        is_valid
    }

    /// Whether this list replaces `other`, which has the same signer. If the CRL numbers and the
    /// dates tie or disagree, as after a CA's counter or clock was reset, neither replaces the other.
    pub fn supersedes(&self, other: &Self) -> bool {
        let by_date = self.this_update.cmp(&other.this_update);
        let by_number = match (&self.number, &other.number) {
            (Some(number), Some(other_number)) => number.cmp(other_number),
            _ => by_date,
        };
        self.scope == other.scope
            && by_date.is_ge()
            && by_number.is_ge()
            && by_date.then(by_number).is_gt()
    }

    pub fn contains_serial(&self, serial: &[u8]) -> bool {
        !matches!(self.entries.find_serial(serial), Ok(None))
    }

    /// Whether `certificate` is within the list's issuing distribution point (RFC 5280 section 6.3.3).
    pub fn covers_certificate(&self, certificate: &[u8], is_ca: bool) -> bool {
        let Some(scope) = &self.scope else {
            return true;
        };
        if is_ca && scope.only_contains_user_certs || !is_ca && scope.only_contains_ca_certs {
            return false;
        }
        let points = Certificate::from_der(certificate).and_then(|parsed| {
            parsed
                .tbs_certificate()
                .get_extension::<CrlDistributionPoints>()
        });
        let scope_names = get_full_names(&scope.distribution_point);
        match points {
            Ok(Some((_, points))) => (points.0.iter())
                .filter(|point| point.crl_issuer.is_none() && point.reasons.is_none())
                .flat_map(|point| get_full_names(&point.distribution_point))
                .any(|name| scope_names.contains(name)),
            Ok(None) => true,
            Err(_) => false,
        }
    }
}

fn get_full_names(point: &Option<DistributionPointName>) -> &[GeneralName] {
    match point {
        Some(DistributionPointName::FullName(names)) => names,
        _ => &[],
    }
}
