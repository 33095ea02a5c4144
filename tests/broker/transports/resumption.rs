//! TLS session resumption, with and without client certificates.

use std::io::{Read, Write};

use rustls::HandshakeKind::{self, Full, Resumed};
use rustls::{ALL_VERSIONS, version};

use super::{
    ANY_PORT, CLIENT_CA, CONNACK, TLS, connect_client, create_directory, expect_handshake_failure,
};
use crate::support::{Authority, Broker, Client, Connect, Tls, connect_socket};

/// Completes an MQTT connection, and returns the kind of its TLS handshake.
#[track_caller]
fn run_handshake(broker: &Broker, tls: &Tls) -> HandshakeKind {
    let mut stream = tls.wrap_stream(connect_socket(broker.listener_address(1)));
    stream.write_all(&Connect::clean("").encode()).unwrap();
    let mut response = [0; CONNACK.len()];
    stream.read_exact(&mut response).unwrap();
    assert_eq!(response, CONNACK);
    stream.conn.handshake_kind().unwrap()
}

/// Runs a full handshake, and returns a second connection that has resumed its session.
#[track_caller]
fn connect_resumed(broker: &Broker, tls: &Tls, client_id: &str) -> Client {
    assert_eq!(run_handshake(broker, tls), Full);
    connect_client(broker, client_id, |socket| {
        let mut stream = tls.wrap_stream(socket);
        stream.conn.complete_io(&mut stream.sock).unwrap();
        assert_eq!(stream.conn.handshake_kind(), Some(Resumed));
        stream
    })
}

#[test]
fn a_session_resumes_after_hundreds_of_other_handshakes() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS]).start();
    let clients = [&version::TLS12, &version::TLS13]
        .map(|version| Tls::with_version(version, &authority, None));
    for tls in &clients {
        assert_eq!(run_handshake(&broker, tls), Full);
    }
    for _ in 0..300 {
        run_handshake(&broker, &Tls::new(&authority, None));
    }
    for tls in &clients {
        assert_eq!(run_handshake(&broker, tls), Resumed);
    }
}

#[test]
fn a_revocation_closes_a_resumed_connection_and_prevents_resumption() {
    let authority = Authority::new("ca");
    let device = authority.issue("device");
    for version in ALL_VERSIONS {
        let keys = [ANY_PORT, TLS, CLIENT_CA, "tls.crl = 'crl.pem'"];
        let broker = create_directory(&authority, &keys)
            .with_file("crl.pem", &authority.build_crl(&[]))
            .start();
        let tls = Tls::with_version(version, &authority, Some(&device));
        let mut resumed = connect_resumed(&broker, &tls, "");
        (broker.directory()).write("crl.pem", &authority.build_crl(&[&device]));
        broker.reload().unwrap();
        resumed.expect_closed();
        expect_handshake_failure(&broker, &tls, "revoked");
    }
}

#[test]
fn removing_a_ca_closes_a_resumed_connection_and_prevents_resumption() {
    let (kept_ca, removed_ca) = (Authority::new("kept"), Authority::new("removed"));
    for version in ALL_VERSIONS {
        let broker = create_directory(&kept_ca, &[ANY_PORT, TLS, CLIENT_CA])
            .with_file("ca.pem", &(kept_ca.cert() + &removed_ca.cert()))
            .start();
        let tls = Tls::with_version(version, &kept_ca, Some(&removed_ca.issue("device")));
        let mut resumed = connect_resumed(&broker, &tls, "");
        broker.directory().write("ca.pem", &kept_ca.cert());
        broker.reload().unwrap();
        resumed.expect_closed();
        expect_handshake_failure(&broker, &tls, "not signed by a trusted CA");
    }
}

#[test]
fn a_resumed_session_has_the_user_name_of_its_certificate() {
    let authority = Authority::new("ca");
    let keys = [
        ANY_PORT,
        TLS,
        CLIENT_CA,
        "tls.certificate_as_username = true",
    ];
    for version in ALL_VERSIONS {
        let broker = create_directory(&authority, &keys).start();
        for name in ["kitchen", "hall"] {
            let tls = Tls::with_version(version, &authority, Some(&authority.issue(name)));
            let client_id = format!("{name}-resumed");
            connect_resumed(&broker, &tls, &client_id).ping();
            let event = broker.wait_for_client_event(&client_id, "client connected");
            assert_eq!(event["user"], name);
        }
    }
}

#[test]
fn a_ticket_of_another_listener_does_not_replace_a_client_certificate() {
    let authority = Authority::new("ca");
    let keys = [ANY_PORT, TLS, CLIENT_CA, "[[listener]]\n", ANY_PORT, TLS];
    let broker = create_directory(&authority, &keys).start();
    for version in ALL_VERSIONS {
        let tls = Tls::with_version(version, &authority, None);
        Client::open_with_layers(broker.listener_address(2), |socket| tls.wrap_stream(socket))
            .connect(Connect::clean(""));
        expect_handshake_failure(&broker, &tls, "the peer sent no certificate");
    }
}
