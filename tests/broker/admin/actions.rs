//! Changes through the API. Each is logged, and committed before its response is sent.

use serde_json::json;

use super::http::percent_encode;
use super::{
    Api, attach_api, build_config, build_retained, collect_strings, start_broker, wait_until,
};
use crate::support::{Broker, CONFIG_FILE, Connect, Message, Stop, Stream};

const ADMINISTRATIVE_ACTION: u8 = 0x98;

fn kill_and_restart(broker: Broker) -> (Broker, Api) {
    attach_api(broker.restart(Stop::Kill))
}

fn queue_ten_messages(broker: &Broker) {
    (broker.connect_client("")).publish_all(Stream::new("a", 1, 10).messages());
}

#[test]
fn a_disconnected_client_receives_the_reason_code_and_keeps_its_session() {
    let (broker, api) = start_broker("");
    let will = Message::new("gone", "");
    let mut will_subscriber = broker.connect_subscriber("mourner", "gone", 0);
    let mut client = broker.connect(Connect::v5("a/../b").session_expiry(3600).will(&will));
    let request = format!("POST client/disconnect?id={}", percent_encode("a/../b"));
    api.request_json(&request);
    client.expect_disconnect(ADMINISTRATIVE_ACTION);
    assert_eq!(will_subscriber.receive_message(), will);

    let actual = api.get_client("a/../b");
    assert_eq!(actual["state"], "offline");
    assert_eq!(actual["last_disconnect"]["reason"], "operator");
    api.send(&request, "").expect_error(409, "not connected");
    let logged = broker.wait_for_event("admin change");
    assert_eq!(logged["action"], "disconnect");
    assert_eq!(logged["subject"], "a/../b");
    assert!(logged["by"].as_str().unwrap().starts_with("127.0.0.1:"));
    broker.resume("a/../b").ping();
}

#[test]
fn a_deleted_session_stays_deleted() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "a", 1);
    broker.create_offline_session("bystander", "a", 1);
    let mut present = broker.connect(Connect::persistent("present"));
    queue_ten_messages(&broker);
    assert_eq!(
        api.request_json("DELETE client?id=away"),
        json!({"deleted": 10})
    );
    assert_eq!(
        api.request_json("DELETE client?id=present"),
        json!({"deleted": 0})
    );
    present.expect_closed();
    assert_eq!(api.get("status")["dropped"]["deleted"], 10);

    let (broker, api) = kill_and_restart(broker);
    assert_eq!(
        collect_strings(&api.get_items("clients"), "client_id"),
        ["bystander"]
    );
    assert_eq!(broker.resume("bystander").drain().len(), 10);
}

#[test]
fn a_deleted_backlog_stays_deleted_and_its_session_continues() {
    for strategy in ["buffer", "drop", "latest", "error"] {
        for (filter, id) in [("a", "away"), ("$share/g/a", "$share/g/a")] {
            println!("{strategy}, {id}");
            let (broker, api) = start_broker(&format!("backpressure.strategy = '{strategy}'"));
            broker.create_offline_session("away", filter, 1);
            queue_ten_messages(&broker);
            let deleted = api.request_json(&format!("DELETE client/backlog?id={id}"));
            assert_eq!(deleted["deleted"], 10);
            assert_eq!(
                api.get_client(id)["dropped_by_reason"],
                json!({"deleted": 10})
            );

            let (broker, _) = kill_and_restart(broker);
            let next = Message::new("a", "next").qos(1);
            broker.connect_client("").publish(&next);
            let mut resumed = broker.resume("away");
            assert_eq!(resumed.receive_message(), next);
            resumed.expect_no_delivery();
        }
    }
}

#[test]
fn deleting_a_backlog_leaves_what_is_in_flight() {
    let (broker, api) = start_broker("limits.max_inflight = 2");
    let stalled = broker.connect(Connect::persistent("stuck"));
    let _stalled = stalled.with_subscription("a", 1);
    queue_ten_messages(&broker);
    wait_until(2, || {
        api.get_client("stuck")["backlog"]["in_flight"].clone()
    });
    assert_eq!(
        api.request_json("DELETE client/backlog?id=stuck")["deleted"],
        8
    );

    let (broker, _) = kill_and_restart(broker);
    let expected: Vec<_> = Stream::new("a", 1, 2).messages().collect();
    assert_eq!(broker.resume("stuck").drain(), expected);
}

#[test]
fn a_group_can_be_neither_disconnected_nor_deleted() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("member", "$share/g/a", 1);
    for request in ["POST client/disconnect", "DELETE client"] {
        (api.send(&format!("{request}?id=$share/g/a"), "")).expect_error(409, "last member");
    }
}

