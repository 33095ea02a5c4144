//! Connects to the remote with the best protocol variant that it supports.

use parking_lot::Mutex;

use crate::broker::Broker;
use crate::config::{Bridge, BridgeMqttVersion, FileError, Secret};
use crate::mqtt::codec::{OutboundConnect, Reason, RemoteConnAck, Version};
use crate::protocol::RemoteSessionState;
use crate::transport::tls::Connector;
use crate::transport::{ConnectError, OutboundConnection};

/// In order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProtocolVariant {
    V5,
    /// With the bit of Mosquitto's bridge, which stands for No Local and Retain As Published.
    V3Bridge,
    V3Plain,
}

/// The contents of a bridge's files. They are read for each attempt, so a renewal needs no reload.
pub struct Credentials {
    tls: Option<Connector>,
    password: Option<Secret>,
}

pub struct RemoteConnector<'a> {
    pub broker: &'a Broker,
    pub config: &'a Bridge,
    pub credentials: Credentials,
    pub client_id: &'a str,
    pub remote_state: &'a Mutex<RemoteSessionState>,
}

pub struct Connected {
    pub connection: OutboundConnection,
    pub variant: ProtocolVariant,
    pub connack: RemoteConnAck,
}

impl ProtocolVariant {
    pub fn version(self) -> Version {
        match self {
            Self::V5 => Version::V5,
            Self::V3Bridge | Self::V3Plain => Version::V3_1_1,
        }
    }
}

impl Credentials {
    /// This blocks.
    pub fn load(config: &Bridge) -> Result<Self, FileError> {
        let tls = config.tls.as_ref().map(|tls| {
            let identity = tls.cert.as_deref().zip(tls.key.as_deref());
            Connector::load(tls.ca.as_deref(), identity, &tls.alpn)
        });
        let password = Secret::load(config.password.as_ref(), config.secret_file.as_deref())?;
        if let Some((password, path)) = password.as_ref().zip(config.secret_file.as_ref())
            && password.expose().len() > u16::MAX.into()
        {
            return Err(FileError::content(
                path,
                "the password is longer than MQTT's 65,535 bytes",
            ));
        }
        Ok(Self {
            tls: tls.transpose()?,
            password,
        })
    }
}

impl RemoteConnector<'_> {
    /// Some brokers refuse a variant by closing the connection, but so does a network that is
    /// just recovering. A fallback after a close is therefore accepted only on the second try.
    pub async fn connect(&self) -> Result<Connected, ConnectError> {
        match self.try_each_variant().await? {
            (connected, false) => Ok(connected),
            (unconfirmed, true) => {
                drop(unconfirmed);
                Ok(self.try_each_variant().await?.0)
            }
        }
    }

    /// Also returns whether the remote closed the connection on a preferred variant.
    async fn try_each_variant(&self) -> Result<(Connected, bool), ConnectError> {
        let variants = match self.config.mqtt {
            BridgeMqttVersion::Auto => &[
                ProtocolVariant::V5,
                ProtocolVariant::V3Bridge,
                ProtocolVariant::V3Plain,
            ][..],
            BridgeMqttVersion::V5 => &[ProtocolVariant::V5],
            BridgeMqttVersion::V3_1_1 => &[ProtocolVariant::V3Bridge, ProtocolVariant::V3Plain],
        };
        let (mut error, mut was_closed) = (ConnectError::ClosedByPeer, false);
        for &variant in variants {
            error = match self.try_variant(variant).await {
                Ok(connected) => return Ok((connected, was_closed)),
                Err(error) => error,
            };
            match &error {
                ConnectError::ClosedByPeer => was_closed = true,
                ConnectError::Refused(reason) if reason.is(Reason::UnsupportedProtocolVersion) => {}
                _ => break,
            }
        }
        Err(error)
    }

    async fn try_variant(&self, variant: ProtocolVariant) -> Result<Connected, ConnectError> {
        let config = self.config;
        let tls = self.credentials.tls.as_ref();
        let tls = tls.map(|tls| (tls, config.server_name()));
        let mut connection = OutboundConnection::connect_remote(&config.address, tls).await?;
        let connect = OutboundConnect {
            as_bridge: variant == ProtocolVariant::V3Bridge,
            client_id: self.client_id,
            username: config.username.as_deref(),
            password: self.credentials.password.as_ref().map(Secret::expose),
            keep_alive: config.keep_alive,
            receive_maximum: self.broker.settings().limits.max_inflight,
        };
        let result = connection
            .send_connect(variant.version(), &connect, &self.broker.memory)
            .await;
        let remote_state = &mut *self.remote_state.lock();
        match &result {
            Ok(connack) if !connack.session_present => {
                remote_state.subscriptions.clear();
                (
                    remote_state.is_session_lost,
                    remote_state.may_have_orphaned_ids,
                ) = (true, false);
            }
            Ok(_) | Err(ConnectError::Refused(_)) => {}
            // The remote may have started a new session, and will report it as present.
            Err(_) => remote_state
                .subscriptions
                .iter_mut()
                .for_each(|(_, known)| *known = None),
        }
        Ok(Connected {
            connection,
            variant,
            connack: result?,
        })
    }
}
