//! Certificates, keys and revocation lists from PEM files. No error quotes a file's content.

use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::config::{self, FileError, Snapshots};

/// Loads a certificate chain and its private key, and checks that they match.
///
/// rustls compares the two with a parser that refuses X.509 v1, which
/// `openssl x509 -req` makes before OpenSSL 3.2. So they are compared here.
pub fn load_identity(
    cert: &Path,
    key: &Path,
    snapshots: &Snapshots,
) -> Result<Arc<SingleCertAndKey>, FileError> {
    let (chain, certificate_key) = load_chain(cert, snapshots)?;
    let signer = load_signing_key(key, snapshots)?;
    if signer
        .public_key()
        .is_some_and(|public_key| *public_key != *certificate_key)
    {
        let cert = cert.display();
        let message = format!("this is not the key of the first certificate in {cert}");
        return Err(FileError::content(key, message));
    }
    Ok(Arc::new(CertifiedKey::new(chain, signer).into()))
}

/// The certificates in a file, and the public key of the first.
pub fn load_chain(
    path: &Path,
    snapshots: &Snapshots,
) -> Result<(Vec<CertificateDer<'static>>, Vec<u8>), FileError> {
    let chain: Vec<CertificateDer> =
        parse_sections(path, &read_trimmed_text(path, snapshots)?, "certificate")?;
    let key = Certificate::from_der(&chain[0])
        .and_then(|first| first.tbs_certificate().subject_public_key_info().to_der())
        .map_err(|error| FileError::content(path, format!("invalid certificate: {error}")))?;
    Ok((chain, key))
}

pub fn load_roots(path: &Path, snapshots: &Snapshots) -> Result<RootCertStore, FileError> {
    let mut roots = RootCertStore::empty();
    for certificate in parse_sections(path, &read_trimmed_text(path, snapshots)?, "certificate")? {
        let result = roots.add(certificate);
        result.map_err(|_| FileError::content(path, "a CA certificate in the file is invalid"))?;
    }
    Ok(roots)
}

pub fn load_crls(
    path: &Path,
    snapshots: &Snapshots,
) -> Result<Vec<CertificateRevocationListDer<'static>>, FileError> {
    parse_sections(
        path,
        &read_trimmed_text(path, snapshots)?,
        "revocation list",
    )
}

fn load_signing_key(path: &Path, snapshots: &Snapshots) -> Result<Arc<dyn SigningKey>, FileError> {
    let text = read_trimmed_text(path, snapshots)?;
    if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
        let message = "the key has a passphrase; remove it with `openssl pkey -in OLD -out NEW`";
        return Err(FileError::content(path, message));
    }
    let key: PrivateKeyDer = parse_sections(path, &text, "private key")?.swap_remove(0);
    let result = super::crypto_provider().key_provider.load_private_key(key);
    result.map_err(|_| {
        let key_types =
            "RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, Ed25519, or ML-DSA";
        FileError::content(path, format!("the key is invalid, or is not {key_types}"))
    })
}

/// Reads a file and strips the indentation of each line.
fn read_trimmed_text(path: &Path, snapshots: &Snapshots) -> Result<String, FileError> {
    let text = snapshots.read_text(path)?;
    Ok(text
        .lines()
        .flat_map(|line| [config::trim_line(line), "\n"])
        .collect())
}

/// Parses all sections of type `T`. Fails if there is none.
fn parse_sections<T: PemObject>(
    path: &Path,
    text: &str,
    section_name: &str,
) -> Result<Vec<T>, FileError> {
    let message = match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<T>, _>>() {
        Ok(sections) if !sections.is_empty() => return Ok(sections),
        Ok(_) => format!("the file contains no {section_name} in PEM form"),
        Err(_) => "the PEM data is truncated or corrupt".into(),
    };
    Err(FileError::content(path, message))
}
