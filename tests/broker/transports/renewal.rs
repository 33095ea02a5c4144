//! Certificates that change while the broker is running.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use rustls::ALL_VERSIONS;

use super::{
    ANY_PORT, CLIENT_CA, NO_TIMEOUT, TLS, build_config, connect_client, create_directory,
    expect_handshake_failure,
};
use crate::support::reason::NOT_AUTHORIZED;
use crate::support::{Authority, BrokerDirectory, Client, Connect, Packet, Tls};

const CRL: &str = "tls.crl = 'crl.pem'\n";

#[test]
fn new_handshakes_use_a_new_certificate_and_ca_and_clients_of_the_old_ca_are_closed() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (old_device, new_device) = (old.issue("a"), new.issue("a"));
    let broker = create_directory(&old, &[ANY_PORT, TLS, CLIENT_CA, CRL])
        .with_file("crl.pem", &old.build_crl(&[]))
        .start();
    let mut early = connect_client(&broker, "", |s| {
        Tls::new(&old, Some(&old_device)).wrap_stream(s)
    });

    let server = new.issue("localhost");
    broker.directory().write("cert.pem", &server.cert);
    broker.directory().write("key.pem", &server.key);
    broker.directory().write("ca.pem", &new.cert());
    broker.directory().write("crl.pem", &new.build_crl(&[]));
    broker.reload().unwrap();
    connect_client(&broker, "", |s| {
        Tls::new(&new, Some(&new_device)).wrap_stream(s)
    })
    .ping();
    expect_handshake_failure(&broker, &Tls::new(&new, Some(&old_device)), "trusted CA");
    early.expect_closed();
}

#[test]
fn removing_a_ca_closes_the_connections_of_that_ca_alone() {
    // The names are equal, so only the keys distinguish the CAs.
    let (kept_ca, removed_ca) = (Authority::new("ca"), Authority::new("ca"));
    let lists = kept_ca.build_crl(&[]) + &removed_ca.build_crl(&[]);
    for crl_key in ["", CRL] {
        let broker = create_directory(&kept_ca, &[ANY_PORT, TLS, CLIENT_CA, crl_key, NO_TIMEOUT])
            .with_file("ca.pem", &(kept_ca.cert() + &removed_ca.cert()))
            .with_file("crl.pem", &lists)
            .start();
        let [mut kept, mut removed, mut late] = [&kept_ca, &removed_ca, &removed_ca].map(|ca| {
            Client::open_with_layers(broker.listener_address(1), |socket| {
                let mut stream = Tls::new(&kept_ca, Some(&ca.issue("a"))).wrap_stream(socket);
                stream.flush().unwrap();
                stream
            })
        });
        kept.connect(Connect::v5("kept"));
        removed.connect(Connect::v5("removed"));

        let remove_ca = || broker.directory().write("ca.pem", &kept_ca.cert());
        broker.reload_after("certificates", remove_ca).unwrap();
        removed.expect_disconnect(NOT_AUTHORIZED);
        broker.expect_disconnected("removed", "client_ca");
        late.send(Packet::Connect(Connect::v5("late")));
        late.expect_refusal(NOT_AUTHORIZED);
        kept.ping();
    }
}

#[test]
fn a_connection_stays_while_its_chain_leads_to_any_ca_in_the_file() {
    let (root, other) = (Authority::new("root"), Authority::new("other"));
    let (intermediate, _) = root.issue_intermediate("intermediate");
    let mut device = intermediate.issue("device");
    device.cert += &intermediate.cert();
    let lists = root.build_crl(&[]) + &intermediate.build_crl(&[]);
    for crl_key in ["", CRL] {
        let broker = create_directory(&root, &[ANY_PORT, TLS, CLIENT_CA, crl_key])
            .with_file("crl.pem", &lists)
            .start();
        let mut connected = connect_client(&broker, "", |s| {
            Tls::new(&root, Some(&device)).wrap_stream(s)
        });
        let added = other.cert() + &root.cert();
        for authorities in [added, root.renew_cert("root"), intermediate.cert()] {
            broker.directory().write("ca.pem", &authorities);
            broker.reload().unwrap();
            connected.ping();
        }
    }
}

