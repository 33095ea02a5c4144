//! Outbound connections for bridges: DNS resolution, TCP, TLS, CONNECT and CONNACK.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::connection::ConnectionDriver;
use super::error::HandshakeError;
use super::reader::Reader;
use super::stream::{self, Stream};
use super::tcp::TcpSocket;
use super::{ShutdownGuard, writer};
use crate::auth::Peer;
use crate::config::Address;
use crate::memory::Budget;
use crate::mqtt::codec::{
    ClientPacket, OutboundConnect, Output, ReasonWithString, RemoteConnAck, Version,
};
use crate::protocol::{CloseReason, Connection};
use crate::transport::tls::Connector;

/// The timeout of each step. It allows for the latency of a satellite link.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The reason that an outbound connection failed.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot resolve the host name: {0}")]
    Resolve(io::Error),
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("{0} timed out after {seconds} s", seconds = CONNECT_TIMEOUT.as_secs())]
    Timeout(&'static str),
    #[error("the remote closed the connection without answering CONNECT")]
    ClosedByPeer,
    #[error("the remote refused the connection: {0}")]
    Refused(ReasonWithString),
    #[error(transparent)]
    Failed(HandshakeError),
}

/// An established transport on which the MQTT handshake can start.
pub struct OutboundConnection {
    stream: Stream,
    peer: Peer,
    reader: Reader,
}

impl OutboundConnection {
    /// Resolves `address` without caching, and tries each result in order. `tls` is the connector
    /// and the expected server name.
    pub async fn connect_remote(
        address: &Address,
        tls: Option<(&Connector, &str)>,
    ) -> Result<Self, ConnectError> {
        let addresses = run_with_timeout(
            "the DNS lookup",
            lookup_host((&*address.host, address.port)),
        )
        .await?;
        let mut result = Err(ConnectError::Resolve(io::ErrorKind::NotFound.into()));
        for socket_address in addresses.map_err(ConnectError::Resolve)? {
            let attempt = run_with_timeout(
                "the TCP connection attempt",
                TcpStream::connect(socket_address),
            )
            .await;
            result = attempt
                .and_then(|socket| Ok((socket.map_err(ConnectError::Connect)?, socket_address)));
            if result.is_ok() {
                break;
            }
        }
        let (socket, socket_address) = result?;
        socket.set_nodelay(true).map_err(ConnectError::Connect)?;
        let socket = TcpSocket::new(socket);
        let stream = match tls {
            Some((connector, name)) => {
                let tls_stream =
                    run_with_timeout("the TLS handshake", connector.connect(name, socket)).await?;
                stream::from_tls(
                    tls_stream
                        .map_err(|error| match HandshakeError::from(error) {
                            HandshakeError::Closed(_) => HandshakeError::Tls(
                                "the remote closed the connection; does that port speak TLS?"
                                    .into(),
                            ),
                            other => other,
                        })
                        .map_err(ConnectError::Failed)?,
                )
            }
            None => Box::new(socket),
        };
        Ok(Self {
            stream,
            peer: Peer::Ip(socket_address),
            reader: Reader::default(),
        })
    }

    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// Sends CONNECT, and reads the CONNACK.
    pub async fn send_connect(
        &mut self,
        version: Version,
        packet: &OutboundConnect<'_>,
        memory: &Budget,
    ) -> Result<RemoteConnAck, ConnectError> {
        let mut connect = Output::default();
        connect.write_client_packet(version.into(), ClientPacket::Connect(packet));
        let Self { stream, reader, .. } = self;
        let read_connack = poll_fn(|cx| {
            let _ = writer::poll_write(stream, cx, &mut connect); // The read reports any error.
            let read = reader.poll_read(stream, cx, usize::MAX, memory);
            if let Some(bytes) = read.bytes {
                if let Some(frame) = RemoteConnAck::find_frame(&bytes)? {
                    let (connack, consumed_len) =
                        (RemoteConnAck::parse(frame)?, frame.as_bytes().len());
                    reader.return_buffer(bytes, consumed_len);
                    reader.mark_unprocessed();
                    return Poll::Ready(Ok(connack));
                }
                reader.return_buffer(bytes, 0);
            }
            reader
                .close_reason()
                .map_or(Poll::Pending, |reason| Poll::Ready(Err(reason)))
        });
        match run_with_timeout("CONNECT", read_connack).await? {
            Ok(connack) => connack.map_err(ConnectError::Refused),
            Err(CloseReason::ClosedByPeer | CloseReason::Io(_)) => Err(ConnectError::ClosedByPeer),
            Err(CloseReason::Transport(_)) => Err(ConnectError::Failed(HandshakeError::Tls(
                "the remote ended the handshake with an alert; does it accept our certificate?"
                    .into(),
            ))),
            Err(reason) => Err(ConnectError::Failed(reason.into())),
        }
    }

    /// Drives the connection until it ends. `output` contains its initial packets.
    pub async fn serve(
        self,
        connection: Connection,
        output: Box<Output>,
        shutdown_guard: ShutdownGuard,
    ) {
        let connection =
            ConnectionDriver::new(self.stream, connection, self.reader, output, shutdown_guard);
        connection.serve().await;
    }
}

async fn run_with_timeout<T>(
    step: &'static str,
    future: impl Future<Output = T>,
) -> Result<T, ConnectError> {
    timeout(CONNECT_TIMEOUT, future)
        .await
        .or(Err(ConnectError::Timeout(step)))
}
