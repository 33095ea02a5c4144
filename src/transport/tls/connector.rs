//! The TLS client configuration, which verifies the server against CAs or a pinned key.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::pinned::PinnedKeyVerifier;
use super::{CIPHER_SUITES_AVAILABLE, crypto_provider, pem};
use crate::config::{FileError, Snapshots};

#[derive(Debug, Clone)]
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    /// Trusts the certificates in `ca`, or else the system's. `identity` is the
    /// client's own certificate and key. This blocks.
    pub fn load(
        ca: Option<&Path>,
        identity: Option<(&Path, &Path)>,
        alpn: &[String],
    ) -> Result<Self, FileError> {
        let snapshots = &Snapshots::default();
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .expect(CIPHER_SUITES_AVAILABLE)
            .with_root_certificates(
                ca.map_or_else(load_system_roots, |ca| pem::load_roots(ca, snapshots))?,
            );
        let mut config = match identity {
            Some((cert, key)) => {
                builder.with_client_cert_resolver(pem::load_identity(cert, key, snapshots)?)
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = alpn.iter().cloned().map(String::into_bytes).collect();
        Ok(Self(Arc::new(config)))
    }

    /// Trusts only a server that holds the key of the first certificate in `cert`.
    pub fn with_pinned_key(cert: &Path) -> Result<Self, FileError> {
        let key = PinnedKeyVerifier(pem::load_chain(cert, &Snapshots::default())?.1.into());
        let config = ClientConfig::builder_with_provider(crypto_provider())
            .with_protocol_versions(&[&TLS13])
            .expect(CIPHER_SUITES_AVAILABLE)
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(key))
            .with_no_client_auth();
        Ok(Self(Arc::new(config)))
    }

    /// Runs the client handshake. The server's certificate must be valid for `server_name`, a host
    /// name or an IP address. The caller sets the timeout.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        server_name: &str,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let name = ServerName::try_from(server_name.trim_matches(['[', ']']).to_owned())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        TlsConnector::from(self.0.clone())
            .connect(name, stream)
            .await
    }
}

fn load_system_roots() -> Result<RootCertStore, FileError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(FileError::content(
            Path::new("/etc/ssl/certs"),
            "the system has no root certificates; install ca-certificates, or name a CA file",
        ));
    }
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::config;
    use crate::transport::tls::{Acceptor, describe_error};

    /// Runs a handshake on loopback. Both sides present and trust one certificate for `localhost`.
    async fn run_handshake(server_name: &str) -> io::Result<()> {
        let directory = tempfile::tempdir()?;
        let [cert, key] = ["cert", "key"].map(|name| directory.path().join(name));
        let self_signed = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(&cert, self_signed.cert.pem())?;
        fs::write(&key, self_signed.signing_key.serialize_pem())?;
        let connector = Connector::load(Some(&cert), Some((&cert, &key)), &[]).unwrap();
        let settings = config::Tls {
            client_ca: Some(cert.clone()),
            cert,
            key,
            crl: None,
            certificate_as_username: false,
            max_record_size: None,
        };
        let acceptor = Acceptor::load(&settings).unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let socket = TcpStream::connect(listener.local_addr()?).await?;
        let accepted = acceptor.accept(listener.accept().await?.0);
        let (client, server) = tokio::join!(connector.connect(server_name, socket), accepted);
        client.and(server).map(drop)
    }

    #[tokio::test]
    async fn the_server_certificate_must_match_the_server_name() {
        run_handshake("localhost").await.unwrap();
        let cause = describe_error(&run_handshake("other").await.unwrap_err()).unwrap();
        assert!(cause.contains("not valid for name"), "{cause}");
    }
}
