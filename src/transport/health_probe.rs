//! The exchange by which `weirmq health` checks a broker that has no admin listener.
//!
//! The probe is the first bytes on a connection to any listener, before a PROXY header, TLS or HTTP,
//! so it needs no credentials. The broker writes one line and closes the connection. Only a peer
//! on the same host gets a response; from any other, the probe is an ordinary protocol error.

use std::net::IpAddr;

use tokio::io::AsyncWriteExt;

use super::stream::Duplex;
use crate::broker::Broker;

/// No valid input on any listener starts with a zero byte. It must be sent in one write.
pub const REQUEST: &[u8] = b"\0weirmq health\n";
pub const HEALTHY: &[u8] = b"ok\n";
pub const STORE_FAILING: &[u8] = b"store failing\n";

/// Whether the peer of `stream` may send a probe. A stream without TCP is a Unix socket.
pub(super) fn is_allowed(stream: &dyn Duplex) -> bool {
    stream.tcp().is_none_or(|tcp| {
        let addresses = (tcp.stream().peer_addr(), tcp.stream().local_addr());
        matches!(addresses, (Ok(peer), Ok(local)) if is_same_host(peer.ip(), local.ip()))
    })
}

/// A connection to one of the host's own addresses has that address as its source.
fn is_same_host(peer: IpAddr, local: IpAddr) -> bool {
    peer.is_loopback() || peer == local
}

pub(super) async fn send_response(stream: &mut dyn Duplex, broker: &Broker) {
    let is_failing = (broker.store.as_ref()).is_some_and(|store| store.status().is_failing);
    let response = if is_failing { STORE_FAILING } else { HEALTHY };
    // A write error means that the command has already timed out.
    let _ = stream.write_all(response).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_the_listeners_own_address_are_the_same_host() {
        for (peer, local, expected) in [
            ("127.0.0.1", "127.0.0.2", true),
            ("192.0.2.1", "192.0.2.1", true),
            ("192.0.2.2", "192.0.2.1", false),
            ("2001:db8::2", "2001:db8::1", false),
        ] {
            assert_eq!(
                is_same_host(peer.parse().unwrap(), local.parse().unwrap()),
                expected
            );
        }
    }
}
