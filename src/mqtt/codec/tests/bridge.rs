//! Round-trip tests between the codec's client and server sides.

use std::assert_matches;

use bytes::BytesMut;
use proptest::prelude::*;

use super::parse_frame;
use crate::mqtt::codec::*;
use crate::mqtt::topic::testing::seeded_config;

fn encode_packet(version: Version, packet: ClientPacket<'_>) -> BytesMut {
    let mut bytes = BytesMut::new();
    packet.write(version.packet_format(), &mut bytes);
    bytes
}

fn any_version() -> impl Strategy<Value = Version> {
    prop_oneof![Just(Version::V3_1_1), Just(Version::V5)]
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn connect_round_trips_and_requests_no_session_expiry(
        version in any_version(), as_bridge: bool, client_id in "[a-zé]{1,200}", keep_alive: u16,
        login in prop::option::of(("[a-z]{1,9}", prop::option::of(".{1,9}"))),
    ) {
        let username = login.as_ref().map(|(name, _)| &**name);
        let password = login.as_ref().and_then(|(_, password)| password.as_deref());
        let connect = OutboundConnect { as_bridge, client_id: &client_id, username, password, keep_alive, receive_maximum: 7 };
        let bytes = encode_packet(version, ClientPacket::Connect(&connect));
        let decoded = Connect::parse(parse_frame(&bytes), 8).unwrap();
        let is_v5 = version == Version::V5;
        prop_assert_eq!((decoded.encoder_config, decoded.is_bridge), (version.into(), as_bridge && !is_v5));
        prop_assert_eq!((decoded.client_id, decoded.keep_alive), (&*client_id, keep_alive));
        prop_assert_eq!((decoded.username, decoded.password), (username, password.map(str::as_bytes)));
        prop_assert_eq!((decoded.clean_start, decoded.session_expiry), (false, SessionExpiry::NEVER));
        prop_assert_eq!(decoded.receive_maximum == 7, is_v5);
    }

    #[test]
    fn subscribe_and_unsubscribe_round_trip(
        version in any_version(), id in 1..=u16::MAX, filter in "[a-z/]{1,200}", qos in 0..3u8, no_local: bool,
    ) {
        let (id, filter, qos) = (PacketId::new(id).unwrap(), filter.as_bytes(), QoS::from_bits(qos).unwrap());
        let options = SubscriptionOptions { qos, no_local, ..SubscriptionOptions::AS_PUBLISHED };
        let bytes = encode_packet(version, ClientPacket::Subscribe(id, filter, options));
        let Ok(Packet::Subscribe(decoded)) = Packet::parse(parse_frame(&bytes), version) else { panic!("{bytes:?}") };
        let [(read_filter, read_options)] = decoded.requests().collect::<Vec<_>>()[..] else { panic!("{decoded:?}") };
        prop_assert_eq!((decoded.id, read_filter, read_options.qos), (id, filter, qos));
        prop_assert_eq!(read_options == options, version == Version::V5);

        let bytes = encode_packet(version, ClientPacket::Unsubscribe(id, filter));
        let decoded = Packet::parse(parse_frame(&bytes), version);
        prop_assert!(matches!(decoded, Ok(Packet::Unsubscribe(decoded)) if decoded.id == id));
    }

    #[test]
    fn arbitrary_remote_packets_are_parsed_or_rejected_without_panic(
        version in any_version(), first: u8, body in prop::collection::vec(0..40u8, 0..12),
    ) {
        let bytes = [&[first, body.len() as u8], &body[..]].concat();
        if let Ok(Ok(_)) = RemoteConnAck::parse(parse_frame(&bytes)) {
            prop_assert_eq!(body[1], 0);
        }
        if RemotePacket::parse(parse_frame(&bytes), version).is_ok() {
            prop_assert!(matches!(first >> 4, 3..=7 | 9 | 11 | 13 | 14));
        }
    }
}

#[test]
fn connack_gives_the_remotes_limits_or_their_defaults() {
    let parse = |bytes: &[u8]| RemoteConnAck::parse(parse_frame(bytes)).unwrap().unwrap();
    let defaults = parse(&[0x20, 2, 1, 0]);
    assert!(defaults.session_present && defaults.has_retain);
    assert_eq!(
        (defaults.max_qos, defaults.session_expiry),
        (QoS::ExactlyOnce, SessionExpiry::NEVER)
    );

    let limited =
        parse(b"\x20\x17\0\0\x14\x11\0\0\0\x3c\x13\0\x05\x21\0\x0a\x24\0\x25\0\x27\0\0\x04\0");
    assert!(!limited.session_present && !limited.has_retain);
    assert_eq!(
        (limited.max_qos, limited.session_expiry),
        (QoS::AtMostOnce, SessionExpiry(60))
    );
    assert_eq!(
        (limited.keep_alive, limited.receive_maximum),
        (Some(5), Some(10))
    );
    assert_eq!(limited.max_packet_size, Some(1024));
}

#[test]
fn a_connack_limit_of_zero_is_an_error() {
    for bytes in [
        &b"\x20\x06\0\0\x03\x21\0\0"[..],
        b"\x20\x08\0\0\x05\x27\0\0\0\0",
    ] {
        assert!(RemoteConnAck::parse(parse_frame(bytes)).is_err());
    }
}

#[test]
fn a_refusal_has_the_same_text_in_each_version() {
    let format_refusal = |bytes: &[u8]| {
        RemoteConnAck::parse(parse_frame(bytes))
            .unwrap()
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        format_refusal(&[0x20, 2, 0, 4]),
        "bad user name or password (0x86)"
    );
    assert_eq!(
        format_refusal(&[0x20, 3, 0, 0x86, 0]),
        "bad user name or password (0x86)"
    );
    assert_eq!(
        format_refusal(b"\x20\x08\0\x8a\x05\x1f\0\x02go"),
        "banned (0x8a: go)"
    );
}

#[test]
fn only_a_code_from_0x80_on_is_a_rejection() {
    let parse = |bytes| RemotePacket::parse(parse_frame(bytes), Version::V5).unwrap();
    assert_matches!(
        parse(&[0x40, 3, 0, 1, 0x10]),
        RemotePacket::Ack(Ack::PubAck, _)
    );
    let denied = parse(&[0x50, 3, 0, 1, 0x87]);
    assert_matches!(denied, RemotePacket::Rejection(Ack::PubRec, _, reason) if !reason.is_retryable());
    let retryable = parse(&[0x40, 4, 0, 1, 0x97, 0]);
    assert_matches!(retryable, RemotePacket::Rejection(Ack::PubAck, _, reason) if reason.is_retryable());
}
