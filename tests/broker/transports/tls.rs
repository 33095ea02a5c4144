//! The server's side of TLS, and its files.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Sender};

use rustls::ALL_VERSIONS;

use super::{
    ANY_PORT, CLIENT_CA, TLS, connect_client, create_directory, expect_handshake_failure,
    expect_no_connack,
};
use crate::support::{Authority, KIB, Message, Tls};

#[test]
fn both_versions_are_served() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS]).start();
    for version in ALL_VERSIONS {
        let tls = Tls::with_version(version, &authority, None);
        connect_client(&broker, "", |socket| tls.wrap_stream(socket)).ping();
    }
}

#[test]
fn a_failed_handshake_is_logged_with_its_cause() {
    let broker = create_directory(&Authority::new("ca"), &[ANY_PORT, TLS]).start();
    expect_no_connack(&broker, |socket| socket, "TLS: the peer does not speak TLS");
    let untrusting_tls = Tls::new(&Authority::new("another"), None);
    expect_handshake_failure(
        &broker,
        &untrusting_tls,
        "TLS: the peer refused our certificate",
    );
}

/// A socket that sends a copy of the bytes it reads to a channel.
struct RecordingSocket(TcpStream, Sender<Vec<u8>>);

impl Read for RecordingSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.send(buffer[..len].into()).unwrap();
        Ok(len)
    }
}

impl Write for RecordingSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn no_record_holds_more_than_max_record_size() {
    /// The explicit nonce and the tag of AES-GCM in TLS 1.2.
    const OVERHEAD: usize = 8 + 16;
    let authority = Authority::new("ca");
    let broker =
        create_directory(&authority, &[ANY_PORT, TLS, "tls.max_record_size = 512"]).start();
    let tls = Tls::with_version(&rustls::version::TLS12, &authority, None);
    let (tap, tapped) = mpsc::channel();
    let mut client = connect_client(&broker, "", |socket| {
        tls.wrap_stream(RecordingSocket(socket, tap))
    })
    .with_subscription("a", 0);
    let message = Message::new("a", vec![1; 100 * KIB]);
    client.publish(&message);
    assert!(client.receive_message() == message);

    let bytes: Vec<u8> = tapped.try_iter().flatten().collect();
    let (mut rest, mut largest) = (&bytes[..], 0);
    while let [_, _, _, high, low, body @ ..] = rest {
        let len = usize::from(u16::from_be_bytes([*high, *low]));
        (rest, largest) = (&body[len..], largest.max(len));
    }
    assert_eq!(largest, 512 + OVERHEAD);
}

#[test]
fn one_file_may_hold_key_and_certificate_with_a_bom_crlf_and_indentation() {
    let authority = Authority::new("ca");
    let server = authority.issue("localhost");
    let both = format!("\u{feff}{}\n{}", server.key, server.cert).replace('\n', " \r\n  ");
    let keys = "tls = { cert = 'both.pem', key = 'both.pem' }";
    let broker = create_directory(&authority, &[ANY_PORT, keys])
        .with_file("both.pem", &both)
        .start();
    connect_client(&broker, "", |socket| {
        Tls::new(&authority, None).wrap_stream(socket)
    })
    .ping();
}

#[test]
fn an_unusable_file_stops_the_start_and_is_named_but_not_quoted() {
    let authority = Authority::new("ca");
    let other = authority.issue("other");
    let locked = other.key.replace("PRIVATE", "ENCRYPTED PRIVATE");
    let noise = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    for (file, text, problem) in [
        (
            "key.pem",
            &*other.key,
            "not the key of the first certificate",
        ),
        ("key.pem", &other.cert, "no private key"),
        ("key.pem", &other.key[..100], "truncated"),
        ("key.pem", &locked, "passphrase"),
        ("key.pem", &noise("PRIVATE KEY"), "the key is invalid"),
        ("cert.pem", "", "no certificate"),
        ("cert.pem", &noise("CERTIFICATE"), "invalid certificate"),
        ("ca.pem", &noise("CERTIFICATE"), "is invalid"),
        ("crl.pem", &other.cert, "no revocation list"),
        ("crl.pem", &noise("X509 CRL"), "version 2"),
    ] {
        let error_output = create_directory(
            &authority,
            &[ANY_PORT, TLS, CLIENT_CA, "tls.crl = 'crl.pem'"],
        )
        .with_file("crl.pem", &authority.build_crl(&[]))
        .with_file(file, text)
        .expect_start_failure();
        assert!(
            error_output.contains(&format!("{file}: ")),
            "{error_output}"
        );
        assert!(error_output.contains(problem), "{error_output}");
        assert!(!error_output.contains(&other.key[30..60]), "{error_output}");
    }
}

#[test]
fn a_missing_file_stops_the_start() {
    let directory = create_directory(&Authority::new("ca"), &[ANY_PORT, TLS]);
    fs::remove_file(directory.path().join("key.pem")).unwrap();
    let error_output = directory.expect_start_failure();
    assert!(
        error_output.contains("key.pem: No such file"),
        "{error_output}"
    );
}
