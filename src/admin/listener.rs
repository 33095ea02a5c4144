//! The admin socket and its connections.
//!
//! A new connection is always accepted. At [`MAX_CONNECTIONS`], the oldest unauthenticated one is
//! closed, so that idle connections cannot block a health check.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use super::Token;
use crate::admin::service::AdminService;
use crate::transport::tls::{self, Acceptor};

const MAX_CONNECTIONS: usize = 256;

/// The timeout for the TLS handshake, and then for the headers of each request.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Fits a topic of 65,535 bytes in a query string, up to the URI length limit.
const MAX_HEADER_BYTES: usize = 80 * 1024;

/// The delay after a failed accept, which would otherwise spin while descriptors are exhausted.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Acceptor>,
}

/// The remote end of a connection.
pub(super) struct PeerInfo {
    pub address: SocketAddr,
    pub is_authenticated: AtomicBool,
}

impl Listener {
    pub(crate) async fn bind(address: SocketAddr, tls: Option<Acceptor>) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        // Accepted sockets inherit this timeout. It ends the watch or backup of a peer that has
        // stopped reading.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            tls,
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn tls(&self) -> Option<&Acceptor> {
        self.tls.as_ref()
    }

    /// Serves until the future is dropped, which also closes its connections.
    pub(crate) fn serve(
        self,
        service: Arc<AdminService>,
        token: Option<&Token>,
    ) -> impl Future<Output = ()> + use<> {
        info!(address = %self.address, kind = "admin", "listening");
        self.accept_connections(super::build_router(service, token))
    }

    async fn accept_connections(self, router: Router) {
        let (mut tasks, mut connections) =
            (JoinSet::new(), Vec::<(AbortHandle, Arc<PeerInfo>)>::new());
        loop {
            let Ok((stream, address)) = self.socket.accept().await else {
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            connections.retain(|(task, _)| !task.is_finished());
            if connections.len() >= MAX_CONNECTIONS {
                let unauthenticated_index = (connections.iter())
                    .position(|(_, peer_info)| !peer_info.is_authenticated.load(Relaxed));
                connections
                    .remove(unauthenticated_index.unwrap_or(0))
                    .0
                    .abort();
            }
            let peer_info = Arc::new(PeerInfo {
                address,
                is_authenticated: false.into(),
            });
            let (router, tls, task_peer_info) =
                (router.clone(), self.tls.clone(), peer_info.clone());
            let task = tasks.spawn(async move {
                if let Err(error) = serve_connection(stream, tls, router, task_peer_info).await {
                    let error = tls::describe_error(&error).unwrap_or_else(|| error.to_string());
                    debug!(peer = %address, error, "admin connection failed");
                }
            });
            connections.push((task, peer_info));
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<Acceptor>,
    router: Router,
    peer_info: Arc<PeerInfo>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let router = Router::new().fallback_service(router);
    let router = router.layer(Extension(peer_info));
    match tls {
        Some(tls) => serve_http(timeout(READ_TIMEOUT, tls.accept(stream)).await??, router).await,
        None => serve_http(stream, router).await,
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> io::Result<()> {
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
        .map_err(io::Error::other)
}
