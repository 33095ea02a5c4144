//! The PROXY protocol.

use std::assert_matches;
use std::io::Write;
use std::net::TcpStream;

use super::{ANY_PORT, build_config, connect_client, expect_no_connack};
use crate::support::{Broker, Client, Connect, Packet};

const V1: &[u8] = b"PROXY TCP4 192.0.2.1 192.0.2.2 4000 1883\r\n";
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

fn start_behind_proxies(proxies: &str) -> Broker {
    let keys = format!("proxy_from = ['{proxies}']\nallow_anonymous = true");
    Broker::with_config(&build_config(&[ANY_PORT, &keys]))
}

fn open_with_header(header: &[u8]) -> impl FnOnce(TcpStream) -> TcpStream {
    move |mut socket| {
        for byte in header {
            // A refusal may come before the last byte.
            let _ = socket.write_all(&[*byte]);
        }
        socket
    }
}

#[test]
fn the_client_has_the_address_in_the_header_of_either_version() {
    let broker = start_behind_proxies("127.0.0.0/8");
    let ends = [192, 0, 2, 7, 192, 0, 2, 2, 0, 80, 7, 91];
    let ignored_tlv = [0x04, 0, 2, 0, 0];
    let v2 = [V2_SIGNATURE, &[0x21, 0x11, 0, 17], &ends, &ignored_tlv].concat();
    for (header, peer) in [
        (V1, "192.0.2.1:4000"),
        (b"PROXY TCP6 2001:db8::1 ::1 5 6\r\n", "[2001:db8::1]:5"),
        (b"PROXY TCP6 ::ffff:192.0.2.9 ::1 5 6\r\n", "192.0.2.9:5"),
        (&v2, "192.0.2.7:80"),
    ] {
        connect_client(&broker, peer, open_with_header(header)).ping();
        assert_eq!(
            broker.wait_for_client_event(peer, "client connected")["peer"],
            peer
        );
    }
}

#[test]
fn connect_may_come_in_the_same_segment_as_the_header() {
    let broker = start_behind_proxies("127.0.0.1");
    let mut client = Client::open(broker.listener_address(1));
    client.send_bytes(&[V1, &Connect::clean("a").encode()].concat());
    assert_matches!(client.receive(), Packet::ConnAck { code: 0, .. });
}

#[test]
fn a_connection_of_the_proxy_itself_keeps_its_own_address() {
    let broker = start_behind_proxies("127.0.0.1");
    let local = [V2_SIGNATURE, &[0x20, 0, 0, 0]].concat();
    let client = connect_client(&broker, "a", open_with_header(&local));
    broker.wait_for_peer_event(client.local_address(), "client connected");
}

#[test]
fn a_header_is_required_and_trusted_only_from_listed_addresses() {
    expect_no_connack(
        &start_behind_proxies("127.0.0.1"),
        |socket| socket,
        "no valid header",
    );
    expect_no_connack(
        &start_behind_proxies("192.0.2.0/24"),
        open_with_header(V1),
        "not in proxy_from",
    );
    let unaware = Broker::with_config(&build_config(&[ANY_PORT]));
    expect_no_connack(&unaware, open_with_header(V1), "not CONNECT");
}
