//! TLS, WebSocket, Unix sockets and the PROXY protocol.
//!
//! Each broker here has a plain listener first, then the one under test.

mod algorithms;
mod certificates;
mod every_transport;
mod memory;
mod openssl;
mod proxy;
mod renewal;
mod resumption;
mod revocation;
mod tls;
mod unauthenticated;
mod unix;
mod websocket;

use std::net::{SocketAddr, TcpStream};

use crate::support::{
    Authority, Broker, BrokerDirectory, Client, Connect, Duplex, Tls, connect_socket,
};

const ANY_PORT: &str = "bind = '127.0.0.1:0'\n";
const WEBSOCKET: &str = "protocol = 'websocket'\n";
const TLS: &str = "tls.cert = 'cert.pem'\ntls.key = 'key.pem'\n";
const CLIENT_CA: &str = "tls.client_ca = 'ca.pem'\n";

/// Longer than `EVENT_TIMEOUT`, so that a timeout cannot be mistaken for another limit.
const NO_TIMEOUT: &str = "[limits]\nconnect_timeout = '10m'\n";

const CONNACK: [u8; 4] = [0x20, 2, 0, 0];

/// A config whose second listener has these `keys`, which other sections may follow.
fn build_config(keys: &[&str]) -> String {
    format!("[[listener]]\n{ANY_PORT}[[listener]]\n{}", keys.concat())
}

/// Creates a broker directory with the files that [`TLS`] and [`CLIENT_CA`] name.
fn create_directory(authority: &Authority, keys: &[&str]) -> BrokerDirectory {
    let server = authority.issue("localhost");
    BrokerDirectory::new(&build_config(keys))
        .with_file("cert.pem", &server.cert)
        .with_file("key.pem", &server.key)
        .with_file("ca.pem", &authority.cert())
}

/// A client that the second listener has accepted through `layers`.
#[track_caller]
fn connect_client<S: Duplex>(
    broker: &Broker,
    id: &str,
    layers: impl FnOnce(TcpStream) -> S,
) -> Client {
    let mut client = Client::open_with_layers(broker.listener_address(1), layers);
    client.connect(Connect::clean(id));
    client
}

/// Waits for the refusal of `peer`, whose reason must contain `text`.
#[track_caller]
fn expect_refused(broker: &Broker, peer: SocketAddr, text: &str) {
    let event = broker.wait_for_peer_event(peer, "connection refused");
    assert!(event["reason"].as_str().unwrap().contains(text), "{event}");
}

/// A CONNECT through `layers` must get no CONNACK, and the log must give `text` as the reason.
#[track_caller]
fn expect_no_connack<S: Duplex>(broker: &Broker, layers: impl FnOnce(TcpStream) -> S, text: &str) {
    let socket = connect_socket(broker.listener_address(1));
    let (peer, mut stream) = (socket.local_addr().unwrap(), layers(socket));
    let mut answer = Vec::new();
    let _ = (stream.write_all(&Connect::clean("refused").encode()))
        .and_then(|()| stream.read_to_end(&mut answer));
    assert!(!answer.starts_with(&CONNACK));
    expect_refused(broker, peer, text);
}

#[track_caller]
fn expect_handshake_failure(broker: &Broker, tls: &Tls, text: &str) {
    expect_no_connack(broker, |socket| tls.wrap_stream(socket), text);
}
