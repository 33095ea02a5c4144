//! The memory budget of unauthenticated connections.

use super::{
    ANY_PORT, NO_TIMEOUT, TLS, WEBSOCKET, build_config, connect_client, create_directory,
    expect_refused,
};
use crate::support::wire::encode_header;
use crate::support::{Authority, Broker, Client, KIB, Stream, Tls};

const START_OF_TLS: &[u8] = &[0x16, 3, 1, 0x10, 0, 1];

fn open_stalled_connection(broker: &Broker, bytes: &[u8]) -> Client {
    let mut connection = Client::open(broker.listener_address(1));
    connection.send_bytes(bytes);
    connection
}

#[test]
fn the_deadline_covers_each_layer() {
    let authority = Authority::new("ca");
    let proxy = "proxy_from = ['127.0.0.1']\nallow_anonymous = true\n";
    for (keys, bytes) in [
        (TLS, START_OF_TLS),
        (WEBSOCKET, b"GET / HTTP/1.1\r\n"),
        (proxy, b"PROXY TCP4"),
    ] {
        let limits = "[limits]\nconnect_timeout = '200ms'";
        let broker = create_directory(&authority, &[ANY_PORT, keys, limits]).start();
        let mut connection = open_stalled_connection(&broker, bytes);
        connection.expect_closed();
        expect_refused(
            &broker,
            connection.local_address(),
            "limits.connect_timeout",
        );
    }
}

#[test]
fn the_oldest_unauthenticated_connections_are_evicted_and_authenticated_ones_continue() {
    let authority = Authority::new("ca");
    let tls = Tls::new(&authority, None);
    let limits = "max_pending_connections = 4\nmax_connections = 2";
    let broker = create_directory(&authority, &[ANY_PORT, TLS, NO_TIMEOUT, limits]).start();
    let early = connect_client(&broker, "early", |socket| tls.wrap_stream(socket))
        .with_subscription("a", 1);

    let mut connections: Vec<_> = (0..7)
        .map(|_| open_stalled_connection(&broker, START_OF_TLS))
        .collect();
    let mut late = connect_client(&broker, "late", |socket| tls.wrap_stream(socket));
    Stream::new("a", 1, 1000).publish_and_expect(&mut late, &mut [early]);
    for connection in &mut connections[..4] {
        connection.expect_closed();
        let peer = connection.local_address();
        expect_refused(&broker, peer, "limits.max_pending_connections");
    }
}

#[test]
fn unauthenticated_connections_that_use_every_descriptor_are_also_evicted() {
    let broker = Broker::with_ulimit("-n 32");
    let _unauthenticated: Vec<_> = (0..32).map(|_| broker.open_connection()).collect();
    broker.connect_client("late").ping();
    let reason = broker.wait_for_event("connection refused")["reason"].to_string();
    assert!(reason.contains("open-file limit"), "{reason}");
}

#[test]
fn large_unfinished_handshakes_share_a_budget_that_ordinary_ones_do_not_need() {
    let authority = Authority::new("ca");
    // Three whole records of a ClientHello that declares 60 KiB.
    let record = |body: &[u8]| {
        [
            &[0x16, 3, 1, 0x40, 0],
            body,
            &vec![0; 16 * KIB - body.len()],
        ]
        .concat()
    };
    let hello = [record(&[1, 0, 0xF0, 0]), record(&[]), record(&[])].concat();
    let broker = create_directory(&authority, &[ANY_PORT, TLS, NO_TIMEOUT]).start();
    let _unauthenticated: Vec<_> = (0..450)
        .map(|_| open_stalled_connection(&broker, &hello))
        .collect();
    expect_out_of_memory(&broker);
    connect_client(&broker, "a", |socket| {
        Tls::new(&authority, None).wrap_stream(socket)
    })
    .ping();
}

#[test]
fn large_unfinished_connects_share_that_budget() {
    let broker = Broker::with_config(&build_config(&[ANY_PORT, NO_TIMEOUT]));
    let connect = [encode_header(0x10, 380 * KIB), vec![0; 370 * KIB]].concat();
    let _unauthenticated: Vec<_> = (0..50)
        .map(|_| open_stalled_connection(&broker, &connect))
        .collect();
    expect_out_of_memory(&broker);
    broker.connect_client("a").ping();
}

#[track_caller]
fn expect_out_of_memory(broker: &Broker) {
    let reason = broker.wait_for_event("connection refused")["reason"].to_string();
    assert!(reason.contains("too many large"), "{reason}");
}
