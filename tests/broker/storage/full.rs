//! A full store refuses only the operations that need persistence.

use std::time::Instant;

use super::{build_persistent_v5, for_each_stop, receive_retained};
use crate::support::reason::QUOTA_EXCEEDED;
use crate::support::{
    Broker, Client, Connect, EVENT_TIMEOUT, KIB, MIB, Message, Packet, Property, Stop, Stream,
};

const SMALL: &str = "storage.max_bytes = '8MiB'";
const SIZE: usize = 64 * KIB;

/// Returns whether an MQTT 5 client's message is acknowledged. A refusal must be Quota Exceeded.
fn try_publish(publisher: &mut Client, message: &Message) -> bool {
    publisher.send(message.packet(1));
    let reply = publisher.receive_reply();
    let is_accepted = reply == Packet::PubAck(1);
    assert!(
        is_accepted || reply == Packet::PubAck(1).with_reason_code(QUOTA_EXCEEDED),
        "{reply:?}"
    );
    is_accepted
}

/// Fills the store with a backlog for the client `hoarder`, and returns the acknowledged messages.
fn fill_store(broker: &Broker) -> Stream {
    broker.create_offline_session("hoarder", "hoard", 1);
    let mut stream = Stream::new("hoard", 1, 16 * MIB / SIZE).size(SIZE);
    let mut publisher = broker.connect_v5("filler");
    let refused = stream
        .messages()
        .position(|message| !try_publish(&mut publisher, &message));
    stream.count = refused.expect("the store accepted twice its limit");
    assert!(stream.count * SIZE > 2 * MIB, "full after {}", stream.count);
    stream
}

/// Publishes `message` repeatedly until the store has free capacity again.
fn expect_recovery(broker: &Broker, message: &Message) {
    let (mut publisher, deadline) = (broker.connect_v5("patient"), Instant::now() + EVENT_TIMEOUT);
    while !try_publish(&mut publisher, message) {
        assert!(Instant::now() < deadline, "the store is still full");
    }
}

#[test]
fn the_log_warns_before_the_store_is_full_and_names_the_largest_backlog() {
    let broker = Broker::with_config(SMALL);
    fill_store(&broker);
    let warning = broker.wait_for_event("the store is nearly full");
    assert_eq!(warning["level"], "WARN");
    assert!(warning.to_string().contains("hoarder"), "{warning}");
}

#[test]
fn a_refused_message_goes_to_no_client_and_mqtt_3_is_closed_unacknowledged() {
    let broker = Broker::with_config(SMALL);
    fill_store(&broker);
    let mut observer = broker.connect_subscriber("onlooker", "#", 1);
    for message in [
        Message::new("hoard", "more"),
        Message::new("new", "value").retained(),
    ] {
        assert!(!try_publish(
            &mut broker.connect_v5(""),
            &message.clone().qos(1)
        ));
        let mut v5 = broker.connect_v5("");
        v5.send(message.clone().qos(2).packet(1));
        assert_eq!(
            v5.receive(),
            Packet::PubRec(1).with_reason_code(QUOTA_EXCEEDED)
        );

        let mut v3 = broker.connect_client("v3");
        v3.send(message.qos(1).packet(1));
        v3.expect_closed();
    }
    broker.expect_disconnected("v3", "storage.max_bytes");
    assert_eq!(observer.drain(), []);
}

#[test]
fn new_stored_state_is_refused_and_everything_else_is_served() {
    let broker = Broker::with_config(SMALL);
    broker.connect(build_persistent_v5("known")).disconnect();
    let value = |text| Message::new("value", text).qos(1).retained();
    broker.connect_client("").publish(&value("old"));
    fill_store(&broker);

    let mut new_client = broker.open_connection();
    new_client.send(Packet::Connect(build_persistent_v5("newcomer")));
    new_client.expect_refusal(QUOTA_EXCEEDED);
    let mut known = broker.resume_with(build_persistent_v5("known"));
    assert_eq!(
        known.request_subscriptions(&[("more", 1)]),
        [QUOTA_EXCEEDED]
    );

    for qos in 0..=2 {
        let subscriber = broker.connect_subscriber("", "live", qos);
        Stream::new("live", qos, 100).publish_and_expect(&mut known, &mut [subscriber]);
    }
    assert_eq!(receive_retained(&broker, "value"), [value("old")]);
    known.publish(&value(""));
    assert_eq!(receive_retained(&broker, "value"), []);
}

#[test]
fn a_full_store_restarts_with_all_that_was_acknowledged() {
    for_each_stop(SMALL, |broker, stop| {
        let acknowledged = fill_store(&broker);
        let broker = broker.restart(stop);
        let mut backlog_owner = broker.resume("hoarder");
        acknowledged.expect_all(&mut backlog_owner);
        backlog_owner.expect_no_delivery();
    });
}

#[test]
fn delivering_the_backlog_frees_capacity_without_a_restart() {
    let broker = Broker::with_config(SMALL);
    let acknowledged = fill_store(&broker);
    let mut backlog_owner = broker.resume("hoarder");
    acknowledged.expect_all(&mut backlog_owner);
    backlog_owner.ping();

    let next = acknowledged.build_message(acknowledged.count);
    expect_recovery(&broker, &next);
    assert_eq!(backlog_owner.drain(), [next]);
}

#[test]
fn ending_the_session_frees_capacity_that_is_used_again() {
    let broker = Broker::with_config(SMALL);
    broker.create_offline_session("bystander", "a", 1);
    for _ in 0..3 {
        fill_store(&broker);
        broker.connect_client("hoarder").disconnect();
        expect_recovery(&broker, &Message::new("a", "").qos(1));
    }
    let size = broker.directory().get_disk_usage();
    assert!(size < 16 * MIB, "{size}");
}

#[test]
fn a_disk_below_its_margin_counts_as_full() {
    let broker = Broker::start();
    broker.create_offline_session("offline", "a", 1);
    let message = Message::new("a", "").qos(1);
    broker.connect_client("publisher").publish(&message);

    let directory = broker.stop(Stop::Terminate);
    let broker = directory
        .with_config("storage.min_free_disk = '1000TiB'")
        .start();
    assert!(!try_publish(&mut broker.connect_v5("publisher"), &message));
    let mut returned = broker.resume("offline");
    assert_eq!(returned.receive_message(), message);
    returned.expect_no_delivery();
}

#[test]
fn a_will_is_retained_although_the_store_is_full() {
    let broker = Broker::with_config(SMALL);
    let status = |text| Message::new("status", text).qos(1).retained();
    let mut device = broker.connect(Connect::clean("device").will(&status("offline")));
    device.publish(&status("online"));
    fill_store(&broker);
    drop(device);
    broker.wait_for_client_event("device", "client disconnected");
    assert_eq!(receive_retained(&broker, "status"), [status("offline")]);
}

#[test]
fn the_expired_backlog_of_a_connected_client_frees_capacity() {
    let broker = Broker::with_config(&format!("{SMALL}\nlimits.max_inflight = 1"));
    let stuck = broker.connect(Connect::persistent("stuck"));
    let _stuck = stuck.with_subscription("hoard", 1);
    let brief = Message::new("hoard", vec![0; SIZE])
        .qos(1)
        .with([Property::MessageExpiry(8)]);
    let mut publisher = broker.connect_v5("filler");
    let is_filled = (0..16 * MIB / SIZE).any(|_| !try_publish(&mut publisher, &brief));
    assert!(is_filled);
    expect_recovery(&broker, &brief);
}
