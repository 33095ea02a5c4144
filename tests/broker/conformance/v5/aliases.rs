//! Topic aliases, which clients may use and the broker never does.

use std::thread;

use crate::support::Property::{TopicAlias, TopicAliasMaximum};
use crate::support::reason::{PACKET_TOO_LARGE, PROTOCOL_ERROR, TOPIC_ALIAS_INVALID};
use crate::support::{Broker, Connect, KIB, MIB, Message, Packet, Property, Stream, Version};

/// Returns `message` with a Topic Alias property that maps `alias` to its topic.
fn add_alias(alias: u16, message: &Message) -> Message {
    message.clone().with([TopicAlias(alias)])
}

/// Returns `message` with `alias` instead of its topic.
fn replace_topic_with_alias(alias: u16, message: &Message) -> Message {
    let topic = String::new();
    Message {
        topic,
        ..add_alias(alias, message)
    }
}

/// Also [MQTT-3.3.2-9].
#[test]
fn mqtt_3_3_2_12_every_alias_up_to_the_maximum_is_accepted() {
    let broker = Broker::with_config("limits.max_topic_aliases = 3");
    let mut subscriber = broker.connect_v5("subscriber").with_subscription("#", 0);
    let mut publisher = broker.connect_v5("publisher");
    let message = |alias: u16| Message::new(format!("topic/{alias}"), "");
    publisher.publish_all([3, 1, 2].map(|alias| add_alias(alias, &message(alias))));
    publisher.publish_all([1, 2, 3].map(|alias| replace_topic_with_alias(alias, &message(alias))));
    assert_eq!(subscriber.drain(), [3, 1, 2, 1, 2, 3].map(message));

    publisher.send(add_alias(4, &message(4)).packet(0));
    publisher.expect_disconnect(TOPIC_ALIAS_INVALID);
}

#[test]
fn an_alias_can_be_given_to_another_topic() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "#", 0);
    let [old, new] = ["old", "new"].map(|topic| Message::new(topic, ""));
    let sent = [
        add_alias(1, &old),
        replace_topic_with_alias(1, &old),
        add_alias(1, &new),
        replace_topic_with_alias(1, &new),
    ];
    broker.connect_v5("publisher").publish_all(sent);
    assert_eq!(subscriber.drain(), [old.clone(), old, new.clone(), new]);
}

#[test]
fn mqtt_3_3_2_7_an_alias_does_not_outlive_its_connection() {
    let broker = Broker::start();
    let (connect, message) = (Connect::v5("a").session_expiry(600), Message::new("a", ""));
    broker
        .connect(connect.clone())
        .publish(&add_alias(1, &message));
    let mut resumed = broker.resume_with(connect);
    resumed.send(replace_topic_with_alias(1, &message).packet(0));
    resumed.expect_disconnect(PROTOCOL_ERROR);
}

/// Also [MQTT-3.1.2-27] [MQTT-3.3.2-11].
#[test]
fn mqtt_3_1_2_26_subscribers_get_the_topic_and_other_properties_but_no_alias() {
    let broker = Broker::start();
    let mut publisher = broker.connect_v5("publisher");
    for version in Version::ALL {
        let connect = Connect::clean("subscriber")
            .version(version)
            .with(TopicAliasMaximum(10));
        let message = Message::new("a", "x").qos(1).with(Property::end_to_end());
        let mut subscriber = broker.connect(connect).with_subscription("a", 1);
        let last = [Property::user("after", "the alias")];
        let sent = [
            add_alias(1, &message),
            replace_topic_with_alias(1, &message),
        ]
        .map(|m| m.with(last.clone()));
        publisher.publish_all(sent);
        assert_eq!(
            subscriber.drain(),
            vec![message.with(last).for_version(version); 2]
        );
    }
}

#[test]
fn a_message_is_retained_under_the_topic_that_its_alias_stands_for() {
    let broker = Broker::start();
    let message = Message::new("a", "x").retained();
    let sent = [
        add_alias(1, &Message::new("a", "")),
        replace_topic_with_alias(1, &message),
    ];
    broker.connect_v5("publisher").publish_all(sent);
    assert_eq!(
        broker.connect_v5("late").with_subscription("#", 0).drain(),
        [message]
    );
}

