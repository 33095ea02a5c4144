//! Packets that a connected client may not send, each with its reason code.
//!
//! Each closes its own connection and no other [MQTT-4.13.1-1]. Earlier packets in the same write
//! are processed; later ones are not.

use crate::conformance::table;
use crate::support::Version::V5;
use crate::support::reason::{
    MALFORMED_PACKET, PROTOCOL_ERROR, TOPIC_ALIAS_INVALID, TOPIC_FILTER_INVALID, TOPIC_NAME_INVALID,
};
use crate::support::wire::{encode_field, encode_frame, encode_property_list};
use crate::support::{Broker, Connect, Message, Packet};

fn expect_disconnect_code(bytes: &[u8], code: u8) {
    let broker = Broker::start();
    let mut bystander = broker.connect_v5("bystander").with_subscription("#", 1);
    let will = Message::new("will", "");
    let mut offender = broker.connect(Connect::v5("offender").will(&will));

    let before = Message::new("before", "counts").qos(1);
    let after = Message::new("after", "is ignored").packet(0).encode_as(V5);
    offender.send_bytes(&[&before.packet(9).encode_as(V5), bytes, &after].concat());

    assert_eq!(offender.receive(), Packet::PubAck(9));
    offender.expect_disconnect(code);
    let event = broker.wait_for_client_event("offender", "client disconnected");
    assert_eq!(event["level"], "WARN", "{event}");
    assert_eq!(bystander.receive_messages(2), [before, will]);
    assert_eq!(bystander.drain(), []);
}

/// The payload is long enough to be misread as the rest of any property.
fn encode_publish(properties: &[u8]) -> Vec<u8> {
    encode_frame(
        0x30,
        &[b"\0\x01a", &encode_property_list(properties), b"payload"],
    )
}

fn encode_puback(properties: &[u8]) -> Vec<u8> {
    encode_frame(0x40, &[b"\0\x01\0", &encode_property_list(properties)])
}

fn encode_subscribe(properties: &[u8]) -> Vec<u8> {
    encode_frame(
        0x82,
        &[b"\0\x01", &encode_property_list(properties), b"\0\x01a\0"],
    )
}

fn encode_subscribe_to(filter: &str, options: u8) -> Vec<u8> {
    encode_frame(0x82, &[b"\0\x01\0", &encode_field(filter), &[options]])
}

fn encode_unsubscribe(properties: &[u8]) -> Vec<u8> {
    encode_frame(
        0xa2,
        &[b"\0\x01", &encode_property_list(properties), b"\0\x01a"],
    )
}

fn encode_disconnect(properties: &[u8]) -> Vec<u8> {
    encode_frame(0xe0, &[b"\0", &encode_property_list(properties)])
}

