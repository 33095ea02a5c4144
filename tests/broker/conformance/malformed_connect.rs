//! First packets that are not a valid CONNECT.
//!
//! Each closes its connection without a CONNACK [MQTT-3.1.4-1] [MQTT-3.2.2-6], with a logged
//! reason, and no later packet is processed [MQTT-3.1.4-5].

use super::table;
use crate::support::wire::encode_frame;
use crate::support::{Broker, Message};

fn expect_closed_without_connack(bytes: &[u8]) {
    let broker = Broker::start();
    let mut bystander = broker.connect_subscriber("a", "#", 0);
    let mut offender = broker.open_connection();

    let after = Message::new("after", "is ignored").packet(0).encode();
    offender.send_bytes(&[bytes, &after].concat());

    offender.expect_closed();
    let event = broker.wait_for_event("connection refused");
    assert_eq!(event["peer"], offender.local_address().to_string());
    assert_ne!(event["reason"].as_str().unwrap(), "");
    assert_eq!(bystander.drain(), []);
}

/// A CONNECT with these flags and this payload. Most rows use the bystander's
/// client id, which a refused client must not take over.
fn encode_connect(flags: u8, payload: &[u8]) -> Vec<u8> {
    encode_frame(0x10, &[b"\0\x04MQTT\x04", &[flags, 0, 0], payload])
}

table! {
    expect_closed_without_connack;

    mqtt_3_1_0_1_publish_first: b"\x30\x03\0\x01a",
    mqtt_3_1_0_1_pingreq_first: b"\xc0\0",
    mqtt_3_1_0_1_http_request: b"GET / HTTP/1.1\r\n\r\n",
    mqtt_2_2_2_2_header_with_flags: b"\x11\x0d\0\x04MQTT\x04\x02\0\0\0\x01a",
    mqtt_3_1_2_1_wrong_protocol_name: b"\x10\x0d\0\x04MQTX\x04\x02\0\0\0\x01a",
    mqtt_3_1_4_1_no_body: b"\x10\0",
    mqtt_3_1_4_1_trailing_byte: encode_connect(0x02, b"\0\x01a\0"),
    mqtt_3_1_2_3_reserved_flag: encode_connect(0x03, b"\0\x01a"),

    mqtt_3_1_3_3_no_client_id: encode_connect(0x02, b""),
    mqtt_3_1_3_4_client_id_that_is_not_utf8: encode_connect(0x02, b"\0\x01\xff"),
    mqtt_1_5_3_2_client_id_with_nul: encode_connect(0x02, b"\0\x02a\0"),

    mqtt_3_1_2_9_will_flag_without_a_topic: encode_connect(0x06, b"\0\x01a"),
    mqtt_3_1_2_9_will_flag_without_a_message: encode_connect(0x06, b"\0\x01a\0\x01w"),
    mqtt_3_1_2_11_will_without_its_flag: encode_connect(0x02, b"\0\x01a\0\x01w\0\x01m"),
    mqtt_3_1_2_13_will_qos_without_a_will: encode_connect(0x0a, b"\0\x01a"),
    mqtt_3_1_2_14_will_at_qos_3: encode_connect(0x1e, b"\0\x01a\0\x01w\0\x01m"),
    mqtt_3_1_2_15_will_retain_without_a_will: encode_connect(0x22, b"\0\x01a"),
    mqtt_3_1_3_10_will_topic_that_is_not_utf8: encode_connect(0x06, b"\0\x01a\0\x01\xff\0\x01m"),
    mqtt_4_7_1_1_will_topic_with_a_wildcard: encode_connect(0x06, b"\0\x01a\0\x01#\0\x01m"),
    mqtt_4_7_3_1_empty_will_topic: encode_connect(0x06, b"\0\x01a\0\0\0\x01m"),

    mqtt_3_1_2_18_username_without_its_flag: encode_connect(0x02, b"\0\x01a\0\x01u"),
    mqtt_3_1_2_19_username_flag_without_a_username: encode_connect(0x82, b"\0\x01a"),
    mqtt_3_1_2_20_password_without_its_flag: encode_connect(0x82, b"\0\x01a\0\x01u\0\x01p"),
    mqtt_3_1_2_21_password_flag_without_a_password: encode_connect(0xc2, b"\0\x01a\0\x01u"),
    mqtt_3_1_2_22_password_without_a_username: encode_connect(0x42, b"\0\x01a\0\x01p"),
    mqtt_3_1_3_11_username_that_is_not_utf8: encode_connect(0x82, b"\0\x01a\0\x01\xff"),
}
