//! Key types and key exchange groups.

use rcgen::{KeyPair, PKCS_ECDSA_P521_SHA512, PKCS_ML_DSA_65};
use rustls::{ALL_VERSIONS, NamedGroup};

use super::{ANY_PORT, CLIENT_CA, TLS, connect_client, create_directory};
use crate::support::{Authority, IssuedCertificate, Tls};

fn issue_p521(authority: &Authority) -> IssuedCertificate {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P521_SHA512).unwrap();
    authority.issue_for_key("device", key, |_| {})
}

#[test]
fn p521_keys_work_for_the_server_and_the_client() {
    let authority = Authority::new("ca");
    let (server, device) = (issue_p521(&authority), issue_p521(&authority));
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA])
        .with_file("cert.pem", &server.cert)
        .with_file("key.pem", &server.key)
        .start();
    for version in ALL_VERSIONS {
        let tls = Tls::with_version(version, &authority, Some(&device));
        connect_client(&broker, "", |socket| tls.wrap_stream(socket)).ping();
    }
}

#[test]
fn an_ml_dsa_key_works_with_tls_1_3() {
    let authority = Authority::new("ca");
    let key = KeyPair::generate_for(&PKCS_ML_DSA_65).unwrap();
    let identity = authority.issue_for_key("device", key, |_| {});
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA])
        .with_file("cert.pem", &identity.cert)
        .with_file("key.pem", &identity.key)
        .start();
    let tls = Tls::new(&authority, Some(&identity));
    connect_client(&broker, "", |socket| tls.wrap_stream(socket)).ping();
}

#[test]
fn tls_1_3_negotiates_post_quantum_key_exchange() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS]).start();
    let tls = Tls::new(&authority, None);
    let mut client = connect_client(&broker, "", |socket| {
        let mut stream = tls.wrap_stream(socket);
        stream.conn.complete_io(&mut stream.sock).unwrap();
        let group = stream.conn.negotiated_key_exchange_group().unwrap();
        assert_eq!(group.name(), NamedGroup::X25519MLKEM768);
        stream
    });
    client.ping();
}

#[test]
fn the_error_for_an_unusable_key_lists_the_supported_types() {
    let key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
    let directory = create_directory(&Authority::new("ca"), &[ANY_PORT, TLS]);
    let error = directory.with_file("key.pem", key).expect_start_failure();
    assert!(error.contains("P-521") && error.contains("8192"), "{error}");
}
