//! Synced changes survive a power loss, a full disk and failing syncs.

use std::assert_matches;

use rand::RngExt;
use redb::StorageBackend;

use super::model::Model;
use super::workload::Workload;
use super::*;
use crate::storage::format::RowKind;
use crate::storage::rows::Rows;

/// Runs a workload until a power loss. The recovered state must be at a transaction boundary, and
/// no older than the last one that was reported as synced.
fn check_power_loss(
    seed: u64,
    sync_failure_probability: f64,
    open_on_disk: fn(&SimulatedDisk) -> OpenedStore,
) {
    let (disk, mut workload) = (SimulatedDisk::formatted(), Workload::new(seed));
    let store = open_on_disk(&disk);
    disk.state().power_loss_countdown = Some((workload.rng.random_range(0..250), seed));
    let failures = (0..30).map(|_| workload.rng.random_bool(sync_failure_probability));
    disk.state().sync_failures = failures.collect();
    let mut allowed = vec![Model::default()];
    let crash_image = loop {
        for _ in 0..workload.rng.random_range(1..5) {
            workload.record_transaction(&store);
            allowed.push(workload.model.clone());
            if workload.rng.random() {
                store.request_commit();
            }
        }
        sync(&store);
        match disk.state().crash_image.take() {
            Some(crash_image) => break crash_image,
            None => allowed = vec![workload.model.clone()],
        }
    };
    assert!(
        allowed.contains(&Model::from_store(&open_on_disk(&crash_image))),
        "seed {seed}"
    );
}

#[test]
fn a_power_loss_keeps_all_that_was_synced_and_splits_no_transaction() {
    (0..60).for_each(|seed| check_power_loss(seed, 0.0, open_on_disk));
}

#[test]
fn no_commit_depends_on_pages_that_failed_to_sync() {
    (100..130).for_each(|seed| check_power_loss(seed, 0.2, open_on_disk));
}

#[test]
fn synced_changes_survive_a_power_loss_with_quick_repair() {
    let open_as_large =
        |disk: &SimulatedDisk| start_store(Engine::open_with(disk.clone(), 0).unwrap());
    (200..230).for_each(|seed| check_power_loss(seed, 0.0, open_as_large));
    (300..315).for_each(|seed| check_power_loss(seed, 0.2, open_as_large));
}

#[test]
fn the_waker_of_an_ended_task_is_dropped_while_writes_fail() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    disk.state().capacity = Some(0);
    create_session(&store, "a");
    let wait = || {
        let task = Arc::new(Unpark(thread::current()));
        assert!(!store.poll_committed(store.request_commit(), &task.clone().into()));
        Arc::downgrade(&task)
    };
    let first = wait();
    wait_until(|| {
        wait();
        first.strong_count() == 0
    });
}

#[test]
fn reads_and_restarts_agree_with_the_model_and_ending_everything_frees_everything() {
    for seed in 0..6 {
        let (disk, mut workload) = (SimulatedDisk::formatted(), Workload::new(seed));
        for _ in 0..3 {
            let store = open_on_disk(&disk);
            assert_eq!(Model::from_store(&store), workload.model, "seed {seed}");
            for _ in 0..30 {
                workload.record_transaction(&store);
                match workload.rng.random_range(0..6) {
                    0 => workload.check_reads(&store),
                    1 | 2 => sync(&store),
                    _ => {}
                }
            }
        }
        let store = open_on_disk(&disk);
        let sessions = store.recovered.sessions.iter().map(|session| session.key);
        let wills = store.recovered.wills.iter().map(|(key, _)| *key);
        sessions
            .chain(wills)
            .for_each(|key| store.submit_change(Change::End(key)));
        for chunk in &store.retained {
            store.submit_change(Change::Retained(chunk.first().topic.into(), None));
        }
        store.close().unwrap();

        let mut engine = Engine::open(disk).unwrap();
        while engine.has_garbage() {
            engine.commit(&Default::default()).unwrap();
        }
        let content = RowKind::Queue.key()..RowKind::Segment.key().prefix_end();
        assert!(!engine.read(|rows, _| rows.has_any(content)).unwrap());
        assert_eq!(engine.totals().used, 0);
    }
}

#[test]
fn a_full_disk_confirms_nothing_serves_reads_and_recovers() {
    let (disk, mut workload) = (SimulatedDisk::formatted(), Workload::new(1));
    let store = open_on_disk(&disk);
    (0..20).for_each(|_| workload.record_transaction(&store));
    sync(&store);
    let synced = workload.model.clone();

    disk.state().capacity = Some(0);
    (0..20).for_each(|_| workload.record_transaction(&store));
    let commit_seq = store.request_commit();
    wait_until(|| disk.state().failure_count > 2);
    assert!(store.is_full() && !store.poll_committed(commit_seq, Waker::noop()));
    workload.record_transaction(&store);
    workload.check_reads(&store);
    let crash_image = disk.state().after_power_loss(0);
    assert_eq!(Model::from_store(&open_on_disk(&crash_image)), synced);

    disk.state().capacity = None;
    sync(&store);
    assert!(!store.is_full());
    let crash_image = disk.state().after_power_loss(0);
    assert_eq!(
        Model::from_store(&open_on_disk(&crash_image)),
        workload.model
    );
}

#[test]
fn delivering_what_does_not_fit_on_the_disk_ends_the_failure() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    let key = create_session(&store, "a");
    sync(&store);
    let len = disk.len().unwrap() as usize;
    disk.state().capacity = Some(len + (1 << 20));
    store.submit_change(build_append(key, 1, &build_chunk("t", &[7; 1000], 4000)));
    store.request_commit();
    wait_until(|| store.is_full());
    assert_eq!(read_all(&store, key, 1..4001, 1 << 20).len(), 4000);
    store.submit_change(Change::Trim(key, 4001));
    sync(&store);
    assert!(!store.is_full());
}

#[test]
fn closing_fails_on_a_disk_that_never_syncs() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    disk.state().sync_failures = vec![true; 1000];
    create_session(&store, "a");
    let commit_seq = store.request_commit();
    assert_matches!(store.close(), Err(Error::Io { .. }));
    assert!(!store.poll_committed(commit_seq, Waker::noop()));
}

#[test]
fn a_batch_may_be_committed_again_with_later_changes() {
    let disk = SimulatedDisk::formatted();
    let mut engine = Engine::open(disk.clone()).unwrap();
    let (mut batch, mut model) = (batch::Batch::default(), Model::default());
    let (one, two, shared) = (Key(1), Key(2), build_chunk("t", &[7; 100], 4));
    for change in [
        Change::Session(one, build_session("one")),
        Change::Session(two, build_session("two")),
        build_append(one, 1, &shared),
        build_append(two, 1, &shared),
        Change::Trim(one, 3),
        build_append(one, 5, &shared),
        Change::End(two),
    ] {
        model.apply(&change);
        batch.add(change);
        engine.commit(&batch).unwrap();
    }
    drop(engine);
    assert_eq!(Model::from_store(&open_on_disk(&disk)), model);
}

#[test]
fn a_session_is_ending_until_its_end_is_synced() {
    let disk = SimulatedDisk::formatted();
    let (store, client) = (open_on_disk(&disk), "a".into());
    let key = create_session(&store, "a");
    sync(&store);
    disk.state().capacity = Some(0);
    store.submit_change(Change::End(key));
    store.track_session_end("a".into());
    wait_until(|| store.is_full());
    assert!(
        store.has_unsynced_session_end(&client) && !store.has_unsynced_session_end(&"b".into())
    );
    disk.state().capacity = None;
    sync(&store);
    assert!(!store.has_unsynced_session_end(&client));
}
