//! The HTTP upgrade handshake, on any path, with the `Origin` check.

use std::io;
use std::net::IpAddr;

use tokio::io::AsyncWriteExt;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, Response, create_response, write_response};
use tungstenite::http::header::{HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use tungstenite::http::{HeaderValue, StatusCode, Uri};

use super::WebSocket;
use crate::config::{Auth, Listener};
use crate::transport::error::HandshakeError;
use crate::transport::preamble::read_preamble;
use crate::transport::stream::Stream;

/// [MQTT-6.0.0-4], and the name that MQTT 3.1 clients use.
const SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];

/// The status for the client, and the cause for the log.
type Rejection = (StatusCode, String);

pub async fn accept(
    mut stream: Stream,
    listener: &Listener,
    auth: &Auth,
) -> Result<Stream, HandshakeError> {
    let parse = |bytes: &[u8]| match Request::try_parse(bytes) {
        Ok(request) => Ok(request.map(|(len, request)| (len, Ok(request)))),
        Err(error) => Ok(Some((bytes.len(), Err(invalid_upgrade(error))))),
    };
    let result = match read_preamble(&mut stream, parse).await? {
        (request, rest) if rest.is_empty() => {
            request.and_then(|request| build_response(&request, listener, auth))
        }
        _ => Err(bad_request(
            "the client sent data before the upgrade was granted",
        )),
    };
    match result {
        Ok(response) => {
            let mut bytes = Vec::new();
            write_response(&mut bytes, &response).map_err(io::Error::other)?;
            stream.write_all(&bytes).await?;
            stream.flush().await?;
            Ok(Box::new(WebSocket::new(stream)))
        }
        Err((status, cause)) => {
            let _ = send_rejection(stream, status).await;
            Err(HandshakeError::WebSocket(cause))
        }
    }
}

fn build_response(
    request: &Request,
    listener: &Listener,
    auth: &Auth,
) -> Result<Response, Rejection> {
    let mut response = create_response(request).map_err(invalid_upgrade)?;
    let values = |name| {
        let values = request.headers().get_all(name).iter();
        values.map(|value| String::from_utf8_lossy(value.as_bytes()))
    };
    let host = values(HOST).next().unwrap_or_default();
    let is_forbidden = |origin: &str| {
        !is_allowed(origin, listener, auth) && !is_same_origin(origin, &host, listener)
    };
    if let Some(origin) = values(ORIGIN).find(|origin| is_forbidden(origin)) {
        return Err(forbidden(&origin));
    }
    let offers = Vec::from_iter(values(SEC_WEBSOCKET_PROTOCOL)).join(",");
    let find_supported = |offer: &str| SUBPROTOCOLS.into_iter().find(|&name| name == offer.trim());
    if let Some(name) = offers.split(',').find_map(find_supported) {
        let name = HeaderValue::from_static(name);
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, name);
    } else if !offers.is_empty() {
        return Err(bad_request(
            "the client offers neither of the subprotocols mqtt and mqttv3.1",
        ));
    }
    Ok(response)
}

/// Any web page can make a browser connect, and the browser presents its client certificate
/// automatically. A password is the only credential that a cross-origin page lacks.
fn is_allowed(origin: &str, listener: &Listener, auth: &Auth) -> bool {
    let allowed_origins = &listener.allowed_origins;
    let needs_password =
        !auth.allows_anonymous(listener) && !listener.requires_client_certificate();
    (needs_password && allowed_origins.is_empty())
        || is_loopback(origin)
        || allowed_origins
            .iter()
            .any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(origin))
}

/// Paho sends the broker's URL as its origin. A DNS rebinding attack produces the same headers, but
/// it does not work with an IP address, and it fails certificate validation under TLS.
fn is_same_origin(origin: &str, host: &str, listener: &Listener) -> bool {
    let matches_host = |(_, authority): (&str, &str)| authority.eq_ignore_ascii_case(host);
    origin.split_once("://").is_some_and(matches_host)
        && (listener.tls.is_some() || is_address(host))
}

/// With or without a port, and with or without the brackets that Paho leaves off IPv6.
fn is_address(host: &str) -> bool {
    let is_ip = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    is_ip(host) || host.rsplit_once(':').is_some_and(|(name, _)| is_ip(name))
}

fn is_loopback(origin: &str) -> bool {
    let uri = origin.parse::<Uri>().ok();
    uri.as_ref().and_then(Uri::host).is_some_and(|host| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    })
}

fn forbidden(origin: &str) -> Rejection {
    let origin = format!("{origin:.100}");
    let mut cause = format!("the origin {origin} is not in allowed_origins");
    if origin.contains("://") {
        cause += &format!(
            "; if that is your page or this broker's name, \
             set allowed_origins = ['{origin}'] in its [[listener]]"
        );
    }
    (StatusCode::FORBIDDEN, cause)
}

fn bad_request(cause: &str) -> Rejection {
    (StatusCode::BAD_REQUEST, cause.into())
}

fn invalid_upgrade(error: tungstenite::Error) -> Rejection {
    bad_request(&format!("the client did not ask for an upgrade ({error})"))
}

async fn send_rejection(mut stream: Stream, status: StatusCode) -> io::Result<()> {
    let body = match status {
        StatusCode::FORBIDDEN => "This origin is not in the listener's allowed_origins.\n",
        _ => "This port serves MQTT over WebSocket, with the subprotocol mqtt.\n",
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: text/plain\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await
}
