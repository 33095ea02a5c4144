//! Reason codes in the QoS 1 and 2 exchanges, in both directions.

use crate::support::Packet::{PubAck, PubComp, PubRec, PubRel};
use crate::support::reason::{
    NO_MATCHING_SUBSCRIBERS, PACKET_ID_NOT_FOUND, QUOTA_EXCEEDED, UNSPECIFIED_ERROR,
};
use crate::support::wire::encode_frame;
use crate::support::{Broker, Connect, Message, Property};

/// Also [MQTT-3.5.2-1] [MQTT-3.3.4-1].
#[test]
fn mqtt_3_4_2_1_each_acknowledgement_says_whether_anyone_subscribes() {
    let broker = Broker::start();
    let _subscriber = broker.connect_subscriber("subscriber", "heard", 0);
    let mut client = broker.connect_v5("a");
    let sent = [("heard", 1), ("unheard", 1), ("unheard", 2), ("heard", 2)];
    let packet = |((topic, qos), id)| Message::new(topic, "").qos(qos).packet(id);
    client.send_all(sent.into_iter().zip(1..).map(packet));

    assert_eq!(client.receive(), PubAck(1));
    assert_eq!(
        client.receive(),
        PubAck(2).with_reason_code(NO_MATCHING_SUBSCRIBERS)
    );
    assert_eq!(
        client.receive(),
        PubRec(3).with_reason_code(NO_MATCHING_SUBSCRIBERS)
    );
    assert_eq!(client.receive(), PubRec(4));
    // No matching subscribers is a success, so the exchange goes on.
    client.send(PubRel(3));
    assert_eq!(client.receive(), PubComp(3));
}

/// Also [MQTT-3.6.2-1].
#[test]
fn mqtt_3_7_2_1_an_unknown_packet_id_is_answered_with_not_found() {
    let broker = Broker::start();
    let mut client = broker.connect_v5("a");
    client.send(PubRel(7));
    assert_eq!(
        client.receive(),
        PubComp(7).with_reason_code(PACKET_ID_NOT_FOUND)
    );
    client.send(PubRec(8));
    assert_eq!(
        client.receive(),
        PubRel(8).with_reason_code(PACKET_ID_NOT_FOUND)
    );
    client.ping();
}

/// Also [MQTT-3.1.2-29].
#[test]
fn mqtt_4_3_3_9_a_refused_message_is_not_delivered_and_its_id_is_free() {
    let broker = Broker::with_config("limits.max_retained_messages = 1");
    let mut client = broker.connect(Connect::v5("a").with(Property::RequestProblemInformation(0)));
    client.publish(&Message::new("first", "x").retained());
    let mut subscriber = broker.connect_subscriber("subscriber", "second", 2);

    let refused = Message::new("second", "refused").retained();
    let accepted = Message::new("second", "accepted").qos(2);
    client.send_all([refused.clone().qos(1).packet(7), refused.qos(2).packet(7)]);
    assert_eq!(client.receive(), PubAck(7).with_reason_code(QUOTA_EXCEEDED));
    assert_eq!(client.receive(), PubRec(7).with_reason_code(QUOTA_EXCEEDED));
    client.send(accepted.packet(7));
    assert_eq!(client.receive(), PubRec(7));
    assert_eq!(subscriber.drain(), [accepted]);
}

/// Also [MQTT-4.3.3-4] [MQTT-4.9.0-2].
#[test]
fn mqtt_4_4_0_2_a_message_that_the_client_refuses_is_not_resent() {
    let broker = Broker::start();
    let connect = Connect::v5("a")
        .session_expiry(600)
        .with(Property::ReceiveMaximum(1));
    let mut client = broker.connect(connect.clone()).with_subscription("a", 2);
    let messages = [2, 1].map(|qos| Message::new("a", "").qos(qos));
    broker.connect_v5("publisher").publish_all(messages);

    for refusal in [PubRec, PubAck] {
        let id = client.receive_publish().id;
        client.send(refusal(id).with_reason_code(UNSPECIFIED_ERROR));
    }
    client.expect_no_delivery();
    client.disconnect();
    broker.resume_with(connect).expect_no_delivery();
}

#[test]
fn an_acknowledgement_may_have_an_explicit_code_and_properties() {
    let broker = Broker::start();
    let connect = Connect::v5("a").with(Property::ReceiveMaximum(1));
    let mut client = broker.connect(connect).with_subscription("a", 1);
    let message = Message::new("a", "").qos(1);
    broker
        .connect_v5("publisher")
        .publish_all(vec![message.clone(); 4]);

    for end in [
        &b"\0"[..],
        b"\x10\0",
        b"\0\x0b\x1f\0\x01r\x26\0\x01k\0\x01v",
    ] {
        let id = client.receive_publish().id.to_be_bytes();
        client.send_bytes(&encode_frame(0x40, &[&id, end]));
    }
    assert_eq!(client.drain(), [message]);
}