/// The topics are long, so that one read expands to many times its size.
#[test]
fn mqtt_4_6_0_5_a_long_aliased_stream_in_one_write_arrives_in_order() {
    for qos in [0, 1] {
        let broker = Broker::with_config("limits.max_inflight = 20_000");
        let mut subscriber = broker.connect_v5("subscriber").with_subscription("#", qos);
        let mut publisher = broker.connect_v5("publisher");
        let stream = Stream::new("t".repeat(KIB), qos, 10_000);
        let packet = |(message, id): (Message, u16)| match id {
            1 => add_alias(1, &message).packet(id),
            _ if id % 1000 == 0 => message.packet(id),
            _ => replace_topic_with_alias(1, &message).packet(id),
        };
        thread::scope(|scope| {
            scope.spawn(|| stream.expect_all(&mut subscriber));
            let publishes = stream.messages().zip(1..).map(packet);
            publisher.send_all(publishes.chain([Packet::PingReq]));
            for id in (1..=10_000).filter(|_| qos > 0) {
                assert_eq!(publisher.receive(), Packet::PubAck(id));
            }
            assert_eq!(publisher.receive(), Packet::PingResp);
        });
        assert_eq!(subscriber.drain(), []);
    }
}

#[test]
fn an_aliased_stream_is_delivered_whole_when_its_publisher_leaves_at_once() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "#", 0);
    let stream = Stream::new("t".repeat(KIB), 0, 3000);
    for disconnect_packet in [Some(Packet::Disconnect), None] {
        let mut publisher = broker.connect_v5("");
        publisher.publish(&add_alias(1, &stream.build_message(0)));
        let rest = stream
            .messages()
            .skip(1)
            .map(|m| replace_topic_with_alias(1, &m).packet(0));
        publisher.send_all(rest.chain(disconnect_packet));
        drop(publisher);
        stream.expect_all(&mut subscriber);
    }
}

#[test]
fn a_paced_publisher_that_leaves_and_returns_loses_nothing_and_leaves_no_will() {
    let broker = Broker::with_config("backpressure.max_stall = '1m'");
    let connect = Connect::v5("subscriber").with(Property::ReceiveMaximum(1));
    let mut subscriber = broker.connect(connect).with_subscription("#", 1);
    let will = Message::new("will", "");
    let mut publisher = broker.connect(Connect::v5("publisher").will(&will));
    // One message fills the window, and the other exceeds the flow's high watermark.
    let blocking_messages = [0, 8 * MIB].map(|size| Message::new("stopper", vec![0; size]).qos(1));
    for blocking_message in &blocking_messages {
        publisher.send(blocking_message.packet(1));
        assert_eq!(publisher.receive(), Packet::PubAck(1));
    }

    let stream = Stream::new("t".repeat(KIB), 0, 4000);
    publisher.send(add_alias(1, &stream.build_message(0)).packet(0));
    let rest = stream
        .messages()
        .skip(1)
        .map(|m| replace_topic_with_alias(1, &m).packet(0));
    publisher.send_all(rest.chain([Packet::Disconnect]));
    let _returned = broker.connect_v5("publisher");

    let mut received = subscriber.drain();
    assert!(received.drain(..2).eq(blocking_messages));
    assert_eq!(received.len(), stream.count);
    assert!(received.into_iter().eq(stream.messages()));
}

#[test]
fn the_size_limit_covers_the_topic_that_an_alias_stands_for() {
    let broker = Broker::with_config("limits.max_packet_size = 1000");
    let mut publisher = broker.connect_v5("publisher");
    let topic = "t".repeat(600);
    publisher.publish(&add_alias(1, &Message::new(&topic, "")));
    publisher.send(replace_topic_with_alias(1, &Message::new(&topic, [0; 600])).packet(0));
    publisher.expect_disconnect(PACKET_TOO_LARGE);
}
