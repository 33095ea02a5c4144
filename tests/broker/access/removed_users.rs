//! The persistent sessions of a user who is removed from the password file.

use std::time::{Duration, Instant};
use std::{fs, thread};

use super::{USERS, build_device_connect, drain_topics, publish_as_root, set_users, start_broker};
use crate::passwords::{PASSWORD, build_login, build_password_file, run_passwd};
use crate::support::{Broker, Connect, ENDED_UNDELIVERED, EVENT_TIMEOUT, Stop};

const RULES: &str = "pattern read a";
const FILTERS: [&str; 2] = ["a", "$share/g/a"];

/// Queues one message for ann's device through `filter`, and then removes ann.
fn start_with_removed_user(filter: &str) -> Broker {
    let broker = start_broker(RULES);
    let client = broker.connect(build_device_connect("ann"));
    client.with_subscription(filter, 1).disconnect();
    publish_as_root(&broker, &["a"]);
    set_users(&broker, &["root", "bob"]);
    assert_eq!(
        broker.wait_for_client_event("device", "session suspended")["user"],
        "ann"
    );
    broker
}

fn add_ann(broker: &Broker, password: &str) {
    let add = || {
        drop(run_passwd(
            broker.directory(),
            &["add", "ann"],
            password.as_bytes(),
        ))
    };
    broker.reload_after("passwords", add).unwrap();
}

/// Runs `test` once without a restart, and once with each kind of restart.
fn for_each_restart(test: impl Fn(&str, &dyn Fn(Broker) -> Broker)) {
    for filter in FILTERS {
        test(filter, &|broker| broker);
        for stop in Stop::BOTH {
            test(filter, &|broker| broker.restart(stop));
        }
    }
}

#[test]
fn a_session_that_has_skipped_a_message_is_not_resumed() {
    for_each_restart(|filter, restart| {
        let broker = start_with_removed_user(filter);
        publish_as_root(&broker, &["a", "a"]);
        let logged = broker.wait_for_event_containing("messages dropped", "user_removed");
        assert_eq!(
            logged["client"],
            if filter == "a" { "device" } else { filter }
        );
        let broker = restart(broker);
        set_users(&broker, &USERS);
        assert_eq!(broker.connect(build_device_connect("ann")).drain(), []);
        // The session had queued only the first message, and kept it until now.
        assert_eq!(broker.wait_for_event(ENDED_UNDELIVERED)["dropped"], 1);
    });
}

#[test]
fn a_user_whose_line_is_restored_before_any_message_is_skipped_loses_nothing() {
    for_each_restart(|filter, restart| {
        let broker = restart(start_with_removed_user(filter));
        set_users(&broker, &USERS);
        publish_as_root(&broker, &["a"]);
        let broker = restart(broker);
        let mut ann = broker.resume_with(build_device_connect("ann"));
        assert_eq!(ann.receive_messages(2).len(), 2);
    });
}

#[test]
fn a_user_who_is_added_again_with_the_same_password_resumes_the_session() {
    let broker = start_with_removed_user("a").restart(Stop::Terminate);
    add_ann(&broker, PASSWORD);
    let mut ann = broker.resume_with(build_device_connect("ann"));
    publish_as_root(&broker, &["a"]);
    assert_eq!(drain_topics(&mut ann), ["a", "a"]);
}

#[test]
fn a_new_owner_of_the_user_name_does_not_get_the_backlog() {
    for stop in [None, Some(Stop::Terminate)] {
        let mut broker = start_with_removed_user("a");
        if let Some(stop) = stop {
            broker = broker.restart(stop);
        }
        add_ann(&broker, "another");
        let new_client = build_device_connect("ann").password(b"another");
        assert_eq!(broker.connect(new_client).drain(), []);
    }
}

#[test]
fn a_group_continues_queueing_for_its_other_members() {
    let broker = start_broker(RULES);
    let other = build_login(Connect::persistent("other"), "bob");
    for connect in [build_device_connect("ann"), other.clone()] {
        let client = broker.connect(connect);
        client.with_subscription(FILTERS[1], 1).disconnect();
    }
    set_users(&broker, &["root", "bob"]);
    publish_as_root(&broker, &["a"]);
    assert_eq!(broker.resume_with(other).receive_messages(1).len(), 1);
    set_users(&broker, &USERS);
    broker.resume_with(build_device_connect("ann")).ping();
}

#[test]
fn a_user_who_is_removed_while_the_broker_is_stopped_is_recognized_by_the_same_line() {
    for is_same_line in [false, true] {
        let broker = start_broker(RULES);
        let client = broker.connect(build_device_connect("ann"));
        client.with_subscription("a", 1).disconnect();
        publish_as_root(&broker, &["a"]);
        let directory = broker.stop(Stop::Kill);
        let broker = directory
            .with_file("passwords", &build_password_file(&["root"]))
            .start();
        broker.wait_for_client_event("device", "session suspended");
        if is_same_line {
            set_users(&broker, &USERS);
            assert_eq!(
                drain_topics(&mut broker.resume_with(build_device_connect("ann"))),
                ["a"]
            );
        } else {
            add_ann(&broker, "another");
            let new_client = build_device_connect("ann").password(b"another");
            assert_eq!(broker.connect(new_client).drain(), []);
        }
    }
}

#[test]
fn a_removal_suspends_the_session_while_the_file_keeps_growing() {
    let broker = start_broker(RULES);
    broker.connect(build_device_connect("ann")).disconnect();
    let (mut text, path) = (
        build_password_file(&["root"]),
        broker.directory().path().join("passwords"),
    );
    let deadline = Instant::now() + EVENT_TIMEOUT;
    while !broker.read_log().contains("session suspended") {
        assert!(Instant::now() < deadline, "{}", broker.read_log());
        text += &build_password_file(&[&format!("user-{}", text.len())]);
        fs::write(&path, &text).unwrap();
        thread::sleep(Duration::from_millis(50));
    }
}
