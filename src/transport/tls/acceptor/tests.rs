use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{ClientConfig, RootCertStore, SignatureAlgorithm, SignatureScheme};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio_rustls::TlsConnector;

use super::*;

/// Returns an acceptor with `client_ca`, and a client configuration. One self-signed certificate,
/// which expires in the year 3000, is the CA and the identity of both.
fn create_endpoints() -> (Acceptor, ClientConfig) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.not_after = date_time_ymd(3000, 1, 1);
    let certificate = params.self_signed(&key).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, certificate.pem() + &key.serialize_pem()).unwrap();
    let acceptor = Acceptor::load(&config::Tls {
        cert: file.path().into(),
        key: file.path().into(),
        client_ca: Some(file.path().into()),
        crl: None,
        certificate_as_username: false,
        max_record_size: None,
    });
    let mut roots = RootCertStore::empty();
    roots.add(certificate.der().clone()).unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let client_config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate.der().clone()], key);
    (acceptor.unwrap(), client_config.unwrap())
}

/// Runs a handshake until the client has its ticket, and returns the server's connection.
async fn run_handshake(acceptor: &Acceptor, client_config: &ClientConfig) -> ServerConnection {
    let (server_socket, client_socket) = duplex(64 * 1024);
    let connector = TlsConnector::from(Arc::new(client_config.clone()));
    let (server, client) = tokio::join!(
        acceptor.accept(server_socket),
        connector.connect("localhost".try_into().unwrap(), client_socket),
    );
    let (mut server, mut client) = (server.unwrap(), client.unwrap());
    server.write_u8(0).await.unwrap();
    client.read_u8().await.unwrap();
    server.into_inner().1
}

#[tokio::test]
async fn a_session_with_an_expired_certificate_is_refused_and_cannot_resume_again() {
    let (acceptor, client_config) = create_endpoints();
    run_handshake(&acceptor, &client_config).await;
    let resumed = run_handshake(&acceptor, &client_config).await;
    assert_eq!(resumed.handshake_kind(), Some(HandshakeKind::Resumed));
    let verify_at = |time| acceptor.verify_resumed_session(&resumed, time);
    verify_at(UnixTime::now()).unwrap();

    let after_expiry = UnixTime::since_unix_epoch(Duration::from_hours(2000 * 365 * 24));
    let error = verify_at(after_expiry).unwrap_err();
    assert!(error.to_string().contains("expired"), "{error}");
    let next = run_handshake(&acceptor, &client_config).await;
    assert_eq!(next.handshake_kind(), Some(HandshakeKind::Full));
}

/// A slow key that records the thread of each signature, and the number of concurrent signatures.
#[derive(Debug)]
struct RecordingKey {
    inner: Arc<dyn SigningKey>,
    active_count: AtomicUsize,
    calls: Arc<Mutex<Vec<(ThreadId, usize)>>>,
}

impl SigningKey for RecordingKey {
    /// rustls signs immediately after this call.
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let active_count = self.active_count.fetch_add(1, Relaxed) + 1;
        self.calls
            .lock()
            .push((thread::current().id(), active_count));
        thread::sleep(Duration::from_millis(2));
        self.active_count.fetch_sub(1, Relaxed);
        self.inner.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.inner.algorithm()
    }
}

#[tokio::test]
async fn handshakes_sign_off_the_io_thread_and_at_most_one_per_core() {
    let (acceptor, mut client_config) = create_endpoints();
    client_config.resumption = Resumption::disabled();
    let (key_pair, calls) = (
        KeyPair::generate().unwrap(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let certificate = CertificateParams::new(["localhost".into()]).unwrap();
    let certificate = certificate.self_signed(&key_pair).unwrap().der().clone();
    let key = PrivateKeyDer::try_from(key_pair.serialize_der()).unwrap();
    let key = Arc::new(RecordingKey {
        inner: crypto_provider()
            .key_provider
            .load_private_key(key)
            .unwrap(),
        active_count: AtomicUsize::new(0),
        calls: calls.clone(),
    });
    let identity = Arc::new(CertifiedKey::new(vec![certificate.clone()], key).into());
    let snapshot = ConfigSnapshot::new(&acceptor.0.settings, 0, identity, None);
    acceptor.0.current.store(Arc::new(snapshot));
    let mut roots = RootCertStore::empty();
    roots.add(certificate).unwrap();
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider());
    (client_config.dangerous()).set_certificate_verifier(verifier.build().unwrap());

    join_all((0..50).map(|_| run_handshake(&acceptor, &client_config))).await;
    assert_eq!(calls.lock().len(), 50);
    for &(thread_id, active_count) in calls.lock().iter() {
        assert_ne!(thread_id, thread::current().id());
        assert!(active_count <= thread::available_parallelism().unwrap().get());
    }
}
