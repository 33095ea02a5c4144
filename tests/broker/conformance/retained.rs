//! Retained messages: what is stored, and to whom it is replayed.

use crate::support::{Broker, Connect, Message};

/// Returns the messages replayed to a new subscription to `filter`, sorted by topic.
fn receive_replay(broker: &Broker, filter: &str, qos: u8) -> Vec<Message> {
    let mut messages = broker.connect_subscriber("", filter, qos).drain();
    messages.sort();
    messages
}

/// Also [MQTT-3.3.1-8].
#[test]
fn mqtt_3_3_1_5_a_message_is_stored_with_its_qos_and_replayed_with_retain() {
    let broker = Broker::start();
    let messages = [0, 1, 2].map(|qos| Message::new(qos.to_string(), "x").qos(qos).retained());
    broker
        .connect_client("publisher")
        .publish_all(messages.clone());
    assert_eq!(receive_replay(&broker, "+", 2), messages);
    assert_eq!(
        receive_replay(&broker, "2", 1),
        [messages[2].clone().qos(1)]
    );
    assert_eq!(
        receive_replay(&broker, "1", 0),
        [messages[1].clone().qos(0)]
    );
}

#[test]
fn mqtt_3_3_1_6_a_new_subscription_gets_the_last_message_of_each_matching_topic() {
    let broker = Broker::start();
    let [old, a, b, other] = [("t/a", "old"), ("t/a", "new"), ("t/b", "x"), ("u/a", "x")]
        .map(|(topic, payload)| Message::new(topic, payload).qos(1).retained());
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all([old, a.clone(), b.clone(), other]);
    assert_eq!(receive_replay(&broker, "t/+", 1), [a, b]);
}

#[test]
fn mqtt_3_3_1_7_qos_0_replaces_what_was_retained() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("a", "old").qos(2).retained());
    let new = Message::new("a", "new").retained();
    publisher.publish(&new);
    assert_eq!(receive_replay(&broker, "a", 2), [new]);
}

#[test]
fn mqtt_3_3_1_9_an_established_subscription_gets_no_retain_flag() {
    let broker = Broker::start();
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 2);
    let mut publisher = broker.connect_client("publisher");
    for qos in 0..=2 {
        let message = Message::new("a", "x").qos(qos);
        publisher.publish(&message.clone().retained());
        assert_eq!(subscriber.drain(), [message]);
    }
}

/// Also [MQTT-3.3.1-11].
#[test]
fn mqtt_3_3_1_10_an_empty_payload_is_forwarded_and_removes_what_was_retained() {
    let broker = Broker::start();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("a", "x").retained());
    let mut subscriber = broker.connect_subscriber("subscriber", "#", 0);
    assert_eq!(subscriber.drain().len(), 1);

    let empty = [Message::new("a", ""), Message::new("never set", "")];
    publisher.publish_all(empty.clone().map(Message::retained));
    assert_eq!(subscriber.drain(), empty);
    assert_eq!(receive_replay(&broker, "#", 0), []);
}

#[test]
fn mqtt_3_3_1_12_a_message_without_retain_neither_stores_nor_removes() {
    let broker = Broker::start();
    let kept = Message::new("a", "kept").retained();
    broker.connect_client("publisher").publish_all([
        kept.clone(),
        Message::new("a", "passing"),
        Message::new("a", ""),
        Message::new("b", "passing"),
    ]);
    assert_eq!(receive_replay(&broker, "#", 0), [kept]);
}

#[test]
fn mqtt_3_1_2_7_a_retained_message_outlives_its_publishers_session() {
    let broker = Broker::start();
    let message = Message::new("a", "x").retained();
    let mut publisher = broker.connect(Connect::persistent("publisher"));
    publisher.publish(&message);
    publisher.disconnect();
    broker.connect_client("publisher").disconnect();
    assert_eq!(receive_replay(&broker, "a", 0), [message]);
}

#[test]
fn mqtt_3_8_4_3_subscribing_again_replays_again() {
    let broker = Broker::start();
    let message = Message::new("a", "x").retained();
    let mut client = broker.connect_client("a");
    client.publish(&message);
    for _ in 0..2 {
        client.subscribe("a", 0);
        assert_eq!(client.drain(), std::slice::from_ref(&message));
    }
}