#[test]
fn an_invalid_renewal_changes_nothing_and_the_cause_is_logged() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS]).start();
    let next = Authority::new("next").issue("localhost");
    for (text, problem) in [
        (&next.cert[..200], "truncated"),
        (&next.cert, "not the key"),
    ] {
        let outcome = broker.reload_after("certificates", || {
            broker.directory().write("cert.pem", text)
        });
        assert!(outcome.unwrap_err().contains(problem));
        connect_client(&broker, "", |socket| {
            Tls::new(&authority, None).wrap_stream(socket)
        })
        .ping();
    }
}

#[test]
fn a_previously_accepted_client_cannot_resume_after_its_revocation() {
    let authority = Authority::new("ca");
    let device = authority.issue("device");
    for version in ALL_VERSIONS {
        let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA, CRL])
            .with_file("crl.pem", &authority.build_crl(&[]))
            .start();
        let tls = Tls::with_version(version, &authority, Some(&device));
        connect_client(&broker, "", |socket| tls.wrap_stream(socket)).disconnect();
        let list = authority.build_crl(&[&device]);
        broker.directory().write("crl.pem", &list);
        broker.reload().unwrap();
        expect_handshake_failure(&broker, &tls, "revoked");
    }
}

#[test]
fn a_revocation_ends_the_connections_of_that_certificate_alone() {
    let authority = Authority::new("ca");
    let [stolen, other] = ["stolen", "other"].map(|name| authority.issue(name));
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA, CRL, NO_TIMEOUT])
        .with_file("crl.pem", &authority.build_crl(&[]))
        .start();
    let mut other = connect_client(&broker, "", |s| {
        Tls::new(&authority, Some(&other)).wrap_stream(s)
    });
    let tls = Tls::new(&authority, Some(&stolen));
    let perform_handshake = || {
        Client::open_with_layers(broker.listener_address(1), |socket| {
            let mut stream = tls.wrap_stream(socket);
            stream.flush().unwrap();
            stream
        })
    };
    let (mut connected, mut late) = (perform_handshake(), perform_handshake());
    connected.connect(Connect::v5("connected"));

    let list = authority.build_crl(&[&stolen]);
    broker.directory().write("crl.pem", &list);
    connected.expect_disconnect(NOT_AUTHORIZED);
    broker.expect_disconnected("connected", "the client certificate is revoked");
    late.send(Packet::Connect(Connect::v5("late")));
    late.expect_refusal(NOT_AUTHORIZED);
    other.ping();
}

/// Kubernetes links each file through `..data`, and swaps that one link.
#[test]
fn a_secret_whose_directory_is_swapped_by_symlink_is_read_again_automatically() {
    let mount = |directory: &BrokerDirectory, version_name: &str, authority: &Authority| {
        let server = authority.issue("localhost");
        fs::create_dir(directory.path().join(version_name)).unwrap();
        directory.write(&format!("{version_name}/cert.pem"), &server.cert);
        directory.write(&format!("{version_name}/key.pem"), &server.key);
        symlink(version_name, directory.path().join("..next")).unwrap();
        fs::rename(
            directory.path().join("..next"),
            directory.path().join("..data"),
        )
        .unwrap();
    };
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let directory = BrokerDirectory::new(&build_config(&[ANY_PORT, TLS]));
    mount(&directory, "..1", &old);
    for file in ["cert.pem", "key.pem"] {
        symlink(format!("..data/{file}"), directory.path().join(file)).unwrap();
    }
    let broker = directory.start();
    let mut early = connect_client(&broker, "", |socket| {
        Tls::new(&old, None).wrap_stream(socket)
    });

    let outcome = broker.reload_after("certificates", || mount(broker.directory(), "..2", &new));
    assert_eq!(outcome, Ok(()));
    connect_client(&broker, "", |socket| {
        Tls::new(&new, None).wrap_stream(socket)
    })
    .ping();
    early.ping();
}
