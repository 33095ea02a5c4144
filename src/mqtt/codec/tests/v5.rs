//! Checks the MQTT 5 parser against rumqttc's encoder.

mod server_packets;

use std::num::NonZeroU32;

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use rumqttc::v5::mqttbytes::{self as rumqttc_codec, v5};

use super::{any_payload, parse_frame};
use crate::mqtt::codec::*;
use crate::mqtt::topic::testing::{any_filter, any_topic, seeded_config};

fn encode_packet(packet: v5::Packet) -> BytesMut {
    let mut bytes = BytesMut::new();
    packet.write(&mut bytes, None).unwrap();
    bytes
}

fn decode_packet(mut bytes: BytesMut) -> v5::Packet {
    let packet = v5::Packet::read(&mut bytes, None).unwrap();
    assert!(bytes.is_empty());
    packet
}

/// Long enough to give a list of properties a length of two bytes.
fn any_text() -> impl Strategy<Value = String> {
    "[a-z /é€😀]{0,40}"
}

fn any_pairs() -> impl Strategy<Value = Vec<(String, String)>> {
    vec((any_text(), any_text()), 0..4)
}

fn any_qos() -> impl Strategy<Value = rumqttc_codec::QoS> {
    (0..3u8).prop_map(|qos| rumqttc_codec::qos(qos).unwrap())
}

/// Every length of variable byte integer is as likely as the others.
fn any_subscription_id() -> impl Strategy<Value = NonZeroU32> {
    (1u32 << 27..1 << 28, 0..28).prop_map(|(id, shift)| NonZeroU32::new(id >> shift).unwrap())
}

fn any_packet_id() -> impl Strategy<Value = PacketId> {
    (1..=u16::MAX).prop_map(|id| PacketId::new(id).unwrap())
}

prop_compose! {
    fn any_publish()(
        (topic, payload, qos, id) in (any_topic(), any_payload(), any_qos(), any_packet_id()),
        (retain, dup) in any::<(bool, bool)>(),
        payload_format_indicator in of(0..2u8),
        message_expiry_interval: Option<u32>,
        response_topic in of(any_topic()),
        correlation_data: Option<Vec<u8>>,
        user_properties in any_pairs(),
        content_type in of(any_text()),
    ) -> v5::Publish {
        let properties = v5::PublishProperties {
            payload_format_indicator,
            message_expiry_interval,
            response_topic,
            correlation_data: correlation_data.map(Bytes::from),
            user_properties,
            content_type,
            ..Default::default()
        };
        let has_id = qos != rumqttc_codec::QoS::AtMostOnce;
        v5::Publish {
            retain,
            dup: dup && has_id,
            pkid: if has_id { id.get() } else { 0 },
            ..v5::Publish::new(topic, qos, payload, Some(properties))
        }
    }
}

prop_compose! {
    fn any_request()(
        path in any_filter(), qos in any_qos(),
        nolocal: bool, preserve_retain: bool, rule in 0..3usize,
    ) -> (v5::Filter, RetainHandling) {
        let (retain_forward_rule, handling) = [
            (v5::RetainForwardRule::OnEverySubscribe, RetainHandling::Always),
            (v5::RetainForwardRule::OnNewSubscribe, RetainHandling::IfNew),
            (v5::RetainForwardRule::Never, RetainHandling::Never),
        ][rule].clone();
        (v5::Filter { path, qos, nolocal, preserve_retain, retain_forward_rule }, handling)
    }
}

fn get_properties_mut(publish: &mut v5::Publish) -> &mut v5::PublishProperties {
    publish.properties.get_or_insert_default()
}

fn encode_publish(publish: &v5::Publish) -> BytesMut {
    encode_packet(v5::Packet::Publish(publish.clone()))
}

fn parse(bytes: &[u8]) -> Packet<'_> {
    Packet::parse(parse_frame(bytes), Version::V5).unwrap()
}

fn parse_publish(bytes: &[u8]) -> Publish<'_> {
    match parse(bytes) {
        Packet::Publish(publish) => publish,
        other => panic!("{other:?}"),
    }
}

