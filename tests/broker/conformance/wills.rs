//! Wills: when one is published, and when it is not.

use crate::support::{Broker, Client, Connect, Message, Packet};

fn build_will() -> Message {
    Message::new("will", "gone")
}

/// Starts a broker, and a client that is subscribed to every will.
fn start_with_will_subscriber() -> (Broker, Client) {
    let broker = Broker::start();
    let observer = broker.connect_subscriber("watcher", "#", 2);
    (broker, observer)
}

/// Also [MQTT-3.1.2-9].
#[test]
fn mqtt_3_1_2_8_a_lost_connection_publishes_the_will_at_its_qos() {
    let (broker, mut observer) = start_with_will_subscriber();
    for qos in 0..=2 {
        let client = broker.connect(Connect::clean("").will(&build_will().qos(qos)));
        assert_eq!(observer.drain(), []);
        drop(client);
        assert_eq!(observer.receive_message(), build_will().qos(qos));
    }
}

#[test]
fn mqtt_3_1_2_8_a_connection_lost_inside_a_packet_publishes_only_the_will() {
    let (broker, mut observer) = start_with_will_subscriber();
    let mut client = broker.connect(Connect::clean("a").will(&build_will()));
    client.send_bytes(&Message::new("a", "cut short").packet(0).encode()[..8]);
    drop(client);
    assert_eq!(observer.receive_message(), build_will());
}

/// Also [MQTT-3.1.2-12].
#[test]
fn mqtt_3_1_2_10_a_will_does_not_pass_to_the_sessions_next_connection() {
    let (broker, mut observer) = start_with_will_subscriber();
    drop(broker.connect(Connect::persistent("a").will(&build_will())));
    assert_eq!(observer.receive_message(), build_will());
    drop(broker.resume("a"));
    // This is accepted only after the previous connection has closed.
    broker.connect_client("a");
    assert_eq!(observer.drain(), []);
}

#[test]
fn mqtt_3_1_2_16_a_will_without_retain_is_not_stored() {
    let (broker, mut observer) = start_with_will_subscriber();
    drop(broker.connect(Connect::clean("a").will(&build_will())));
    assert_eq!(observer.receive_message(), build_will());
    assert_eq!(broker.connect_subscriber("late", "#", 0).drain(), []);
}

#[test]
fn mqtt_3_1_2_17_a_will_with_retain_is_stored() {
    let (broker, mut observer) = start_with_will_subscriber();
    let retained = build_will().retained();
    drop(broker.connect(Connect::clean("a").will(&retained)));
    assert_eq!(observer.receive_message(), build_will());
    assert_eq!(
        broker.connect_subscriber("late", "#", 0).drain(),
        [retained]
    );
}

/// Also [MQTT-3.1.2-10] [MQTT-3.14.4-2].
#[test]
fn mqtt_3_14_4_3_disconnect_discards_the_will_and_all_that_follows() {
    let (broker, mut observer) = start_with_will_subscriber();
    let mut client = broker.connect(Connect::clean("a").will(&build_will()));
    client.send_all([Packet::Disconnect, Message::new("late", "").packet(0)]);
    client.expect_closed();
    broker.expect_disconnected("a", "sent DISCONNECT");
    assert_eq!(observer.drain(), []);
}
