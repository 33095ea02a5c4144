//! SUBSCRIBE and UNSUBSCRIBE, and the QoS at which a subscription delivers.

use crate::support::{Broker, Message, Packet};

/// Also [MQTT-2.3.1-7] [MQTT-3.8.4-2].
#[test]
fn mqtt_3_8_4_1_subscribe_gets_a_suback_with_its_id() {
    let broker = Broker::start();
    let mut client = broker.connect_client("a");
    client.send(Packet::Subscribe(0xbeef, vec![("a".into(), 1)]));
    assert_eq!(client.receive(), Packet::SubAck(0xbeef, vec![1]));
}

/// Also [MQTT-3.8.4-4] [MQTT-3.9.3-1].
#[test]
fn mqtt_3_8_4_5_one_suback_has_a_code_for_each_of_500_filters_in_order() {
    let broker = Broker::start();
    let mut client = broker.connect_client("a");
    let codes: Vec<u8> = (0..=2).cycle().take(500).collect();
    let requests: Vec<_> = (0..500).map(|n| n.to_string()).zip(codes.clone()).collect();
    assert_eq!(client.request_subscriptions(&requests), codes);

    let message = |(topic, qos): &(String, u8)| Message::new(topic, "").qos(*qos);
    let expected: Vec<_> = requests.iter().map(message).collect();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(expected.iter().map(|message| message.clone().qos(2)));
    assert_eq!(client.drain(), expected);
}

#[test]
fn mqtt_3_8_4_4_of_two_equal_filters_in_one_packet_the_later_holds() {
    let broker = Broker::start();
    let mut client = broker.connect_client("a");
    assert_eq!(client.request_subscriptions(&[("a", 2), ("a", 1)]), [2, 1]);
    client.publish(&Message::new("a", "").qos(2));
    assert_eq!(client.drain(), [Message::new("a", "").qos(1)]);
}

#[test]
fn mqtt_3_8_4_3_an_equal_filter_replaces_the_subscription() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    for filter in ["a", "+"] {
        let mut subscriber = broker.connect_client(filter);
        for qos in [1, 2, 0] {
            subscriber.subscribe(filter, qos);
            publisher.publish(&Message::new("a", "").qos(2));
            assert_eq!(subscriber.drain(), [Message::new("a", "").qos(qos)]);
        }
    }
}

#[test]
fn mqtt_3_8_4_6_delivery_is_at_the_lower_of_the_published_and_the_granted_qos() {
    let broker = Broker::start();
    let mut subscribers = [0, 1, 2].map(|qos| (qos, broker.connect_subscriber("", "a", qos)));
    let message = |qos| Message::new("a", "payload").qos(qos);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all([0, 1, 2].map(message));
    for (granted, subscriber) in &mut subscribers {
        let expected = [0, 1, 2].map(|qos: u8| message(qos.min(*granted)));
        assert_eq!(subscriber.drain(), expected);
    }
}

#[test]
fn mqtt_3_3_5_1_overlapping_filters_give_one_copy_at_their_highest_qos() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    for [hash, plus, exact] in [[2, 1, 0], [0, 2, 1], [1, 0, 2]] {
        let mut subscriber = broker.connect_client("");
        subscriber.request_subscriptions(&[("a/#", hash), ("+/b", plus), ("a/b", exact)]);
        let message = Message::new("a/b", "").qos(2);
        publisher.publish(&message);
        assert_eq!(subscriber.drain(), [message]);
    }
}

#[test]
fn mqtt_3_10_4_1_unsubscribe_removes_only_the_very_same_filter() {
    let broker = Broker::start();
    let mut client = broker.connect_subscriber("a", "a/+", 0);
    let message = Message::new("a/b", "");
    client.unsubscribe(&["a/b", "a/#", "#", "A/+", "a/+/"]);
    client.publish(&message);
    assert_eq!(client.drain(), [message]);
}

/// Also [MQTT-3.10.4-6].
#[test]
fn mqtt_3_10_4_2_no_new_message_follows_unsuback_for_any_of_its_filters() {
    let broker = Broker::start();
    let mut other = broker.connect_subscriber("other", "a", 0);
    let mut client = broker.connect_client("a");
    client.request_subscriptions(&[("a", 0), ("b/#", 0), ("c", 0)]);
    client.unsubscribe(&["a", "b/#"]);
    client.publish_all(["a", "b", "c"].map(|topic| Message::new(topic, "")));
    assert_eq!(client.drain(), [Message::new("c", "")]);
    assert_eq!(other.drain(), [Message::new("a", "")]);
}

#[test]
fn mqtt_3_10_4_3_a_delivery_that_has_begun_is_completed_after_unsubscribe() {
    let broker = Broker::start();
    let mut client = broker.connect_subscriber("a", "a", 2);
    client.publish(&Message::new("a", "").qos(2));
    let id = client.receive_publish().id;
    client.unsubscribe(&["a"]);
    client.send(Packet::PubRec(id));
    assert_eq!(client.receive(), Packet::PubRel(id));
}

/// Also [MQTT-2.3.1-7] [MQTT-3.10.4-4].
#[test]
fn mqtt_3_10_4_5_unsubscribe_gets_an_unsuback_with_its_id_though_nothing_matches() {
    let broker = Broker::start();
    let mut client = broker.connect_client("a");
    client.send(Packet::Unsubscribe(0xbeef, vec!["a".into()]));
    assert_eq!(client.receive(), Packet::UnsubAck(0xbeef, vec![]));
}
