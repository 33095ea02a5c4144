//! A group's flow when it is full.

use super::{GROUP, build_connect_with_window, join_group};
use crate::backpressure::DROPPING;
use crate::support::reason::QUOTA_EXCEEDED;
use crate::support::{Broker, Connect, ENDED_UNDELIVERED, Property, Stream};

#[test]
fn every_member_of_a_stalled_group_is_disconnected_and_the_group_can_start_again() {
    let broker = Broker::with_config("backpressure = { max_messages = 10, max_stall = '10ms' }");
    let members =
        ["first", "second"].map(|id| join_group(&broker, build_connect_with_window(id, 1)));
    let stream = Stream::new("a", 1, 1000);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(stream.messages());
    assert_eq!(
        broker.wait_for_client_event(GROUP, ENDED_UNDELIVERED)["level"],
        "WARN"
    );
    for mut member in members {
        assert!(member.receive_until_closed().len() <= 1);
        member.expect_disconnect(QUOTA_EXCEEDED);
    }

    let mut new_client = join_group(&broker, Connect::clean("newcomer"));
    publisher.publish(&stream.build_message(0));
    assert_eq!(new_client.receive_message(), stream.build_message(0));
}

#[test]
fn under_error_a_persistent_member_is_disconnected_and_can_catch_up() {
    let broker = Broker::with_config("backpressure = { strategy = 'error', max_messages = 10 }");
    let _stalled = join_group(
        &broker,
        build_connect_with_window("member", 1).session_expiry(600),
    );
    let stream = Stream::new("a", 1, 100);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    broker.expect_disconnected("member", "slow consumer");
    stream.expect_all(&mut broker.resume("member"));
}

#[test]
fn without_storage_an_offline_group_that_overflows_ends_its_members_sessions() {
    let broker = Broker::without_storage("backpressure.max_messages = 10");
    for id in ["first", "second"] {
        join_group(&broker, Connect::persistent(id)).disconnect();
    }
    broker
        .connect_client("publisher")
        .publish_all(Stream::new("a", 1, 11).messages());
    assert_eq!(
        broker.wait_for_client_event(GROUP, ENDED_UNDELIVERED)["dropped"],
        11
    );
    for id in ["first", "second"] {
        broker.connect(Connect::persistent(id)).expect_no_delivery();
    }
}

#[test]
fn a_rule_matches_a_group_by_its_whole_filter_and_a_members_requested_strategy_does_not() {
    let broker = Broker::with_config(
        "[[backpressure.rule]]
         client_id = '$share/g/*'
         strategy = 'drop'
         max_messages = 10",
    );
    let requested_strategy = Property::user("weirmq-backpressure", "latest");
    let connect = Connect::v5("member")
        .session_expiry(600)
        .with(requested_strategy);
    join_group(&broker, connect.clone()).disconnect();
    let default_client = broker.connect(Connect::persistent("unruled"));
    default_client
        .with_subscription("$share/h/a", 1)
        .disconnect();
    let stream = Stream::new("a", 1, 100);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());

    assert_eq!(
        broker.wait_for_client_event(GROUP, DROPPING)["strategy"],
        "drop"
    );
    let mut member = broker.resume_with(connect);
    Stream::new("a", 1, 10).expect_all(&mut member);
    member.expect_no_delivery();
    stream.expect_all(&mut broker.resume("unruled"));
}
