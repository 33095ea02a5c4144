//! How `ctl` finds the broker's address, verifies its certificate, and loads the token.

use std::process::Command;

use super::{build_ctl_command, run_and_get_stdout};
use crate::admin::{TOKEN, build_config, start_broker};
use crate::support::{Authority, Broker, BrokerDirectory, build_command, expect_failure};

fn build_url_command(broker: &Broker, url: &str) -> Command {
    let mut command = broker
        .directory()
        .configure_command(build_command(&["ctl", "status"]));
    command.args(["--url", url]);
    command
}

#[test]
fn the_token_that_the_broker_generated_is_found_in_the_store() {
    let broker = Broker::with_config("admin.bind = '127.0.0.1:0'");
    assert!(run_and_get_stdout(&mut build_ctl_command(&broker, &["status"])).contains("uptime"));
}

#[test]
fn a_url_gets_a_token_only_from_the_environment_or_a_file() {
    let (broker, api) = start_broker("");
    let status = || build_url_command(&broker, &format!("http://{}/", api.address));
    assert!(expect_failure(&mut status()).contains("WEIRMQ_ADMIN__TOKEN"));
    assert!(
        expect_failure(status().env("WEIRMQ_ADMIN__TOKEN", "guess")).contains("token is wrong")
    );
    run_and_get_stdout(status().env("WEIRMQ_ADMIN__TOKEN", TOKEN));
    broker.directory().write("token", TOKEN);
    run_and_get_stdout(status().arg("--token-file=token"));
}

#[test]
fn over_tls_the_broker_is_verified_by_its_own_key_or_by_a_ca_and_its_name() {
    let authority = Authority::new("authority");
    let install = |home: &BrokerDirectory, name: &str| {
        let issued = authority.issue(name);
        home.write(name, &(issued.cert + &issued.key));
    };
    let home = BrokerDirectory::new(&build_config("admin.tls = { cert = 'own', key = 'own' }"));
    install(&home, "own");
    install(&home, "other");
    let broker = home.with_file("ca", &authority.cert()).start();
    run_and_get_stdout(&mut build_ctl_command(&broker, &["status"]));
    let error = expect_failure(
        build_ctl_command(&broker, &["status"]).env("WEIRMQ_ADMIN__TLS__CERT", "other"),
    );
    assert!(error.contains("TLS with"), "{error}");

    let port = broker.listener_address(1).port();
    let status = |host: &str, ca: &str| {
        let mut command = build_url_command(&broker, &format!("https://{host}:{port}"));
        command.args(["--ca", ca]).env("WEIRMQ_ADMIN__TOKEN", TOKEN);
        command
    };
    run_and_get_stdout(&mut status("localhost", "ca"));
    assert!(expect_failure(&mut status("127.0.0.1", "ca")).contains("not valid for name"));
    broker
        .directory()
        .write("stranger", &Authority::new("stranger").cert());
    assert!(expect_failure(&mut status("localhost", "stranger")).contains("trusted CA"));

    let renew = || install(broker.directory(), "own");
    broker.reload_after("certificates", renew).unwrap();
    run_and_get_stdout(&mut build_ctl_command(&broker, &["status"]));
}

#[test]
fn each_discovery_error_names_its_fix() {
    for (settings, args, expected_hint) in [
        ("", &[][..], "no [admin] section"),
        ("[admin]", &[], "no token in weirmq-data/admin-token"),
        ("[admin]", &["--ephemeral"], "WEIRMQ_ADMIN__TOKEN"),
        (&build_config(""), &[], "WEIRMQ_ADMIN__BIND"),
        ("", &["--url=localhost"], "http://127.0.0.1:18083"),
        ("", &["--url=http://localhost:99999"], "--url takes"),
    ] {
        let home = BrokerDirectory::new(settings);
        let error = expect_failure(
            home.configure_command(build_command(&["ctl", "status"]))
                .args(args),
        );
        assert!(error.contains(expected_hint), "{error}");
    }
    let (broker, _) = start_broker("");
    let mut at_mqtt = build_ctl_command(&broker, &["status"]);
    let error = expect_failure(at_mqtt.env("WEIRMQ_ADMIN__BIND", broker.address().to_string()));
    assert!(error.contains("admin listener"), "{error}");
}