#[test]
fn deleted_retained_messages_stay_deleted_and_subscribers_receive_the_deletions() {
    let (broker, api) = start_broker("");
    let many = (0..5000).map(|n| build_retained(&format!("old/{n}"), "value"));
    (broker.connect_client("")).publish_all(many.chain([build_retained("older", "value")]));
    let mut subscriber = broker.connect_subscriber("", "old/7", 0);
    subscriber.receive_message();
    assert_eq!(
        api.request_json("DELETE retained?filter=old/%23")["deleted"],
        5000
    );
    assert_eq!(subscriber.receive_message(), Message::new("old/7", ""));

    let (_broker, api) = kill_and_restart(broker);
    assert_eq!(
        collect_strings(&api.get_items("retained"), "topic"),
        ["older"]
    );
}

#[test]
fn deleting_retained_messages_is_paced_by_a_subscriber_that_keeps_up() {
    let (broker, api) = start_broker(
        "storage.enabled = false\nlimits.max_inflight = 10\n\
         backpressure = { max_bytes = '256KiB', max_stall = '30s' }",
    );
    let topic = |n| format!("{n}/{}", "a".repeat(4000));
    (broker.connect_client("")).publish_all((0..1500).map(|n| build_retained(&topic(n), "value")));
    let mut subscriber = broker.connect_subscriber("reader", "#", 1);
    subscriber.receive_messages(1500);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(
                api.request_json("DELETE retained?filter=%23")["deleted"],
                1500
            )
        });
        for _ in 0..15 {
            let deletions = subscriber.receive_messages(100);
            assert!(deletions.iter().all(|item| item.payload.is_empty()));
            let queued_bytes = api.get_client("reader")["backlog"]["bytes"]
                .as_u64()
                .unwrap();
            assert!(queued_bytes <= 256 * 1024, "{queued_bytes}");
        }
    });
}

#[test]
fn a_published_message_is_stored_like_any_message() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "a", 2);
    let publish = |body: serde_json::Value| api.send("POST publish", &body.to_string()).expect(200);
    let binary = json!({"topic": "a", "payload_base64": "AP8=", "qos": 2});
    assert_eq!(publish(binary), r#"{"matched":true}"#);
    let text = json!({"topic": "b", "payload": "é", "retain": true});
    assert_eq!(publish(text), r#"{"matched":false}"#);

    let (broker, _) = kill_and_restart(broker);
    let queued = Message::new("a", [0, 255]).qos(2);
    assert_eq!(broker.resume("away").drain(), [queued]);
    let expected = Message::new("b", "é").retained();
    assert_eq!(broker.connect_subscriber("", "b", 1).drain(), [expected]);
}

#[test]
fn a_retained_value_that_replaces_another_at_qos_0_is_committed_before_the_response() {
    let (broker, api) = start_broker("storage.flush_interval = '1h'");
    for payload in ["old", "new"] {
        let body = json!({"topic": "a", "payload": payload, "retain": true});
        api.send("POST publish", &body.to_string()).expect(200);
    }
    let (broker, _) = kill_and_restart(broker);
    let expected = Message::new("a", "new").retained();
    assert_eq!(broker.connect_subscriber("", "a", 0).drain(), [expected]);
}

#[test]
fn a_message_that_exceeds_a_quota_is_refused() {
    let (broker, api) = start_broker("limits.max_retained_messages = 1");
    broker
        .connect_client("")
        .publish(&build_retained("a", "value"));
    let body = r#"{"topic": "b", "payload": "value", "retain": true}"#;
    (api.send("POST publish", body)).expect_error(503, "max_retained_messages");
}

#[test]
fn every_change_is_logged() {
    let (broker, api) = start_broker("");
    for _ in 0..30 {
        api.request_json("DELETE retained?filter=a");
    }
    wait_until(30, || broker.read_log().matches("admin change").count());
}

#[test]
fn a_reload_applies_reloadable_keys_and_lists_those_that_need_a_restart() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "a", 1);
    let changed = build_config("backpressure.strategy = 'latest'\nruntime.threads = 77");
    broker.directory().write(CONFIG_FILE, &changed);
    let actual = api.request_json("POST reload");
    assert_eq!(actual, json!({"needs_restart": ["runtime.threads"]}));
    assert_eq!(api.get_client("away")["strategy"], "latest");

    broker
        .directory()
        .write(CONFIG_FILE, &build_config("log.levl = 1"));
    api.send("POST reload", "").expect_error(422, "`level`");
}
