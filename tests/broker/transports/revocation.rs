//! Which of the lists in `crl` apply to a client certificate.

use rcgen::{CrlDistributionPoint, CrlIssuingDistributionPoint, date_time_ymd};

use super::{ANY_PORT, CLIENT_CA, TLS, connect_client, create_directory, expect_handshake_failure};
use crate::support::reason::NOT_AUTHORIZED;
use crate::support::{Authority, Broker, BrokerDirectory, Client, Connect, IssuedCertificate, Tls};

fn create_home(authority: &Authority, lists: &[&str]) -> BrokerDirectory {
    let keys = [ANY_PORT, TLS, CLIENT_CA, "tls.crl = 'crl.pem'"];
    create_directory(authority, &keys).with_file("crl.pem", &lists.concat())
}

fn sign_crl(
    authority: &Authority,
    number: u64,
    year: i32,
    revoked: &[&IssuedCertificate],
) -> String {
    authority.sign_crl(revoked, |params| {
        params.crl_number = number.into();
        params.this_update = date_time_ymd(year, 1, 1);
    })
}

#[track_caller]
fn connect(broker: &Broker, server_ca: &Authority, identity: &IssuedCertificate) -> Client {
    let tls = Tls::new(server_ca, Some(identity));
    let mut client =
        Client::open_with_layers(broker.listener_address(1), |socket| tls.wrap_stream(socket));
    client.connect(Connect::v5(""));
    client
}

#[track_caller]
fn expect_revoked(broker: &Broker, server_ca: &Authority, identity: &IssuedCertificate) {
    expect_handshake_failure(broker, &Tls::new(server_ca, Some(identity)), "revoked");
}

#[test]
fn the_newest_list_of_an_issuer_applies_in_either_order() {
    let ca = Authority::new("ca");
    let [revoked, reinstated] = ["revoked", "reinstated"].map(|name| ca.issue(name));
    let old = sign_crl(&ca, 255, 2020, &[&reinstated]);
    for (number, year) in [(256, 2021), (256, 2020), (255, 2021)] {
        let new = sign_crl(&ca, number, year, &[&revoked]);
        for lists in [[&*old, &new], [&new, &old]] {
            let broker = create_home(&ca, &lists).start();
            expect_revoked(&broker, &ca, &revoked);
            connect(&broker, &ca, &reinstated).ping();
        }
    }
}

#[test]
fn both_lists_apply_if_their_numbers_and_dates_tie_or_disagree() {
    let ca = Authority::new("ca");
    let [first, second] = ["first", "second"].map(|name| ca.issue(name));
    for (number, year) in [(5, 2020), (1, 2021)] {
        let lists = [
            sign_crl(&ca, 5, 2020, &[&first]),
            sign_crl(&ca, number, year, &[&second]),
        ];
        let broker = create_home(&ca, &[&lists[0], &lists[1]]).start();
        expect_revoked(&broker, &ca, &first);
        expect_revoked(&broker, &ca, &second);
    }
}

#[test]
fn two_cas_with_one_name_each_have_their_own_list() {
    let (old_ca, new_ca) = (Authority::new("ca"), Authority::new("ca"));
    let (old_revoked, new_revoked) = (old_ca.issue("a"), new_ca.issue("b"));
    let old_list = sign_crl(&old_ca, 1, 2020, &[&old_revoked]);
    let new_list = sign_crl(&new_ca, 2, 2021, &[&new_revoked]);
    let broker = create_home(&old_ca, &[&old_list, &new_list])
        .with_file("ca.pem", &(old_ca.cert() + &new_ca.cert()))
        .start();
    for (issuer, revoked) in [(&old_ca, &old_revoked), (&new_ca, &new_revoked)] {
        connect(&broker, &old_ca, &issuer.issue("valid")).ping();
        expect_revoked(&broker, &old_ca, revoked);
    }
}

