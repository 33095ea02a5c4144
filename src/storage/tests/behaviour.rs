//! When the store writes, and the state that it reports while the disk works.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

fn measure_bytes_written(disk: &SimulatedDisk, work: impl FnOnce()) -> usize {
    let before = disk.state().bytes_written;
    work();
    disk.state().bytes_written - before
}

#[test]
fn a_commit_that_changes_nothing_writes_and_syncs_nothing() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    let (key, value) = (create_session(&store, "a"), build_retained("t", b"1"));
    store.submit_change(value.clone());
    sync(&store);
    let sync_count = disk.state().sync_count;
    let written = measure_bytes_written(&disk, || {
        store.submit_change(value);
        store.submit_change(Change::Session(key, build_session("a")));
        store.submit_change(build_delta(
            key,
            [
                build_sent(1),
                InflightChange::Removed(1),
                InflightChange::Removed(2),
            ],
        ));
        store.submit_change(Change::Retained(b"absent"[..].into(), None));
        let short_lived = create_session(&store, "brief");
        store.submit_change(build_append(short_lived, 1, &build_chunk("t", b"1", 1)));
        store.submit_change(Change::End(short_lived));
        store.submit_change(Change::Trim(short_lived, 2));
        sync(&store);
    });
    assert_eq!((written, disk.state().sync_count), (0, sync_count));
}

#[test]
fn frames_are_written_once_for_all_keys_and_not_at_all_if_already_trimmed() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    let keys: Vec<_> = (0..1000)
        .map(|n| create_session(&store, &n.to_string()))
        .collect();
    let (trimmed, live) = (
        build_chunk("t", &[1; 1 << 20], 1),
        build_chunk("t", &[2; 100_000], 1),
    );
    let written = measure_bytes_written(&disk, || {
        let transaction = store.begin_transaction();
        for &key in &keys {
            store.submit_change(build_append(key, 1, &trimmed));
            store.submit_change(build_append(key, 2, &live));
            store.submit_change(Change::Trim(key, 2));
        }
        drop(transaction);
        sync(&store);
    });
    assert!(written < 600_000, "{written}");
    keys[1..]
        .iter()
        .for_each(|&key| store.submit_change(Change::End(key)));
    sync(&store);
    assert_eq!(
        **read_page(&store, keys[0], 2..3, 1).chunks[0].frames(),
        **live.frames()
    );
}

#[test]
fn a_message_in_flight_is_not_written_again_with_each_delta() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    let (key, id) = (
        create_session(&store, "a"),
        crate::mqtt::codec::PacketId::FIRST,
    );
    let message = build_chunk("t", &[1; 500_000], 1);
    let sent = InflightChange::Sent(InflightMessage {
        serial: 1,
        id: Some(id),
        message,
        group: None,
    });
    store.submit_change(build_delta(key, [sent.clone()]));
    sync(&store);
    store.submit_change(build_delta(key, [sent, InflightChange::Received(id)]));
    assert!(measure_bytes_written(&disk, || sync(&store)) < 50_000);
}

#[test]
fn a_lazy_change_is_written_within_the_flush_interval() {
    let directory = tempfile::tempdir().unwrap();
    let flush_interval = Duration::from_millis(10);
    let store = open(&config::Storage {
        flush_interval,
        ..build_config(directory.path())
    })
    .unwrap();
    store.submit_change(build_retained("t", b"a lazy value"));
    wait_until(|| {
        find_subslice(
            &std::fs::read(get_store_path(&directory)).unwrap(),
            b"a lazy value",
        )
        .is_some()
    });
}

#[test]
fn a_store_at_its_cap_is_full_until_a_backlog_drains_and_then_reuses_the_space() {
    let directory = tempfile::tempdir().unwrap();
    let max_bytes = Some(5 << 20);
    let store = open(&config::Storage {
        max_bytes,
        ..build_config(directory.path())
    })
    .unwrap();
    let (key, messages) = (
        create_session(&store, "a"),
        build_chunk("t", &[1; 10_000], 600),
    );
    for round in 0..8 {
        store.submit_change(build_append(key, 1 + 600 * round, &messages));
        sync(&store);
        assert!(store.is_full());
        store.submit_change(Change::Trim(key, 601 + 600 * round));
        sync(&store);
        wait_until(|| !store.is_full());
    }
    assert!(get_store_path(&directory).metadata().unwrap().len() < 24 << 20);
}

