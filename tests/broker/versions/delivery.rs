//! Delivery from every version to every version. Statements are those of MQTT 5.

use crate::support::{Broker, Client, Connect, KIB, Message, Packet, Property, Stream, Version};

/// Runs `test` with a new broker for each pair of a sender and a receiver.
fn for_each_pair(test: impl Fn(&Broker, Version, Version)) {
    for (sender, receiver) in Version::pairs() {
        eprintln!("from {sender:?} to {receiver:?}");
        test(&Broker::start(), sender, receiver);
    }
}

fn connect_client(broker: &Broker, client_id: &str, version: Version) -> Client {
    broker.connect(Connect::clean(client_id).version(version))
}

fn build_message_with_properties(topic: &str) -> Message {
    Message::new(topic, "é").with(Property::end_to_end())
}

/// [MQTT-3.8.4-8], [MQTT-3.3.2-4], and [MQTT-3.3.2-15] to [MQTT-3.3.2-20].
#[test]
fn a_message_arrives_at_the_lower_qos_with_its_properties_if_both_ends_have_them() {
    for_each_pair(|broker, sender, receiver| {
        let mut publisher = connect_client(broker, "publisher", sender);
        for granted in 0..=2 {
            let mut subscriber =
                connect_client(broker, "subscriber", receiver).with_subscription("a", granted);
            publisher.publish_all([0, 1, 2].map(|qos| build_message_with_properties("a").qos(qos)));
            let arriving = build_message_with_properties("a")
                .for_version(sender)
                .for_version(receiver);
            let expected = [0, 1, 2].map(|qos| arriving.clone().qos(granted.min(qos)));
            assert_eq!(subscriber.drain(), expected);
        }
    });
}

/// [MQTT-4.6.0-5] [MQTT-4.6.0-6]
#[test]
fn a_stream_fans_out_to_every_version_in_order() {
    let broker = Broker::start();
    for sender in Version::ALL {
        for qos in 0..=2 {
            let subscriber = |version| connect_client(&broker, &format!("{version:?}"), version);
            let mut subscribers = Version::ALL.map(|v| subscriber(v).with_subscription("a", qos));
            let mut publisher = connect_client(&broker, "publisher", sender);
            Stream::new("a", qos, 2000).publish_and_expect(&mut publisher, &mut subscribers);
        }
    }
}

/// Adding or removing properties moves these across each size of the length field.
#[test]
fn payloads_of_every_size_arrive_whole() {
    for_each_pair(|broker, sender, receiver| {
        let mut subscriber =
            connect_client(broker, "subscriber", receiver).with_subscription("a", 1);
        let sizes = [
            0..130,
            2040..2050,
            16_370..16_385,
            2048 * KIB - 6..2048 * KIB - 5,
        ];
        let message = |size: usize| {
            let message = Message::new("a", vec![size as u8; size]).qos(size as u8 % 2);
            message.with(size.is_multiple_of(3).then(|| Property::user("k", "v")))
        };
        let sent = sizes.into_iter().flatten().map(message);
        connect_client(broker, "publisher", sender).publish_all(sent.clone());
        for message in sent {
            assert_eq!(
                subscriber.receive_message(),
                message.for_version(sender).for_version(receiver)
            );
        }
    });
}

/// [MQTT-3.3.1-5] to [MQTT-3.3.1-8].
#[test]
fn a_retained_message_is_replaced_replayed_and_deleted() {
    for_each_pair(|broker, sender, receiver| {
        let retained = build_message_with_properties("a").qos(1).retained();
        let mut publisher = connect_client(broker, "publisher", sender);
        let old = Message::new("a", "old").retained();
        publisher.publish_all([old, retained.clone(), Message::new("a", "not retained")]);
        let replay = || {
            connect_client(broker, "late", receiver)
                .with_subscription("#", 1)
                .drain()
        };
        assert_eq!(
            replay(),
            [retained.for_version(sender).for_version(receiver)]
        );

        publisher.publish(
            &Message::new("a", "")
                .retained()
                .with(Property::end_to_end()),
        );
        assert_eq!(replay(), []);
    });
}

/// [MQTT-3.3.2-3] [MQTT-4.7.2-1] [MQTT-4.7.3-4] [MQTT-1.5.4-3]
#[test]
fn filters_match_alike() {
    for_each_pair(|broker, sender, receiver| {
        let mut subscriber = connect_client(broker, "subscriber", receiver);
        subscriber.request_subscriptions(&[("+/b", 0), ("c/#", 0)]);
        let message = |topic| Message::new(topic, "");
        let sent = [
            "a/b",
            "a/B",
            "$a/b",
            "/b",
            "c",
            "\u{feff}c",
            "c/d/e",
            "a/b/c",
        ];
        connect_client(broker, "publisher", sender).publish_all(sent.map(message));
        assert_eq!(subscriber.drain(), ["a/b", "/b", "c", "c/d/e"].map(message));
    });
}

#[test]
fn a_will_arrives() {
    for_each_pair(|broker, sender, receiver| {
        let mut observer = connect_client(broker, "watcher", receiver).with_subscription("will", 2);
        let will = build_message_with_properties("will").qos(2);
        drop(broker.connect(Connect::clean("a").version(sender).will(&will)));
        assert_eq!(
            observer.receive_message(),
            will.for_version(sender).for_version(receiver)
        );
    });
}

/// [MQTT-4.3.2-5] [MQTT-4.3.3-10] [MQTT-4.3.3-12] [MQTT-3.3.1-3]
#[test]
fn a_repeat_is_a_new_message_unless_its_qos_2_exchange_is_open() {
    for_each_pair(|broker, sender, receiver| {
        let mut subscriber =
            connect_client(broker, "subscriber", receiver).with_subscription("a", 2);
        let mut publisher = connect_client(broker, "publisher", sender);
        let [once, exactly] = [1, 2].map(|qos| Message::new("a", "").qos(qos));
        for (packet, reply) in [
            (once.packet(7), Packet::PubAck(7)),
            (once.duplicate(7), Packet::PubAck(7)),
            (exactly.packet(7), Packet::PubRec(7)),
            (exactly.duplicate(7), Packet::PubRec(7)),
            (Packet::PubRel(7), Packet::PubComp(7)),
            (exactly.duplicate(7), Packet::PubRec(7)),
        ] {
            publisher.send(packet);
            assert_eq!(publisher.receive(), reply);
        }
        for message in [&once, &once, &exactly, &exactly] {
            let publish = subscriber.receive_publish();
            assert_eq!((&publish.message, publish.dup), (message, false));
        }
        subscriber.expect_no_delivery();
    });
}

/// [MQTT-4.4.0-1] [MQTT-3.3.1-1] [MQTT-4.3.3-6]
#[test]
fn a_session_is_resumed_in_another_version() {
    for_each_pair(|broker, before, after| {
        let connect = |version| Connect::persistent("a").version(version);
        let mut first = broker.connect(connect(before)).with_subscription("a", 2);
        let mut publisher = broker.connect_v5("publisher");
        let message = build_message_with_properties("a").qos(2);
        publisher.publish_all([message.clone(), message.clone()]);
        let [released, unanswered] = [(); 2].map(|()| first.receive_publish().id);
        first.send(Packet::PubRec(released));
        first.disconnect();
        publisher.publish(&message);

        let mut second = broker.open_connection();
        assert_eq!(second.connect(connect(after)), after != Version::V3_1);
        let message = message.for_version(after);
        assert_eq!(second.receive(), Packet::PubRel(released));
        assert_eq!(second.receive(), message.duplicate(unanswered));
        assert_eq!(second.drain(), [message]);
    });
}
