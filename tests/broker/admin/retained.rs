//! Pagination of retained messages, as a list and as a tree.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::http::percent_encode;
use super::{Api, build_retained, collect_strings, start_broker};
use crate::support::{Broker, MIB};

/// `-` sorts before `/`, and `0` just after it.
const LEVELS: [&str; 5] = ["", "a", "a-b", "a0", "é &="];

/// Retains two thirds of the topics with up to three of [`LEVELS`], so that some levels have a
/// message, some have children, and some have both.
fn retain_edge_case_topics(broker: &Broker) -> BTreeSet<String> {
    let build_children = |parents: &[String]| -> Vec<_> {
        let build_topics = |parent| LEVELS.map(|level| format!("{parent}/{level}"));
        parents.iter().flat_map(build_topics).collect()
    };
    let first = LEVELS.map(String::from).to_vec();
    let all = [
        build_children(&build_children(&first)),
        build_children(&first),
        first,
    ]
    .concat();
    let chosen = all.into_iter().enumerate().filter(|(n, _)| n % 3 != 0);
    let topics = chosen
        .map(|(_, topic)| topic)
        .filter(|item| !item.is_empty());
    let topics: BTreeSet<_> = topics.collect();
    (broker.connect_client("")).publish_all(
        topics
            .iter()
            .map(|topic| build_retained(topic, topic.as_str())),
    );
    topics
}

fn fetch_all_pages(api: &Api, path: &str) -> Vec<Value> {
    let (mut all, mut next) = (Vec::new(), json!(""));
    while let Some(after) = next.as_str() {
        let page = api.get(&format!("{path}&after={}", percent_encode(after)));
        all.extend_from_slice(page["items"].as_array().unwrap());
        next = page["next"].clone();
    }
    all
}

#[test]
fn pages_of_any_size_hold_each_match_once_and_in_order() {
    let (broker, api) = start_broker("");
    let topics = retain_edge_case_topics(&broker);
    for filter in ["#", "a/#", "+/a", "/+", "+/+/", "a-b/a0", "none/#"] {
        let mut expected: Vec<_> = broker.connect_subscriber("", filter, 0).drain();
        expected.sort();
        let expected: Vec<_> = expected.into_iter().map(|item| item.topic).collect();
        assert!(filter != "#" || expected.len() == topics.len());
        for limit in [1, 7, 1000] {
            let path = format!("retained?filter={}&limit={limit}", percent_encode(filter));
            assert_eq!(
                collect_strings(&fetch_all_pages(&api, &path), "payload"),
                expected,
                "{path}"
            );
        }
    }
}

#[test]
fn the_tree_shows_each_level_once_at_any_page_size() {
    let (broker, api) = start_broker("");
    let topics = retain_edge_case_topics(&broker);
    // Each level, with whether it has a value and whether it has children.
    let mut expected: BTreeMap<_, _> = topics.iter().map(|t| (t.clone(), (true, false))).collect();
    for topic in &topics {
        for (end, _) in topic.match_indices('/') {
            expected.entry(topic[..end].into()).or_default().1 = true;
        }
    }
    for limit in [1, 2, 1000] {
        let (mut seen, mut parents) = (BTreeMap::new(), vec![String::new()]);
        while let Some(parent) = parents.pop() {
            for branch in fetch_all_pages(&api, &format!("retained/tree?limit={limit}{parent}")) {
                let topic = branch["topic"].as_str().unwrap().to_owned();
                let has_children = branch["has_children"] == true;
                parents.extend(has_children.then(|| format!("&parent={}", percent_encode(&topic))));
                let shape = (branch["message"]["payload"] == *topic, has_children);
                assert_eq!(seen.insert(topic, shape), None, "{branch}");
            }
        }
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_payload_is_text_if_it_is_utf_8_and_is_truncated_at_a_character_boundary() {
    let (broker, api) = start_broker("");
    let values = [("a", "aé".as_bytes()), ("b", b"\xff\0\0"), ("c", b"a\xc3")];
    (broker.connect_client(""))
        .publish_all(values.map(|(topic, bytes)| build_retained(topic, bytes)));
    let get_payload_fields = |message: &Value| {
        let fields = ["payload", "payload_base64", "size", "truncated"];
        json!(fields.map(|field| &message[field]))
    };
    let truncated: Vec<_> = api
        .get_items("retained?max_payload=2")
        .iter()
        .map(get_payload_fields)
        .collect();
    let expected = [
        json!(["a", null, 3, true]),
        json!([null, "/wA=", 3, true]),
        json!([null, "YcM=", 2, false]),
    ];
    assert_eq!(truncated, expected);
}

#[test]
fn large_messages_make_short_pages() {
    let (broker, api) = start_broker("storage.enabled = false");
    let large = |topic| build_retained(topic, vec![b'x'; 2 * MIB]);
    broker
        .connect_client("")
        .publish_all(["a", "b", "c"].map(large));
    assert_eq!(api.get("retained")["next"], "b");
    assert_eq!(api.get_items("retained?max_payload=10").len(), 3);
}

#[test]
fn tree_pagination_skips_the_children_of_levels_already_listed() {
    let (broker, api) = start_broker("");
    // The children of all these sort between the last of them and `b`.
    let parents = ["a", "a-", "a--", "a---", "a----"];
    let topics = parents
        .iter()
        .flat_map(|item| [(*item).into(), format!("{item}/x")]);
    let topics = topics.chain(["b".into()]);
    (broker.connect_client("")).publish_all(topics.map(|topic| build_retained(&topic, "value")));
    let seen = collect_strings(&fetch_all_pages(&api, "retained/tree?limit=1"), "topic");
    assert_eq!(seen, [&parents[..], &["b"]].concat());
}
