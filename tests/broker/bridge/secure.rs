//! Passwords, TLS, and the ACL on either side.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::mock_remote::{MockConnection, MockRemote};
use super::{BOTH, IN, OUT, V3, V5, build_config, build_message, connect_observer};
use crate::passwords::{self, PASSWORD, build_login, build_password_file};
use crate::support::{Authority, Broker, BrokerDirectory, Connect, Packet, build_command};

const CANNOT_CONNECT: &str = "bridge cannot connect";

const TRUSTED_CA: &str = "tls.ca = 'ca.pem'\ntls.server_name = 'localhost'";

/// Starts a remote whose second listener has TLS and the given additional config keys.
fn start_central(authority: &Authority, keys: &str) -> Broker {
    let (listener, own) = (
        "[[listener]]\nbind = '127.0.0.1:0'\n",
        authority.issue("central"),
    );
    let tls = "tls.cert = 'cert.pem'\ntls.key = 'key.pem'";
    let directory = BrokerDirectory::new(&format!("{listener}{listener}{tls}\n{keys}"));
    let directory = directory
        .with_file("cert.pem", &own.cert)
        .with_file("key.pem", &own.key);
    directory.with_file("ca.pem", &authority.cert()).start()
}

fn start_site(central: &Broker, trusted: &Authority, keys: &str) -> BrokerDirectory {
    BrokerDirectory::new(&build_config(central.listener_address(1), &[OUT, keys]))
        .with_file("ca.pem", &trusted.cert())
}

#[track_caller]
fn expect_forwarding(site: &Broker, central: &Broker) {
    let mut subscriber = connect_observer(central, "t/#");
    site.connect_v5("").publish(&build_message("t/a", "secret"));
    assert_eq!(subscriber.receive_message(), build_message("t/a", "secret"));
}

#[test]
fn a_wrong_password_is_logged_and_the_right_one_needs_no_reload() {
    let central = BrokerDirectory::new(passwords::CONFIG)
        .with_file("passwords", &build_password_file(&["ann"]))
        .start();
    for mqtt in [V5, V3] {
        let keys = [OUT, mqtt, "username = 'ann'\nsecret_file = 'secret'"];
        let site = BrokerDirectory::new(&build_config(central.address(), &keys));
        let site = site.with_file("secret", "incorrect horse\n").start();
        site.wait_for_event_containing(
            CANNOT_CONNECT,
            "refused the connection: bad user name or password",
        );
        site.directory().write("secret", PASSWORD);
        site.wait_for_event("bridge connected");
        assert!(!site.read_log().contains("horse"));
    }
}

#[test]
fn the_remotes_acl_drops_only_what_it_denies() {
    let central = BrokerDirectory::new("auth.acl_file = 'acl'");
    let central = central
        .with_file("acl", "topic #\ntopic deny t/secret")
        .start();
    let site = Broker::with_config(&build_config(central.address(), &[OUT]));
    site.connect_v5("").publish(&build_message("t/secret", ""));
    expect_forwarding(&site, &central);
    site.wait_for_event_containing("dropped: the bridge cannot forward it", "not authorized");
}

#[test]
fn the_local_acl_and_quotas_do_not_apply_to_a_bridge() {
    let mock_remote = MockRemote::new();
    let rules = "[auth]\npassword_file = 'passwords'\nacl_file = 'acl'
        [[limits.rule]]\nclient_id = '?bridge/*'\nmax_publish_rate = 1";
    let site = BrokerDirectory::new(&build_config(mock_remote.address(), &[BOTH, rules]));
    let site = site.with_file("passwords", &build_password_file(&["ann"]));
    let site = site.with_file("acl", "user ann\ntopic #").start();
    let mut client = site
        .connect(build_login(Connect::clean("ann"), "ann"))
        .with_subscription("t/in", 1);
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.acknowledge_subscribe("t/#", 2);
    for id in 1..=100 {
        connection.send(build_message("t/in", "").packet(id));
        assert_eq!(connection.receive(), Packet::PubAck(id));
        assert_eq!(client.receive_message(), build_message("t/in", ""));
    }
    client.publish(&build_message("t/out", ""));
    connection.expect_and_acknowledge(&build_message("t/out", ""));
}

