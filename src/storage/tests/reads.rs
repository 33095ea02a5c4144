//! Reads that are concurrent with commits, and reads that fail.

use std::sync::mpsc::RecvTimeoutError;

use parking_lot::Mutex;
use rand::RngExt;

use super::model::Model;
use super::workload::Workload;
use super::*;

#[test]
fn reads_are_served_while_a_commit_is_blocked_in_the_disk() {
    // After a failed sync, the blocked commit is the first on a reopened database.
    for is_reopened in [false, true] {
        let (disk, chunk) = (SimulatedDisk::formatted(), build_chunk("t", b"1", 2));
        let store = open_on_disk(&disk);
        let key = create_session(&store, "a");
        let submit_messages = |seq| {
            store.submit_change(build_append(key, seq, &chunk));
            store.submit_change(build_delta(key, [build_sent(seq)]));
        };
        submit_messages(1);
        sync(&store);
        let gate = Arc::new(Mutex::new(()));
        let gate_guard = gate.lock();
        let mut state = disk.state();
        state.sync_failures = vec![is_reopened];
        state.sync_gate = Some(gate.clone());
        drop(state);
        submit_messages(3);
        let commit_seq = store.request_commit();
        wait_until(|| disk.state().sync_gate.is_none());
        submit_messages(5);
        store.submit_change(build_delta(key, [InflightChange::Removed(1)]));

        let check_reads = || {
            let messages = read_all(&store, key, 1..7, 1000);
            assert!(messages.iter().filter_map(MessageChunk::seq).eq(1..7));
            let sent = load_inflight(&store, key).sent;
            assert!(sent.iter().map(|sent| sent.serial).eq([3, 5]));
        };
        check_reads();
        assert!(!store.is_committed(commit_seq));
        drop(gate_guard);
        sync(&store);
        check_reads();
    }
}

#[test]
fn a_commit_completes_while_a_read_callback_is_blocked() {
    let store = open_on_disk(&SimulatedDisk::formatted());
    let (sender, receiver) = mpsc::sync_channel(0);
    store.load_inflight(
        Key(1),
        Box::new(move |_| [(); 2].into_iter().for_each(|()| sender.send(()).unwrap())),
    );
    receiver.recv_timeout(TIMEOUT).unwrap();
    create_session(&store, "a");
    sync(&store);
    receiver.recv_timeout(TIMEOUT).unwrap();
}

#[test]
fn reads_agree_with_the_model_while_commits_succeed_and_fail() {
    for seed in 0..4 {
        let (disk, mut workload) = (SimulatedDisk::formatted(), Workload::new(seed));
        let store = open_on_disk(&disk);
        let failures = (0..60).map(|_| workload.rng.random_bool(0.15));
        disk.state().sync_failures = failures.collect();
        for _ in 0..60 {
            workload.record_transaction(&store);
            store.request_commit();
            workload.check_reads(&store);
        }
        sync(&store);
        let crash_image = disk.state().after_power_loss(seed);
        assert_eq!(
            Model::from_store(&open_on_disk(&crash_image)),
            workload.model,
            "seed {seed}"
        );
    }
}

#[test]
fn a_failed_read_is_retried_and_triggers_no_commit() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    // The message exceeds the database's cache, so a read must reach the disk.
    let (key, chunk) = (
        create_session(&store, "a"),
        build_chunk("t", &vec![7; 17 << 20], 1),
    );
    store.submit_change(build_append(key, 1, &chunk));
    // The congestion starts a commit. A request during it would start a second one.
    wait_until(|| !store.is_congested());
    create_session(&store, "uncommitted");
    let sync_count = disk.state().sync_count;
    disk.state().is_unreadable = true;
    let (sender, receiver) = mpsc::channel();
    store.read_page(
        key,
        1..2,
        1,
        Box::new(move |page| sender.send(page).unwrap()),
    );
    wait_until(|| store.status().is_failing);
    disk.state().is_unreadable = false;
    let page = receiver.recv_timeout(TIMEOUT).unwrap();
    assert!(**page.chunks[0].frames() == **chunk.frames());
    wait_until(|| !store.status().is_failing);
    assert_eq!(disk.state().sync_count, sync_count);
}

