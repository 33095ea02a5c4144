//! Runs the cryptography of server handshakes on blocking threads, with bounded concurrency.
//!
//! An RSA-4096 signature takes milliseconds, so a burst of handshakes on the I/O threads would
//! stall every connection. A handshake occupies a thread and a permit only while it computes, and
//! never while it waits for its peer.

use std::num::NonZero;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{io, panic, thread};

use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, Semaphore};
use tokio::task::spawn_blocking;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{Accept, LazyConfigAcceptor};

/// Has two queues, so that a handshake in progress does not wait behind a burst of new ones until
/// it times out.
#[derive(Debug)]
pub struct HandshakePool {
    client_hello_permits: Arc<Semaphore>,
    /// For all later messages. They include the second ClientHello after a HelloRetryRequest, which
    /// also needs a signature.
    continuation_permits: Arc<Semaphore>,
}

/// Records that a socket is ready, even while its task is waiting for a blocking thread.
#[derive(Default)]
struct Readiness(Notify);

impl HandshakePool {
    /// Each queue has one permit per core.
    pub fn new() -> Self {
        let core_count = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            client_hello_permits: Arc::new(Semaphore::new(core_count)),
            continuation_permits: Arc::new(Semaphore::new(core_count)),
        }
    }

    pub async fn run_handshake<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        config: Arc<ServerConfig>,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let client_hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let readiness = Arc::new(Readiness::default());
        let start = move || Box::new(client_hello.into_stream(config));
        let mut step = poll_on_thread(&self.client_hello_permits, &readiness, start).await?;
        loop {
            let (handshake, poll) = step;
            if let Poll::Ready(stream) = poll {
                return Ok(*stream);
            }
            readiness.0.notified().await;
            step = poll_on_thread(&self.continuation_permits, &readiness, || handshake).await?;
        }
    }
}

/// Calls `get_handshake` on a blocking thread, and polls its result once. The thread keeps its
/// permit if the caller is cancelled.
async fn poll_on_thread<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    permits: &Arc<Semaphore>,
    readiness: &Arc<Readiness>,
    get_handshake: impl FnOnce() -> Box<Accept<S>> + Send + 'static,
) -> io::Result<(Box<Accept<S>>, Poll<Box<TlsStream<S>>>)> {
    let permit = permits.clone().acquire_owned().await;
    let waker = Waker::from(readiness.clone());
    let task = spawn_blocking(move || {
        let _permit = permit;
        let mut handshake = get_handshake();
        let poll = Pin::new(&mut *handshake).poll(&mut Context::from_waker(&waker))?;
        Ok((handshake, poll.map(Box::new)))
    });
    match task.await {
        Ok(result) => result,
        Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
        Err(error) => Err(error.into()), // The runtime is shutting down.
    }
}

impl Wake for Readiness {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
