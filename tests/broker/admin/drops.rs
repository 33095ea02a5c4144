//! Each path that discards a message counts and logs it, and nothing else counts as a loss.

use serde_json::json;

use super::{Api, attach_api, build_config, start_broker, wait_until};
use crate::support::reason::UNSPECIFIED_ERROR;
use crate::support::{
    Broker, BrokerDirectory, Connect, ENDED_UNDELIVERED, Message, Packet, Property, Stop, Stream,
    Version,
};

#[track_caller]
fn expect_dropped(broker: &Broker, api: &Api, client_id: &str, reason: &str, count: usize) {
    let logged = broker.wait_for_event_containing("messages dropped", reason);
    assert_eq!(logged["client"], client_id);
    assert_eq!(logged["count"], count);
    assert_eq!(api.get("status")["dropped"][reason], count);
}

fn start_with_acl(acl: &str) -> (Broker, Api) {
    let home = BrokerDirectory::new(&build_config("auth.acl_file = 'acl'"));
    attach_api(home.with_file("acl", acl).start())
}

#[test]
fn a_session_that_expires_while_the_broker_is_stopped_is_counted_and_logged() {
    let (broker, _) = start_broker("");
    let client = broker.connect(Connect::v5("brief").session_expiry(3));
    let client = client.with_subscription("a", 1);
    client.disconnect();
    (broker.connect_client("")).publish_all(Stream::new("a", 1, 5).messages());
    let home = broker.stop(Stop::Terminate);
    Broker::start().wait_broker_seconds(3);
    let (broker, api) = attach_api(home.start());
    assert_eq!(
        broker.wait_for_client_event("brief", ENDED_UNDELIVERED)["dropped"],
        5
    );
    assert_eq!(api.get("status")["dropped"]["session_ended"], 5);
}

#[test]
fn qos_0_messages_for_an_offline_session_are_counted_and_logged() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "a", 1);
    (broker.connect_client("")).publish_all(Stream::new("a", 0, 3).messages());
    expect_dropped(&broker, &api, "away", "offline", 3);
}

#[test]
fn expired_messages_are_counted_and_logged() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "a", 1);
    let message = Message::new("a", "value").qos(1).retained();
    (broker.connect_v5("publisher")).publish(&message.with([Property::MessageExpiry(1)]));
    expect_dropped(&broker, &api, "away", "expired", 1);
    assert_eq!(
        broker.wait_for_event("retained messages expired")["count"],
        1
    );
    assert_eq!(api.get_metrics()["weirmq_retained_expired_total"], 1.0);
}

#[test]
fn messages_that_the_acl_withholds_are_counted_and_logged() {
    let (broker, api) = start_with_acl("topic read a/public\ntopic write a/#");
    let _reader = broker.connect_subscriber("reader", "a/#", 0);
    broker
        .connect_client("")
        .publish(&Message::new("a/secret", ""));
    let logged = broker.wait_for_client_event("reader", "messages withheld by the ACL");
    assert_eq!(logged["count"], 1);
    assert_eq!(api.get("status")["dropped"]["denied"], 1);
}

#[test]
fn a_message_that_its_subscriber_refuses_is_counted_and_logged() {
    for (qos, acknowledgement) in [(1, Packet::PubAck as fn(_) -> _), (2, Packet::PubRec)] {
        let (broker, api) = start_broker("");
        let mut subscriber = broker.connect_v5("subscriber").with_subscription("a", 2);
        broker
            .connect_client("")
            .publish(&Message::new("a", "").qos(qos));
        let id = subscriber.receive_publish().id;
        subscriber.send(acknowledgement(id).with_reason_code(UNSPECIFIED_ERROR));
        expect_dropped(&broker, &api, "subscriber", "rejected", 1);
    }
}

