//! Which messages a group receives, and which delivery options apply to a member.

use super::{GROUP, join_group};
use crate::support::Property::SubscriptionId;
use crate::support::reason::{NO_MATCHING_SUBSCRIBERS, NO_SUBSCRIPTION_EXISTED, SUCCESS};
use crate::support::{Broker, Connect, Message, Packet, Property, RETAIN_AS_PUBLISHED, Version};

#[test]
fn mqtt_4_8_2_3_a_member_of_any_version_gets_messages_at_its_own_qos() {
    for (sender, receiver) in Version::pairs() {
        let broker = Broker::start();
        let mut publisher = broker.connect(Connect::clean("publisher").version(sender));
        let mut member = broker.connect(Connect::clean("member").version(receiver));
        let message = Message::new("a", "x").with(Property::end_to_end());
        for granted in 0..=2 {
            member.subscribe(GROUP, granted);
            publisher.publish_all([0, 1, 2].map(|qos| message.clone().qos(qos)));
            let arriving = message.clone().for_version(sender).for_version(receiver);
            let expected = [0, 1, 2].map(|qos| arriving.clone().qos(granted.min(qos)));
            assert_eq!(member.receive_messages(3), expected);
        }
    }
}

#[test]
fn each_group_and_each_plain_subscription_gets_its_own_copy() {
    let broker = Broker::start();
    let mut client = broker.connect_v5("a");
    for (id, filter) in (1..).zip(["$share/g/a", "$share/g/+", "$share/h/a", "a"]) {
        client.subscribe_with_identifier(id, &[filter], 0);
    }
    let message = Message::new("a", "");
    broker.connect_client("publisher").publish(&message);
    let mut copies = client.receive_messages(4);
    copies.sort();
    assert_eq!(
        copies,
        [1, 2, 3, 4].map(|id| message.clone().with([SubscriptionId(id)]))
    );
    client.expect_no_delivery();
}

#[test]
fn each_member_has_its_own_identifier_and_options() {
    let broker = Broker::start();
    let mut first = broker.connect_v5("first");
    first.subscribe_with_identifier(7, &[GROUP], 0);
    let mut second = broker
        .connect_v5("second")
        .with_subscription(GROUP, 1 | RETAIN_AS_PUBLISHED);
    let sent = Message::new("a", "x").qos(1).retained();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&sent);
    assert_eq!(
        first.receive_message(),
        Message::new("a", "x").with([SubscriptionId(7)])
    );
    publisher.publish(&sent);
    assert_eq!(second.receive_message(), sent);
}

#[test]
fn mqtt_4_7_2_1_a_shared_wildcard_skips_dollar_topics() {
    let broker = Broker::start();
    let mut member = broker.connect_subscriber("member", "$share/g/#", 0);
    let sent = ["$app/a", "$share/g/a", "a/b"].map(|topic| Message::new(topic, ""));
    broker.connect_client("publisher").publish_all(sent.clone());
    assert_eq!(member.receive_message(), sent[2]);
}

#[test]
fn joining_replays_no_retained_message() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("a", "old").retained());
    for version in Version::ALL {
        let mut member = join_group(&broker, Connect::clean("member").version(version));
        let live = Message::new("a", "live");
        publisher.publish(&live);
        assert_eq!(member.receive_message(), live);
        member.expect_no_delivery();
    }
}

#[test]
fn a_group_is_left_by_its_whole_filter_and_ends_with_its_last_member() {
    let broker = Broker::start();
    let mut member = join_group(&broker, Connect::v5("member"));
    assert_eq!(
        member.unsubscribe(&["a", GROUP]),
        [NO_SUBSCRIPTION_EXISTED, SUCCESS]
    );
    member.send(Message::new("a", "").qos(1).packet(1));
    assert_eq!(
        member.receive(),
        Packet::PubAck(1).with_reason_code(NO_MATCHING_SUBSCRIBERS)
    );
    member.with_subscription(GROUP, 1).expect_no_delivery();
}
