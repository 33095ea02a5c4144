//! The store's reported size and health, and the age of its backlogs.

use std::assert_matches;

use super::*;

#[test]
fn the_status_reports_commits_and_capacity() {
    let directory = tempfile::tempdir().unwrap();
    let config = config::Storage {
        max_bytes: Some(100_000),
        ..build_config(directory.path())
    };
    let store = open(&config).unwrap();
    let status = store.status();
    assert_eq!((status.used_bytes, status.capacity_bytes), (0, 100_000));
    assert!(status.sync_time.count == 0 && !status.is_full);

    store.submit_change(build_append(
        create_session(&store, "a"),
        1,
        &build_chunk("t", &[7; 1000], 200),
    ));
    sync(&store);
    let status = store.status();
    assert!(status.used_bytes > 200_000 && status.file_bytes > 200_000);
    assert!(status.is_full && !status.is_failing);
    assert!(status.sync_time.count == 1 && status.sync_time.sum > 0.0);
}

#[test]
fn the_store_is_failing_for_as_long_as_its_writes_do() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    disk.state().capacity = Some(0);
    create_session(&store, "a");
    store.request_commit();
    wait_until(|| store.status().is_failing);
    assert_eq!(store.status().sync_time.count, 0);
    disk.state().capacity = None;
    sync(&store);
    assert!(!store.status().is_failing);
}

#[test]
fn a_store_whose_thread_panicked_is_failing_and_exports_nothing() {
    let store = open_on_disk(&SimulatedDisk::formatted());
    store.load_inflight(Key(1), Box::new(|_| panic!("on the reader's thread")));
    wait_until(|| store.status().is_failing);
    assert!(store.is_full());
    let result = store.export(Vec::new());
    assert_matches!(result, Err(offline::Error::Interrupted));
}

#[test]
fn a_backlog_is_as_old_as_its_first_waiting_message() {
    for (first, expected_age) in [
        (1, Some(30)),
        (2, Some(30)),
        (3, Some(20)),
        (6, Some(10)),
        (7, None),
    ] {
        let (disk, now) = (SimulatedDisk::formatted(), Instant::now());
        let store = open_on_disk(&disk);
        let (key, pair) = (create_session(&store, "a"), build_chunk("t", b"1", 2));
        for (seq, expected_age) in [(1, 30), (3, 20), (5, 10)] {
            let received = now - Duration::from_secs(expected_age);
            let chunk = MessageChunk::new(pair.frames().clone(), 2, pair.layout(), received);
            store.submit_change(build_append(key, seq, &chunk));
            if seq == 3 {
                sync(&store);
            }
        }
        sync(&store);
        store.submit_change(Change::Trim(key, first));
        drop(store);

        let oldest = open_on_disk(&disk).recovered.sessions[0]
            .backlog
            .oldest_received_at;
        let actual_age = oldest.map(|oldest| (now - oldest).as_secs_f64().round() as u64);
        assert_eq!(actual_age, expected_age, "from {first}");
    }
}
