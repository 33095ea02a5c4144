//! Maximum Packet Size, in both directions.

use crate::support::Property::MaximumPacketSize;
use crate::support::Version::V5;
use crate::support::reason::{BAD_AUTHENTICATION_METHOD, PACKET_TOO_LARGE, SESSION_TAKEN_OVER};
use crate::support::wire::encode_header;
use crate::support::{Broker, Connect, Message, Packet, Property, Version};

const TOO_LARGE: &str = "dropped: larger than the client's Maximum Packet Size";

/// A message on `a` whose PUBLISH in MQTT 5 has `size` bytes, up to 129.
fn build_sized_message(size: usize, qos: u8) -> Message {
    let overhead = Message::new("a", "").qos(qos).packet(1).encode_as(V5).len();
    Message::new("a", vec![b'x'; size - overhead]).qos(qos)
}

fn limit_packet_size(client_id: &str, size: u32) -> Connect {
    Connect::v5(client_id).with(MaximumPacketSize(size))
}

/// Also [MQTT-3.1.2-25].
#[test]
fn mqtt_3_1_2_24_a_message_that_is_too_large_is_skipped_counted_and_logged() {
    for sender in Version::ALL {
        for qos in 0..=2 {
            let broker = Broker::start();
            let connect = limit_packet_size("small", 100).with(Property::ReceiveMaximum(1));
            let mut small = broker.connect(connect).with_subscription("a", qos);
            let mut other = broker.connect_v5("other").with_subscription("a", qos);
            let sent = [100, 101, 129, 99].map(|size| build_sized_message(size, qos));
            let mut publisher = broker.connect(Connect::clean("publisher").version(sender));
            publisher.publish_all(sent.clone());

            assert_eq!(
                small.drain(),
                [build_sized_message(100, qos), build_sized_message(99, qos)]
            );
            assert_eq!(other.drain(), sent);
            assert_eq!(
                broker.wait_for_client_event("small", TOO_LARGE)["maximum"],
                100
            );
            small.disconnect();
            assert_eq!(
                broker.wait_for_client_event("small", "client disconnected")["dropped"],
                2
            );
        }
    }
}

#[test]
fn mqtt_3_1_2_24_the_size_is_that_of_the_packet_as_it_is_sent() {
    let broker = Broker::start();
    let mut downgraded = broker
        .connect(limit_packet_size("", 100))
        .with_subscription("a", 0);
    let mut identified = broker.connect(limit_packet_size("", 100));
    identified.subscribe_with_identifier(1, &["a"], 0);
    broker
        .connect_v5("publisher")
        .publish(&build_sized_message(102, 1));
    assert_eq!(downgraded.drain(), [build_sized_message(100, 0)]);
    assert_eq!(identified.drain(), []);
}

#[test]
fn mqtt_3_1_2_24_retained_messages_and_resends_obey_the_present_limit() {
    let broker = Broker::start();
    let mut client = broker
        .connect(Connect::v5("a").session_expiry(600))
        .with_subscription("a", 1);
    let mut publisher = broker.connect_v5("publisher");
    publisher.publish_all([
        build_sized_message(101, 1).retained(),
        build_sized_message(100, 1),
    ]);
    let [_, fitting] = [(); 2].map(|()| client.receive_publish());
    client.disconnect();

    let mut client = broker.resume_with(limit_packet_size("a", 100).session_expiry(600));
    assert_eq!(client.receive(), fitting.message.duplicate(fitting.id));
    assert_eq!(client.with_subscription("a", 1).drain(), []);
}

/// Also [MQTT-3.14.2-3].
#[test]
fn mqtt_3_2_2_20_optional_properties_that_do_not_fit_are_omitted() {
    let broker = Broker::start();
    let strategy = Property::user("weirmq-backpressure", "buffer");
    let mut client = broker.connect(limit_packet_size("twin", 20).with(strategy));
    assert!(
        !client
            .connack_properties()
            .iter()
            .any(|p| matches!(p, Property::User(..)))
    );
    broker.connect_v5("twin");
    assert_eq!(
        client.receive(),
        Packet::DisconnectWith(SESSION_TAKEN_OVER, vec![])
    );
}

#[test]
fn mqtt_3_2_2_19_a_refusal_leaves_out_a_reason_string_that_does_not_fit() {
    let broker = Broker::start();
    let method = Property::AuthenticationMethod("any".into());
    let mut client = broker.open_connection();
    client.send(Packet::Connect(limit_packet_size("a", 20).with(method)));
    assert_eq!(
        client.receive(),
        Packet::connack_refusal(BAD_AUTHENTICATION_METHOD)
    );
}

#[test]
fn a_suback_that_does_not_fit_closes_with_packet_too_large() {
    let broker = Broker::start();
    let mut client = broker.connect(limit_packet_size("a", 30));
    let requests = (0..30).map(|n| (format!("filter/{n}"), 0));
    client.send(Packet::Subscribe(1, requests.collect()));
    let disconnect_packet = Packet::DisconnectWith(PACKET_TOO_LARGE, vec![]);
    assert_eq!(client.receive(), disconnect_packet);
    client.expect_closed();
}

#[test]
fn a_connack_that_does_not_fit_is_a_refusal_with_packet_too_large() {
    let broker = Broker::start();
    let mut holder = broker.connect_v5("a");
    let mut client = broker.open_connection();
    client.send(Packet::Connect(limit_packet_size("a", 8)));
    client.expect_refusal(PACKET_TOO_LARGE);
    holder.ping();
}

#[test]
fn mqtt_3_2_2_15_a_packet_over_the_brokers_maximum_is_refused_on_its_header() {
    let broker = Broker::with_config("limits.max_packet_size = 100");
    let mut client = broker.connect_v5("a");
    client.publish(&build_sized_message(100, 1));
    client.send_bytes(&encode_header(0x30, 99));
    client.expect_disconnect(PACKET_TOO_LARGE);
}

#[test]
fn a_connect_over_the_brokers_maximum_is_refused_with_packet_too_large() {
    let broker = Broker::with_config("limits.max_packet_size = 100");
    let mut client = broker.open_connection();
    client.send(Packet::Connect(Connect::v5(&"a".repeat(100))));
    client.expect_refusal(PACKET_TOO_LARGE);
}
