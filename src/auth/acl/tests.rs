use std::sync::Arc;

use proptest::prelude::*;

use super::lint::Cause;
use super::parse::ParseError;
use super::*;
use crate::mqtt::topic::testing::{
    any_filter, any_topic, filter, name, reference_match, seeded_config,
};

fn build_permissions(text: &str, client: &str, user: Option<&str>) -> Permissions {
    Permissions::new(&Arc::new(Acl::parse(text).unwrap()), &client.into(), user)
}

fn format_access(permissions: &Permissions, topic: &str) -> &'static str {
    match (
        permissions.may_read(name(topic)),
        permissions.check_write(name(topic)).is_ok(),
    ) {
        (true, true) => "rw",
        (true, false) => "r",
        (false, true) => "w",
        (false, false) => "",
    }
}

const ACL_TEXT: &str = "\
# Anonymous clients
topic read public/#
user ann
topic #
topic deny secret/+
topic read $SYS/uptime
user bob smith
topic write room 1/\\u{25}c
pattern devices/%u/%c/#
pattern read by-%c
pattern deny locked
user ann
topic write $extra
";

#[test]
fn each_rule_applies_to_the_same_clients_as_in_mosquitto() {
    for (client, user, topic, expected) in [
        ("c", None, "public", "r"),
        ("c", None, "devices/%u/c", ""),
        ("c", None, "by-c", "r"),
        ("c", Some("eve"), "public/a", ""),
        ("c", Some("eve"), "devices/eve/c/x", "rw"),
        ("c", Some("eve"), "devices/ann/c/x", ""),
        ("c", Some("ann"), "anything", "rw"),
        ("c", Some("ann"), "secret/a", ""),
        ("c", Some("ann"), "secret/a/b", "rw"),
        ("c", Some("ann"), "$SYS/load", ""),
        ("c", Some("ann"), "$SYS/uptime", "r"),
        ("c", Some("ann"), "$extra", "w"),
        ("c", Some("bob smith"), "room 1/%c", "w"),
        ("c", Some("bob smith"), "room 1/c", ""),
    ] {
        let actual = format_access(&build_permissions(ACL_TEXT, client, user), topic);
        assert_eq!(actual, expected, "{user:?} on {topic}");
    }
}

#[test]
fn a_value_that_is_not_one_level_disables_only_the_grants_that_use_it() {
    let text = "pattern x/#\npattern c/%c\npattern u/%u";
    for value in ["+", "#", "a/b"] {
        assert_eq!(
            format_access(&build_permissions(ACL_TEXT, value, Some("ann")), "locked"),
            ""
        );
        for (client, user, granted, denied) in [(value, "a", "u/a", "c"), ("a", value, "c/a", "u")]
        {
            let permissions = build_permissions(text, client, Some(user));
            assert_eq!(
                (
                    format_access(&permissions, "x"),
                    format_access(&permissions, granted)
                ),
                ("rw", "rw")
            );
            for suffix in ["a", "a/b"] {
                assert_eq!(
                    format_access(&permissions, &format!("{denied}/{suffix}")),
                    ""
                );
            }
            for wildcard in ["+", "#"] {
                let filter_access =
                    permissions.get_filter_access(&filter(&format!("{denied}/{wildcard}")));
                assert_eq!(filter_access, FilterAccess::None(Denial::NotGranted));
            }
        }
    }
    assert_eq!(
        format_access(&build_permissions("pattern %c/#", "$SYS", None), "$SYS/a"),
        ""
    );
}

#[test]
fn no_placeholder_value_bypasses_a_pattern_deny() {
    let text = "pattern #\npattern $x/#\npattern deny %c/locked";
    let deep_topic = ["a"; 50].join("/");
    for (client, topic) in [
        ("a/b", "a/b/locked"),
        ("/", "//locked"),
        ("+", "a/locked"),
        ("a+/b", "c/b/locked"),
        ("a/#", "a/b/locked"),
        ("$x", "$x/locked"),
        (&deep_topic, &format!("{deep_topic}/locked")),
    ] {
        let permissions = build_permissions(text, client, None);
        assert_eq!(
            (
                format_access(&permissions, topic),
                format_access(&permissions, "open")
            ),
            ("", "rw"),
            "{client}"
        );
        let parent = format!("{}/#", topic.split('/').next().unwrap());
        assert_ne!(
            permissions.get_filter_access(&filter(&parent)),
            FilterAccess::Full,
            "{client}"
        );
    }
    let permissions = build_permissions(text, &"/".repeat(60_000), None);
    assert_eq!(
        permissions.get_filter_access(&filter("#")),
        FilterAccess::Partial
    );
}

