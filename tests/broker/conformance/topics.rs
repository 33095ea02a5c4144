//! Which filters match which topics, for live and for retained messages alike.

use crate::support::{Broker, Message};

/// Each row is a filter, topics that it matches, and topics that it doesn't.
type Row<'a> = (&'a str, &'a [&'a str], &'a [&'a str]);

/// A subscriber gets what matches and nothing else [MQTT-3.3.2-3].
fn check_matches(rows: &[Row<'_>]) {
    for &(filter, matching, others) in rows {
        let broker = Broker::start();
        let mut live = broker.connect_subscriber("live", filter, 0);
        let topics = matching.iter().chain(others);
        let messages = topics.map(|topic| Message::new(*topic, "x").retained());
        broker.connect_client("publisher").publish_all(messages);

        let mut expected = matching.to_vec();
        expected.sort();
        for messages in [
            live.drain(),
            broker.connect_subscriber("late", filter, 0).drain(),
        ] {
            let mut topics: Vec<_> = messages.iter().map(|message| &message.topic).collect();
            topics.sort();
            assert_eq!(topics, expected, "{filter}");
        }
    }
}

#[test]
fn mqtt_4_7_1_2_hash_matches_its_parent_and_all_below() {
    check_matches(&[
        ("a/#", &["a", "a/", "a/b", "a/b/c"], &["ab", "b/a", "/a"]),
        ("a/+/#", &["a/b", "a/", "a/b/c/d"], &["a", "b/c"]),
        ("/#", &["/", "/a", "//"], &["a", "a/"]),
    ]);
}

#[test]
fn mqtt_4_7_1_3_plus_matches_one_level_which_may_be_empty() {
    check_matches(&[
        ("+", &["a", " "], &["/a", "a/", "a/b"]),
        ("a/+", &["a/b", "a/"], &["a", "a/b/c"]),
        ("+/+", &["a/b", "/a", "/"], &["a", "//"]),
        ("a/+/c", &["a/b/c", "a//c"], &["a/c", "a/b/d", "a/b/b/c"]),
    ]);
}

#[test]
fn mqtt_4_7_2_1_a_leading_wildcard_does_not_match_a_leading_dollar() {
    check_matches(&[
        ("#", &["a", "a/$b", "/$b", "a$"], &["$", "$a", "$a/b"]),
        ("+/b", &["a/b"], &["$a/b"]),
        ("$a/#", &["$a", "$a/b"], &["a/b", "$b/b"]),
        ("$a/+", &["$a/b", "$a/$b"], &["$a"]),
    ]);
}

#[test]
fn mqtt_4_7_3_4_nothing_is_normalized() {
    check_matches(&[
        ("a/b", &["a/b"], &["A/b", "a/b/", "/a/b", "a//b", "a/b "]),
        ("\u{e9}/+", &["\u{e9}/\u{1f30a}"], &["e\u{301}/a", "e/a"]),
    ]);
}

#[test]
fn mqtt_1_5_3_3_a_byte_order_mark_is_a_character() {
    check_matches(&[
        ("\u{feff}a", &["\u{feff}a"], &["a"]),
        ("a", &["a"], &["\u{feff}a"]),
    ]);
}

#[test]
fn mqtt_4_7_3_3_a_topic_may_have_65535_bytes() {
    let longest = "x".repeat(65_535);
    check_matches(&[
        (&longest, &[&longest], &[&longest[1..]]),
        ("+", &[&longest], &[]),
    ]);
}
