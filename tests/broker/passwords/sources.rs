//! Credential sources: a password file, the environment, or a secret file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{
    ANN, BOB, CONFIG, PASSWORD, build_login, create_directory_with, get_bad_credentials_code,
    run_passwd,
};
use crate::support::{Broker, BrokerDirectory, Connect, Version, build_command, expect_failure};

const SECRET_FILE: &str = "auth.username = 'ann'\nauth.secret_file = 'secret'";

#[test]
fn a_password_set_with_passwd_is_the_line_without_its_end() {
    let directory = BrokerDirectory::new(CONFIG);
    let saved_on_windows = "\u{feff} pä:ss# \r\nmore\r\n";
    run_passwd(&directory, &["add", "zoë m"], saved_on_windows.as_bytes());
    let connect = Connect::clean("c").username("zoë m");
    let broker = directory.start();
    broker
        .connect(connect.password(" pä:ss# ".as_bytes()))
        .ping();
}

#[test]
fn a_file_with_a_bom_crlf_tabs_and_trailing_spaces_reads_as_a_clean_one() {
    let broker =
        create_directory_with(&format!("\u{feff}{ANN} \t\r\n\r\n # a:b\r\n\t{BOB}")).start();
    for user in ["ann", "bob"] {
        broker
            .connect(build_login(Connect::clean(user), user))
            .ping();
    }
}

#[test]
fn files_that_were_joined_read_the_same_though_each_has_a_bom_and_cr_line_ends() {
    let broker = create_directory_with(&format!("\u{feff}# staff\r{ANN}\r\u{feff}{BOB}\r")).start();
    for user in ["ann", "bob"] {
        broker
            .connect(build_login(Connect::clean(user), user))
            .ping();
    }
}

#[test]
fn two_variables_give_a_protected_broker() {
    let mut command = build_command(&[]);
    command.env("WEIRMQ_AUTH__USERNAME", "1001");
    command.env("WEIRMQ_AUTH__PASSWORD", "0042");
    let broker = Broker::launch(command, BrokerDirectory::new(""));
    let connect = Connect::clean("c").username("1001");
    broker.connect(connect.clone().password(b"0042")).ping();
    let mut wrong = broker.send_connect(connect.password(b"42"));
    wrong.expect_refusal(get_bad_credentials_code(Version::V3_1_1));
}

#[test]
fn a_secret_file_gives_its_user_a_password_beside_those_of_the_password_file() {
    let directory = create_directory_with(BOB).with_config(&format!("{CONFIG}{SECRET_FILE}"));
    let broker = directory
        .with_file("secret", &format!("\u{feff}{PASSWORD} \t\r\n \r\n"))
        .start();
    for user in ["ann", "bob"] {
        broker
            .connect(build_login(Connect::clean(user), user))
            .ping();
    }
}

#[test]
fn an_unusable_file_stops_both_the_start_and_check_and_is_named() {
    let acl = "auth.acl_file = 'acl'";
    for (directory, error_output) in [
        (BrokerDirectory::new(CONFIG), "cannot read passwords"),
        (
            create_directory_with(&format!("{ANN}\n\nbob:hunter2")),
            "passwords:3: ",
        ),
        (BrokerDirectory::new(SECRET_FILE), "cannot read secret"),
        (
            BrokerDirectory::new(SECRET_FILE).with_file("secret", "\n"),
            "empty",
        ),
        (BrokerDirectory::new(acl), "cannot read acl"),
        (
            BrokerDirectory::new(acl).with_file("acl", "\ntopic raed a"),
            "acl:2: ",
        ),
    ] {
        let checked = expect_failure(&mut directory.configure_command(build_command(&["check"])));
        assert!(checked.contains(error_output), "{checked}");
        assert!(!checked.contains("hunter2"), "{checked}");
        assert!(
            directory.expect_start_failure().ends_with(&checked),
            "{checked}"
        );
    }
}