#[test]
fn a_denial_names_its_line() {
    let permissions = build_permissions(ACL_TEXT, "c", Some("ann"));
    let denial = Denial::Denied(5.try_into().unwrap());
    assert_eq!(permissions.check_write(name("secret/a")), Err(denial));
    assert_eq!(
        permissions.get_filter_access(&filter("$share/g/secret/+")),
        FilterAccess::None(denial)
    );
    assert_eq!(
        permissions.check_write(name("$SYS/a")),
        Err(Denial::NotGranted)
    );
}

#[test]
fn a_malformed_line_is_an_error_with_its_line_number() {
    for (line, expected) in [
        ("topics a", ParseError::UnknownKeyword),
        ("user", ParseError::MissingName),
        ("topic read", ParseError::MissingFilter),
        ("topic deny", ParseError::MissingFilter),
        ("// topic a", ParseError::UnknownKeyword),
        ("topic a\\u{zz}", ParseError::InvalidEscape),
        ("topic read,write a", ParseError::InvalidAccess),
        ("topic raed\ta", ParseError::InvalidAccess),
        ("topic raed a", ParseError::InvalidAccess),
        (
            "topic read a#",
            crate::mqtt::topic::TopicError::MisplacedWildcard.into(),
        ),
        ("pattern", crate::mqtt::topic::TopicError::Empty.into()),
    ] {
        assert_eq!(Acl::parse(&format!("# a\n\n{line}")), Err((3, expected)));
    }
}

#[test]
fn a_line_that_would_parse_as_another_rule_is_an_error_with_its_cause() {
    let cases: [(Cause, &[&str]); 9] = [
        (
            Cause::Comment,
            &[
                "user bob # note",
                "user bob #note",
                "user bob# note",
                "user # note",
                "topic read a # mine",
                "topic a # note",
                "topic deny # note",
                "topic deny x ; note",
                "topic deny x; note",
                "topic deny x // note",
                "topic deny x /* note */",
                "user bob -- note",
            ],
        ),
        (
            Cause::Quoted,
            &[
                "user \"bob\"",
                "user 'bob'",
                "user <bob>",
                "topic deny “a b”",
                "topic deny `x`",
                "pattern deny a/\"%u\"",
            ],
        ),
        (
            Cause::Separator,
            &[
                "user bob,",
                "user bob:",
                "user = bob",
                "user ann, bob",
                "topic deny x;",
                "topic deny a, b",
            ],
        ),
        (Cause::Continuation, &["topic deny \\", "user bob \\"]),
        (
            Cause::SecondRule,
            &[
                "user bob topic a",
                "user ann user bob",
                "topic read a topic deny b",
                "topic read atopic deny b",
                "topic read a pattern b/%u",
                "topic read a user bob",
            ],
        ),
        (
            Cause::SecondAccess,
            &[
                "topic read write a",
                "topic deny read a",
                "topic read only a",
                "topic deny:a",
            ],
        ),
        (
            Cause::Wildcard,
            &["topic deny a/*", "topic deny a/＃", "user *"],
        ),
        (
            Cause::PlaceholderOutsidePattern,
            &["topic deny a/%u", "topic by-%c", "user %u"],
        ),
        (
            Cause::UnknownPlaceholder,
            &[
                "pattern deny %U",
                "pattern deny a/%C",
                "pattern deny %i",
                "pattern deny %username",
                "pattern deny ${clientid}",
                "pattern deny {user}",
            ],
        ),
    ];
    for (expected, lines) in cases {
        for line in lines {
            let Err((2, ParseError::Lint(lint))) = Acl::parse(&format!("user ann\n{line}")) else {
                panic!("expected a lint error for {line:?}");
            };
            assert_eq!(lint.cause, expected, "{line}");
        }
    }
}