#[test]
fn drops_that_are_not_yet_logged_are_logged_when_the_broker_stops() {
    let (mut broker, _) = start_broker("");
    broker.create_offline_session("away", "a", 1);
    let mut publisher = broker.connect_client("");
    publisher.publish(&Message::new("a", ""));
    broker.wait_for_client_event("away", "messages dropped");
    publisher.publish_all(Stream::new("a", 0, 7).messages());
    broker.terminate();
    broker.expect_clean_exit();
    broker.wait_for_event_containing("messages dropped", r#""count":7"#);
}

#[test]
fn a_will_that_its_own_client_misses_is_not_a_loss() {
    let sessions = [Connect::clean("host"), Connect::persistent("host")];
    let cases = [("state", 0), ("state", 1), ("$share/g/state", 0)];
    for (connect, (filter, qos)) in sessions
        .iter()
        .flat_map(|each| cases.map(|case| (each, case)))
    {
        let (broker, api) = start_broker("");
        let will = Message::new("state", "offline").qos(qos);
        let mut observer = broker.connect_subscriber("observer", "state", 1);
        let host = broker.connect(connect.clone().will(&will));
        drop(host.with_subscription(filter, 1));
        assert_eq!(observer.receive_message(), will);
        let logged = broker.wait_for_client_event("host", "client disconnected");
        assert_eq!(logged["dropped"], 0);
        assert_eq!(logged["reason_code"], "hangup");
        let dropped = api.get("status")["dropped"].clone();
        let mut counts = dropped.as_object().unwrap().values();
        assert!(counts.all(|count| count == 0), "{dropped}");
    }
}

#[test]
fn a_will_that_the_acl_denies_is_logged_and_counted_once_at_connect() {
    let (broker, api) = start_with_acl("topic a");
    let client = broker.connect(Connect::clean("device").will(&Message::new("b", "")));
    assert_eq!(
        broker.wait_for_client_event("device", "will denied")["topic"],
        "b"
    );
    assert_eq!(api.get("status")["denied_messages"], 1);
    drop(client);
    broker.wait_for_client_event("device", "client disconnected");
    assert_eq!(api.get("status")["denied_messages"], 1);
}

/// Leaves an offline session with 4 messages in flight and 6 queued.
fn leave_messages_in_flight(broker: &Broker, stream: &Stream) -> Vec<u16> {
    let mut client = (broker.connect(Connect::persistent("away"))).with_subscription("a", 2);
    let (mut publisher, mut packet_ids) = (broker.connect_client(""), Vec::new());
    for message in stream.messages().take(4) {
        publisher.publish(&message);
        packet_ids.push(client.receive_publish().id);
    }
    drop(client);
    broker.wait_for_client_event("away", "client disconnected");
    for message in stream.messages().skip(4) {
        publisher.publish(&message);
    }
    packet_ids
}

#[test]
fn deleting_the_backlog_of_an_offline_session_includes_its_messages_in_flight() {
    // Messages of 140 kB leave too little memory, so those in flight are on disk alone.
    for (qos, size) in [(1, 0), (2, 0), (1, 140_000), (2, 140_000)] {
        let (broker, api) = start_broker("limits = { max_inflight = 4, max_memory = '2MiB' }");
        let packet_ids = leave_messages_in_flight(&broker, &Stream::new("a", qos, 10).size(size));
        assert_eq!(
            api.request_json("DELETE client/backlog?id=away")["deleted"],
            10
        );
        let client = api.get_client("away");
        assert_eq!(client["dropped_by_reason"], json!({"deleted": 10}));
        assert_eq!(client["backlog"]["in_flight"], 0);

        let broker = broker.restart(Stop::Kill);
        let mut client = broker.resume("away");
        // The client may hold the identifier of a QoS 2 message until PUBREL.
        for id in packet_ids.into_iter().filter(|_| qos == 2) {
            assert_eq!(client.receive(), Packet::PubRel(id));
        }
        client.expect_no_delivery();
    }
}

#[test]
fn deleting_a_session_reports_and_counts_its_messages_in_flight() {
    for is_connected in [false, true] {
        let (broker, api) = start_broker("limits.max_inflight = 4");
        leave_messages_in_flight(&broker, &Stream::new("a", 1, 10));
        let _client = is_connected.then(|| broker.resume("away"));
        assert_eq!(api.request_json("DELETE client?id=away")["deleted"], 10);
        wait_until("ended", || api.get_client("away")["state"].clone());
        let dropped = &api.get("status")["dropped"];
        assert_eq!(dropped["deleted"], 10);
        assert_eq!(dropped["session_ended"], 0);
    }
}

/// Sends 50 messages, of which the rate limit defers all but the first few.
fn start_with_deferred_publishes() -> (Broker, Api, [crate::support::Client; 2], Stream) {
    let (broker, api) = start_broker("[[limits.rule]]\nclient_id = 'fast'\nmax_publish_rate = 1");
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 0);
    let mut publisher = broker.connect(Connect::clean("fast").version(Version::V5));
    let stream = Stream::new("a", 0, 50);
    publisher.send_all(stream.messages().map(|message| message.packet(0)));
    assert_eq!(subscriber.receive_message(), stream.build_message(0));
    (broker, api, [subscriber, publisher], stream)
}

#[test]
fn deferred_publishes_are_routed_when_the_broker_stops() {
    let (broker, _, [mut subscriber, _publisher], stream) = start_with_deferred_publishes();
    broker.terminate();
    let expected: Vec<_> = stream.messages().skip(1).collect();
    assert_eq!(subscriber.receive_until_closed(), expected);
}

#[test]
fn deferred_publishes_of_an_evicted_client_are_counted_and_logged() {
    let (broker, api, [mut subscriber, _publisher], _) = start_with_deferred_publishes();
    api.request_json("POST client/disconnect?id=fast");
    let logged = broker.wait_for_client_event("fast", "publishes discarded");
    let discarded = logged["count"].as_u64().unwrap();
    assert_eq!(api.get("status")["refused_messages"], discarded);
    assert_eq!(1 + subscriber.drain().len() as u64 + discarded, 50);
}