#[test]
fn a_certificate_from_another_authority_is_refused_until_that_is_trusted() {
    let authority = Authority::new("ca");
    let central = start_central(&authority, "");
    let site = start_site(&central, &Authority::new("other"), TRUSTED_CA).start();
    site.wait_for_event_containing(
        CANNOT_CONNECT,
        "the peer's certificate is not signed by a trusted CA",
    );
    site.directory().write("ca.pem", &authority.cert());
    expect_forwarding(&site, &central);
}

#[test]
fn the_systems_roots_are_the_default_and_a_name_is_resolved() {
    let authority = Authority::new("ca");
    let central = start_central(&authority, "");
    let config = build_config(central.listener_address(1), &[OUT, "tls = {}"])
        .replace("127.0.0.1", "localhost");
    let directory = BrokerDirectory::new(&config).with_file("roots.pem", &authority.cert());
    let mut command = build_command(&[]);
    command.env("SSL_CERT_FILE", directory.path().join("roots.pem"));
    expect_forwarding(&Broker::launch(command, directory), &central);
}

#[test]
fn a_mismatch_in_tls_is_explained() {
    let authority = Authority::new("ca");
    let central = start_central(&authority, "tls.client_ca = 'ca.pem'");
    for (listener, keys, reason) in [
        (1, "tls.ca = 'ca.pem'", "not valid for name"),
        (1, TRUSTED_CA, "does it accept our certificate?"),
        (1, "", "need `tls`?"),
        (0, TRUSTED_CA, "does that port speak TLS?"),
    ] {
        let site = BrokerDirectory::new(&build_config(
            central.listener_address(listener),
            &[IN, keys],
        ));
        let site = site.with_file("ca.pem", &authority.cert()).start();
        site.wait_for_event_containing(CANNOT_CONNECT, reason);
    }
}

#[test]
fn a_client_certificate_names_the_bridge_at_the_remote() {
    let authority = Authority::new("ca");
    let central = start_central(
        &authority,
        "tls.client_ca = 'ca.pem'\ntls.certificate_as_username = true",
    );
    let keys = format!("{TRUSTED_CA}\ntls.cert = 'cert.pem'\ntls.key = 'key.pem'");
    let (site, own) = (
        start_site(&central, &authority, &keys),
        authority.issue("site-7"),
    );
    let site = site
        .with_file("cert.pem", &own.cert)
        .with_file("key.pem", &own.key)
        .start();
    expect_forwarding(&site, &central);
    central.wait_for_event_containing("client connected", "site-7");
}

#[test]
fn the_handshake_offers_the_server_name_and_alpn() {
    let (authority, mock_remote) = (Authority::new("ca"), MockRemote::new());
    let site = BrokerDirectory::new(&build_config(
        mock_remote.address(),
        &[OUT, TRUSTED_CA, "tls.alpn = 'x-cloud'"],
    ));
    let site = site.with_file("ca.pem", &authority.cert()).start();

    let own = authority.issue("central");
    let chain = vec![CertificateDer::from_pem_slice(own.cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut server = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    server.alpn_protocols = vec![b"x-cloud".into()];
    let (mut tls, mut socket) = (
        ServerConnection::new(Arc::new(server)).unwrap(),
        mock_remote.socket(),
    );
    tls.complete_io(&mut socket).unwrap();
    assert_eq!(tls.alpn_protocol(), Some(&b"x-cloud"[..]));
    assert_eq!(tls.server_name(), Some("localhost"));
    let _connection =
        MockConnection::from_stream(StreamOwned::new(tls, socket)).send_connack(false, 0, &[]);
    site.wait_for_event("bridge connected");
}
