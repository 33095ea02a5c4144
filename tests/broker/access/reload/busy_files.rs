//! Watched files that never stop changing, or that are written slowly.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::access::{
    build_acl, connect_user, drain_topics, expect_access_revoked, publish_as_root, set_acl,
    start_broker,
};
use crate::passwords::build_password_file;
use crate::support::{Broker, Version};

const WRITE_INTERVAL: Duration = Duration::from_millis(200);

/// Well below the idle time after which the broker considers a file complete.
const LINE_INTERVAL: Duration = Duration::from_millis(20);

/// Calls `write` once per `interval` until `test` returns or panics.
fn run_with_writer(interval: Duration, mut write: impl FnMut() + Send, test: impl FnOnce()) {
    thread::scope(|scope| {
        let (_stop_sender, stop_receiver) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stop_receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                write();
            }
        });
        test();
    });
}

/// `write` must remove ann, and no other user.
fn expect_removal(broker: &Broker, interval: Duration, write: impl FnMut() + Send) {
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| connect_user(broker, user, Version::V5));
    run_with_writer(interval, write, || {
        expect_access_revoked(&mut ann, Version::V5)
    });
    bob.ping();
    assert!(
        !broker.read_log().contains("reload failed"),
        "{}",
        broker.read_log()
    );
}

#[test]
fn a_password_file_that_is_replaced_continuously_applies() {
    for interval in [WRITE_INTERVAL, Duration::ZERO] {
        let broker = start_broker("");
        let (directory, text) = (broker.directory(), build_password_file(&["root", "bob"]));
        expect_removal(&broker, interval, || directory.write("passwords", &text));
    }
}

#[test]
fn a_password_file_that_is_rewritten_in_place_continuously_applies() {
    for interval in [WRITE_INTERVAL, Duration::from_millis(1)] {
        let broker = start_broker("");
        let path = broker.directory().path().join("passwords");
        let mut text = build_password_file(&["root", "bob"]);
        expect_removal(&broker, interval, || {
            text.push_str("#\n");
            fs::write(&path, &text).unwrap();
        });
    }
}

#[test]
fn a_password_file_that_is_overwritten_through_one_descriptor_applies() {
    let broker = start_broker("");
    let path = broker.directory().path().join("passwords");
    let file = File::options().write(true).open(path).unwrap();
    let text = build_password_file(&["root", "eve", "bob"]);
    expect_removal(&broker, WRITE_INTERVAL, || {
        file.write_all_at(text.as_bytes(), 0).unwrap()
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_is_not_read_while_its_writer_has_it_open_and_extends_it() {
    let broker = start_broker("");
    let mut bob = connect_user(&broker, "bob", Version::V5);
    let write_slowly = || {
        let mut file = File::create(broker.directory().path().join("passwords")).unwrap();
        for _ in 0..150 {
            file.write_all(b"# padding\n").unwrap();
            thread::sleep(LINE_INTERVAL);
        }
        file.write_all(build_password_file(&["bob"]).as_bytes())
            .unwrap();
    };
    broker.reload_after("passwords", write_slowly).unwrap();
    bob.ping();
}

#[cfg(target_os = "linux")]
#[test]
fn a_password_file_that_is_emptied_continuously_applies() {
    let broker = start_broker("");
    let path = broker.directory().path().join("passwords");
    let mut ann = connect_user(&broker, "ann", Version::V5);
    let empty_file = || fs::write(&path, "").unwrap();
    run_with_writer(WRITE_INTERVAL, empty_file, || {
        expect_access_revoked(&mut ann, Version::V5)
    });
}

#[test]
fn an_acl_that_is_rebuilt_by_appending_keeps_its_deny_rules_until_it_is_finished() {
    let broker = start_broker("user ann\ntopic read #\ntopic deny secret\npattern deny %u/key");
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 1);
    let path = broker.directory().path().join("acl");
    let append_line = || {
        let mut file = File::options().append(true).open(&path).unwrap();
        file.write_all(b"# padding\n").unwrap();
    };
    let topics = ["open", "secret", "ann/key", "new"];
    fs::write(&path, build_acl("user ann\ntopic read #\ntopic deny new")).unwrap();
    run_with_writer(LINE_INTERVAL, append_line, || {
        broker.reload_after("acl", || {}).unwrap();
        publish_as_root(&broker, &topics);
        assert_eq!(drain_topics(&mut ann), ["open"]);
    });
    broker.wait_for_event_containing("reloaded", "\"is_partial\":false");
    publish_as_root(&broker, &topics);
    assert_eq!(drain_topics(&mut ann), ["open", "secret", "ann/key"]);
}

#[test]
fn a_blocked_read_of_one_file_does_not_delay_another() {
    let broker = start_broker("");
    let fifo = broker.directory().path().join("fifo");
    let status = std::process::Command::new("mkfifo").arg(&fifo).status();
    assert!(status.unwrap().success());
    // The broker's read of the FIFO blocks for as long as this descriptor is open.
    let _writer = File::options().read(true).write(true).open(&fifo).unwrap();
    fs::rename(fifo, broker.directory().path().join("passwords")).unwrap();
    // The first reload may precede that read, but the second cannot.
    set_acl(&broker, "user ann\ntopic read a");
    set_acl(&broker, "user ann\ntopic read b");
}
