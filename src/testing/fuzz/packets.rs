//! MQTT packets from a client, and from the remote of a bridge.
//!
//! An accepted packet must survive an encode and parse round trip, and an MQTT 3.1.1 packet must
//! parse to the same values as in `mqttbytes`.

use std::assert_matches;

use bytes::BytesMut;
use mqttbytes::v4;

use super::websocket;
use crate::mqtt::codec::{
    ClientPacket, Connect, Frame, Layout, OutboundConnect, Output, Packet, PacketFormat, PacketId,
    Publish, RemoteConnAck, RemotePacket, Version,
};
use crate::mqtt::topic::TopicName;

const MAX_SIZE: usize = 1 << 20;
const VERSIONS: [Version; 3] = [Version::V3_1, Version::V3_1_1, Version::V5];

/// The first byte is 0 for plain MQTT, or else the read size for WebSocket frames. Each packet is
/// parsed in every role and version.
pub fn packets(input: &[u8]) {
    let stream = match input {
        [] => return,
        [0, stream @ ..] => stream.to_vec(),
        [read_size, frames @ ..] => websocket::decode_and_check(frames, usize::from(*read_size)),
    };
    let mut rest = &stream[..];
    while let Ok(Some(frame)) = Frame::first(rest, MAX_SIZE) {
        let bytes = frame.as_bytes();
        let truncated = Frame::first(&bytes[..bytes.len() - 1], MAX_SIZE);
        assert!(truncated.unwrap().is_none());
        assert!(Frame::first(rest, bytes.len() - 1).is_err());
        check_connect(bytes);
        if let Ok(Some(frame)) = RemoteConnAck::find_frame(bytes) {
            let _ = RemoteConnAck::parse(frame)
                .map(|result| result.map_err(|reason| reason.to_string()));
        }
        for version in VERSIONS {
            let packet = Packet::parse(frame, version).ok();
            if let Ok(RemotePacket::Publish(publish)) = RemotePacket::parse(frame, version) {
                assert_matches!(packet, Some(Packet::Publish(parsed)) if parsed == publish);
            }
            packet.inspect(|packet| check_client_packet(packet, bytes, version));
        }
        rest = &rest[bytes.len()..];
    }
}

fn check_connect(bytes: &[u8]) {
    let version = Connect::peek_version(bytes);
    let Some(connect) = parse_connect(bytes) else {
        return;
    };
    assert_eq!(version, Some(connect.encoder_config.version));
    if let Some(will) = &connect.will {
        let publish = parse_publish(&will.frame, connect.encoder_config.version);
        assert_eq!(publish.layout, will.layout);
    }
    let outbound = OutboundConnect {
        as_bridge: connect.is_bridge,
        client_id: connect.client_id,
        username: connect.username,
        password: connect.get_user_property("password").and(connect.username),
        keep_alive: connect.keep_alive,
        receive_maximum: connect.receive_maximum,
    };
    let bytes = encode_packet(
        ClientPacket::Connect(&outbound),
        connect.encoder_config.version,
    );
    let reparsed = parse_connect(&bytes).unwrap();
    let fields = |packet: &Connect| (packet.is_bridge, packet.keep_alive, packet.receive_maximum);
    assert_eq!(fields(&reparsed), fields(&connect));
    assert_eq!(reparsed.client_id, outbound.client_id);
    assert_eq!(reparsed.username, outbound.username);
    assert_eq!(reparsed.password, outbound.password.map(str::as_bytes));
}

fn check_client_packet(packet: &Packet, bytes: &[u8], version: Version) {
    match packet {
        Packet::Publish(publish) => check_forwarding(publish, bytes, version),
        Packet::Aliased(publish, _) => {
            let mut bytes = BytesMut::new();
            publish.write_unaliased(b"t", &mut bytes);
            let unaliased = parse_publish(&bytes, version);
            assert_eq!(
                (unaliased.topic, unaliased.payload),
                (&b"t"[..], publish.payload)
            );
            assert_eq!(unaliased.properties.len() + 3, publish.properties.len());
        }
        Packet::Subscribe(subscribe) => {
            for (filter, mut options) in subscribe.requests() {
                let bytes = encode_packet(
                    ClientPacket::Subscribe(subscribe.id, filter, options),
                    version,
                );
                let Packet::Subscribe(reparsed) = parse(&bytes, version) else {
                    panic!("the encoded SUBSCRIBE parsed as another packet type");
                };
                options.id = None; // A bridge sends none.
                assert!(reparsed.requests().eq([(filter, options)]));
            }
        }
        Packet::Unsubscribe(unsubscribe) => assert_ne!(unsubscribe.filters().count(), 0),
        _ => {}
    }
    if version == Version::V3_1_1 {
        compare_with_mqttbytes(packet, bytes);
    }
}

fn check_forwarding(publish: &Publish, bytes: &[u8], from: Version) {
    for to in VERSIONS {
        let layout = Layout {
            format: to.packet_format(),
            padded: false,
            ..publish.layout
        };
        let (mut sent, mut written) = (Publish { layout, ..*publish }, BytesMut::new());
        sent.write(&mut written);
        assert_eq!(written.len(), sent.size());
        assert!(to != from || publish.layout.padded || written == bytes);
        if layout.format == PacketFormat::V3 {
            (sent.properties, sent.layout.expiry) = (&[], None);
        }
        assert_eq!(parse_publish(&written, to), sent);
    }
}

fn compare_with_mqttbytes(ours: &Packet, bytes: &[u8]) {
    match (ours, v4::read(&mut bytes.into(), MAX_SIZE)) {
        (Packet::Publish(ours), Ok(v4::Packet::Publish(theirs))) => {
            assert_eq!(ours.topic, theirs.topic.as_bytes());
            assert_eq!(ours.payload, theirs.payload);
            assert_eq!(ours.id, PacketId::new(theirs.pkid));
        }
        (Packet::Publish(ours), _) => assert!(TopicName::parse(ours.topic, usize::MAX).is_err()),
        (Packet::Subscribe(ours), Ok(v4::Packet::Subscribe(theirs))) => {
            let ours = ours
                .requests()
                .map(|(filter, options)| (filter, options.qos as u8));
            let theirs = theirs.filters.iter();
            assert!(ours.eq(theirs.map(|filter| (filter.path.as_bytes(), filter.qos as u8))));
        }
        (Packet::Unsubscribe(ours), Ok(v4::Packet::Unsubscribe(theirs))) => {
            assert!(
                ours.filters()
                    .eq(theirs.topics.iter().map(String::as_bytes))
            );
        }
        (_, theirs) => drop(theirs.unwrap()),
    }
}

fn encode_packet(packet: ClientPacket, version: Version) -> Vec<u8> {
    let mut output = Output::default();
    output.write_client_packet(version.into(), packet);
    output.slices().flat_map(|slice| slice.to_vec()).collect()
}

fn parse_connect(bytes: &[u8]) -> Option<Connect<'_>> {
    Connect::parse(Connect::find_frame(bytes, MAX_SIZE).ok()??, 8).ok()
}

fn parse(bytes: &[u8], version: Version) -> Packet<'_> {
    let frame = Frame::from_validated(bytes);
    assert_eq!(frame.as_bytes().len(), bytes.len());
    Packet::parse(frame, version).unwrap()
}

fn parse_publish(bytes: &[u8], version: Version) -> Publish<'_> {
    match parse(bytes, version) {
        Packet::Publish(publish) => publish,
        other => panic!("expected PUBLISH, got {other:?}"),
    }
}