#[test]
fn an_invisible_character_is_an_error_with_its_code_point() {
    for (line, code_point) in [
        ("topic deny\u{a0}x", "U+00A0"),
        ("topic\u{a0}deny x", "U+00A0"),
        ("topic de\u{ad}ny x", "U+00AD"),
        ("topic deny x\u{200b}", "U+200B"),
        ("topic deny x\u{200d}", "U+200D"),
        ("topic deny \u{feff}x", "U+FEFF"),
        ("user bob\tnote", "U+0009"),
        ("user \u{202a}bob", "U+202A"),
        ("# note\u{2028}topic deny x", "U+2028"),
        ("# note\u{feff}topic deny x", "U+FEFF"),
    ] {
        let message = Acl::parse(line).unwrap_err().1.to_string();
        assert!(message.contains(code_point), "{line:?}: {message}");
    }
}

#[test]
fn spaces_and_punctuation_in_ordinary_names_and_filters_stay_valid() {
    for user in [
        "bob smith",
        "test user",
        "test user 1",
        "O’Brien",
        "CORP\\user",
        "a#EXT#@b",
        "علی\u{200c}رضا",
    ] {
        for topic in [
            "hot topic news",
            "notes for user ann/1",
            "lamp (old)/it's",
            "//a;b,c",
            "caf%C3%A9/50%",
            "read/deny",
            "a - b",
            "❤\u{fe0f}",
        ] {
            let permissions =
                build_permissions(&format!("user {user}\ntopic read {topic}"), "c", Some(user));
            assert_eq!(format_access(&permissions, topic), "r", "{user} on {topic}");
        }
    }
    let escaped = build_permissions(
        "user Doe\\u{2c} John\ntopic \\u{2a}",
        "c",
        Some("Doe, John"),
    );
    assert_eq!(format_access(&escaped, "*"), "rw");
}

#[test]
fn line_endings_tabs_and_keyword_case_are_ignored() {
    let unnormalized = "USER\tann  \r\n  Topic \t Read\ta b\t\r\ntopic c";
    assert_eq!(
        Acl::parse(unnormalized),
        Acl::parse("user ann\ntopic read a b\ntopic c\n")
    );
}

/// Returns every topic of up to four levels, built from the literals of `filters` and one other.
fn enumerate_topics(filters: &[&str]) -> Vec<String> {
    let mut levels: Vec<_> = filters
        .iter()
        .flat_map(|filter| filter.split('/'))
        .collect();
    levels.retain(|level| !["+", "#"].contains(level));
    levels.push("other");
    levels.sort_unstable();
    levels.dedup();
    let mut topics: Vec<String> = levels.iter().map(|&level| level.into()).collect();
    let mut deepest = 0..topics.len();
    for _ in 1..4 {
        for parent in deepest.clone() {
            let children = levels
                .iter()
                .map(|level| format!("{}/{level}", topics[parent]));
            topics.extend(children.collect::<Vec<_>>());
        }
        deepest = deepest.end..topics.len();
    }
    topics.retain(|topic| !topic.is_empty());
    topics
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn permissions_match_a_reference_implementation(
        rules in prop::collection::vec((prop::bool::weighted(0.3), any_filter()), 0..6),
        requested in any_filter(),
        topic in any_topic(),
    ) {
        let line = |(denies, filter): &(bool, String)| format!("topic {} {filter}\n", if *denies { "deny" } else { "read" });
        let permissions = build_permissions(&rules.iter().map(line).collect::<String>(), "c", None);
        let has_rule = |deny, topic: &str| rules.iter().any(|rule| rule.0 == deny && reference_match(&rule.1, topic));
        let is_readable = |topic: &String| has_rule(false, topic) && !has_rule(true, topic);
        prop_assert_eq!(permissions.may_read(name(&topic)), is_readable(&topic));

        let filters: Vec<_> = rules.iter().map(|rule| &*rule.1).chain([&*requested]).collect();
        let mut matches = enumerate_topics(&filters);
        matches.retain(|topic| reference_match(&requested, topic));
        match permissions.get_filter_access(&filter(&requested)) {
            FilterAccess::Full => prop_assert!(matches.iter().all(is_readable)),
            FilterAccess::Partial => prop_assert!(matches.iter().any(is_readable)),
            FilterAccess::None(_) => prop_assert!(!matches.iter().any(is_readable)),
        }
    }
}
