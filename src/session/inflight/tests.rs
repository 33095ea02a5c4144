use std::time::Instant;

use proptest::prelude::*;

use super::*;
use crate::memory::Budget;
use crate::mqtt::codec::Version;
use crate::mqtt::message::testing::{create_numbered_chunk, iter_numbers};
use crate::mqtt::topic::testing::seeded_config;

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn acknowledgements_in_any_order_leave_just_the_others(
        steps in prop::collection::vec((1..40u32, prop::collection::vec(any::<prop::sample::Index>(), 0..40)), 1..12),
    ) {
        let (memory, mut model, mut next) = (Budget::new(usize::MAX), Vec::new(), 0);
        let mut inflight = Inflight { last_id: PacketId::new(u16::MAX - 100), ..Inflight::default() };
        let recipient = Recipient { encoder_config: Version::V3_1_1.into(), now: Instant::now() };
        for (count, acknowledged) in steps {
            let mut out = Output::default();
            inflight.send(create_numbered_chunk((next..next + count).map(|n| ("t", n)), QoS::AtLeastOnce, &memory), None, recipient, &mut out);
            let written: Vec<u8> = out.slices().flat_map(|slice| slice.to_vec()).collect();
            let ids = written.chunks(written.len() / count as usize).map(|frame| u16::from_be_bytes([frame[5], frame[6]]));
            model.extend(ids.zip(next..));
            next += count;
            for index in acknowledged.into_iter().take(model.len()) {
                let (id, _) = model.remove(index.index(model.len()));
                inflight.handle_puback(PacketId::new(id).unwrap());
            }
            let listed: Vec<_> = inflight.all().cloned().flat_map(Sent::singles).collect();
            let left: Vec<_> = listed.iter().map(|item| (item.id.get(), iter_numbers(item.chunk.clone()).next().unwrap())).collect();
            prop_assert_eq!(&left, &model);
            prop_assert!(listed.is_sorted_by(|a, b| a.serial < b.serial));
            prop_assert_eq!(inflight.bytes(), listed.iter().map(|item| item.chunk.byte_count()).sum::<usize>());
        }
    }
}

#[test]
fn an_unacknowledged_message_keeps_its_id_and_pins_no_batch() {
    let memory = Budget::new(usize::MAX);
    let stuck = PacketId::new(7).unwrap();
    let mut inflight = Inflight::default();
    for _ in 0..150 {
        let chunk = create_numbered_chunk((0..1000).map(|n| ("t", n)), QoS::AtLeastOnce, &memory);
        let recipient = Recipient {
            encoder_config: Version::V3_1_1.into(),
            now: Instant::now(),
        };
        inflight.send(chunk, None, recipient, &mut Output::default());
        let ids: Vec<_> = inflight.published.iter().flat_map(Sent::ids).collect();
        ids.into_iter()
            .filter(|&id| id != stuck)
            .for_each(|id| inflight.handle_puback(id));
        assert_eq!(inflight.unacknowledged_count(), 1);
        assert!(memory.used() < 200);
    }
}

#[test]
fn acknowledgements_of_unknown_ids_hide_no_message_in_flight() {
    let (memory, mut inflight) = (Budget::new(usize::MAX), Inflight::default());
    let recipient = Recipient {
        encoder_config: Version::V3_1_1.into(),
        now: Instant::now(),
    };
    let send = |inflight: &mut Inflight, qos| {
        let chunk = create_numbered_chunk([("t", 0)], qos, &memory);
        inflight.send(chunk, None, recipient, &mut Output::default());
    };
    let [first, second, third] = [1, 2, 3].map(|id| PacketId::new(id).unwrap());
    send(&mut inflight, QoS::AtLeastOnce);
    send(&mut inflight, QoS::ExactlyOnce);
    for unknown in [second, third] {
        inflight.handle_puback(unknown);
    }
    assert!(!inflight.handle_pubrec(first));
    assert_eq!(inflight.unacknowledged_count(), 2);
    assert!(inflight.handle_pubrec(second));

    send(&mut inflight, QoS::AtLeastOnce);
    inflight.handle_puback(third);
    inflight.handle_puback(first);
    assert_eq!(inflight.unacknowledged_count(), 0);
}
