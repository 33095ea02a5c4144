//! Clean and persistent sessions: what is kept between connections, and resent.

use crate::support::{Broker, Client, Connect, Message, Packet};

fn connect_persistent_subscriber(broker: &Broker) -> Client {
    let client = broker.connect(Connect::persistent("subscriber"));
    client.with_subscription("a", 2)
}

/// Also [MQTT-3.2.2-1] [MQTT-3.2.2-3].
#[test]
fn mqtt_3_2_2_2_session_present_says_whether_a_session_was_resumed() {
    let broker = Broker::start();
    let (clean, persistent) = (Connect::clean("a"), Connect::persistent("a"));
    for (connect, session_present) in [
        (&persistent, false),
        (&persistent, true),
        (&clean, false),
        (&clean, false),
        (&persistent, false),
        (&persistent, true),
    ] {
        let mut client = broker.open_connection();
        assert_eq!(client.connect(connect.clone()), session_present);
        client.disconnect();
    }
}

/// Also [MQTT-3.1.3-2] [MQTT-4.1.0-1] [MQTT-4.1.0-2].
#[test]
fn mqtt_3_1_2_4_subscriptions_are_kept_under_the_client_id() {
    let broker = Broker::start();
    connect_persistent_subscriber(&broker).disconnect();
    let mut other = broker.connect(Connect::persistent("Subscriber"));
    let mut subscriber = broker.resume("subscriber");
    let message = Message::new("a", "").qos(2);
    other.publish(&message);
    assert_eq!(subscriber.drain(), [message]);
    assert_eq!(other.drain(), []);
}

#[test]
fn mqtt_3_1_2_5_qos_1_and_2_are_queued_for_an_offline_session_and_qos_0_is_not() {
    let broker = Broker::start();
    connect_persistent_subscriber(&broker).disconnect();
    let messages = [0, 1, 2].map(|qos| Message::new("a", "").qos(qos));
    broker
        .connect_client("publisher")
        .publish_all(messages.clone());
    assert_eq!(broker.resume("subscriber").drain(), messages[1..]);
}

#[test]
fn mqtt_3_1_2_6_a_clean_session_discards_the_last_one() {
    let broker = Broker::start();
    connect_persistent_subscriber(&broker).disconnect();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("a", "queued").qos(1));
    let mut subscriber = broker.connect_client("subscriber");
    publisher.publish(&Message::new("a", "live").qos(1));
    assert_eq!(subscriber.drain(), []);
}

#[test]
fn mqtt_3_1_2_6_a_clean_session_leaves_nothing_to_the_client_that_takes_it_over() {
    let broker = Broker::start();
    let mut first = broker.connect_subscriber("twin", "a", 1);
    let message = Message::new("a", "").qos(1);
    first.publish(&message);
    let mut second = broker.connect(Connect::persistent("twin"));
    second.publish(&message);
    assert_eq!(second.drain(), []);
}

#[test]
fn mqtt_3_1_4_3_a_takeover_resumes_the_session_with_what_was_in_flight() {
    let broker = Broker::start();
    let mut first = connect_persistent_subscriber(&broker);
    let message = Message::new("a", "").qos(1);
    broker.connect_client("publisher").publish(&message);
    let id = first.receive_publish().id;

    let mut second = broker.resume("subscriber");
    first.expect_closed();
    assert_eq!(second.receive(), message.duplicate(id));
}

/// Also [MQTT-2.3.1-3] [MQTT-3.3.1-1] [MQTT-4.6.0-1].
#[test]
fn mqtt_4_4_0_1_what_is_unacknowledged_is_resent_in_order_with_its_id_and_dup() {
    let broker = Broker::start();
    let mut subscriber = connect_persistent_subscriber(&broker);
    let messages = [1, 2, 1, 1].map(|qos| Message::new("a", "").qos(qos));
    broker
        .connect_client("publisher")
        .publish_all(messages.clone());
    let ids = [(); 4].map(|()| subscriber.receive_publish().id);
    subscriber.send(Packet::PubAck(ids[2]));

    for _ in 0..2 {
        subscriber.disconnect();
        subscriber = broker.resume("subscriber");
        for index in [0, 1, 3] {
            assert_eq!(subscriber.receive(), messages[index].duplicate(ids[index]));
        }
    }
    assert_eq!(subscriber.drain(), []);
}

/// Also [MQTT-4.4.0-1].
#[test]
fn mqtt_4_3_3_1_after_pubrec_only_pubrel_is_resent_and_after_pubcomp_nothing() {
    let broker = Broker::start();
    let mut subscriber = connect_persistent_subscriber(&broker);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish(&Message::new("a", "").qos(2));
    let id = subscriber.receive_publish().id;
    subscriber.send(Packet::PubRec(id));
    subscriber.disconnect();

    let mut subscriber = broker.resume("subscriber");
    assert_eq!(subscriber.receive(), Packet::PubRel(id));
    subscriber.send(Packet::PubComp(id));
    subscriber.disconnect();

    let mut subscriber = broker.resume("subscriber");
    let next = Message::new("a", "next");
    publisher.publish(&next);
    assert_eq!(subscriber.receive(), next.packet(0));
}
