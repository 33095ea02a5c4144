//! Wills: their properties, their delay, and the DISCONNECT that requests one.

use std::assert_matches;

use crate::support::Property::{MessageExpiry, WillDelay};
use crate::support::reason::{DISCONNECT_WITH_WILL, SUCCESS, UNSPECIFIED_ERROR};
use crate::support::{Broker, Client, Connect, Message, Packet, Property};

/// Longer than any test.
const HOUR: u32 = 3600;

fn build_will() -> Message {
    Message::new("will", "gone")
}

fn build_delayed_will_connect(delay: u32, session_expiry: u32) -> Connect {
    let will = build_will().with([WillDelay(delay)]);
    Connect::v5("a").session_expiry(session_expiry).will(&will)
}

/// Starts a broker, and a client that is subscribed to every will.
fn start_with_will_subscriber() -> (Broker, Client) {
    let broker = Broker::start();
    let observer = broker.connect_v5("watcher").with_subscription("#", 2);
    (broker, observer)
}

/// Also [MQTT-3.1.2-7].
#[test]
fn mqtt_3_1_3_10_a_will_keeps_its_properties_in_order_but_for_its_delay() {
    let (broker, mut observer) = start_with_will_subscriber();
    let expected = build_will().qos(1).with(Property::end_to_end());
    let mut sent = expected.clone();
    sent.properties.insert(3, WillDelay(0));
    drop(broker.connect(Connect::v5("a").will(&sent)));
    assert_eq!(observer.receive_message(), expected);
}

#[test]
fn mqtt_3_1_2_8_a_will_waits_for_its_delay() {
    let (broker, mut observer) = start_with_will_subscriber();
    drop(broker.connect(build_delayed_will_connect(HOUR, HOUR)));
    broker.wait_broker_seconds(1);
    assert_eq!(observer.drain(), []);
}

/// Also [MQTT-3.1.2-10].
#[test]
fn mqtt_3_1_2_8_a_will_comes_once_when_its_delay_has_passed_and_the_session_stays() {
    let (broker, mut observer) = start_with_will_subscriber();
    drop(broker.connect(build_delayed_will_connect(1, HOUR)));
    assert_eq!(observer.receive_message(), build_will());
    drop(broker.resume_with(Connect::v5("a").session_expiry(0)));
    broker.connect_v5("a");
    assert_eq!(observer.drain(), []);
}

#[test]
fn mqtt_3_1_2_8_a_session_that_expires_ends_the_delay_early() {
    for session_expiry in [0, 1] {
        let (broker, mut observer) = start_with_will_subscriber();
        drop(broker.connect(build_delayed_will_connect(HOUR, session_expiry)));
        assert_eq!(observer.receive_message(), build_will());
    }
}

#[test]
fn mqtt_3_1_2_8_a_clean_start_ends_the_delay_early() {
    let (broker, mut observer) = start_with_will_subscriber();
    let _taken_over = broker.connect(build_delayed_will_connect(HOUR, HOUR));
    broker.connect_v5("a");
    assert_eq!(observer.drain(), [build_will()]);
}

#[test]
fn mqtt_3_1_3_9_a_resume_within_the_delay_cancels_the_will() {
    let (broker, mut observer) = start_with_will_subscriber();
    drop(broker.connect(build_delayed_will_connect(3, HOUR)));
    broker.wait_for_client_event("a", "client disconnected");
    broker
        .resume_with(Connect::v5("a").session_expiry(HOUR))
        .disconnect();
    broker.wait_broker_seconds(3);
    broker.connect_v5("a");
    assert_eq!(observer.drain(), []);
}

#[test]
fn mqtt_3_1_3_9_a_takeover_that_resumes_publishes_no_delayed_will() {
    let (broker, mut observer) = start_with_will_subscriber();
    let _taken_over = broker.connect(build_delayed_will_connect(HOUR, HOUR));
    broker
        .resume_with(build_delayed_will_connect(HOUR, HOUR))
        .disconnect();
    broker.connect_v5("a");
    assert_eq!(observer.drain(), []);
}

#[test]
fn mqtt_3_14_4_3_only_a_normal_disconnect_discards_the_will() {
    let (broker, mut observer) = start_with_will_subscriber();
    for (code, wills) in [
        (SUCCESS, 0),
        (DISCONNECT_WITH_WILL, 1),
        (UNSPECIFIED_ERROR, 1),
    ] {
        let mut client = broker.connect(Connect::v5("a").will(&build_will()));
        client.send(Packet::DisconnectWith(code, vec![]));
        client.expect_closed();
        assert_eq!(observer.drain(), vec![build_will(); wills], "{code:#04x}");
    }
}

/// Also [MQTT-3.1.2-14].
#[test]
fn mqtt_3_1_2_15_only_a_will_with_retain_is_stored() {
    let (broker, mut observer) = start_with_will_subscriber();
    let stored = build_will().retained().with(Property::end_to_end());
    for will in [&stored, &Message::new("other", "gone")] {
        drop(broker.connect(Connect::v5("").will(will)));
        observer.receive_message();
    }
    assert_eq!(
        broker.connect_v5("late").with_subscription("#", 0).drain(),
        [stored]
    );
}

#[test]
fn a_wills_expiry_starts_when_it_is_published() {
    let (broker, mut observer) = start_with_will_subscriber();
    let will = build_will().with([MessageExpiry(3), WillDelay(3)]);
    drop(broker.connect(Connect::v5("a").session_expiry(HOUR).will(&will)));
    assert_matches!(
        observer.receive_message().properties[..],
        [MessageExpiry(1..=3)]
    );
}

#[test]
fn without_storage_a_stopping_broker_publishes_delayed_wills() {
    for is_connected in [true, false] {
        let broker = Broker::without_storage("");
        let mut observer = broker.connect_subscriber("watcher", &build_will().topic, 2);
        let client = broker.connect(build_delayed_will_connect(HOUR, HOUR));
        if !is_connected {
            drop(client);
            broker.wait_for_client_event("a", "client disconnected");
        }
        broker.terminate();
        assert_eq!(observer.receive_until_closed(), [build_will()]);
    }
}
