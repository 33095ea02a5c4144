use std::collections::BTreeSet;

use bytes::BytesMut;
use proptest::prelude::*;

use super::*;
use crate::config::Storage;
use crate::mqtt::codec::QoS;
use crate::mqtt::message::testing::{encode, iter_numbers, layout};
use crate::mqtt::topic::testing::{
    any_filter, any_topic, filter, name, reference_match, seeded_config,
};

fn create_retained(limits: &Limits) -> RetainedMessages {
    RetainedMessages::new(
        limits,
        Budget::new(usize::MAX),
        ahash::RandomState::with_seeds(1, 2, 3, 4),
    )
}

fn store_number(retained: &RetainedMessages, topic: &str, number: u32) -> Result<(), QuotaError> {
    store_with_mode(WriteMode::Immediate, retained, topic, number)
}

fn store_with_mode(
    mode: WriteMode,
    retained: &RetainedMessages,
    topic: &str,
    number: u32,
) -> Result<(), QuotaError> {
    let layout = layout(QoS::AtLeastOnce, true);
    let mut frame = BytesMut::new();
    encode(topic, &number.to_be_bytes(), layout, &mut frame);
    let topic = name(topic);
    retained
        .write([topic].into_iter(), false)
        .store(topic, &frame, layout, mode, Instant::now())
}

fn start_replay(retained: &RetainedMessages, filter_text: &str) -> Option<Replay> {
    retained
        .read(&filter(filter_text))
        .replay(&filter(filter_text))
}

/// Returns the sorted replayed numbers, and the number of scan steps.
fn finish_replay(retained: &RetainedMessages, replay: &mut Replay) -> (Vec<u32>, usize) {
    let (mut replayed, mut step_count) = (Vec::new(), 0);
    while !replay.is_finished() {
        retained.advance_replay(replay, |chunk| replayed.extend(iter_numbers(chunk.clone())));
        step_count += 1;
    }
    replayed.sort_unstable();
    (replayed, step_count)
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn a_replay_agrees_with_the_reference_matcher(
        topics in prop::collection::btree_set(any_topic(), 0..200),
        filters in prop::collection::vec(any_filter(), 10),
    ) {
        let retained = create_retained(&Limits::default());
        for (topic, number) in topics.iter().zip(0..) {
            store_number(&retained, topic, number).unwrap();
        }
        for filter_text in filters {
            let expected: Vec<u32> = (0..)
                .zip(&topics)
                .filter(|(_, topic)| reference_match(&filter_text, topic))
                .map(|(number, _)| number)
                .collect();
            let replayed = start_replay(&retained, &filter_text)
                .map(|mut replay| finish_replay(&retained, &mut replay).0);
            prop_assert_eq!(replayed.unwrap_or_default(), expected, "filter {}", filter_text);
        }
    }
}

#[test]
fn the_scan_step_count_depends_on_the_match_count() {
    let retained = create_retained(&Limits::default());
    for n in 0..30_000 {
        store_number(&retained, &format!("site/{n}/value"), n).unwrap();
    }
    let rare = BTreeSet::from([7, 1234, 29_999]);
    for &n in &rare {
        store_number(&retained, &format!("site/{n}/alarm"), n).unwrap();
        store_number(&retained, &format!("rare/{n}/value"), n).unwrap();
    }
    for filter_text in ["site/+/alarm", "+/+/alarm", "rare/+/value", "rare/#"] {
        let (replayed, step_count) = finish_replay(
            &retained,
            &mut start_replay(&retained, filter_text).unwrap(),
        );
        assert_eq!(
            (replayed, step_count),
            (Vec::from_iter(rare.clone()), SHARD_COUNT),
            "{filter_text}"
        );
    }
    let (replayed, step_count) = finish_replay(
        &retained,
        &mut start_replay(&retained, "site/+/value").unwrap(),
    );
    assert_eq!(replayed, Vec::from_iter(0..30_000));
    assert!(step_count > SHARD_COUNT);
}

#[test]
fn a_value_newer_than_the_subscription_is_skipped() {
    let retained = create_retained(&Limits::default());
    store_number(&retained, "a/1", 1).unwrap();
    store_number(&retained, "a/2", 2).unwrap();
    let mut replay = start_replay(&retained, "a/#").unwrap();
    store_number(&retained, "a/2", 3).unwrap();
    assert_eq!(finish_replay(&retained, &mut replay).0, [1]);
}

#[test]
fn at_the_limit_replacing_and_deleting_still_work() {
    let retained = create_retained(&Limits {
        max_retained_messages: 1,
        ..Limits::default()
    });
    store_number(&retained, "a", 1).unwrap();
    assert_eq!(
        store_number(&retained, "b", 2),
        Err(QuotaError::Messages { limit: 1 })
    );
    store_number(&retained, "a", 3).unwrap();
    retained
        .write([name("a")].into_iter(), false)
        .delete(name("a"));
    assert_eq!(retained.memory.used(), 0);
    store_number(&retained, "b", 4).unwrap();
}

#[test]
fn alternating_write_modes_keep_the_dirty_topic_list_bounded() {
    let (directory, memory) = (tempfile::tempdir().unwrap(), Budget::new(usize::MAX));
    let config = Storage {
        path: directory.path().into(),
        ..Storage::default()
    };
    let (disk, _) = crate::storage::Store::open(&config, &memory, &memory, drop).unwrap();
    let retained = create_retained(&Limits::default()).with_store(disk.to_storage());
    for number in 0..1000 {
        store_with_mode(WriteMode::Immediate, &retained, "a", number).unwrap();
        store_with_mode(WriteMode::Deferred, &retained, "a", number).unwrap();
    }
    let dirty_bytes = retained.shards[retained.get_shard_index(b"a")]
        .read()
        .dirty_bytes();
    assert!((1..1000).contains(&dirty_bytes), "{dirty_bytes} bytes");
    disk.close().unwrap();
}
