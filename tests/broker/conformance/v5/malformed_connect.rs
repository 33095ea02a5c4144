//! CONNECT packets that are not valid, each with its reason code.
//!
//! Each gets a CONNACK and no DISCONNECT [MQTT-3.14.0-1], and is closed [MQTT-3.1.4-1]
//! [MQTT-3.2.2-7]. No later packet is processed [MQTT-3.1.4-6].

use crate::conformance::table;
use crate::support::Version::V5;
use crate::support::reason::{MALFORMED_PACKET, PROTOCOL_ERROR, TOPIC_NAME_INVALID};
use crate::support::wire::{encode_frame, encode_property_list};
use crate::support::{Broker, Message};

fn expect_refusal_code(bytes: &[u8], code: u8) {
    let broker = Broker::start();
    let mut bystander = broker.connect_subscriber("a", "#", 0);
    let mut offender = broker.open_connection().with_version(V5);

    let after = Message::new("after", "is ignored").packet(0).encode_as(V5);
    offender.send_bytes(&[bytes, &after].concat());

    offender.expect_refusal(code);
    let event = broker.wait_for_event("connection refused");
    assert_eq!(event["peer"], offender.local_address().to_string());
    assert_eq!(bystander.drain(), []);
}

/// A CONNECT with these flags, and `rest` from its properties on. The rows use
/// the bystander's client id, which a refused client must not take over.
fn encode_raw_connect(flags: u8, rest: &[u8]) -> Vec<u8> {
    encode_frame(0x10, &[b"\0\x04MQTT\x05", &[flags, 0, 0], rest])
}

fn encode_connect(properties: &[u8]) -> Vec<u8> {
    encode_raw_connect(
        0x02,
        &[&encode_property_list(properties)[..], b"\0\x01a"].concat(),
    )
}

fn encode_connect_with_will(properties: &[u8]) -> Vec<u8> {
    let parts: [&[u8]; 3] = [
        b"\0\0\x01a",
        &encode_property_list(properties),
        b"\0\x01w\0\x01m",
    ];
    encode_raw_connect(0x06, &parts.concat())
}

