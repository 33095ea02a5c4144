//! Clean Start, and the Session Expiry Interval.

use crate::support::Property::SessionExpiry;
use crate::support::reason::SUCCESS;
use crate::support::{Broker, Client, Connect, ENDED_UNDELIVERED, Message, Packet, Stream};

fn build_expiring_connect(seconds: u32) -> Connect {
    Connect::v5("a").session_expiry(seconds)
}

fn create_expiring_session(mut client: Client, seconds: u32) {
    client.send(Packet::DisconnectWith(
        SUCCESS,
        vec![SessionExpiry(seconds)],
    ));
    client.expect_closed();
}

fn build_message() -> Message {
    Message::new("a", "").qos(1)
}

/// Also [MQTT-3.1.2-5] [MQTT-3.1.2-6] [MQTT-3.2.2-3] [MQTT-4.5.0-1].
#[test]
fn mqtt_3_1_2_23_a_session_with_an_expiry_is_kept_even_after_a_clean_start() {
    for first in [
        build_expiring_connect(600),
        Connect::v5("a").with(SessionExpiry(600)),
    ] {
        let broker = Broker::start();
        broker.connect(first).with_subscription("a", 1).disconnect();
        broker.connect_v5("publisher").publish(&build_message());
        assert_eq!(
            broker.resume_with(build_expiring_connect(600)).drain(),
            [build_message()]
        );
    }
}

/// Also [MQTT-3.2.2-2] [MQTT-3.1.4-4].
#[test]
fn mqtt_3_1_2_4_clean_start_discards_the_session() {
    let broker = Broker::start();
    broker
        .connect(build_expiring_connect(600))
        .with_subscription("a", 1)
        .disconnect();
    let mut publisher = broker.connect_v5("publisher");
    publisher.publish(&build_message());
    let mut client = broker.connect(Connect::v5("a").with(SessionExpiry(600)));
    publisher.publish(&build_message());
    assert_eq!(client.drain(), []);
}

#[test]
fn mqtt_4_1_0_2_an_expiry_of_0_resumes_a_session_and_ends_it_with_the_connection() {
    let broker = Broker::start();
    broker.connect(build_expiring_connect(600)).disconnect();
    broker.resume_with(build_expiring_connect(0)).disconnect();
    broker.connect(build_expiring_connect(600));
}

#[test]
fn mqtt_4_1_0_2_a_session_ends_automatically_when_its_expiry_has_passed() {
    let broker = Broker::start();
    let mut client = broker
        .connect(build_expiring_connect(1))
        .with_subscription("a", 1);
    client.publish(&build_message());
    client.receive_publish();
    drop(client);
    broker.wait_for_client_event("a", ENDED_UNDELIVERED);

    let mut client = broker.connect(build_expiring_connect(1));
    client.publish(&build_message());
    assert_eq!(client.drain(), []);
}

#[test]
fn mqtt_4_1_0_1_a_session_does_not_expire_while_it_is_connected() {
    let broker = Broker::start();
    let mut client = broker
        .connect(build_expiring_connect(1))
        .with_subscription("a", 1);
    broker.wait_broker_seconds(2);
    broker.connect_v5("publisher").publish(&build_message());
    assert_eq!(client.drain(), [build_message()]);
}

#[test]
fn a_resume_cancels_the_expiry_that_was_running() {
    let broker = Broker::start();
    broker.connect(build_expiring_connect(3)).disconnect();
    broker.resume_with(build_expiring_connect(600)).disconnect();
    broker.wait_broker_seconds(3);
    broker.resume_with(build_expiring_connect(600));
}

#[test]
fn disconnect_can_lengthen_or_cancel_the_expiry() {
    let broker = Broker::start();
    create_expiring_session(broker.connect(build_expiring_connect(1)), 600);
    broker.wait_broker_seconds(1);
    create_expiring_session(broker.resume_with(build_expiring_connect(600)), 0);
    broker.connect(build_expiring_connect(600));
}

#[test]
fn an_expired_session_releases_its_quota() {
    let broker = Broker::with_config("limits.max_sessions = 1");
    let mut client = broker
        .connect(build_expiring_connect(1))
        .with_subscription("a", 1);
    client.publish(&build_message());
    client.receive_publish();
    drop(client);
    broker.wait_for_client_event("a", ENDED_UNDELIVERED);
    broker.connect_v5("another");
}

#[test]
fn the_log_counts_unacknowledged_messages_when_an_offline_session_ends() {
    let stream = Stream::new("a", 1, 5);
    let by_expiry: fn(&Broker) = |_| {};
    let by_clean_start = |broker: &Broker| drop(broker.connect_v5("a"));
    for (expiry, end) in [(1, by_expiry), (600, by_clean_start)] {
        let broker = Broker::with_config("limits.max_inflight = 3");
        let mut client = broker
            .connect(build_expiring_connect(expiry))
            .with_subscription("a", 1);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        for _ in 0..3 {
            client.receive_publish();
        }
        client.disconnect();
        end(&broker);
        assert_eq!(
            broker.wait_for_client_event("a", ENDED_UNDELIVERED)["dropped"],
            5
        );
    }
}
