//! The client's side of TLS and WebSocket, as blocking streams that can be stacked.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tungstenite::error::ProtocolError;
use tungstenite::{ClientRequestBuilder, Error, Message, WebSocket};

use super::{Authority, IssuedCertificate};

pub trait Duplex: Read + Write + Send + 'static {}

impl<S: Read + Write + Send + 'static> Duplex for S {}

/// A TLS client. It resumes a session whenever the server lets it.
pub struct Tls(Arc<ClientConfig>);

impl Tls {
    pub fn new(trusted: &Authority, identity: Option<&IssuedCertificate>) -> Self {
        Self::with_version(&rustls::version::TLS13, trusted, identity)
    }

    pub fn with_version(
        version: &'static SupportedProtocolVersion,
        trusted: &Authority,
        identity: Option<&IssuedCertificate>,
    ) -> Self {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&trusted.cert())).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        Self(Arc::new(match identity {
            Some(own) => {
                let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
                let chain = CertificateDer::pem_slice_iter(own.cert.as_bytes());
                let chain = chain.map(Result::unwrap).collect();
                builder.with_client_auth_cert(chain, key).unwrap()
            }
            None => builder.with_no_client_auth(),
        }))
    }

    /// The handshake happens at the first read or write.
    pub fn wrap_stream<S: Duplex>(&self, stream: S) -> StreamOwned<ClientConnection, S> {
        let name = "localhost".try_into().unwrap();
        StreamOwned::new(ClientConnection::new(self.0.clone(), name).unwrap(), stream)
    }
}

/// A WebSocket on which each write is one binary frame.
pub struct WebSocketStream<S> {
    pub socket: WebSocket<S>,
    unread: VecDeque<u8>,
}

impl<S: Duplex> WebSocketStream<S> {
    pub fn wrap_stream(stream: S) -> Self {
        let request = ClientRequestBuilder::new("ws://localhost/mqtt".parse().unwrap());
        let upgraded = tungstenite::client(request.with_sub_protocol("mqtt"), stream);
        Self {
            socket: upgraded.unwrap_or_else(|error| panic!("{error}")).0,
            unread: VecDeque::new(),
        }
    }
}

impl<S: Duplex> Read for WebSocketStream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.socket.read().map_err(io_error)? {
                Message::Binary(bytes) => self.unread = Vec::from(bytes).into(),
                Message::Close(_) => break,
                other => panic!("expected a binary frame, got {other:?}"),
            }
        }
        self.unread.read(buffer)
    }
}

impl<S: Duplex> Write for WebSocketStream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.socket.send(Message::binary(bytes.to_vec()));
        sent.map(|()| bytes.len()).map_err(io_error)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn io_error(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::ConnectionClosed
        | Error::AlreadyClosed
        | Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => {
            ErrorKind::UnexpectedEof.into()
        }
        other => io::Error::other(other),
    }
}