#[test]
fn a_failed_read_does_not_fail_a_concurrent_commit() {
    let disk = SimulatedDisk::formatted();
    // Each commit of a large store syncs twice, so it has I/O left after the first gate.
    let store = start_store(Engine::open_with(disk.clone(), 0).unwrap());
    let key = create_session(&store, "a");
    // The message exceeds the database's cache, so a read must reach the disk.
    let chunk = build_chunk("t", &vec![7; 17 << 20], 1);
    store.submit_change(build_append(key, 1, &chunk));
    wait_until(|| !store.is_congested());
    let gates = [(); 2].map(|()| Arc::new(Mutex::new(())));
    let [first_guard, second_guard] = gates.each_ref().map(|gate| gate.lock());
    disk.state().sync_gate = Some(gates[0].clone());
    create_session(&store, "b");
    store.request_commit();
    wait_until(|| disk.state().sync_gate.is_none());

    disk.state().is_unreadable = true;
    let (sender, receiver) = mpsc::channel();
    let callback = Box::new(move |page| sender.send(page).unwrap());
    store.read_page(key, 1..2, 1, callback);
    wait_until(|| disk.state().failure_count > 0);
    disk.state().is_unreadable = false;

    // The second gate blocks the commit's retry, which would reset the status.
    disk.state().sync_gate = Some(gates[1].clone());
    drop(first_guard);
    wait_until(|| disk.state().sync_gate.is_none());
    let status = store.status();
    assert!(!status.is_full && !status.is_failing, "{status:?}");
    drop(second_guard);
    sync(&store);
    assert_eq!(receiver.recv_timeout(TIMEOUT).unwrap().chunks.len(), 1);
    let recovered = open_on_disk(&disk.state().after_power_loss(0));
    assert_eq!(recovered.recovered.sessions.len(), 2);
}

#[test]
fn many_uncommitted_chunks_drain_in_linear_time() {
    const CHUNK_COUNT: u64 = 30_000;
    let store = open_on_disk(&SimulatedDisk::formatted());
    let (key, chunk) = (create_session(&store, "a"), build_chunk("t", b"1", 1));
    (1..=CHUNK_COUNT).for_each(|seq| store.submit_change(build_append(key, seq, &chunk)));
    let start = Instant::now();
    for seq in 1..=CHUNK_COUNT {
        let page = read_page(&store, key, seq..CHUNK_COUNT + 1, 1);
        assert!(page.chunks.iter().map(MessageChunk::seq).eq([Some(seq)]));
        assert_eq!(page.end, seq + 1);
        assert!(
            start.elapsed() < TIMEOUT,
            "only {seq} of {CHUNK_COUNT} pages were read within {TIMEOUT:?}"
        );
    }
    assert_eq!(store.status().sync_time.count, 0);
}

#[test]
fn a_read_callback_may_drop_the_last_handle() {
    let directory = tempfile::tempdir().unwrap();
    let config = build_config(directory.path());
    let (store, (sender, receiver)) = (open(&config).unwrap(), mpsc::sync_channel(0));
    create_session(&store, "a");
    let storage = store.to_storage();
    let callback = move |_| {
        sender.send(()).unwrap();
        drop(storage);
    };
    store.load_inflight(Key(1), Box::new(callback));
    drop(store);
    receiver.recv_timeout(TIMEOUT).unwrap();
    assert_eq!(
        receiver.recv_timeout(TIMEOUT),
        Err(RecvTimeoutError::Disconnected)
    );
    assert_eq!(open(&config).unwrap().recovered.sessions.len(), 1);
}