#[test]
fn a_disk_below_min_free_disk_is_full_from_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let min_free_disk = usize::MAX;
    assert!(
        open(&config::Storage {
            min_free_disk,
            ..build_config(directory.path())
        })
        .unwrap()
        .is_full()
    );
}

#[test]
fn congestion_starts_a_commit_and_ends_with_it() {
    let store = open_on_disk(&SimulatedDisk::formatted());
    let transaction = store.begin_transaction();
    store.submit_change(build_retained("t", &vec![0; 9 << 20]));
    assert!(store.is_congested());
    drop(transaction);
    wait_until(|| !store.is_congested());
}

#[test]
fn overlapping_transactions_do_not_starve_the_writer() {
    let (store, stop) = (
        open_on_disk(&SimulatedDisk::formatted()),
        AtomicBool::new(false),
    );
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    let _outer = store.begin_transaction();
                    thread::sleep(Duration::from_micros(200));
                    let _inner = store.begin_transaction();
                }
            });
        }
        for _ in 0..20 {
            create_session(&store, "a");
            sync(&store);
        }
        stop.store(true, Relaxed);
    });
}

#[test]
fn a_transaction_may_begin_under_a_lock_that_an_open_one_waits_for() {
    let (store, barrier) = (open_on_disk(&SimulatedDisk::formatted()), Barrier::new(2));
    thread::scope(|scope| {
        let transaction = store.begin_transaction();
        create_session(&store, "a");
        let commit_seq = store.request_commit();
        scope.spawn(|| {
            for _ in 0..20 {
                thread::sleep(Duration::from_micros(100));
                drop(store.begin_transaction());
            }
            barrier.wait();
        });
        barrier.wait();
        assert!(!store.poll_committed(commit_seq, Waker::noop()));
        drop(transaction);
    });
    sync(&store);
}

#[test]
fn a_restart_keeps_times_reuses_no_key_and_clears_what_has_no_session() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    let (key, orphan) = (store.allocate_key(), store.allocate_key());
    let disconnected_at = Instant::now() - Duration::from_secs(30);
    store.submit_change(Change::Session(
        key,
        SessionRecord {
            disconnected_at: Some(disconnected_at),
            ..build_session("a")
        },
    ));
    store.submit_change(build_append(orphan, 1, &build_chunk("t", b"1", 1)));
    drop(store);

    let store = open_on_disk(&disk);
    let restored = store.recovered.sessions[0].record.disconnected_at.unwrap();
    assert!(restored.elapsed().abs_diff(disconnected_at.elapsed()) < Duration::from_secs(1));
    assert!(store.allocate_key() > orphan);
    assert!(read_page(&store, orphan, 1..2, 100).chunks.is_empty());
}

#[test]
fn a_batch_is_applied_in_order_and_an_empty_one_needs_no_commit() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    store.submit_batch(WriteBatch::default());
    assert_eq!(store.request_commit(), CommitSeq::OPENED);
    let mut batch = WriteBatch::from(build_retained("t", b"1"));
    batch.push(build_retained("t", b"2"));
    assert!(!batch.0.spilled());
    store.submit_batch(batch);
    drop(store);
    assert_eq!(open_on_disk(&disk).retained[0].first().payload, b"2");
}

#[tokio::test]
async fn the_last_handle_of_either_kind_closes_the_store() {
    let directory = tempfile::tempdir().unwrap();
    let config = build_config(directory.path());
    let storage = open(&config).unwrap().to_storage();
    storage.submit_change(build_retained("flushed", b"1"));
    storage.flush().await;
    assert!(matches!(open(&config), Err(Error::InUse { .. })));
    storage.submit_change(build_retained("pending", b"2"));
    drop(storage);
    assert_eq!(open(&config).unwrap().retained.len(), 2);
}
