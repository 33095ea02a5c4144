//! RSA keys and X.509 v1 certificates, as Mosquitto's guide generates them. Only OpenSSL creates
//! those, so it is also the client.

use std::fs::{self, File};
use std::process::{Command, Output};

use super::{ANY_PORT, CLIENT_CA, CONNACK, TLS, create_directory};
use crate::support::{Authority, Broker, BrokerDirectory, Connect, Packet};

fn build_openssl_command(directory: &BrokerDirectory, arguments: &str) -> Command {
    let mut command = Command::new("openssl");
    command.args(arguments.split_whitespace());
    command.current_dir(directory.path());
    command
}

fn run_openssl(mut command: Command) -> Output {
    command.output().expect("these tests need `openssl`")
}

fn issue_v1(directory: &BrokerDirectory, authority: &Authority, cert: &str, key: &str) {
    directory.write("ca.key", &authority.key());
    let mut request =
        build_openssl_command(directory, "req -x509 -config /dev/null -subj /CN=localhost");
    request.args(["-CA", "ca.pem", "-CAkey", "ca.key", "-out", cert]);
    request.args(["-newkey", "rsa:2048", "-nodes", "-keyout", key]);
    // From OpenSSL 3.2 on, v1 must be requested explicitly.
    let help = run_openssl(build_openssl_command(directory, "req -help"));
    if String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("-x509v1") {
        request.arg("-x509v1");
    }
    let made = run_openssl(request);
    let text = run_openssl(build_openssl_command(
        directory,
        &format!("x509 -text -in {cert}"),
    ))
    .stdout;
    assert!(
        String::from_utf8_lossy(&text).contains("Version: 1"),
        "{made:?}"
    );
}

/// Returns the broker's response to a CONNECT and a DISCONNECT.
fn connect_with_openssl(broker: &Broker, options: &str) -> Vec<u8> {
    let packets = broker.directory().path().join("packets");
    let visit = [Connect::clean("a").encode(), Packet::Disconnect.encode()];
    fs::write(&packets, visit.concat()).unwrap();
    let (address, checks) = (
        broker.listener_address(1),
        "-CAfile ca.pem -verify_return_error",
    );
    let arguments = format!("s_client -quiet -connect {address} {checks} {options}");
    let mut client = build_openssl_command(broker.directory(), &arguments);
    client.stdin(File::open(packets).unwrap());
    run_openssl(client).stdout
}

#[test]
fn a_v1_rsa_server_certificate_serves_tls_1_3_and_the_tls_1_2_of_an_esp() {
    let authority = Authority::new("ca");
    let directory = create_directory(&authority, &[ANY_PORT, TLS]);
    issue_v1(&directory, &authority, "cert.pem", "key.pem");
    let broker = directory.start();
    let esp = "-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256 -curves P-256 -sigalgs RSA+SHA256";
    assert_eq!(connect_with_openssl(&broker, "-tls1_3"), CONNACK);
    assert_eq!(connect_with_openssl(&broker, esp), CONNACK);

    assert!(connect_with_openssl(&broker, "-tls1_2 -cipher AES128-SHA").is_empty());
    let reason = broker.wait_for_event("connection refused")["reason"].to_string();
    assert!(reason.contains("ECDHE"), "{reason}");
}

#[test]
fn a_v1_client_certificate_is_refused_with_the_way_to_reissue_it() {
    let authority = Authority::new("ca");
    let broker = create_directory(&authority, &[ANY_PORT, TLS, CLIENT_CA]).start();
    issue_v1(broker.directory(), &authority, "client.pem", "client.key");
    assert!(connect_with_openssl(&broker, "-cert client.pem -key client.key").is_empty());
    let reason = broker.wait_for_event("connection refused")["reason"].to_string();
    assert!(reason.contains("X.509 v1; reissue it"), "{reason}");
}
