mod bridge;
mod v5;

use bytes::BytesMut;
use mqttbytes::v4;
use proptest::prelude::*;

use super::*;
use crate::memory::{Block, Budget};
use crate::mqtt::topic::testing::{any_topic, seeded_config};

fn parse_frame(bytes: &[u8]) -> Frame<'_> {
    Frame::first(bytes, usize::MAX).unwrap().unwrap()
}

/// Lengths around each change in the size of the length field.
fn any_payload() -> impl Strategy<Value = Vec<u8>> {
    let len = prop_oneof![0..160usize, 2040..2056usize, 16_360..16_390usize];
    len.prop_map(|len| (0..len).map(|n| n as u8).collect())
}

#[test]
fn an_oversized_packet_is_refused_on_its_header() {
    let header = [0x30, 0xff, 0xff, 0xff, 0x7f];
    assert_eq!(
        Frame::first(&header, 1 << 20).unwrap_err(),
        ProtocolError::TooLarge
    );
}

#[test]
fn the_size_limit_covers_the_whole_packet() {
    let packet = [0x30, 3, 0, 1, b'a'];
    assert!(Frame::first(&packet, 5).unwrap().is_some());
    assert_eq!(
        Frame::first(&packet, 4).unwrap_err(),
        ProtocolError::TooLarge
    );
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn publish_agrees_with_mqttbytes_both_ways(
        topic in any_topic(), payload in any_payload(), qos in 0..3u8, retain: bool, id in 1..=u16::MAX,
    ) {
        let mut reference = v4::Publish::new(&topic, mqttbytes::qos(qos).unwrap(), payload.clone());
        (reference.retain, reference.pkid) = (retain, id);
        let mut bytes = BytesMut::new();
        reference.write(&mut bytes).unwrap();

        prop_assert!(Frame::first(&bytes[..bytes.len() - 1], usize::MAX).unwrap().is_none());
        let parsed = Publish::parse(parse_frame(&bytes), PacketFormat::V3).unwrap();
        prop_assert_eq!((parsed.topic, parsed.payload), (topic.as_bytes(), &payload[..]));
        prop_assert_eq!(parsed.id.map(PacketId::get), (qos > 0).then_some(id));
        let mut encoded = BytesMut::new();
        parsed.write(&mut encoded);
        prop_assert_eq!(encoded, &bytes);
    }

    #[test]
    fn any_bytes_give_a_packet_or_an_error(first: u8, body in prop::collection::vec(0..6u8, 0..24)) {
        let bytes = [&[first, body.len() as u8], &body[..]].concat();
        let frame = parse_frame(&bytes);
        prop_assert_eq!(frame.as_bytes(), &bytes);
        prop_assert!(Connect::parse(frame, 8).is_err());
        if let Ok(Packet::Subscribe(subscribe)) = Packet::parse(frame, Version::V3_1_1) {
            let list_len: usize = subscribe.requests().map(|(filter, _)| filter.len() + 3).sum();
            prop_assert_eq!(list_len + 2, body.len());
        }
    }

    #[test]
    fn output_keeps_its_order_through_partial_writes(
        steps in prop::collection::vec((any_payload(), 0..20_000usize), 1..20),
    ) {
        let budget = Budget::new(usize::MAX);
        let (mut output, mut unsent) = (Output::default(), Vec::new());
        for (payload, written) in steps {
            output.write_encoded(&Block::copy_of(&payload, &budget), 1);
            unsent.extend(payload);
            let written = written.min(unsent.len());
            output.advance(written);
            output.shrink();
            unsent.drain(..written);
            let pending_bytes: Vec<u8> = output.slices().flat_map(|slice| slice.to_vec()).collect();
            prop_assert_eq!(&pending_bytes, &unsent);
            prop_assert_eq!(output.len(), unsent.len());
        }
    }
}