#[test]
fn a_list_signed_by_another_key_covers_no_certificate() {
    let ca = Authority::new("ca");
    let broker = create_home(&ca, &[&Authority::new("ca").build_crl(&[])]).start();
    let tls = Tls::new(&ca, Some(&ca.issue("a")));
    expect_handshake_failure(&broker, &tls, "`crl` lacks the list");
}

#[test]
fn each_distribution_point_has_its_own_newest_list() {
    let ca = Authority::new("ca");
    let create_point = |name: &str| CrlDistributionPoint {
        uris: vec![format!("urn:crl:{name}")],
    };
    let issue_for = |name| {
        ca.issue_with("a", |params| {
            params.crl_distribution_points = vec![create_point(name)]
        })
    };
    let sign_for = |name, number: u64, revoked: &[&IssuedCertificate]| {
        ca.sign_crl(revoked, |params| {
            params.crl_number = number.into();
            params.issuing_distribution_point = Some(CrlIssuingDistributionPoint {
                distribution_point: create_point(name),
                scope: None,
            });
        })
    };
    let (revoked, without_point) = (issue_for("east"), ca.issue("b"));
    let lists = [
        sign_for("west", 3, &[]),
        sign_for("east", 1, &[]),
        sign_for("east", 2, &[&revoked, &without_point]),
    ];
    let broker = create_home(&ca, &[&lists.concat()]).start();
    expect_revoked(&broker, &ca, &revoked);
    expect_revoked(&broker, &ca, &without_point);
    connect(&broker, &ca, &issue_for("east")).ping();
    let uncovered = Tls::new(&ca, Some(&issue_for("north")));
    expect_handshake_failure(&broker, &uncovered, "`crl` lacks the list");
}

#[test]
fn each_ca_in_a_chain_needs_a_list_and_can_be_revoked() {
    let root = Authority::new("root");
    let (intermediate, intermediate_cert) = root.issue_intermediate("intermediate");
    let mut device = intermediate.issue("device");
    device.cert += &intermediate.cert();
    let mut lists = intermediate.build_crl(&[]);
    let broker = create_home(&root, &[&lists]).start();
    let tls = Tls::new(&root, Some(&device));
    expect_handshake_failure(&broker, &tls, "`crl` lacks the list");

    lists += &root.build_crl(&[]);
    broker.directory().write("crl.pem", &lists);
    broker.reload().unwrap();
    let mut connected = connect_client(&broker, "", |socket| tls.wrap_stream(socket));

    lists += &sign_crl(&root, 2, 2021, &[&intermediate_cert]);
    broker.directory().write("crl.pem", &lists);
    connected.expect_closed();
    expect_revoked(&broker, &root, &device);
}

#[test]
fn an_appended_list_closes_open_connections_whatever_other_file_is_invalid() {
    let ca = Authority::new("ca");
    let [revoked, valid] = ["revoked", "valid"].map(|name| ca.issue(name));
    let (old, new) = (
        sign_crl(&ca, 1, 2020, &[]),
        sign_crl(&ca, 2, 2021, &[&revoked]),
    );
    for broken_file in ["unrelated.pem", "cert.pem", "key.pem", "ca.pem"] {
        let broker = create_home(&ca, &[&old]).start();
        let mut connected = connect(&broker, &ca, &revoked);
        broker.directory().write(broken_file, "broken");
        broker.directory().write("crl.pem", &format!("{old}{new}"));
        connected.expect_disconnect(NOT_AUTHORIZED);
        expect_revoked(&broker, &ca, &revoked);
        connect(&broker, &ca, &valid).ping();
    }
}

#[test]
fn a_revocation_closes_a_connection_whose_ca_has_been_replaced() {
    let (old_ca, new_ca) = (Authority::new("old"), Authority::new("new"));
    let device = old_ca.issue("device");
    let broker = create_home(&old_ca, &[&old_ca.build_crl(&[])]).start();
    let mut connected = connect(&broker, &old_ca, &device);
    broker.directory().write("ca.pem", &new_ca.cert());
    broker
        .directory()
        .write("crl.pem", &sign_crl(&old_ca, 2, 2021, &[&device]));
    connected.expect_disconnect(NOT_AUTHORIZED);
}
