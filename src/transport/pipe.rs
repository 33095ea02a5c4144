//! A test transport over an in-memory pipe, which acts as a plain loopback listener.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::io::DuplexStream;

use super::Lifecycle;
use super::handshake::Incoming;
use super::stream::Duplex;
use super::tcp::TcpSocket;
use crate::auth::{Origin, Peer};
use crate::broker::Broker;
use crate::config::{Bind, Listener};

impl Duplex for DuplexStream {
    fn tcp(&self) -> Option<&TcpSocket> {
        None
    }
}

/// Accepts `pipe`, and returns its task.
pub fn accept(
    pipe: DuplexStream,
    broker: Arc<Broker>,
    lifecycle: Arc<Lifecycle>,
) -> impl Future<Output = ()> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let origin = Origin {
        peer: Peer::Ip(address),
        listener: Arc::new(Listener::plain(Bind::Tcp(address))),
        certified_name: None,
        certificate: None,
    };
    let handshake = Incoming::new(origin, broker, lifecycle).handshake(Box::new(pipe), None);
    async {
        if let Some(connection) = handshake.await {
            connection.serve().await;
        }
    }
}
