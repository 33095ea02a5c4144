//! Client certificates.

use rustls::ALL_VERSIONS;

use super::{ANY_PORT, CLIENT_CA, TLS, connect_client, create_directory, expect_handshake_failure};
use crate::passwords::{self, build_login, build_password_file, get_not_authorized_code};
use crate::support::{Authority, Client, Connect, Stop, Tls, Version};

const AS_USERNAME: &str = "tls.certificate_as_username = true\n";

#[test]
fn only_a_valid_certificate_of_the_ca_is_accepted() {
    let authority = Authority::new("ca");
    let [good, revoked] = ["good", "revoked"].map(|name| authority.issue(name));
    let expired = authority.issue_until("expired", 2001);
    let [foreign, forged] = ["another", "ca"].map(|name| Authority::new(name).issue("good"));
    for version in ALL_VERSIONS {
        let broker = create_directory(
            &authority,
            &[ANY_PORT, TLS, CLIENT_CA, "tls.crl = 'crl.pem'"],
        )
        .with_file("crl.pem", &authority.build_crl(&[&revoked]))
        .start();
        let showing = |identity| Tls::with_version(version, &authority, identity);
        connect_client(&broker, "", |socket| {
            showing(Some(&good)).wrap_stream(socket)
        })
        .ping();
        for (identity, cause) in [
            (None, "the peer sent no certificate"),
            (Some(&revoked), "revoked"),
            (Some(&expired), "expired"),
            (Some(&foreign), "not signed by a trusted CA"),
            (Some(&forged), "not signed by a trusted CA"),
        ] {
            expect_handshake_failure(&broker, &showing(identity), cause);
        }
    }
}

#[test]
fn the_log_says_how_to_fix_a_client_certificate_that_is_marked_as_a_ca() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA]).start();
    let mut marked = authority.issue("a");
    (marked.cert, marked.key) = (authority.cert(), authority.key());
    let tls = Tls::new(&authority, Some(&marked));
    expect_handshake_failure(&broker, &tls, "reissue it with basicConstraints=CA:FALSE");
}

#[test]
fn the_revocation_list_of_another_ca_accepts_no_client() {
    let authority = Authority::new("ca");
    let broker = create_directory(
        &authority,
        &[ANY_PORT, TLS, CLIENT_CA, "tls.crl = 'crl.pem'"],
    )
    .with_file("crl.pem", &Authority::new("another").build_crl(&[]))
    .start();
    let tls = Tls::new(&authority, Some(&authority.issue("a")));
    expect_handshake_failure(&broker, &tls, "`crl` lacks the list");
}

#[test]
fn the_common_name_is_the_user_whatever_connect_says() {
    let authority = Authority::new("ca");
    let acl = "[auth]\nacl_file = 'acl'";
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA, AS_USERNAME, acl])
        .with_file("acl", "pattern users/%u/#")
        .start();
    let tls = Tls::new(&authority, Some(&authority.issue("alice")));
    let mut client =
        Client::open_with_layers(broker.listener_address(1), |socket| tls.wrap_stream(socket));
    client.connect(Connect::clean("a").username("bob"));
    let codes = client.request_subscriptions(&[("users/alice/x", 0), ("users/bob/x", 0)]);
    assert_eq!(codes, [0, 0x80]);
}

#[test]
fn a_certificate_without_a_common_name_names_no_user() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA, AS_USERNAME]).start();
    let tls = Tls::new(&authority, Some(&authority.issue("")));
    expect_handshake_failure(&broker, &tls, "no common name");
}

#[test]
fn a_certified_users_client_id_is_guarded_for_as_long_as_certificates_name_users() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA, AS_USERNAME]).start();
    let tls = Tls::new(&authority, Some(&authority.issue("alice")));
    let device = Connect::persistent("device");
    let mut alice =
        Client::open_with_layers(broker.listener_address(1), |socket| tls.wrap_stream(socket));
    alice.connect(device.clone());
    alice.disconnect();
    let mut unauthenticated = broker.send_connect(device.clone());
    unauthenticated.expect_refusal(get_not_authorized_code(Version::V3_1_1));

    let directory = broker.stop(Stop::Terminate).with_config(passwords::CONFIG);
    let broker = directory
        .with_file("passwords", &build_password_file(&["bob"]))
        .start();
    broker.connect(build_login(device, "bob")).ping();
}

#[test]
fn the_log_warns_of_acl_users_whom_no_certificate_names() {
    let keys = [ANY_PORT, TLS, CLIENT_CA, "[auth]\nacl_file = 'acl'"];
    let directory = create_directory(&Authority::new("ca"), &keys);
    let broker = directory.with_file("acl", "user alice\ntopic #").start();
    assert!(broker.read_log().contains("every client is anonymous"));
}