fn reencode(publish: &Publish<'_>) -> BytesMut {
    let mut bytes = BytesMut::new();
    publish.write(&mut bytes);
    assert_eq!(publish.size(), bytes.len());
    bytes
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn a_publish_is_read_and_written_back_byte_for_byte(mut reference in any_publish()) {
        let bytes = encode_publish(&reference);
        let parsed = parse_publish(&bytes);
        prop_assert_eq!((parsed.topic, parsed.payload), (&reference.topic[..], &reference.payload[..]));
        prop_assert_eq!(parsed.id.map_or(0, PacketId::get), reference.pkid);
        prop_assert_eq!(parsed.layout.expiry, get_properties_mut(&mut reference).message_expiry_interval);
        prop_assert_eq!(reencode(&parsed), &bytes);
    }

    #[test]
    fn delivery_changes_only_the_expiry_and_the_identifiers(
        mut reference in any_publish(), remaining_seconds: u32, ids in vec(any_subscription_id(), 0..4),
    ) {
        // rumqttc writes the content type after the identifiers, which we put last.
        get_properties_mut(&mut reference).content_type = None;
        let bytes = encode_publish(&reference);
        let mut parsed = parse_publish(&bytes);
        (parsed.layout.expiry, parsed.subscription_ids) = (parsed.layout.expiry.and(Some(remaining_seconds)), &ids);

        let expected = get_properties_mut(&mut reference);
        expected.message_expiry_interval = parsed.layout.expiry;
        expected.subscription_identifiers = ids.iter().map(|id| id.get() as usize).collect();
        prop_assert_eq!(reencode(&parsed), encode_publish(&reference));
    }

    #[test]
    fn an_alias_is_replaced_by_its_topic(mut reference in any_publish(), alias: u16) {
        let expected = encode_publish(&reference);
        let topic = std::mem::take(&mut reference.topic);
        get_properties_mut(&mut reference).topic_alias = Some(alias);
        let bytes = encode_publish(&reference);
        let Packet::Aliased(parsed, parsed_alias) = parse(&bytes) else { panic!("no alias") };
        let mut unaliased = BytesMut::new();
        parsed.write_unaliased(&topic, &mut unaliased);
        prop_assert_eq!((parsed_alias, unaliased), (alias, expected));
    }

    #[test]
    fn a_corrupted_publish_is_rejected_or_reencoded_unchanged(
        mut reference in any_publish(), index: prop::sample::Index, byte: u8,
    ) {
        reference.payload.truncate(4);
        let mut bytes = encode_publish(&reference);
        *index.get_mut(&mut bytes) = byte;
        if let Ok(Some(frame)) = Frame::first(&bytes, usize::MAX)
            && let Ok(Packet::Publish(parsed)) = Packet::parse(frame, Version::V5)
        {
            prop_assert_eq!(reencode(&parsed), frame.as_bytes());
        }
    }

    #[test]
    fn a_connect_is_read_and_its_will_becomes_a_publish(
        (client_id, username) in (any_text(), "[a-z]{1,8}"),
        (keep_alive, clean_start) in any::<(u16, bool)>(),
        (expiry, delay) in any::<(Option<u32>, Option<u32>)>(),
        (receive_maximum, max_packet_size) in (of(1..=u16::MAX), of(1..1u32 << 28)),
        user_properties in any_pairs(),
        mut message in any_publish(),
    ) {
        message.dup = false;
        message.pkid = message.pkid.min(1);
        let message_properties = get_properties_mut(&mut message).clone();
        let will_properties = v5::LastWillProperties {
            delay_interval: delay,
            payload_format_indicator: message_properties.payload_format_indicator,
            message_expiry_interval: message_properties.message_expiry_interval,
            content_type: message_properties.content_type,
            response_topic: message_properties.response_topic,
            correlation_data: message_properties.correlation_data,
            user_properties: message_properties.user_properties,
        };
        let will = v5::LastWill {
            topic: message.topic.clone(),
            message: message.payload.clone(),
            qos: message.qos,
            retain: message.retain,
            properties: Some(will_properties),
        };
        let properties = Some(v5::ConnectProperties {
            session_expiry_interval: expiry,
            receive_maximum,
            max_packet_size,
            user_properties: user_properties.clone(),
            ..v5::ConnectProperties::new()
        });
        let connect =
            v5::Connect { keep_alive, client_id: client_id.clone(), clean_start, properties };
        let login = v5::Login::new(&username, "secret");
        let bytes = encode_packet(v5::Packet::Connect(connect, Some(will), Some(login)));

        let mut parsed = Connect::parse(parse_frame(&bytes), 8).unwrap();
        prop_assert_eq!((parsed.client_id, parsed.username), (&*client_id, Some(&*username)));
        prop_assert_eq!((parsed.keep_alive, parsed.clean_start), (keep_alive, clean_start));
        prop_assert_eq!(parsed.session_expiry.0, expiry.unwrap_or(0));
        prop_assert_eq!(parsed.receive_maximum, receive_maximum.unwrap_or(u16::MAX));
        prop_assert_eq!(parsed.encoder_config.max_packet_size, max_packet_size.unwrap_or((1 << 28) + 4));
        if let Some((name, value)) = user_properties.last() {
            prop_assert_eq!(parsed.get_user_property(name), Some(&**value));
        }
        let will = parsed.will.take().unwrap();
        prop_assert_eq!(will.delay, delay.unwrap_or(0));
        prop_assert_eq!(decode_packet(will.frame), decode_packet(encode_publish(&message)));
    }

    #[test]
    fn a_subscribe_is_read_with_every_option(
        packet_id in any_packet_id(), requests in vec(any_request(), 1..5),
        id in of(any_subscription_id()), user_properties in any_pairs(),
    ) {
        let bytes = encode_packet(v5::Packet::Subscribe(v5::Subscribe {
            pkid: packet_id.get(),
            filters: requests.iter().map(|(filter, _)| filter.clone()).collect(),
            properties: Some(v5::SubscribeProperties {
                id: id.map(|id| id.get() as usize),
                user_properties,
            }),
        }));
        let Packet::Subscribe(parsed) = parse(&bytes) else { panic!("not SUBSCRIBE") };
        let expected = requests.iter().map(|(filter, retain_handling)| {
            let options = SubscriptionOptions {
                qos: QoS::from_bits(filter.qos as u8).unwrap(),
                no_local: filter.nolocal,
                retain_as_published: filter.preserve_retain,
                retain_handling: *retain_handling,
                id,
            };
            (filter.path.as_bytes(), options)
        });
        prop_assert_eq!(parsed.id, packet_id);
        prop_assert!(parsed.requests().eq(expected));
    }

    #[test]
    fn an_unsubscribe_is_read(
        id in any_packet_id(), filters in vec(any_filter(), 1..5), user_properties in any_pairs(),
    ) {
        let properties = Some(v5::UnsubscribeProperties { user_properties });
        let reference = v5::Unsubscribe { pkid: id.get(), filters: filters.clone(), properties };
        let bytes = encode_packet(v5::Packet::Unsubscribe(reference));
        let Packet::Unsubscribe(parsed) = parse(&bytes) else { panic!("not UNSUBSCRIBE") };
        prop_assert_eq!(parsed.id, id);
        prop_assert!(parsed.filters().eq(filters.iter().map(String::as_bytes)));
    }
}
