//! A blocking HTTP client for the admin listener. Each request opens a new connection.

use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::OptionFuture;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{HeaderMap, Method, Request};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time;

use super::Error;
use crate::admin::Token;
use crate::admin::wire::ErrorResponse;
use crate::cli::signals::Signals;
use crate::transport::tls::{self, Connector};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The timeout for the response head and for each body frame. The heartbeat interval of `watch` is
/// shorter.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The maximum size that is read from the body of an error response.
const MAX_ERROR_BODY_BYTES: u64 = 4096;

pub struct Endpoint {
    pub host: String,
    pub port: u16,
    /// `host` and `port` in URL syntax.
    pub authority: String,
    /// The path prefix, if the listener is behind a reverse proxy.
    pub prefix: String,
    pub tls: Option<Connector>,
}

pub struct AdminClient {
    endpoint: Endpoint,
    token: Option<Token>,
    runtime: Runtime,
}

/// A request to the admin listener.
#[derive(Clone)]
pub struct ApiRequest {
    method: Method,
    target: String,
    body: Bytes,
    timeout: Duration,
}

/// A successful response, whose body is streamed through [`Read`].
pub struct ApiResponse<'a> {
    pub headers: HeaderMap,
    body: Incoming,
    unread: Bytes,
    runtime: &'a Runtime,
    signals: Option<Signals>,
}

impl ApiRequest {
    pub fn health() -> Self {
        Self {
            target: "/healthz".into(),
            timeout: CONNECT_TIMEOUT,
            ..Self::get("")
        }
    }

    pub fn get(path: &str) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn new(method: Method, path: &str) -> Self {
        Self {
            // The duration of a mutation depends on the amount of data, so it has no timeout.
            timeout: match method {
                Method::GET => READ_TIMEOUT,
                _ => Duration::MAX,
            },
            method,
            target: format!("/api/v1/{path}"),
            body: Bytes::new(),
        }
    }

    pub fn with_query(mut self, key: &str, value: impl Display) -> Self {
        let (value, is_first) = (value.to_string(), !self.target.contains('?'));
        let value = utf8_percent_encode(&value, NON_ALPHANUMERIC);
        let _ = write!(
            self.target,
            "{}{key}={value}",
            if is_first { '?' } else { '&' }
        );
        self
    }

    pub fn with_optional_query(self, key: &str, value: Option<impl Display>) -> Self {
        (value.into_iter()).fold(self, |request, value| request.with_query(key, value))
    }

    pub fn with_json_body(self, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body)
            .expect("request bodies have only string keys")
            .into();
        Self { body, ..self }
    }
}

impl AdminClient {
    pub fn new(endpoint: Endpoint, token: Option<Token>) -> Result<Self, Error> {
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self {
            runtime: runtime.map_err(Error::Runtime)?,
            endpoint,
            token,
        })
    }

    pub fn fetch_json<T: DeserializeOwned>(&self, request: ApiRequest) -> Result<T, Error> {
        let mut body = Vec::new();
        (self.send(request)?.read_to_end(&mut body)).map_err(Error::IncompleteResponse)?;
        Ok(serde_json::from_slice(&body)?)
    }

    pub fn send(&self, request: ApiRequest) -> Result<ApiResponse<'_>, Error> {
        let endpoint = &self.endpoint;
        let mut builder = Request::builder()
            .method(request.method)
            .uri(format!("{}{}", endpoint.prefix, request.target))
            .header(HOST, &endpoint.authority);
        if let Some(token) = &self.token {
            builder = builder.header(AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let http_request = builder
            .body(Full::new(request.body))
            .or(Err(Error::UrlTooLong))?;
        let response = self.runtime.block_on(async {
            let mut connection = endpoint.connect().await?;
            let send = async {
                let result = connection.send_request(http_request).await;
                result.map_err(to_io_error)
            };
            let result = run_with_timeout(request.timeout, send).await;
            let address = endpoint.authority.clone();
            result.map_err(|source| Error::NoResponse { address, source })
        })?;
        let (head, body) = response.into_parts();
        let response = ApiResponse {
            headers: head.headers,
            body,
            unread: Bytes::new(),
            runtime: &self.runtime,
            signals: None,
        };
        if head.status.is_success() {
            return Ok(response);
        }
        let text = io::read_to_string(response.take(MAX_ERROR_BODY_BYTES)).unwrap_or_default();
        Err(Error::ErrorResponse(match serde_json::from_str(&text) {
            Ok(ErrorResponse { error }) => error,
            Err(_) => format!("{}: {}", head.status, text.lines().next().unwrap_or("")),
        }))
    }
}

impl Endpoint {
    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>, Error> {
        let connect = run_with_timeout(CONNECT_TIMEOUT, async {
            let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
            stream.set_nodelay(true)?;
            match &self.tls {
                Some(tls) => start_http_connection(tls.connect(&self.host, stream).await?).await,
                None => start_http_connection(stream).await,
            }
        });
        let address = self.authority.clone();
        connect
            .await
            .map_err(|source| match tls::describe_error(&source) {
                Some(cause) => Error::Tls { address, cause },
                None => Error::Unreachable { address, source },
            })
    }
}

impl ApiResponse<'_> {
    /// Makes SIGINT and SIGTERM fail subsequent reads, so that the caller can clean up.
    pub fn catch_signals(&mut self) -> io::Result<()> {
        let _runtime_guard = self.runtime.enter();
        self.signals = Some(Signals::install()?);
        Ok(())
    }
}

impl Read for ApiResponse<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let signal = OptionFuture::from(self.signals.as_mut().map(Signals::recv));
            let next = async {
                tokio::select! {
                    Some(signal) = signal => Err(io::Error::other(signal.name())),
                    frame = self.body.frame() => frame.transpose().map_err(to_io_error),
                }
            };
            match self
                .runtime
                .block_on(run_with_timeout(READ_TIMEOUT, next))?
            {
                Some(frame) => self.unread = frame.into_data().unwrap_or_default(),
                None => break,
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}

async fn start_http_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(to_io_error)?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn run_with_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    (time::timeout(timeout, future).await).unwrap_or(Err(ErrorKind::TimedOut.into()))
}

/// Uses the source error if there is one, because hyper's message omits it.
fn to_io_error(error: hyper::Error) -> io::Error {
    let source = std::error::Error::source(&error).map(ToString::to_string);
    io::Error::other(source.unwrap_or_else(|| error.to_string()))
}
