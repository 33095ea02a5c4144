//! The result of a login for each kind of credentials.

use super::{
    ANN, BOB, CONFIG, PASSWORD, build_login, build_password_file, create_directory_with,
    get_bad_credentials_code, get_not_authorized_code, run_passwd,
};
use crate::support::{Broker, Connect, Message, Packet, Stop, Stream, Version};

fn build_wrong_login(client_id: &str, user: &str, password: &str) -> Connect {
    let connect = Connect::clean(client_id).username(user);
    connect.password(password.as_bytes())
}

fn start_broker() -> Broker {
    create_directory_with(&format!("{ANN}\n{BOB}\n")).start()
}

#[test]
fn mosquittos_hashes_authenticate_their_users_in_every_version() {
    let broker = start_broker();
    for version in Version::ALL {
        for user in ["ann", "bob"] {
            let connect = Connect::clean(user).version(version);
            broker.connect(build_login(connect, user)).ping();
        }
    }
}

#[test]
fn a_wrong_login_is_refused_with_the_code_of_its_version() {
    let broker = start_broker();
    let attempts = [
        build_wrong_login("c", "ann", "wrong"),
        build_wrong_login("c", "ann", ""),
        build_wrong_login("c", "ann", &format!("{PASSWORD} ")),
        build_wrong_login("c", "Ann", PASSWORD),
        build_wrong_login("c", "nobody", PASSWORD),
        Connect::clean("c").username("ann"),
        Connect::clean("c").username("ann").password(b"\xff\0"),
    ];
    let send_connect = |version| {
        attempts
            .clone()
            .map(|c| broker.send_connect(c.version(version)))
    };
    for (version, clients) in Version::ALL.map(|version| (version, send_connect(version))) {
        for mut client in clients {
            client.expect_refusal(get_bad_credentials_code(version));
        }
    }
}

#[test]
fn the_response_does_not_distinguish_an_unknown_user_from_a_wrong_password() {
    let broker = start_broker();
    let send_connect =
        |user| broker.send_connect(build_wrong_login("c", user, "wrong").version(Version::V5));
    let [mut known, mut unknown] = ["ann", "nobody"].map(send_connect);
    assert_eq!(known.receive(), unknown.receive());
}

#[test]
fn with_passwords_even_loopback_needs_a_user_name() {
    let broker = start_broker();
    for version in Version::ALL {
        let nameless = Connect::clean("c").version(version);
        for connect in [nameless.clone(), build_login(nameless, "")] {
            let mut client = broker.send_connect(connect);
            client.expect_refusal(get_not_authorized_code(version));
        }
    }
}

#[test]
fn allowing_anonymous_clients_still_refuses_a_wrong_password() {
    let config = format!("{CONFIG}auth.allow_anonymous = true");
    let broker = create_directory_with(ANN).with_config(&config).start();
    broker.connect_client("anonymous").ping();
    let mut other_user_connect = broker.send_connect(build_wrong_login("c", "ann", "wrong"));
    other_user_connect.expect_refusal(get_bad_credentials_code(Version::V3_1_1));
}

#[test]
fn the_log_says_who_was_refused_and_never_shows_a_password() {
    let config = format!("{CONFIG}log.level = 'trace'");
    let broker = create_directory_with(ANN).with_config(&config).start();
    let _ann = broker.connect(build_login(Connect::clean("right"), "ann"));
    let client = broker.send_connect(build_wrong_login("wrong", "ann", "hunter2"));
    let event = broker.wait_for_peer_event(client.local_address(), "connection refused");
    assert_eq!(event["client"], "wrong");
    assert_eq!(event["user"], "ann");
    broker.expect_reason("wrong", "connection refused", "password");
    for secret in ["hunter2", PASSWORD, "$7$"] {
        assert!(!broker.read_log().contains(secret), "{secret}");
    }
}

#[test]
fn a_refused_client_takes_over_nothing_and_publishes_nothing() {
    let broker = start_broker();
    let ann = broker.connect(build_login(Connect::clean("c"), "ann"));
    let mut ann = ann.with_subscription("#", 0);
    let mut other_user_connect = broker.open_connection();
    let connect = build_wrong_login("c", "ann", "wrong").will(&Message::new("will", "x"));
    other_user_connect.send_all([Packet::Connect(connect), Message::new("a", "x").packet(0)]);
    other_user_connect.expect_refusal(get_bad_credentials_code(Version::V3_1_1));
    assert_eq!(ann.drain(), []);
}

#[test]
fn packets_pipelined_after_a_valid_login_are_processed() {
    let broker = start_broker();
    let ann = broker.connect(build_login(Connect::clean("ann"), "ann"));
    let mut ann = ann.with_subscription("a", 0);
    let (mut bob, message) = (broker.open_connection(), Message::new("a", "x"));
    let connect = Packet::Connect(build_login(Connect::clean("bob"), "bob"));
    bob.send_all([connect, message.packet(0), Packet::Disconnect]);
    drop(bob);
    assert_eq!(ann.receive_message(), message);
}

#[test]
fn a_flood_of_wrong_passwords_blocks_neither_traffic_nor_another_users_login() {
    let directory = create_directory_with(&build_password_file(&["bob"]));
    run_passwd(&directory, &["add", "ann"], PASSWORD.as_bytes());
    let broker = directory.start();
    let ann = |id| broker.connect(build_login(Connect::clean(id), "ann"));
    let (mut publisher, subscriber) = (
        ann("publisher"),
        ann("subscriber").with_subscription("a", 1),
    );

    let guesses = (0..200).map(|n| n.to_string());
    let _flood: Vec<_> = guesses
        .flat_map(|text| {
            [
                build_wrong_login("c", "ann", &text),
                build_wrong_login("c", &text, "wrong"),
            ]
        })
        .map(|connect| broker.send_connect(connect))
        .collect();
    Stream::new("a", 1, 5000).publish_and_expect(&mut publisher, &mut [subscriber]);
    broker
        .connect(build_login(Connect::clean("bob"), "bob"))
        .ping();
}

#[test]
fn guesses_at_its_name_and_address_do_not_lock_out_a_stored_session_after_a_restart() {
    let directory = create_directory_with("");
    run_passwd(&directory, &["add", "ann"], PASSWORD.as_bytes());
    let (broker, device) = (
        directory.start(),
        build_login(Connect::persistent("device"), "ann"),
    );
    broker.connect(device.clone()).disconnect();
    let broker = broker.restart(Stop::Terminate);

    let send_connect = |n: u32| {
        broker.send_connect(build_wrong_login(
            &format!("guess-{n}"),
            "ann",
            &n.to_string(),
        ))
    };
    let _flood: Vec<_> = (0..400).map(send_connect).collect();
    broker.resume_with(device).ping();
    broker.wait_for_client_event("device", "client connected");
    assert!(!broker.read_log().contains("too many logins"));
}
