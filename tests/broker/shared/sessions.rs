//! A group's messages when members disconnect and reconnect.

use super::{GROUP, build_connect_with_window, join_group};
use crate::support::reason::UNSPECIFIED_ERROR;
use crate::support::{
    Broker, Client, Connect, ENDED_UNDELIVERED, Message, Packet, Property, Stream, Version,
};

#[test]
fn when_a_members_session_ends_the_others_get_all_1000_messages_in_order() {
    let by_socket_close: fn(&Broker, Client) = |_, member| drop(member);
    let by_disconnect = |_: &Broker, member: Client| member.disconnect();
    let by_clean_start = |broker: &Broker, _: Client| drop(broker.connect_client("leaver"));
    let endings = [
        (Connect::clean("leaver"), by_socket_close),
        (Connect::v5("leaver"), by_disconnect),
        (Connect::v5("leaver").session_expiry(1), by_socket_close),
        (Connect::persistent("leaver"), by_clean_start),
    ];
    for (connect, end) in endings {
        let broker = Broker::with_config("limits.max_inflight = 500");
        join_group(&broker, Connect::persistent("heir")).disconnect();
        let mut departing_member = join_group(&broker, connect);
        let stream = Stream::new("a", 1, 1000);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        for _ in 0..500 {
            departing_member.receive_publish();
        }
        let mut successor = broker.resume("heir");
        let waiting = successor.receive_messages(500);

        end(&broker, departing_member);
        let returned = successor.receive_messages(500);
        assert!(returned.into_iter().chain(waiting).eq(stream.messages()));
        successor.expect_no_delivery();
    }
}

#[test]
fn a_returned_message_takes_the_delivery_options_of_its_new_member() {
    let broker = Broker::start();
    let mut departing_member = broker.connect_v5("leaver");
    departing_member.subscribe_with_identifier(1, &[GROUP], 1);
    let message = Message::new("a", "").qos(2).with(Property::end_to_end());
    broker.connect_v5("publisher").publish(&message);
    departing_member.receive_publish();
    let mut successor = broker.connect_v5("heir").with_subscription(GROUP, 2);
    drop(departing_member);
    let publish = successor.receive_publish();
    assert_eq!((publish.message, publish.dup), (message, false));
}

#[test]
fn mqtt_4_8_2_4_a_message_in_flight_waits_for_its_member_to_resume() {
    for qos in [1, 2] {
        let broker = Broker::start();
        let mut away = broker
            .connect(Connect::persistent("away"))
            .with_subscription(GROUP, 2);
        let stream = Stream::new("a", qos, 2);
        let mut publisher = broker.connect_client("publisher");
        publisher.publish(&stream.build_message(0));
        let id = away.receive_publish().id;
        let mut other = broker.connect_subscriber("other", GROUP, 2);
        away.disconnect();

        publisher.publish(&stream.build_message(1));
        assert_eq!(other.receive_message(), stream.build_message(1));
        assert_eq!(
            broker.resume("away").receive(),
            stream.build_message(0).duplicate(id)
        );
    }
}

#[test]
fn mqtt_4_8_2_5_a_qos_2_message_in_flight_ends_with_its_session_and_is_logged() {
    let broker = Broker::start();
    let mut departing_member = broker.connect_v5("leaver").with_subscription(GROUP, 2);
    broker
        .connect_client("publisher")
        .publish(&Message::new("a", "").qos(2));
    departing_member.receive_publish();
    let mut other = broker.connect_subscriber("other", GROUP, 2);
    drop(departing_member);
    assert_eq!(
        broker.wait_for_client_event("leaver", "client disconnected")["dropped"],
        1
    );
    other.expect_no_delivery();
}

#[test]
fn mqtt_4_8_2_6_a_message_that_a_member_refuses_goes_to_no_other() {
    for (qos, refusal) in [(1, Packet::PubAck as fn(_) -> _), (2, Packet::PubRec)] {
        let broker = Broker::start();
        let mut refusing_member = broker.connect_v5("refuser").with_subscription(GROUP, 2);
        broker
            .connect_client("publisher")
            .publish(&Message::new("a", "").qos(qos));
        let id = refusing_member.receive_publish().id;
        let mut other = broker.connect_subscriber("other", GROUP, 2);
        refusing_member.send(refusal(id).with_reason_code(UNSPECIFIED_ERROR));
        refusing_member.disconnect();
        other.expect_no_delivery();
    }
}

#[test]
fn with_every_member_offline_the_first_one_to_reconnect_gets_everything() {
    for version in [Version::V3_1_1, Version::V5] {
        let broker = Broker::start();
        let connect = |id| Connect::persistent(id).version(version);
        for id in ["first", "second", "third"] {
            join_group(&broker, connect(id)).disconnect();
        }
        let mut publisher = broker.connect_client("publisher");
        publisher.publish(&Message::new("a", "QoS 0 is not kept"));
        let stream = Stream::new("a", 1, 3000);
        publisher.publish_all(stream.messages());

        let mut first_back = broker.resume_with(connect("second"));
        stream.expect_all(&mut first_back);
        broker.resume_with(connect("first")).expect_no_delivery();
    }
}

#[test]
fn a_message_expires_in_a_group() {
    let broker = Broker::start();
    join_group(&broker, Connect::persistent("member")).disconnect();
    let lasting = Message::new("a", "lasting").qos(1);
    let brief = Message::new("a", "brief")
        .qos(1)
        .with([Property::MessageExpiry(1)]);
    broker
        .connect_v5("publisher")
        .publish_all([brief, lasting.clone()]);
    broker.wait_broker_seconds(1);
    assert_eq!(broker.resume("member").receive_message(), lasting);
}

#[test]
fn a_group_that_ends_logs_what_was_queued_and_unacknowledged() {
    let broker = Broker::start();
    let mut member = join_group(&broker, build_connect_with_window("member", 1));
    broker
        .connect_client("publisher")
        .publish_all(Stream::new("a", 1, 5).messages());
    member.receive_publish();
    drop(member);
    assert_eq!(
        broker.wait_for_client_event(GROUP, ENDED_UNDELIVERED)["dropped"],
        5
    );
    join_group(&broker, Connect::clean("newcomer")).expect_no_delivery();
}

#[test]
fn a_message_in_flight_that_outlives_its_group_is_counted_when_its_session_ends() {
    let broker = Broker::start();
    let mut member = join_group(&broker, Connect::v5("member"));
    broker
        .connect_client("publisher")
        .publish(&Message::new("a", "").qos(1));
    member.receive_publish();
    member.unsubscribe(&[GROUP]);
    drop(member);
    assert_eq!(
        broker.wait_for_client_event("member", "client disconnected")["dropped"],
        1
    );
}
