//! The TLS server configuration, whose files can be reloaded at run time.
//!
//! A handshake uses the configuration that was current when it began. Each configuration has its
//! own ticket keys and session cache, so no session is resumed across a reload or on another
//! listener. The server identity and the client verifier reload separately, so that an invalid
//! server certificate cannot block a revocation.

#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::pki_types::UnixTime;
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{HandshakeKind, ServerConfig, ServerConnection};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::server::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::handshake_pool::HandshakePool;
use super::revocation::CrlSet;
use super::verifier::ClientVerifier;
use super::{CIPHER_SUITES_AVAILABLE, crypto_provider, pem};
use crate::config::{self, FileError, Snapshots};

/// rustls counts this in the size of a record.
const RECORD_HEADER_BYTES: usize = 5;

/// A shared handle. A reload applies to all clones.
#[derive(Debug, Clone)]
pub struct Acceptor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    settings: config::Tls,
    current: ArcSwap<ConfigSnapshot>,
    handshake_pool: HandshakePool,
}

/// The configuration that one load or reload produced.
#[derive(Debug)]
pub struct ConfigSnapshot {
    /// Counts the reloads of `verifier` that may reject a chain which was accepted before.
    generation: u64,
    identity: Arc<SingleCertAndKey>,
    verifier: Option<Arc<ClientVerifier>>,
    config: Arc<ServerConfig>,
}

impl Acceptor {
    pub fn load(settings: &config::Tls) -> Result<Self, FileError> {
        let snapshots = &Snapshots::default();
        let identity = pem::load_identity(&settings.cert, &settings.key, snapshots)?;
        let mut verifier = None;
        if let Some(path) = &settings.client_ca {
            let roots = Arc::new(pem::load_roots(path, snapshots)?);
            verifier = Some(Arc::new(ClientVerifier::new(
                roots,
                load_crls(settings, snapshots)?,
            )));
        }
        Ok(Self(Arc::new(Shared {
            current: ArcSwap::from_pointee(ConfigSnapshot::new(settings, 0, identity, verifier)),
            settings: settings.clone(),
            handshake_pool: HandshakePool::new(),
        })))
    }

    /// The files that a reload reads.
    pub fn files(&self) -> Vec<PathBuf> {
        [self.identity_files(), self.verifier_files()].concat()
    }

    pub fn identity_files(&self) -> Vec<PathBuf> {
        vec![self.0.settings.cert.clone(), self.0.settings.key.clone()]
    }

    pub fn verifier_files(&self) -> Vec<PathBuf> {
        let settings = &self.0.settings;
        settings
            .client_ca
            .iter()
            .chain(&settings.crl)
            .cloned()
            .collect()
    }

    /// Reads `cert` and `key` again. This blocks.
    pub fn reload_identity(&self, snapshots: &Snapshots) -> Result<(), FileError> {
        let settings = &self.0.settings;
        let identity = pem::load_identity(&settings.cert, &settings.key, snapshots)?;
        self.0.current.rcu(|current| {
            ConfigSnapshot::new(
                settings,
                current.generation,
                identity.clone(),
                current.verifier.clone(),
            )
        });
        Ok(())
    }

    /// Reads `client_ca` and `crl` again. If only `client_ca` is invalid, the new lists apply with
    /// the previous CAs, and the error is still returned. This blocks, and calls must not overlap.
    pub fn reload_verifier(&self, snapshots: &Snapshots) -> Result<(), FileError> {
        let (settings, snapshot) = (&self.0.settings, self.snapshot());
        let (Some(path), Some(previous)) = (&settings.client_ca, &snapshot.verifier) else {
            return Ok(());
        };
        let mut crls = load_crls(settings, snapshots)?;
        let (roots, result) = match pem::load_roots(path, snapshots) {
            Ok(roots) => (Arc::new(roots), Ok(())),
            Err(error) => {
                // The new file may be meant for the new CAs, and lack the previous CAs' lists.
                if let Some((crls, previous_crls)) = crls.as_mut().zip(previous.crls()) {
                    crls.add_missing_issuers(previous_crls);
                }
                (previous.roots().clone(), Err(error))
            }
        };
        let has_removed_ca = (previous.roots().roots.iter()).any(|ca| !roots.roots.contains(ca));
        let may_reject = has_removed_ca || crls.is_some();
        let verifier = Some(Arc::new(ClientVerifier::new(roots, crls)));
        self.0.current.rcu(|current| {
            ConfigSnapshot::new(
                settings,
                current.generation + u64::from(may_reject),
                current.identity.clone(),
                verifier.clone(),
            )
        });
        result
    }

