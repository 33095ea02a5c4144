//! ACL checks on subscriptions, deliveries and retained replay, and the clients to which each line
//! applies.

use super::{
    VERSIONS, build_acl, build_config, build_device_connect, build_message, connect_root,
    connect_user, create_directory, drain_topics, get_denied_filter_code, publish_as_root, set_acl,
    start_broker,
};
use crate::passwords::build_login;
use crate::support::{BrokerDirectory, Connect, Stream, Version};

const RULES: &str = "user ann\ntopic read open/#\ntopic deny open/locked/#\ntopic write inbox";
const TOPICS: [&str; 6] = [
    "open/a",
    "open/locked",
    "inbox",
    "open/b",
    "open/locked/a",
    "other",
];

#[test]
fn a_filter_is_refused_only_if_it_can_match_nothing_readable() {
    let broker = start_broker(RULES);
    for version in VERSIONS {
        let mut ann = connect_user(&broker, "ann", version);
        for filter in ["open/a", "open/#", "#", "+/a", "+/+/a", "$share/g/#"] {
            ann.subscribe(filter, 1);
        }
        let unreadable = ["inbox", "other/#", "+/locked", "$SYS/#", "$share/open/a"];
        let codes = ann.request_subscriptions(&unreadable.map(|filter| (filter, 1)));
        assert_eq!(codes, unreadable.map(|_| get_denied_filter_code(version)));
        let mixed = ann.request_subscriptions(&[("open/b", 2), ("inbox", 2), ("open/c", 0)]);
        assert_eq!(mixed, [2, get_denied_filter_code(version), 0]);
    }
}

#[test]
fn a_wide_filter_delivers_only_what_is_readable() {
    let broker = start_broker(RULES);
    for version in VERSIONS {
        let mut ann = connect_user(&broker, "ann", version).with_subscription("#", 2);
        let mut root = connect_root(&broker).with_subscription("#", 2);
        for qos in 0..=2 {
            super::connect_root(&broker)
                .publish_all(TOPICS.map(|topic| build_message(topic).qos(qos)));
            assert_eq!(drain_topics(&mut ann), ["open/a", "open/b"]);
            assert_eq!(drain_topics(&mut root), TOPICS);
        }
    }
}

#[test]
fn retained_replay_holds_only_what_is_readable() {
    let broker = start_broker(RULES);
    // More unreadable messages than a replay scans in one step.
    let locked = (0..3000).map(|n| build_message(&format!("open/locked/{n}")));
    let all = locked.chain(TOPICS.map(build_message));
    connect_root(&broker).publish_all(all.map(|message| message.retained()));
    for version in VERSIONS {
        let mut ann = connect_user(&broker, "ann", version).with_subscription("#", 1);
        let mut replayed = ann.receive_messages(2);
        replayed.sort();
        assert_eq!(
            replayed,
            ["open/a", "open/b"].map(|t| build_message(t).retained())
        );
        assert_eq!(ann.drain(), []);
    }
}

#[test]
fn what_a_client_may_not_read_does_not_fill_its_flow() {
    let limited = build_config("backpressure = { strategy = 'error', max_messages = 10 }");
    let broker = create_directory(RULES).with_config(&limited).start();
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 0);
    connect_root(&broker).publish_all(Stream::flood("other", 0).messages());
    assert_eq!(ann.drain(), []);
}

#[test]
fn the_log_says_who_was_denied_which_filter_by_which_rule() {
    for (filter, rule) in [("open/locked/+", "line 3 "), ("inbox", "no line ")] {
        let broker = start_broker(RULES);
        broker
            .connect(build_device_connect("ann"))
            .request_subscriptions(&[(filter, 0)]);
        let event = broker.wait_for_client_event("device", "subscription denied");
        assert_eq!([&event["user"], &event["filter"]], ["ann", filter]);
        assert!(event["rule"].as_str().unwrap().starts_with(rule), "{event}");
    }
}

#[test]
fn a_reload_narrows_and_widens_live_subscriptions() {
    let broker = start_broker("user ann\ntopic read a");
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("a", 1);
    ann.subscribe("+", 1);
    let mut root = connect_root(&broker);
    for (filter, expected) in [("b", &["b"][..]), ("c", &[]), ("#", &["a", "b"])] {
        set_acl(&broker, &format!("user ann\ntopic read {filter}"));
        root.publish_all(["a", "b"].map(build_message));
        assert_eq!(drain_topics(&mut ann), expected);
    }
}

#[test]
fn topic_lines_are_for_their_user_or_for_anonymous_clients_and_patterns_for_all() {
    let rules = "topic read public\nuser ann\ntopic read anns\npattern by/%c\npattern of/%u";
    let open = build_config("auth.allow_anonymous = true");
    let broker = create_directory(rules).with_config(&open).start();
    let topics = ["public", "anns", "by/c", "by/d", "of/ann", "of/bob", "of/"];
    let connect = || Connect::clean("c");
    for (connect, expected) in [
        (connect(), &["public", "by/c"][..]),
        (build_login(connect(), "ann"), &["anns", "by/c", "of/ann"]),
        (build_login(connect(), "bob"), &["by/c", "of/bob"]),
    ] {
        let mut client = broker.connect(connect).with_subscription("#", 1);
        publish_as_root(&broker, &topics);
        assert_eq!(drain_topics(&mut client), expected);
        client.disconnect();
    }
}

#[test]
fn a_client_id_that_is_not_one_level_gets_nothing_from_a_pattern() {
    let broker = start_broker("pattern by/%c/#");
    for id in ["+", "#", "a/b"] {
        let mut client = broker.connect(build_login(Connect::clean(id), "ann"));
        assert_eq!(client.request_subscriptions(&[("by/#", 0)]), [0x80], "{id}");
    }
}

#[test]
fn a_pattern_deny_overrides_a_users_own_grant() {
    let broker = start_broker("user ann\ntopic #\npattern deny %u/locked");
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 1);
    publish_as_root(&broker, &["ann/locked", "bob/locked"]);
    assert_eq!(drain_topics(&mut ann), ["bob/locked"]);
}

#[test]
fn an_unauthenticated_user_name_gives_no_permissions() {
    let directory =
        BrokerDirectory::new("auth.acl_file = 'acl'").with_file("acl", &build_acl("topic public"));
    let broker = directory.start();
    let codes = connect_root(&broker).request_subscriptions(&[("public", 0), ("other", 0)]);
    assert_eq!(codes, [0, get_denied_filter_code(Version::V5)]);
}

#[test]
fn a_file_with_a_bom_crlf_tabs_and_trailing_spaces_reads_as_a_clean_one() {
    let broker = start_broker(
        "\u{feff}user\tann \r\n\r\n\t# note\r\n  topic\tread  room 1/+ \t\r\ntopic b\r",
    );
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 1);
    publish_as_root(&broker, &["room 1/a", "room", "b"]);
    assert_eq!(drain_topics(&mut ann), ["room 1/a", "b"]);
}

#[test]
fn a_cr_alone_ends_a_comment_before_a_deny() {
    let broker = start_broker("user ann\ntopic #\n# not this one\rtopic deny b\n");
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 1);
    publish_as_root(&broker, &["b", "a"]);
    assert_eq!(drain_topics(&mut ann), ["a"]);
}
