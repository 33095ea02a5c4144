//! Opens client connections with the configured transport and credentials.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::connection::Connection;
use crate::error::LoadError;
use crate::packet::{self, Login, Session, Version};
use crate::stream::Stream;

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Tls,
    Ws,
    Wss,
}

pub struct Connector {
    tls: Option<Arc<ClientConfig>>,
    websocket: bool,
    login: Login,
}

impl Connector {
    pub fn new(transport: Transport, ca: Option<&Path>, login: Login) -> Result<Self, LoadError> {
        let tls = match transport {
            Transport::Tcp | Transport::Ws => None,
            Transport::Tls | Transport::Wss => Some(tls_config(ca.ok_or(LoadError::NoCa)?)?),
        };
        Ok(Self {
            tls,
            websocket: matches!(transport, Transport::Ws | Transport::Wss),
            login,
        })
    }

    pub fn create_endpoint(&self, address: SocketAddr) -> Endpoint<'_> {
        let connector = self;
        Endpoint { connector, address }
    }
}

/// A broker's address, and the connector for it.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    connector: &'a Connector,
    address: SocketAddr,
}

impl Endpoint<'_> {
    /// Opens a connection and sends its CONNECT, without waiting for CONNACK.
    pub fn open_connection(
        self,
        version: Version,
        client_id: &str,
        session: Session,
    ) -> Result<Connection, LoadError> {
        let stream = Stream::open(self.address, self.connector.tls.as_ref())?;
        let mut connection = match self.connector.websocket {
            true => Connection::new_websocket(stream)?,
            false => Connection::new(stream),
        };
        let login = &self.connector.login;
        connection.send(&packet::encode_connect(version, client_id, session, login))?;
        Ok(connection)
    }
}

/// One cipher suite and no resumption, so that every broker does the same work.
fn tls_config(ca: &Path) -> Result<Arc<ClientConfig>, LoadError> {
    let mut roots = RootCertStore::empty();
    let root = CertificateDer::from_pem_file(ca).map_err(|source| LoadError::BadCa {
        path: ca.into(),
        source,
    })?;
    roots.add(root)?;
    let provider = CryptoProvider {
        cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..aws_lc_rs::default_provider()
    };
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config.into())
}
