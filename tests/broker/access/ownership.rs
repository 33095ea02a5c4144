//! A session belongs to the user who created it.

use super::{
    USERS, VERSIONS, build_acl, build_config, build_device_connect, create_directory, drain_topics,
    publish_as_root, set_users, start_broker,
};
use crate::passwords::{build_login, build_password_file, get_not_authorized_code};
use crate::support::{Broker, CONFIG_FILE, Connect, Stop};

const RULES: &str = "pattern read a\nuser ann\ntopic read b";

/// Asserts that only the session's owner can connect with the client id `device`.
#[track_caller]
fn expect_owner_only(broker: &Broker, other_client: impl Fn(Connect) -> Connect) {
    for version in VERSIONS {
        for connect in [Connect::persistent("device"), Connect::clean("device")] {
            let mut client = broker.send_connect(other_client(connect.version(version)));
            client.expect_refusal(get_not_authorized_code(version));
        }
    }
}

fn build_bob_connect(connect: Connect) -> Connect {
    build_login(connect, "bob")
}

/// Starts a broker with one message on `a` queued for ann's device.
fn start_with_backlog(broker: Broker) -> Broker {
    broker
        .connect(build_device_connect("ann"))
        .with_subscription("a", 1)
        .disconnect();
    publish_as_root(&broker, &["a"]);
    broker
}

#[test]
fn another_user_cannot_take_over_a_connection() {
    let broker = start_broker(RULES);
    for connect in [
        build_login(Connect::clean("device"), "ann"),
        build_device_connect("ann"),
    ] {
        let mut ann = broker.connect(connect);
        expect_owner_only(&broker, build_bob_connect);
        ann.ping();
    }
    broker.expect_reason("device", "connection refused", "another user");
}

#[test]
fn another_user_can_neither_read_nor_delete_an_offline_session_even_after_a_restart() {
    for stop in Stop::BOTH {
        let broker = start_with_backlog(start_broker(RULES));
        expect_owner_only(&broker, build_bob_connect);
        let broker = broker.restart(stop);
        expect_owner_only(&broker, build_bob_connect);
        assert_eq!(
            drain_topics(&mut broker.resume_with(build_device_connect("ann"))),
            ["a"]
        );
    }
}

#[test]
fn an_anonymous_client_cannot_claim_a_users_session() {
    let open = build_config("auth.allow_anonymous = true");
    let broker = start_with_backlog(create_directory(RULES).with_config(&open).start());
    expect_owner_only(&broker, |anonymous| anonymous);
    assert_eq!(
        drain_topics(&mut broker.resume_with(build_device_connect("ann"))),
        ["a"]
    );
}

#[test]
fn a_client_id_is_free_once_its_session_has_ended() {
    let broker = start_broker(RULES);
    let ann = broker.connect(build_login(Connect::clean("device"), "ann"));
    ann.disconnect();
    broker.connect(build_device_connect("bob")).ping();
}

#[test]
fn the_first_user_adopts_a_session_from_before_passwords_under_their_own_permissions() {
    let by_restart = |broker: Broker| broker.restart(Stop::Terminate);
    let by_reload = |broker: Broker| broker.reload().map(|()| broker).unwrap();
    for turn_on in [by_restart, by_reload] {
        for name in [None, Some("placeholder"), Some("bob")] {
            let broker = Broker::start();
            let connect = name.map_or(Connect::persistent("device"), build_device_connect);
            broker
                .connect(connect)
                .with_subscription("#", 1)
                .disconnect();
            publish_as_root(&broker, &["b", "c"]);
            broker
                .directory()
                .write("passwords", &build_password_file(&USERS));
            broker.directory().write("acl", &build_acl(RULES));
            broker.directory().write(CONFIG_FILE, &build_config(""));
            let broker = turn_on(broker);
            publish_as_root(&broker, &["c", "b"]);

            let mut ann = broker.resume_with(build_device_connect("ann"));
            publish_as_root(&broker, &["c", "a"]);
            assert_eq!(drain_topics(&mut ann), ["b", "b", "a"], "{name:?}");
            expect_owner_only(&broker, build_bob_connect);
            expect_owner_only(&broker.restart(Stop::Kill), build_bob_connect);
        }
    }
}

#[test]
fn a_removed_users_client_id_starts_a_new_session() {
    let broker = start_with_backlog(start_broker(RULES));
    set_users(&broker, &["root", "renamed"]);
    let mut renamed = broker.connect(build_device_connect("renamed"));
    publish_as_root(&broker, &["a"]);
    assert_eq!(renamed.drain(), []);
}

#[test]
fn turning_passwords_off_locks_out_no_device() {
    let directory = start_with_backlog(start_broker(RULES)).stop(Stop::Terminate);
    let broker = directory.with_config("").start();
    assert_eq!(drain_topics(&mut broker.resume("device")), ["a"]);
}