// Properties that are repeated.
table! {
    expect_disconnect_code;

    mqtt_4_13_1_1_two_payload_formats: encode_publish(b"\x01\0\x01\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_message_expiries: encode_publish(b"\x02\0\0\0\x01\x02\0\0\0\x01") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_content_types: encode_publish(b"\x03\0\0\x01\0\x03\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_response_topics: encode_publish(b"\x08\0\x01a\x08\0\x01b") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_correlation_data: encode_publish(b"\x09\0\0\x09\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_topic_aliases: encode_publish(b"\x23\0\x01\x23\0\x02") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_subscription_ids: encode_subscribe(b"\x0b\x01\x0b\x02") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_reason_strings: encode_puback(b"\x1f\0\0\x1f\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_session_expiries: encode_disconnect(b"\x11\0\0\0\0\x11\0\0\0\0") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_two_server_references: encode_disconnect(b"\x1c\0\0\x1c\0\0") => PROTOCOL_ERROR,
}

// Properties that are misplaced.
table! {
    expect_disconnect_code;

    mqtt_4_13_1_1_property_0: encode_publish(b"\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_unassigned_property: encode_publish(b"\x04\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_property_of_two_bytes: encode_publish(b"\x81\x01\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_session_expiry_in_publish: encode_publish(b"\x11\0\0\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_will_delay_in_publish: encode_publish(b"\x18\0\0\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_reason_string_in_publish: encode_publish(b"\x1f\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_maximum_qos_in_publish: encode_publish(b"\x24\x01") => MALFORMED_PACKET,
    mqtt_3_3_4_6_subscription_id_in_publish: encode_publish(b"\x0b\x01") => PROTOCOL_ERROR,
    mqtt_4_13_1_1_content_type_in_puback: encode_puback(b"\x03\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_topic_alias_in_subscribe: encode_subscribe(b"\x23\0\x01") => MALFORMED_PACKET,
    mqtt_4_13_1_1_subscription_id_in_unsubscribe: encode_unsubscribe(b"\x0b\x01") => MALFORMED_PACKET,
    mqtt_4_13_1_1_receive_maximum_in_disconnect: encode_disconnect(b"\x21\0\x01") => MALFORMED_PACKET,
}

// Properties that are out of range.
table! {
    expect_disconnect_code;

    mqtt_4_13_1_1_payload_format_2: encode_publish(b"\x01\x02") => PROTOCOL_ERROR,
    mqtt_3_3_2_8_topic_alias_0: encode_publish(b"\x23\0\0") => TOPIC_ALIAS_INVALID,
    mqtt_3_3_2_9_topic_alias_above_the_maximum: encode_publish(b"\x23\x04\x01") => TOPIC_ALIAS_INVALID,
    mqtt_3_3_2_13_response_topic_that_is_not_utf8: encode_publish(b"\x08\0\x01\xff") => MALFORMED_PACKET,
    mqtt_3_3_2_14_response_topic_with_a_wildcard: encode_publish(b"\x08\0\x01#") => PROTOCOL_ERROR,
    mqtt_4_7_3_1_empty_response_topic: encode_publish(b"\x08\0\0") => PROTOCOL_ERROR,
    mqtt_3_3_2_19_content_type_that_is_not_utf8: encode_publish(b"\x03\0\x01\xff") => MALFORMED_PACKET,
    mqtt_1_5_4_2_content_type_with_nul: encode_publish(b"\x03\0\x01\0") => MALFORMED_PACKET,
    mqtt_1_5_7_1_user_name_that_is_not_utf8: encode_publish(b"\x26\0\x01\xff\0\0") => MALFORMED_PACKET,
    mqtt_1_5_7_1_user_value_that_is_not_utf8: encode_publish(b"\x26\0\0\0\x01\xff") => MALFORMED_PACKET,
    mqtt_4_13_1_1_subscription_id_0: encode_subscribe(b"\x0b\0") => PROTOCOL_ERROR,
    mqtt_1_5_5_1_padded_subscription_id: encode_subscribe(b"\x0b\x81\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_five_byte_integer: encode_subscribe(b"\x0b\x80\x80\x80\x80\x01") => MALFORMED_PACKET,
    mqtt_4_13_1_1_session_expiry_after_none: encode_disconnect(b"\x11\0\0\0\x01") => PROTOCOL_ERROR,
}

// Properties that are truncated.
table! {
    expect_disconnect_code;

    mqtt_4_13_1_1_short_byte: encode_publish(b"\x01") => MALFORMED_PACKET,
    mqtt_4_13_1_1_short_two_byte_integer: encode_publish(b"\x23\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_short_four_byte_integer: encode_publish(b"\x02\0\0\0") => MALFORMED_PACKET,
    mqtt_4_13_1_1_short_variable_integer: encode_subscribe(b"\x0b\x80") => MALFORMED_PACKET,
    mqtt_4_13_1_1_short_string: encode_publish(b"\x03\0\x02a") => MALFORMED_PACKET,
    mqtt_4_13_1_1_short_binary_data: encode_publish(b"\x09\0\x02a") => MALFORMED_PACKET,
    mqtt_4_13_1_1_user_property_without_a_value: encode_publish(b"\x26\0\x01a") => MALFORMED_PACKET,
    mqtt_4_13_1_1_properties_past_the_end: b"\x30\x06\0\x01a\x03\x01\0" => MALFORMED_PACKET,
    mqtt_2_2_2_1_publish_without_a_property_length: b"\x30\x03\0\x01a" => MALFORMED_PACKET,
    mqtt_1_5_5_1_padded_property_length: b"\x30\x05\0\x01a\x80\0" => MALFORMED_PACKET,
}

// The rest of each packet.
table! {
    expect_disconnect_code;

    mqtt_1_5_5_1_padded_remaining_length: b"\x30\x84\0\0\x01a\0" => MALFORMED_PACKET,
    mqtt_1_5_4_1_topic_with_a_surrogate: b"\x30\x06\0\x03\xed\xa0\x80\0" => MALFORMED_PACKET,
    mqtt_1_5_4_2_topic_with_nul: b"\x30\x04\0\x01\0\0" => MALFORMED_PACKET,
    mqtt_3_3_2_2_topic_with_a_wildcard: b"\x30\x04\0\x01+\0" => TOPIC_NAME_INVALID,
    mqtt_3_3_2_2_alias_for_a_wildcard: b"\x30\x07\0\x01+\x03\x23\0\x01" => TOPIC_NAME_INVALID,
    mqtt_4_7_3_1_no_topic_and_no_alias: b"\x30\x03\0\0\0" => PROTOCOL_ERROR,
    mqtt_4_13_1_1_alias_that_was_never_set: b"\x30\x06\0\0\x03\x23\0\x01" => PROTOCOL_ERROR,
    mqtt_3_3_1_2_dup_at_qos_0: b"\x38\x04\0\x01a\0" => MALFORMED_PACKET,
    mqtt_3_3_1_4_publish_at_qos_3: b"\x36\x06\0\x01a\0\x01\0" => MALFORMED_PACKET,
    mqtt_2_2_1_3_publish_with_id_0: b"\x32\x06\0\x01a\0\0\0" => PROTOCOL_ERROR,

    mqtt_2_1_3_1_puback_with_flags: b"\x42\x02\0\x01" => MALFORMED_PACKET,
    mqtt_3_6_1_1_pubrel_without_its_flag: b"\x60\x02\0\x01" => MALFORMED_PACKET,
    mqtt_3_4_2_1_puback_with_a_foreign_code: b"\x40\x03\0\x01\x92" => PROTOCOL_ERROR,
    mqtt_3_5_2_1_pubrec_with_a_foreign_code: b"\x50\x03\0\x01\x01" => PROTOCOL_ERROR,
    mqtt_3_6_2_1_pubrel_with_a_foreign_code: b"\x62\x03\0\x01\x80" => PROTOCOL_ERROR,
    mqtt_3_7_2_1_pubcomp_with_a_foreign_code: b"\x70\x03\0\x01\x10" => PROTOCOL_ERROR,
    mqtt_4_13_1_1_puback_with_a_trailing_byte: b"\x40\x05\0\x01\0\0\0" => MALFORMED_PACKET,

    mqtt_3_8_1_1_subscribe_without_its_flag: b"\x80\x07\0\x01\0\0\x01a\0" => MALFORMED_PACKET,
    mqtt_3_8_3_1_filter_that_is_not_utf8: b"\x82\x07\0\x01\0\0\x01\xff\0" => MALFORMED_PACKET,
    mqtt_3_8_3_2_subscribe_without_a_filter: b"\x82\x03\0\x01\0" => PROTOCOL_ERROR,
    mqtt_3_8_3_4_no_local_on_a_shared_filter: encode_subscribe_to("$share/g/a", 0x04) => PROTOCOL_ERROR,
    mqtt_3_8_3_5_reserved_option: encode_subscribe_to("a", 0x40) => MALFORMED_PACKET,
    mqtt_4_13_1_1_subscribe_at_qos_3: encode_subscribe_to("a", 0x03) => PROTOCOL_ERROR,
    mqtt_4_13_1_1_retain_handling_3: encode_subscribe_to("a", 0x30) => PROTOCOL_ERROR,
    mqtt_4_7_1_1_hash_that_is_not_last: encode_subscribe_to("#/a", 0) => TOPIC_FILTER_INVALID,
    mqtt_4_7_1_2_plus_inside_a_level: encode_subscribe_to("a+", 0) => TOPIC_FILTER_INVALID,
    mqtt_4_8_2_1_empty_share_name: encode_subscribe_to("$share//a", 0) => TOPIC_FILTER_INVALID,
    mqtt_4_8_2_2_share_name_with_a_wildcard: encode_subscribe_to("$share/+/a", 0) => TOPIC_FILTER_INVALID,
    mqtt_4_8_2_2_share_name_without_a_filter: encode_subscribe_to("$share/g", 0) => TOPIC_FILTER_INVALID,

    mqtt_3_10_1_1_unsubscribe_without_its_flag: b"\xa0\x06\0\x01\0\0\x01a" => MALFORMED_PACKET,
    mqtt_3_10_3_1_unsubscribe_that_is_not_utf8: b"\xa2\x06\0\x01\0\0\x01\xff" => MALFORMED_PACKET,
    mqtt_3_10_3_2_unsubscribe_without_a_filter: b"\xa2\x03\0\x01\0" => PROTOCOL_ERROR,

    mqtt_3_1_0_2_second_connect: Connect::v5("offender").encode() => PROTOCOL_ERROR,
    mqtt_3_14_1_1_disconnect_with_flags: b"\xe1\0" => MALFORMED_PACKET,
    mqtt_3_15_1_1_auth_with_flags: b"\xf1\0" => MALFORMED_PACKET,
    mqtt_4_12_0_7_auth_without_a_method: b"\xf0\0" => PROTOCOL_ERROR,
    mqtt_4_13_1_1_connack_from_a_client: b"\x20\x03\0\0\0" => PROTOCOL_ERROR,
    mqtt_4_13_1_1_packet_type_0: b"\0\0" => MALFORMED_PACKET,
}
