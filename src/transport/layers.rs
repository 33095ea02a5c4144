//! The optional layers between a socket and MQTT, in order: PROXY header, TLS, WebSocket.

use std::sync::Arc;

use proxy_header::{ParseConfig, ProxyHeader};
use rustls::pki_types::UnixTime;
use tokio::io::AsyncReadExt;

use super::buffered::Buffered;
use super::error::HandshakeError;
use super::health_probe;
use super::pending::ByteCounter;
use super::preamble::read_preamble;
use super::stream::{self, Stream};
use super::websocket;
use crate::auth::{Origin, Peer};
use crate::broker::Broker;
use crate::config::Protocol;
use crate::protocol::CloseReason;
use crate::transport::tls::{self, Acceptor, PeerChain};

/// Runs the handshake of each layer that the listener enables, and records the client's address and
/// certificate in `origin`.
pub async fn accept_layers(
    socket: Stream,
    tls: Option<&Acceptor>,
    broker: &Broker,
    origin: &mut Origin,
    byte_counter: ByteCounter,
) -> Result<Stream, HandshakeError> {
    if let Some(tcp) = socket.tcp() {
        tcp.stream().set_nodelay(true)?;
    }
    let listener = origin.listener.clone();
    let is_proxied = !listener.proxy_from.is_empty();
    if !is_proxied && tls.is_none() && listener.protocol == Protocol::Mqtt {
        return Ok(socket);
    }
    let mut socket = Buffered::new(socket, byte_counter);
    if health_probe::is_allowed(&socket) && read_health_probe(&mut socket).await? {
        health_probe::send_response(&mut socket, broker).await;
        return Err(CloseReason::ClosedByPeer.into());
    }
    if is_proxied {
        read_proxy_header(&mut socket, origin).await?;
    }
    let stream = match tls {
        // Boxed, so that the TLS state does not enlarge this future for other transports.
        Some(acceptor) => Box::pin(accept_tls(socket, acceptor, origin)).await?,
        None => Box::new(socket),
    };
    match listener.protocol {
        Protocol::Mqtt => Ok(stream),
        Protocol::WebSocket => {
            let auth = &broker.settings().config.auth;
            Box::pin(websocket::accept(stream, &listener, auth)).await
        }
    }
}

/// Returns whether the first bytes are a health probe. Any other bytes are put back.
async fn read_health_probe(socket: &mut Buffered) -> Result<bool, HandshakeError> {
    let mut buffer = [0; health_probe::REQUEST.len()];
    let length = socket.read(&mut buffer).await?;
    let is_probe = buffer[..length] == *health_probe::REQUEST;
    if !is_probe {
        socket.push_front(&buffer[..length]);
    }
    Ok(is_probe)
}

async fn read_proxy_header(
    socket: &mut Buffered,
    origin: &mut Origin,
) -> Result<(), HandshakeError> {
    let proxies = &origin.listener.proxy_from;
    if !matches!(origin.peer, Peer::Ip(peer) if proxies.iter().any(|net| net.contains(&peer.ip())))
    {
        return Err(HandshakeError::Proxy(
            "the peer address is not in proxy_from",
        ));
    }
    let (client, rest) = read_preamble(socket, |bytes| {
        match ProxyHeader::parse(bytes, ParseConfig::default()) {
            Ok((header, len)) => Ok(Some((
                len,
                header.proxied_address().map(|addresses| addresses.source),
            ))),
            Err(proxy_header::Error::BufferTooShort) => Ok(None),
            Err(_) => Err(HandshakeError::Proxy(
                "no valid header was received, and proxy_from requires one",
            )),
        }
    })
    .await?;
    socket.push_front(&rest);
    // A proxy's own connection, such as a health check, names no client.
    if let Some(mut client) = client {
        client.set_ip(client.ip().to_canonical());
        origin.peer = Peer::Ip(client);
    }
    Ok(())
}

async fn accept_tls(
    socket: Buffered,
    acceptor: &Acceptor,
    origin: &mut Origin,
) -> Result<Stream, HandshakeError> {
    let snapshot = acceptor.snapshot();
    let tls_stream = acceptor.accept(socket).await?;
    acceptor.verify_resumed_session(tls_stream.get_ref().1, UnixTime::now())?;
    origin.certificate = PeerChain::new(acceptor, &snapshot, tls_stream.get_ref().1)
        .map(|chain| Arc::new(chain) as _);
    let settings = origin.listener.tls.as_ref();
    if settings.is_some_and(|tls| tls.certificate_as_username) {
        let name = tls::get_common_name(tls_stream.get_ref().1).ok_or_else(|| {
            HandshakeError::Tls(
                "the client certificate has no common name for certificate_as_username".into(),
            )
        })?;
        origin.certified_name = Some(name.into());
    }
    Ok(stream::from_tls(tls_stream))
}