#[test]
fn a_secret_that_cannot_be_read_is_named_with_the_uid_that_needs_it() {
    const NOBODY: u32 = 65534;
    let directory = BrokerDirectory::new(SECRET_FILE).with_file("secret", PASSWORD);
    fs::set_permissions(directory.path(), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(
        directory.path().join("secret"),
        Permissions::from_mode(0o000),
    )
    .unwrap();
    let (mut check, mut uid) = (
        build_command(&[]),
        directory.path().metadata().unwrap().uid(),
    );
    if uid == 0 {
        // Root can read any file, and another user may lack access to the binary's directory.
        let (binary, link) = (check.get_program(), directory.path().join("weirmq"));
        let link_result =
            fs::hard_link(binary, &link).or_else(|_| fs::copy(binary, &link).map(drop));
        link_result.unwrap();
        (check, uid) = (Command::new(link), NOBODY);
        check.env_clear().uid(uid);
    }
    let error = expect_failure(directory.configure_command(check).arg("check"));
    assert!(error.contains("cannot read secret"), "{error}");
    assert!(error.contains(&format!("runs as uid {uid}")), "{error}");
}

#[test]
fn an_absent_or_empty_password_is_refused_even_if_the_hash_is_of_the_empty_string() {
    /// From `mosquitto_passwd -b FILE dev ""`.
    const DEV: &str = "dev:$7$101$yKBN6qojD1Uya2k+$Q32vNuunUxTKT3hcKsXUoJqoh0AoY0SM7GnZkjMnDiKBJ/ZUOuhiF7LGX0Z2x1RVdCdLdcRkJv7dv8AgtL72bw==";
    let config = format!("{CONFIG}auth.allow_anonymous = true");
    let broker = create_directory_with(DEV).with_config(&config).start();
    let mut clients = Vec::new();
    for version in [Version::V3_1_1, Version::V5] {
        let absent = Connect::clean("c").version(version).username("dev");
        for connect in [absent.clone(), absent.password(b"")] {
            clients.push((broker.send_connect(connect), version));
        }
    }
    for (mut client, version) in clients {
        client.expect_refusal(get_bad_credentials_code(version));
    }
}

#[test]
fn an_empty_password_in_the_settings_or_the_environment_is_an_error() {
    let inline =
        BrokerDirectory::new("auth.username = 'ann'\nauth.password = ''").expect_start_failure();
    assert!(inline.contains("not empty"), "{inline}");
    let mut check = build_command(&["check"]);
    check.env("WEIRMQ_AUTH__USERNAME", "ann");
    let variable = expect_failure(check.env("WEIRMQ_AUTH__PASSWORD", ""));
    assert!(variable.contains("not empty"), "{variable}");
}

#[test]
fn a_password_line_that_would_be_misread_is_an_error_with_its_cause() {
    for (line, cause) in [
        (format!(";{BOB}"), "comment"),
        (format!("// {BOB}"), "comment"),
        (format!("{BOB} # hunter2"), "after the hash"),
        (format!("{BOB};"), "after the hash"),
        (format!("{BOB} {ANN}"), "after the hash"),
        (format!("\"{BOB}\""), "quot"),
        (BOB.replace("bob", "“bob”"), "quot"),
        (BOB.replace("bob", "bob\u{200b}"), "U+200B"),
        (BOB.replace("bob", "bob\u{a0}smith"), "U+00A0"),
        (BOB.replace("bob", "1\tbob"), "U+0009"),
        (format!("# staff\u{feff}{BOB}"), "U+FEFF"),
    ] {
        let directory = create_directory_with(&format!("{ANN}\n{line}\n"));
        let error = expect_failure(&mut directory.configure_command(build_command(&["check"])));
        assert!(
            error.contains("passwords:2: ") && error.contains(cause),
            "{line}: {error}"
        );
        assert!(
            !error.contains("hunter2") && !error.contains("6Wgo8"),
            "{error}"
        );
    }
}
