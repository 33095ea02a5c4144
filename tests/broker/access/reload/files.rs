//! Files that are invalid, partially written, rewritten in place, or replaced through a symlink.

use std::fs;
use std::os::unix::fs::symlink;

use crate::access::{
    build_acl, connect_user, drain_topics, expect_access_revoked, publish_as_root, set_acl,
    start_broker,
};
use crate::passwords::{self, PASSWORD, build_login, build_password_file};
use crate::support::{Broker, BrokerDirectory, CONFIG_FILE, Connect, Version};

const RULES: &str = "user ann\ntopic read a";

#[test]
fn an_invalid_password_file_changes_nothing_and_the_cause_is_logged() {
    let broker = start_broker("");
    let mut ann = connect_user(&broker, "ann", Version::V5);
    let path = broker.directory().path().join("passwords");
    let whole = build_password_file(&["bob", "ann"]);
    let truncated = &whole[..whole.len() - 20];
    let outcome = broker.reload_after("passwords", || fs::write(&path, truncated).unwrap());
    let error = outcome.unwrap_err();
    assert!(error.contains("passwords:2: "), "{error}");
    assert_eq!(broker.reload(), Err(error));
    let outcome = broker.reload_after("passwords", || fs::remove_file(&path).unwrap());
    assert!(outcome.unwrap_err().contains("cannot read passwords"));
    ann.ping();
    connect_user(&broker, "root", Version::V5).ping();

    fs::write(&path, build_password_file(&["bob"])).unwrap();
    expect_access_revoked(&mut ann, Version::V5);
}

#[test]
fn a_change_that_could_not_be_read_for_lack_of_descriptors_applies_once_there_are_some() {
    let broker = Broker::with_ulimit("-n 32");
    broker
        .directory()
        .write("passwords", &build_password_file(&["ann", "bob"]));
    let config = format!("{}runtime.threads = 2", passwords::CONFIG);
    broker.directory().write(CONFIG_FILE, &config);
    broker.reload().unwrap();
    let mut ann = connect_user(&broker, "ann", Version::V5);

    let send_connect = |_| broker.send_connect(build_login(Connect::clean(""), "bob"));
    let connections: Vec<_> = (0..48).map(send_connect).collect();
    broker.wait_for_event("cannot accept connections; check the open-file limit");
    broker
        .directory()
        .write("passwords", &build_password_file(&["bob"]));
    broker.wait_for_event("reload failed");
    drop(connections);
    expect_access_revoked(&mut ann, Version::V5);
}

#[test]
fn an_invalid_acl_file_changes_nothing_and_the_cause_is_logged() {
    let broker = start_broker(RULES);
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 1);
    let broken = "user ann\ntopic #\ntopic deny";
    let outcome = broker.reload_after("acl", || broker.directory().write("acl", broken));
    let error = outcome.unwrap_err();
    assert!(error.contains("acl:3: "), "{error}");
    publish_as_root(&broker, &["a", "b"]);
    assert_eq!(drain_topics(&mut ann), ["a"]);
    set_acl(&broker, "user ann\ntopic read b");
    publish_as_root(&broker, &["a", "b"]);
    assert_eq!(drain_topics(&mut ann), ["b"]);
}

#[test]
fn an_invalid_acl_or_config_file_does_not_keep_a_removed_user_in() {
    let broker = start_broker(RULES);
    let mut ann = connect_user(&broker, "ann", Version::V5);
    broker.directory().write(CONFIG_FILE, "nonsense");
    broker.directory().write("acl", "nonsense");
    broker
        .directory()
        .write("passwords", &build_password_file(&["bob"]));
    expect_access_revoked(&mut ann, Version::V5);
}

#[test]
fn an_edit_in_place_that_keeps_the_length_is_detected() {
    let broker = start_broker(RULES);
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 1);
    let (path, text) = (
        broker.directory().path().join("acl"),
        build_acl("user ann\ntopic read b"),
    );
    let edit = || fs::write(path, text).unwrap();
    broker.reload_after("acl", edit).unwrap();
    publish_as_root(&broker, &["a", "b"]);
    assert_eq!(drain_topics(&mut ann), ["b"]);
}

#[test]
fn a_secret_is_followed_through_the_symlinks_that_kubernetes_swaps() {
    let directory = BrokerDirectory::new("auth.username = 'ann'\nauth.secret_file = 'secret'");
    let directory_path = directory.path().to_owned();
    let mount = |version: &str, password: &str| {
        fs::create_dir(directory_path.join(version)).unwrap();
        fs::write(directory_path.join(version).join("secret"), password).unwrap();
        symlink(version, directory_path.join("..data_tmp")).unwrap();
        fs::rename(
            directory_path.join("..data_tmp"),
            directory_path.join("..data"),
        )
        .unwrap();
    };
    mount("..first", "the first one");
    symlink("..data/secret", directory_path.join("secret")).unwrap();
    let broker = directory.start();
    let mut old = broker.connect(
        Connect::v5("old")
            .username("ann")
            .password(b"the first one"),
    );

    mount("..second", PASSWORD);
    expect_access_revoked(&mut old, Version::V5);
    broker
        .connect(build_login(Connect::v5("new"), "ann"))
        .ping();
}

#[test]
fn an_invalid_secret_file_does_not_keep_a_removed_user_in() {
    let config = format!(
        "{}auth.username = 'bob'\nauth.secret_file = 'secret'",
        passwords::CONFIG
    );
    let directory = BrokerDirectory::new(&config).with_file("secret", PASSWORD);
    let broker = directory
        .with_file("passwords", &build_password_file(&["ann"]))
        .start();
    let mut ann = connect_user(&broker, "ann", Version::V5);
    let outcome = broker.reload_after("passwords", || broker.directory().write("secret", ""));
    assert!(outcome.unwrap_err().contains("empty"));
    broker
        .directory()
        .write("passwords", &build_password_file(&["root"]));
    expect_access_revoked(&mut ann, Version::V5);
    connect_user(&broker, "bob", Version::V5).ping();
}
