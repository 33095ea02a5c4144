//! `$SYS/broker/`: statistics that are delivered like retained messages, but never stored.

use std::collections::BTreeMap;

use super::{build_retained, collect_strings, start_broker};
use crate::support::{Broker, BrokerDirectory, Client, Message, REPLAY_NEVER, Stop};

/// A subset of the topics that Mosquitto 2.0 publishes.
const MOSQUITTO_TOPICS: [&str; 24] = [
    "bytes/received",
    "bytes/sent",
    "clients/active",
    "clients/connected",
    "clients/disconnected",
    "clients/expired",
    "clients/inactive",
    "clients/maximum",
    "clients/total",
    "heap/current",
    "heap/maximum",
    "messages/received",
    "messages/sent",
    "messages/stored",
    "publish/bytes/received",
    "publish/bytes/sent",
    "publish/messages/dropped",
    "publish/messages/received",
    "publish/messages/sent",
    "retained messages/count",
    "shared_subscriptions/count",
    "store/messages/bytes",
    "store/messages/count",
    "subscriptions/count",
];

/// Returns the first value that `subscriber` receives for each topic below `$SYS/broker/`.
pub fn read_sys_values(mut subscriber: Client) -> BTreeMap<String, String> {
    // They come in one batch.
    let all = [vec![subscriber.receive_message()], subscriber.drain()].concat();
    let entry = |Message { topic, payload, .. }| {
        let name = topic.strip_prefix("$SYS/broker/").unwrap().into();
        (name, String::from_utf8(payload).unwrap())
    };
    all.into_iter().rev().map(entry).collect()
}

#[test]
fn sys_topics_have_the_names_and_formats_of_mosquitto_and_are_current_on_subscribe() {
    let broker = Broker::start();
    broker.create_offline_session("away", "a", 1);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&build_retained("a", "value"));
    let all = read_sys_values(broker.connect_subscriber("reader", "$SYS/#", 0));
    for name in MOSQUITTO_TOPICS {
        assert!(all[name].parse::<u64>().is_ok(), "{name}");
    }
    let uptime = all["uptime"].strip_suffix(" seconds").unwrap();
    assert!(uptime.parse::<u64>().is_ok());
    assert!(all["version"].starts_with("weirmq version 0."));
    for span in [1, 5, 15] {
        let load = &all[&format!("load/publish/received/{span}min")];
        assert_eq!(load.split_once('.').unwrap().1.len(), 2);
    }
    assert_eq!(all["clients/connected"], "2");
    assert_eq!(all["publish/messages/received"], "1");
    assert_eq!(all["retained messages/count"], "1");

    let reference = include_str!("../../../docs/monitoring.md");
    for name in all.keys().filter(|name| !name.starts_with("load/")) {
        let is_listed = reference.contains(&format!("`{name}`"));
        let by_reason = format!("`{}/REASON`", name.rsplit_once('/').unwrap_or_default().0);
        assert!(is_listed || reference.contains(&by_reason), "{name}");
    }
}

#[test]
fn sys_topics_are_published_periodically_to_explicit_subscribers_and_never_stored() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "$SYS/#", 1);
    let mut wildcard_subscriber = broker
        .connect_subscriber("wild", "#", 0)
        .with_subscription("+/broker/#", 0);
    let mut new_subscriber = broker.connect_subscriber("newcomer", "$SYS/broker/uptime", 1);
    let first = new_subscriber.receive_message();
    assert_eq!(first.qos, 0);

    let filter = "$SYS/broker/load/publish/received/1min";
    let mut periodic_subscriber = broker
        .connect_v5("patient")
        .with_subscription(filter, REPLAY_NEVER);
    broker
        .connect_client("")
        .publish(&Message::new("$other", ""));
    let mut updates = std::iter::repeat_with(|| periodic_subscriber.receive_message());
    let update = updates.find(|update| update.payload != b"0.00").unwrap();
    assert!(!update.retain);
    assert_ne!(new_subscriber.receive_message().payload, first.payload);
    assert_eq!(wildcard_subscriber.drain(), []);

    let status = api.get("status");
    assert_eq!(status["retained_messages"], 0);
    assert_eq!(status["dropped"]["offline"], 0);
    assert_eq!(api.get_client("away")["backlog"]["messages"], 0);
    let broker = broker.restart(Stop::Terminate);
    let queued = broker.resume("away").drain();
    assert!(queued.iter().all(|message| !message.retain), "{queued:?}");
}

#[test]
fn a_new_subscription_receives_sys_values_as_retained() {
    let broker = Broker::start();
    let mut reader = broker.connect_subscriber("reader", "$SYS/broker/clients/connected", 0);
    let expected = Message::new("$SYS/broker/clients/connected", "1").retained();
    // A periodic update may come first.
    assert!(reader.receive_message() == expected || reader.receive_message() == expected);
}

#[test]
fn the_acl_decides_who_reads_which_sys_topic() {
    let acl = "topic read $SYS/broker/clients/#\ntopic deny $SYS/broker/clients/total\n\
               pattern $marker/#";
    let home = BrokerDirectory::new("auth.acl_file = 'acl'").with_file("acl", acl);
    let broker = home.start();
    let all = read_sys_values(broker.connect_subscriber("reader", "$SYS/#", 0));
    assert!(
        all.keys().all(|name| name.starts_with("clients/")),
        "{all:?}"
    );
    assert!(all.contains_key("clients/connected") && !all.contains_key("clients/total"));
}

#[test]
fn clients_can_publish_no_broker_topic_except_the_state_of_their_bridge() {
    let (broker, api) = start_broker("");
    let forged = build_retained("$SYS/broker/forged", "1");
    let mut reader = broker.connect_subscriber("reader", &forged.topic, 1);
    let mut client = broker.connect_client("client");
    let allowed = ["$SYS/broker/connection/edge/state", "$SYS/other"];
    client.publish_all(allowed.map(|topic| build_retained(topic, "1")));
    client.publish(&forged);
    assert_eq!(reader.drain(), []);
    let stored = api.get_items("retained?filter=$SYS/%23");
    assert_eq!(collect_strings(&stored, "topic"), allowed);
    assert_eq!(api.get("status")["denied_messages"], 1);
}