    /// Runs the server handshake. The caller sets the timeout.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let config = self.snapshot().config.clone();
        self.0.handshake_pool.run_handshake(config, stream).await
    }

    /// Verifies the client certificate of a resumed session as of `time`. rustls skips this, and
    /// issues a new ticket at each resumption, so a session could otherwise outlive its certificate.
    ///
    /// A failure replaces the ticket keys. A client that has renewed its certificate would otherwise
    /// keep resuming the session of the expired one.
    pub fn verify_resumed_session(
        &self,
        connection: &ServerConnection,
        time: UnixTime,
    ) -> io::Result<()> {
        let snapshot = self.snapshot();
        if connection.handshake_kind() == Some(HandshakeKind::Resumed)
            && let Some(verifier) = snapshot.verifier()
            && let Some([end_entity, intermediates @ ..]) = connection.peer_certificates()
            && let Err(error) = verifier.verify_client_cert(end_entity, intermediates, time)
        {
            let replacement = Arc::new(ConfigSnapshot::new(
                &self.0.settings,
                snapshot.generation,
                snapshot.identity.clone(),
                snapshot.verifier.clone(),
            ));
            // If the swap fails, a concurrent reload has already replaced the keys.
            self.0.current.compare_and_swap(&snapshot, replacement);
            return Err(io::Error::new(io::ErrorKind::InvalidData, error));
        }
        Ok(())
    }

    /// The configuration for a handshake that begins now.
    pub fn snapshot(&self) -> Arc<ConfigSnapshot> {
        self.0.current.load_full()
    }
}

impl ConfigSnapshot {
    fn new(
        settings: &config::Tls,
        generation: u64,
        identity: Arc<SingleCertAndKey>,
        verifier: Option<Arc<ClientVerifier>>,
    ) -> Self {
        let builder = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .expect(CIPHER_SUITES_AVAILABLE);
        let builder = match &verifier {
            Some(verifier) => builder.with_client_cert_verifier(verifier.clone()),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(identity.clone());
        config.max_fragment_size = settings
            .max_record_size
            .map(|size| size + RECORD_HEADER_BYTES);
        // This fails only without a random number generator, which every handshake also needs.
        if let Ok(ticketer) = Ticketer::new() {
            config.ticketer = ticketer;
        }
        if verifier.is_some() {
            // Each cache entry and each ticket contains the client's whole certificate chain.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 1;
        }
        Self {
            generation,
            identity,
            verifier,
            config: Arc::new(config),
        }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn verifier(&self) -> Option<&ClientVerifier> {
        self.verifier.as_deref()
    }
}

/// The common name in a client's certificate, if it has one.
pub fn get_common_name(connection: &ServerConnection) -> Option<String> {
    let certificate = Certificate::from_der(connection.peer_certificates()?.first()?).ok()?;
    let name = certificate.tbs_certificate().subject().common_name();
    Some(String::from(name.ok()??)).filter(|name| !name.is_empty())
}

fn load_crls(settings: &config::Tls, snapshots: &Snapshots) -> Result<Option<CrlSet>, FileError> {
    let path = settings.crl.as_deref();
    path.map(|path| CrlSet::load(path, snapshots)).transpose()
}
