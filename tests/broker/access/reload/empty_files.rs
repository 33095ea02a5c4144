//! Files that are empty, either on purpose or because their writer has not finished.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::access::{connect_user, expect_access_revoked, set_users, start_broker};
use crate::passwords::{self, build_password_file};
use crate::support::reason::NOT_AUTHORIZED;
use crate::support::{Broker, BrokerDirectory, CONFIG_FILE, Version};

#[test]
fn an_emptied_password_file_removes_every_user() {
    let empty_in_place =
        |directory: &BrokerDirectory| fs::write(directory.path().join("passwords"), "").unwrap();
    let empty_by_rename = |directory: &BrokerDirectory| directory.write("passwords", "");
    for empty_file in [empty_in_place, empty_by_rename] {
        let broker = start_broker("");
        let mut ann = connect_user(&broker, "ann", Version::V5);
        broker
            .reload_after("passwords", || empty_file(broker.directory()))
            .unwrap();
        expect_access_revoked(&mut ann, Version::V5);
    }
}

#[test]
fn an_emptied_acl_file_grants_nothing() {
    let broker = start_broker("user ann\ntopic a");
    let mut ann = connect_user(&broker, "ann", Version::V5);
    broker
        .reload_after("acl", || broker.directory().write("acl", ""))
        .unwrap();
    assert_eq!(ann.request_subscriptions(&[("a", 0)]), [NOT_AUTHORIZED]);
}

#[test]
fn sighup_applies_emptied_files() {
    let broker = start_broker("");
    let mut ann = connect_user(&broker, "ann", Version::V5);
    for name in ["passwords", "acl"] {
        fs::write(broker.directory().path().join(name), "").unwrap();
    }
    broker.reload().unwrap();
    expect_access_revoked(&mut ann, Version::V5);
}

#[test]
fn a_password_file_may_be_empty_at_the_start() {
    let broker = BrokerDirectory::new(passwords::CONFIG)
        .with_file("passwords", "")
        .start();
    broker.reload().unwrap();
    set_users(&broker, &["ann"]);
    connect_user(&broker, "ann", Version::V5).ping();
}

#[test]
fn a_config_file_may_be_empty_only_until_it_has_had_content() {
    let broker = Broker::with_config("");
    broker.reload().unwrap();
    broker.directory().write(CONFIG_FILE, "log.level = 'info'");
    broker.reload().unwrap();
    broker.directory().write(CONFIG_FILE, "");
    assert!(broker.reload().unwrap_err().contains("empty"));
}

#[cfg(target_os = "linux")]
#[test]
fn an_empty_file_does_not_apply_until_its_writer_closes_it() {
    let truncate = |path: &Path| File::create(path).unwrap();
    let recreate = |path: &Path| {
        fs::remove_file(path).unwrap();
        File::create(path).unwrap()
    };
    let reopen_for_append = |path: &Path| {
        fs::write(path, "").unwrap();
        File::options().append(true).open(path).unwrap()
    };
    for open_file in [truncate, recreate, reopen_for_append] {
        for content in [build_password_file(&["ann"]), String::new()] {
            let broker = start_broker("");
            let mut ann = connect_user(&broker, "ann", Version::V5);
            let mut file = open_file(&broker.directory().path().join("passwords"));
            broker.wait_for_event("reload postponed: the file is empty and still open");
            assert!(broker.reload().unwrap_err().contains("empty"));
            ann.ping();

            let finish = || {
                file.write_all(content.as_bytes()).unwrap();
                drop(file);
            };
            broker.reload_after("passwords", finish).unwrap();
            match content.is_empty() {
                true => expect_access_revoked(&mut ann, Version::V5),
                false => ann.ping(),
            }
        }
    }
}
