//! The list of clients: its order, its filters and its pages.

use serde_json::json;

use super::{collect_strings, start_broker, wait_until};
use crate::support::{Connect, Message, NO_LOCAL, Stream};

#[test]
fn clients_are_sorted_and_filtered() {
    let (broker, api) = start_broker("");
    let _idle = broker.connect(Connect::clean("idle").username("ann"));
    for id in ["early", "large", "lossy"] {
        broker.create_offline_session(id, id, 1);
    }
    broker.create_offline_session("member", "$share/g/a", 1);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("early", "").qos(1));
    broker.wait_broker_seconds(1);
    publisher.publish(&Message::new("large", [0; 1000]).qos(1));
    publisher.publish(&Message::new("lossy", ""));

    let ids = |query| collect_strings(&api.get_items(&format!("clients?{query}")), "client_id");
    assert_eq!(ids("limit=2"), ["early", "large"]);
    assert_eq!(ids("limit=2&sort=bytes"), ["large", "early"]);
    assert_eq!(ids("limit=1&sort=dropped"), ["lossy"]);
    assert_eq!(ids("kind=group&state="), ["$share/g/a"]);
    assert_eq!(ids("search=ann"), ["idle"]);
    assert_eq!(
        ids("search=l&state=offline&sort=id"),
        ["early", "large", "lossy"]
    );
    assert!(api.get_client("early")["backlog"]["oldest_seconds"].as_f64() >= Some(0.9));
}

#[test]
fn pages_of_any_size_hold_each_client_once() {
    let (broker, api) = start_broker("");
    let ids: Vec<_> = (10..35).map(|n| format!("client {n}")).collect();
    let _clients: Vec<_> = ids.iter().map(|id| broker.connect_client(id)).collect();
    for limit in [1, 7, 25, 26] {
        let page = |offset| api.get_items(&format!("clients?offset={offset}&limit={limit}"));
        let all: Vec<_> = (0..30).step_by(limit).flat_map(page).collect();
        assert_eq!(collect_strings(&all, "client_id"), ids);
    }
    assert_eq!(
        collect_strings(&api.get_items("clients?limit=all"), "client_id"),
        ids
    );
    let past_the_end = api.get("clients?offset=25");
    assert_eq!(past_the_end, json!({"total": 25, "items": []}));
}

#[test]
fn subscriptions_are_listed_with_their_options() {
    let (broker, api) = start_broker("");
    let mut client = broker.connect_v5("client").with_subscription("c", NO_LOCAL);
    client.subscribe_with_identifier(7, &["b/#", "a/+"], 2);
    assert_eq!(api.get_client("client")["subscriptions"], 3);
    let items = json!([
        {"filter": "b/#", "qos": 2, "no_local": false, "retain_as_published": false, "identifier": 7},
        {"filter": "c", "qos": 0, "no_local": true, "retain_as_published": false, "identifier": null},
    ]);
    let page = api.get("client/subscriptions?id=client&offset=1");
    assert_eq!(page, json!({"total": 3, "items": items}));
}

#[test]
fn a_slow_consumer_is_still_shown_once_its_session_has_ended() {
    let (broker, api) = start_broker("backpressure.strategy = 'error'");
    let _stalled = broker.connect_subscriber("stalled", "a", 0);
    (broker.connect_client("")).publish_all(Stream::flood("a", 0).messages());
    wait_until("ended", || api.get_client("stalled")["state"].clone());
    let actual = api.get_client("stalled");
    assert_eq!(actual["last_disconnect"]["reason"], "slow_consumer");
    assert_eq!(
        actual["dropped"],
        api.get("status")["dropped"]["session_ended"]
    );
    assert_ne!(actual["dropped"], 0);

    let _reconnected = broker.connect_client("stalled");
    let listed = api.get_items("clients?search=stalled");
    assert_eq!(collect_strings(&listed, "state"), ["healthy"]);
    assert_eq!(listed[0]["last_disconnect"]["reason"], "slow_consumer");
    let _unaffected = broker.connect_client("innocent");
    let first = &api.get_items("clients?sort=dropped")[0];
    for field in ["client_id", "dropped", "dropped_by_reason"] {
        assert_eq!(first[field], actual[field]);
    }
}
