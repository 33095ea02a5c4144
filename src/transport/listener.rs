//! A listener, and the accept loop that spawns a task for each connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::Lifecycle;
use super::handshake::Incoming;
use super::socket::Socket;
use crate::auth::Origin;
use crate::broker::Broker;
use crate::config::{self, Bind, Protocol};
use crate::transport::tls::Acceptor;

/// The delay after a failed accept, which would fail again immediately without free descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// A bound socket, with the layers that its clients go through.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    address: Bind,
    config: Arc<config::Listener>,
    tls: Option<Acceptor>,
}

impl Listener {
    /// Binds the address in `config`, whose files `tls` has read. Must be called inside the runtime.
    pub(crate) fn bind(config: config::Listener, tls: Option<Acceptor>) -> io::Result<Self> {
        let socket = Socket::bind(&config)?;
        let address = socket.address()?;
        Ok(Self {
            socket,
            address,
            config: Arc::new(config),
            tls,
        })
    }

    /// The address, with the port that the system chose for port 0.
    pub fn address(&self) -> &Bind {
        &self.address
    }

    pub(crate) fn tls(&self) -> Option<&Acceptor> {
        self.tls.as_ref()
    }

    /// The transport's name, for the log.
    pub fn kind(&self) -> &'static str {
        match (self.config.protocol, &self.tls, &self.address) {
            (Protocol::WebSocket, Some(_), _) => "wss",
            (Protocol::WebSocket, None, _) => "ws",
            (Protocol::Mqtt, Some(_), _) => "tls",
            (Protocol::Mqtt, None, Bind::Tcp(_)) => "tcp",
            (Protocol::Mqtt, None, Bind::Unix(_)) => "unix",
        }
    }

    pub(crate) async fn run_accept_loop(self, broker: Arc<Broker>, lifecycle: Arc<Lifecycle>) {
        let address = &self.address;
        let mut is_failing = false;
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    is_failing = false;
                    let origin = Origin {
                        peer,
                        listener: self.config.clone(),
                        certified_name: None,
                        certificate: None,
                    };
                    let incoming = Incoming::new(origin, broker.clone(), lifecycle.clone());
                    // Boxed, so that the handshake state does not enlarge the long-lived task.
                    let handshake = Box::pin(incoming.handshake(stream, self.tls.clone()));
                    tokio::spawn(async move {
                        if let Some(connection) = handshake.await {
                            connection.serve().await;
                        }
                    });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        warn!(peer = %address, %error, "cannot accept connections; check the open-file limit");
                    }
                    lifecycle.pending_connections().evict_stalled();
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}
