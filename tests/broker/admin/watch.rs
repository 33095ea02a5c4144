//! A watch receives live messages, and never paces a publisher.

use serde_json::json;

use super::{build_retained, start_broker, wait_until};
use crate::support::{KIB, Message, Stream};

#[test]
fn a_watcher_receives_messages_published_after_it_starts() {
    let (broker, api) = start_broker("");
    let mut publisher = broker.connect_v5("publisher");
    publisher.publish(&build_retained("a/old", "before"));
    let mut watch = api.watch("filter=a/%2B&max_payload=4");
    publisher.publish_all([Message::new("b", ""), build_retained("a/1", "value")]);
    publisher.publish(&Message::new("a/2", [255]));
    for expected in [
        json!({"topic": "a/1", "qos": 1, "retain": true, "size": 5, "payload": "valu", "truncated": true}),
        json!({"topic": "a/2", "qos": 0, "retain": false, "size": 1, "payload_base64": "/w==", "truncated": false}),
    ] {
        let mut line = watch.read_line();
        line.as_object_mut().unwrap().remove("age_seconds");
        assert_eq!(line, expected);
    }
}

#[test]
fn a_stalled_watcher_paces_no_publisher_and_receives_its_exact_drop_count() {
    let (broker, api) = start_broker("backpressure.max_stall = '1h'");
    let mut watch = api.watch("filter=a");
    let (count, message) = (4096, Message::new("a", [b'x'; 4 * KIB]));
    (broker.connect_client("")).publish_all(vec![message; count]);
    let status = api.get("status");
    assert_eq!(status["paced_seconds"], 0.0);
    assert_eq!(status["dropped"]["full"], 0);

    let (mut seen, mut missed) = (0, 0);
    while seen + missed < count {
        match watch.read_line()["dropped"].as_u64() {
            Some(total) => missed = total as usize,
            None => seen += 1,
        }
    }
    assert!(missed > 0 && seen + missed == count, "{seen} + {missed}");
}

#[test]
fn a_watcher_that_disconnects_releases_its_permit_its_subscription_and_its_memory() {
    let (broker, api) = start_broker("");
    let watches: Vec<_> = (0..32).map(|_| api.watch("filter=a")).collect();
    (api.send("GET watch?filter=a", "")).expect_error(429, "too many");
    (broker.connect_client("")).publish_all(Stream::new("a", 0, 10).messages());
    drop(watches);
    let probe = r#"{"topic": "a", "payload": ""}"#;
    let publish = || api.send("POST publish", probe).expect(200);
    wait_until(r#"{"matched":false}"#, publish);
    wait_until(0, || api.get("status")["memory"]["flow_bytes"].clone());
    api.watch("filter=a");
}
