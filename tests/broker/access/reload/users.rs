//! Which clients stay connected, and which can authenticate, after a reload.

use crate::access::{
    USERS, VERSIONS, build_config, connect_root, connect_user, create_directory,
    expect_access_revoked, set_users, start_broker,
};
use crate::passwords::{
    PASSWORD, build_login, build_password_file, get_bad_credentials_code, get_not_authorized_code,
    run_passwd,
};
use crate::support::{Broker, CONFIG_FILE, Connect, Stream, Version};

#[test]
fn a_removed_user_is_disconnected_and_the_others_stay() {
    let by_file = |broker: &Broker| set_users(broker, &["bob", "new"]);
    let by_signal = |broker: &Broker| {
        broker
            .directory()
            .write("passwords", &build_password_file(&["bob", "new"]));
        broker.reload().unwrap();
    };
    for (version, remove_ann) in VERSIONS.into_iter().zip([by_file, by_signal]) {
        let broker = start_broker("");
        let [mut ann, mut bob] = ["ann", "bob"].map(|user| connect_user(&broker, user, version));
        remove_ann(&broker);
        expect_access_revoked(&mut ann, version);
        broker.expect_disconnected("ann", "removed");
        bob.ping();
        connect_user(&broker, "new", version).ping();
        let mut again =
            broker.send_connect(build_login(Connect::clean("ann").version(version), "ann"));
        again.expect_refusal(get_bad_credentials_code(version));
    }
}

#[test]
fn a_new_password_disconnects_its_user_and_a_new_hash_of_the_old_one_does_not() {
    let broker = start_broker("");
    let change = |password: &str| {
        let run = || {
            drop(run_passwd(
                broker.directory(),
                &["change", "ann"],
                password.as_bytes(),
            ))
        };
        broker.reload_after("passwords", run).unwrap();
    };
    let mut ann = connect_user(&broker, "ann", Version::V5);
    change(PASSWORD);
    ann.expect_no_delivery();

    change("another");
    expect_access_revoked(&mut ann, Version::V5);
    let mut old = broker.send_connect(build_login(Connect::v5("old"), "ann"));
    let new = Connect::v5("new").username("ann").password(b"another");
    broker.connect(new).ping();
    old.expect_refusal(get_bad_credentials_code(Version::V5));
}

#[test]
fn removing_the_last_user_with_passwd_takes_effect_and_opens_nothing() {
    let broker = create_directory("")
        .with_file("passwords", &build_password_file(&["ann"]))
        .start();
    let mut ann = connect_user(&broker, "ann", Version::V5);
    run_passwd(broker.directory(), &["remove", "ann"], b"");
    expect_access_revoked(&mut ann, Version::V5);
    let mut anonymous = broker.send_connect(Connect::v5("c"));
    anonymous.expect_refusal(get_not_authorized_code(Version::V5));
}

#[test]
fn reloads_that_change_nothing_affect_no_client() {
    let open = build_config("auth.allow_anonymous = true");
    let broker = create_directory("pattern a").with_config(&open).start();
    let subscribers = [
        broker.connect_client("anonymous"),
        connect_user(&broker, "ann", Version::V5),
    ];
    let mut subscribers = subscribers.map(|client| client.with_subscription("a", 1));
    let (mut root, stream) = (connect_root(&broker), Stream::new("a", 1, 5000));
    std::thread::scope(|scope| {
        scope.spawn(|| stream.publish_and_expect(&mut root, &mut subscribers));
        (0..5).for_each(|_| broker.reload().unwrap());
        set_users(&broker, &USERS);
    });
    stream.publish_and_expect(&mut root, &mut subscribers);
    broker.connect_client("late").ping();
    connect_user(&broker, "bob", Version::V5).ping();
}

#[test]
fn turning_on_passwords_makes_every_client_log_in() {
    let broker = create_directory("").with_config("").start();
    let unauthenticated = [
        broker.connect_v5("anonymous"),
        connect_user(&broker, "ann", Version::V5),
    ];
    broker.directory().write(CONFIG_FILE, &build_config(""));
    broker.reload().unwrap();
    for mut client in unauthenticated {
        expect_access_revoked(&mut client, Version::V5);
    }
    connect_user(&broker, "ann", Version::V5).ping();
}