// Properties that are repeated.
table! {
    expect_refusal_code;

    mqtt_4_13_1_1_two_session_expiries: encode_connect(b"\x11\0\0\0\0\x11\0\0\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_receive_maximums: encode_connect(b"\x21\0\x01\x21\0\x01") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_packet_sizes: encode_connect(b"\x27\0\0\x01\0\x27\0\0\x01\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_alias_maximums: encode_connect(b"\x22\0\0\x22\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_response_requests: encode_connect(b"\x19\0\x19\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_problem_requests: encode_connect(b"\x17\0\x17\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_methods: encode_connect(b"\x15\0\x01m\x15\0\x01m") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_authentication_data: encode_connect(b"\x15\0\0\x16\0\0\x16\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_will_delays: encode_connect_with_will(b"\x18\0\0\0\0\x18\0\0\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_will_content_types: encode_connect_with_will(b"\x03\0\0\x03\0\0") => PROTOCOL_ERROR,
}

// Properties that are misplaced.
table! {
    expect_refusal_code;

    mqtt_4_13_1_1_unassigned_property: encode_connect(b"\x7f\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_will_delay_in_connect: encode_connect(b"\x18\0\0\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_server_keep_alive_in_connect: encode_connect(b"\x13\0\x01") => MALFORMED_PACKET,
    mqtt_4_13_1_1_assigned_id_in_connect: encode_connect(b"\x12\0\x01a") => MALFORMED_PACKET,
    mqtt_4_13_1_1_authentication_data_alone: encode_connect(b"\x16\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_session_expiry_in_a_will: encode_connect_with_will(b"\x11\0\0\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_topic_alias_in_a_will: encode_connect_with_will(b"\x23\0\x01") => MALFORMED_PACKET,
    mqtt_4_13_1_1_subscription_id_in_a_will: encode_connect_with_will(b"\x0b\x01") => MALFORMED_PACKET,
}

// Properties that are out of range.
table! {
    expect_refusal_code;

    mqtt_4_13_1_1_receive_maximum_0: encode_connect(b"\x21\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_maximum_packet_size_0: encode_connect(b"\x27\0\0\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_response_request_2: encode_connect(b"\x19\x02") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_problem_request_2: encode_connect(b"\x17\x02") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_will_payload_format_2: encode_connect_with_will(b"\x01\x02") => PROTOCOL_ERROR,
    mqtt_3_3_2_14_will_response_topic_with_a_wildcard: encode_connect_with_will(b"\x08\0\x01+") => PROTOCOL_ERROR,
    mqtt_1_5_7_1_user_property_with_nul: encode_connect(b"\x26\0\x01\0\0\0") => MALFORMED_PACKET,
}

// Properties that are truncated.
table! {
    expect_refusal_code;

    mqtt_4_13_1_1_short_session_expiry: encode_connect(b"\x11\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_short_user_property: encode_connect(b"\x26\0\x01a") => MALFORMED_PACKET,
    mqtt_4_13_1_1_short_will_delay: encode_connect_with_will(b"\x18\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_properties_past_the_end: encode_raw_connect(0x02, b"\x7f\0\x01a") => MALFORMED_PACKET,
    mqtt_2_2_2_1_no_property_length: encode_raw_connect(0x02, b"") => MALFORMED_PACKET,
}

// The rest of the packet.
table! {
    expect_refusal_code;

    mqtt_1_5_5_1_padded_length: b"\x10\x8e\0\0\x04MQTT\x05\x02\0\0\0\0\x01a" => MALFORMED_PACKET,
    mqtt_3_1_2_3_reserved_flag: encode_raw_connect(0x03, b"\0\0\x01a") => MALFORMED_PACKET,
    mqtt_3_1_2_9_will_flag_without_a_will: encode_raw_connect(0x06, b"\0\0\x01a") => MALFORMED_PACKET,
    mqtt_3_1_2_11_will_qos_without_a_will: encode_raw_connect(0x0a, b"\0\0\x01a") => MALFORMED_PACKET,
    mqtt_3_1_2_12_will_at_qos_3: encode_raw_connect(0x1e, b"\0\0\x01a\0\0\x01w\0\0") => MALFORMED_PACKET,
    mqtt_3_1_2_13_will_retain_without_a_will: encode_raw_connect(0x22, b"\0\0\x01a") => MALFORMED_PACKET,
    mqtt_3_1_2_16_username_without_its_flag: encode_raw_connect(0x02, b"\0\0\x01a\0\x01u") => MALFORMED_PACKET,
    mqtt_3_1_2_17_username_flag_alone: encode_raw_connect(0x82, b"\0\0\x01a") => MALFORMED_PACKET,
    mqtt_3_1_2_18_password_without_its_flag: encode_raw_connect(0x82, b"\0\0\x01a\0\0\0\0") => MALFORMED_PACKET,
    mqtt_3_1_2_19_password_flag_alone: encode_raw_connect(0x42, b"\0\0\x01a") => MALFORMED_PACKET,
    mqtt_3_1_3_3_no_client_id: encode_raw_connect(0x02, b"\0") => MALFORMED_PACKET,
    mqtt_3_1_3_4_client_id_that_is_not_utf8: encode_raw_connect(0x02, b"\0\0\x01\xff") => MALFORMED_PACKET,
    mqtt_3_1_3_11_will_topic_not_utf8: encode_raw_connect(0x06, b"\0\0\x01a\0\0\x01\xff\0\0") => MALFORMED_PACKET,
    mqtt_3_1_3_12_username_that_is_not_utf8: encode_raw_connect(0x82, b"\0\0\x01a\0\x01\xff") => MALFORMED_PACKET,
    mqtt_4_7_0_1_wildcard_will_topic: encode_raw_connect(0x06, b"\0\0\x01a\0\0\x01#\0\0") => TOPIC_NAME_INVALID,
}
