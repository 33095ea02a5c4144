//! Packets that a connected client may not send.
//!
//! Each closes its own connection and no other [MQTT-4.8.0-1], with a logged reason. Earlier
//! packets in the same write are processed; later ones are not.

use super::table;
use crate::support::{Broker, Connect, Message, Packet};

fn expect_only_sender_closed(bytes: &[u8]) {
    let broker = Broker::start();
    let mut bystander = broker.connect_subscriber("bystander", "#", 1);
    let will = Message::new("will", "");
    let mut offender = broker.connect(Connect::clean("offender").will(&will));

    let before = Message::new("before", "counts").qos(1);
    let after = Message::new("after", "is ignored").packet(0).encode();
    offender.send_bytes(&[&before.packet(9).encode(), bytes, &after].concat());

    assert_eq!(offender.receive(), Packet::PubAck(9));
    offender.expect_closed();
    let event = broker.wait_for_client_event("offender", "client disconnected");
    assert_eq!(event["level"], "WARN", "{event}");
    assert_ne!(event["reason"].as_str().unwrap(), "");
    assert_eq!(bystander.receive_message(), before);
    assert_eq!(bystander.receive_message(), will);
    assert_eq!(bystander.drain(), []);
}

table! {
    expect_only_sender_closed;

    mqtt_1_5_3_1_topic_that_is_not_utf8: b"\x30\x03\0\x01\xff",
    mqtt_1_5_3_1_topic_with_a_surrogate: b"\x30\x05\0\x03\xed\xa0\x80",
    mqtt_1_5_3_1_topic_with_an_overlong_nul: b"\x30\x04\0\x02\xc0\x80",
    mqtt_3_3_2_1_topic_that_ends_inside_a_character: b"\x30\x05\0\x02a\xc3\xa9",
    mqtt_1_5_3_2_topic_with_nul: b"\x30\x05\0\x03a\0b",
    mqtt_3_3_2_2_topic_with_a_plus: b"\x30\x05\0\x03a/+",
    mqtt_4_7_1_1_topic_with_a_hash: b"\x30\x04\0\x02a#",
    mqtt_4_7_3_1_empty_topic: b"\x30\x03\0\0x",
    mqtt_3_3_1_2_dup_at_qos_0: b"\x38\x03\0\x01a",
    mqtt_3_3_1_4_publish_at_qos_3: b"\x36\x05\0\x01a\0\x01",
    mqtt_2_3_1_1_qos_1_publish_with_id_0: b"\x32\x05\0\x01a\0\0",
    mqtt_2_3_1_1_qos_2_publish_with_id_0: b"\x34\x05\0\x01a\0\0",
    mqtt_2_3_1_1_publish_without_its_id: b"\x32\x03\0\x01a",
    mqtt_4_8_0_1_publish_without_a_topic: b"\x30\0",
    mqtt_4_8_0_1_topic_longer_than_its_packet: b"\x30\x03\0\x09a",

    mqtt_2_2_2_2_puback_with_flags: b"\x42\x02\0\x01",
    mqtt_2_2_2_2_pubrec_with_flags: b"\x51\x02\0\x01",
    mqtt_2_2_2_2_pubcomp_with_flags: b"\x72\x02\0\x01",
    mqtt_3_6_1_1_pubrel_without_its_flag: b"\x60\x02\0\x01",
    mqtt_3_6_1_1_pubrel_with_dup: b"\x6a\x02\0\x01",
    mqtt_4_8_0_1_puback_with_id_0: b"\x40\x02\0\0",
    mqtt_4_8_0_1_pubrel_with_id_0: b"\x62\x02\0\0",
    mqtt_4_8_0_1_short_puback: b"\x40\x01\x01",
    mqtt_4_8_0_1_long_puback: b"\x40\x03\0\x01\0",

    mqtt_3_8_1_1_subscribe_without_its_flag: b"\x80\x06\0\x01\0\x01a\0",
    mqtt_2_3_1_1_subscribe_with_id_0: b"\x82\x06\0\0\0\x01a\0",
    mqtt_3_8_3_1_filter_that_is_not_utf8: b"\x82\x06\0\x01\0\x01\xff\0",
    mqtt_3_8_3_3_subscribe_without_a_filter: b"\x82\x02\0\x01",
    mqtt_3_8_3_4_subscribe_at_qos_3: b"\x82\x06\0\x01\0\x01a\x03",
    mqtt_3_8_3_4_subscribe_with_a_reserved_bit: b"\x82\x06\0\x01\0\x01a\x04",
    mqtt_4_8_0_1_filter_without_its_qos: b"\x82\x05\0\x01\0\x01a",
    mqtt_4_7_1_2_hash_that_is_not_last: b"\x82\x08\0\x01\0\x03#/a\0",
    mqtt_4_7_1_2_hash_inside_a_level: b"\x82\x07\0\x01\0\x02a#\0",
    mqtt_4_7_1_3_plus_after_text: b"\x82\x09\0\x01\0\x04a+/b\0",
    mqtt_4_7_1_3_plus_before_text: b"\x82\x07\0\x01\0\x02+a\0",
    mqtt_4_7_1_3_bad_filter_after_a_good_one: b"\x82\x0b\0\x01\0\x01a\0\0\x02++\0",
    mqtt_4_7_3_1_empty_filter: b"\x82\x05\0\x01\0\0\0",
    mqtt_4_7_3_2_filter_with_nul: b"\x82\x06\0\x01\0\x01\0\0",

    mqtt_3_10_1_1_unsubscribe_without_its_flag: b"\xa0\x05\0\x01\0\x01a",
    mqtt_2_3_1_1_unsubscribe_with_id_0: b"\xa2\x05\0\0\0\x01a",
    mqtt_3_10_3_1_unsubscribe_that_is_not_utf8: b"\xa2\x05\0\x01\0\x01\xff",
    mqtt_3_10_3_2_unsubscribe_without_a_filter: b"\xa2\x02\0\x01",
    mqtt_4_7_1_2_unsubscribe_from_a_bad_filter: b"\xa2\x07\0\x01\0\x03#/a",
    mqtt_4_7_3_1_unsubscribe_from_an_empty_filter: b"\xa2\x04\0\x01\0\0",
    mqtt_4_8_0_1_unsubscribe_with_a_trailing_byte: b"\xa2\x06\0\x01\0\x01a\0",

    mqtt_2_2_2_2_pingreq_with_flags: b"\xc1\0",
    mqtt_4_8_0_1_pingreq_with_a_body: b"\xc0\x01\0",
    mqtt_3_14_1_1_disconnect_with_flags: b"\xe1\0",
    mqtt_4_8_0_1_disconnect_with_a_body: b"\xe0\x01\0",
    mqtt_3_1_0_2_second_connect: Connect::clean("offender").encode(),

    mqtt_4_8_0_1_packet_type_0: b"\0\0",
    mqtt_4_8_0_1_packet_type_15: b"\xf0\0",
    mqtt_4_8_0_1_connack_from_a_client: b"\x20\x02\0\0",
    mqtt_4_8_0_1_suback_from_a_client: b"\x90\x03\0\x01\0",
    mqtt_4_8_0_1_unsuback_from_a_client: b"\xb0\x02\0\x01",
    mqtt_4_8_0_1_pingresp_from_a_client: b"\xd0\0",
    mqtt_4_8_0_1_length_of_five_bytes: b"\x30\x80\x80\x80\x80\x01",
}
