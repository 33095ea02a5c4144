//! The queues of shared groups, across a restart.

use super::{close_and_wait_for_commit, for_each_stop};
use crate::support::{Connect, Message, Stop, Stream};

const GROUP: &str = "$share/g/a";

#[test]
fn the_first_member_to_reconnect_gets_a_backlog_far_past_the_capacity() {
    for_each_stop("backpressure.max_messages = 10", |broker, stop| {
        for id in ["first", "second"] {
            broker.create_offline_session(id, GROUP, 2);
        }
        let streams = [1, 2].map(|qos| Stream::new("a", qos, 1000));
        broker
            .connect_client("publisher")
            .publish_all(streams[0].messages());
        let broker = broker.restart(stop);
        broker
            .connect_client("publisher")
            .publish_all(streams[1].messages());

        let mut first_back = broker.resume("second");
        for stream in streams {
            stream.expect_all(&mut first_back);
        }
        broker.resume("first").expect_no_delivery();
    });
}

#[test]
fn qos_2_in_flight_stays_with_its_member() {
    for_each_stop("", |broker, stop| {
        broker.create_offline_session("other", GROUP, 2);
        let mut holder = broker
            .connect(Connect::persistent("holder"))
            .with_subscription(GROUP, 2);
        let message = Message::new("a", "once").qos(2);
        broker.connect_client("publisher").publish(&message);
        let id = holder.receive_publish().id;
        let _connection = (stop == Stop::Kill).then_some(holder);

        let broker = broker.restart(stop);
        let mut other = broker.resume("other");
        assert_eq!(broker.resume("holder").receive(), message.duplicate(id));
        assert_eq!(other.drain(), []);
    });
}

#[test]
fn what_a_clean_member_left_unacknowledged_returns_to_the_group() {
    for_each_stop("", |broker, stop| {
        broker.create_offline_session("heir", GROUP, 1);
        let mut passing = broker.connect_subscriber("passing", GROUP, 1);
        let stream = Stream::new("a", 1, 10);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        for _ in 0..stream.count {
            passing.receive_publish();
        }
        let _connection = (stop == Stop::Kill).then_some(passing);
        stream.expect_all(&mut broker.restart(stop).resume("heir"));
    });
}

#[test]
fn a_group_that_its_last_member_left_is_removed() {
    for_each_stop("limits.max_inflight = 1", |broker, stop| {
        let mut member = broker
            .connect(Connect::persistent("member"))
            .with_subscription(GROUP, 1);
        let stream = Stream::new("a", 1, 10);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        member.unsubscribe(&[GROUP]);
        close_and_wait_for_commit(&broker, member);

        let broker = broker.restart(stop);
        let mut new_client = broker.connect_subscriber("newcomer", GROUP, 1);
        let message = Message::new("a", "fresh").qos(1);
        broker.connect_client("publisher").publish(&message);
        assert_eq!(new_client.receive_message(), message);
    });
}
