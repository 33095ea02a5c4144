//! In-flight deltas, through failed commits and commits whose result is unknown.

use rand::RngExt;

use super::model::{Inflight, Model};
use super::workload::Workload;
use super::*;
use crate::storage::batch::Batch;

const KEY: Key = Key(1);

#[test]
fn deltas_give_the_same_state_whichever_earlier_commits_were_stored() {
    for seed in 0..10 {
        let (disk, mut workload) = (SimulatedDisk::formatted(), Workload::new(seed));
        let (mut engine, mut batch) = (Engine::open(disk.clone()).unwrap(), Batch::default());
        for step in 0..60 {
            let changes = match step % 25 {
                0 => vec![Change::End(KEY), Change::Session(KEY, build_session("a"))],
                _ => vec![Change::Inflight(KEY, workload.generate_delta(KEY))],
            };
            for change in changes {
                workload.model.apply(&change);
                batch.add(change);
            }
            // 0: a success. 1: a failure that stored the batch. 2: a failure that did not.
            let outcome = workload.rng.random_range(0..5);
            if outcome < 2 {
                engine.commit(&batch).unwrap();
            }
            match outcome {
                0 => batch = Batch::default(),
                1 | 2 if workload.rng.random() => {
                    engine.read(|rows, _| batch.prune_removals(rows)).unwrap();
                }
                _ => {}
            }
            let (pending, budget) = (batch.keys.get(&KEY), create_unlimited_budget());
            let state = engine.read(|rows, clock| {
                crate::storage::inflight::read(rows, pending, KEY, &budget, clock)
            });
            let expected = &workload.model.sessions[&KEY].inflight;
            assert_eq!(
                &Inflight::new(&state.unwrap()),
                expected,
                "seed {seed}, step {step}"
            );
        }
        engine.commit(&batch).unwrap();
        drop(engine);
        assert_eq!(
            Model::from_store(&open_on_disk(&disk)),
            workload.model,
            "seed {seed}"
        );
    }
}

#[test]
fn merging_batches_equals_adding_their_deltas() {
    for seed in 0..10 {
        let mut workload = Workload::new(seed);
        let [mut added, mut merged, mut later] = [(); 3].map(|()| Batch::default());
        let session = Change::Session(KEY, build_session("a"));
        workload.model.apply(&session);
        let mut stored = format::Inflight::default();
        for step in 0..100 {
            let change = Change::Inflight(KEY, workload.generate_delta(KEY));
            workload.model.apply(&change);
            added.add(change.clone());
            later.add(change);
            if workload.rng.random() {
                merged.merge(std::mem::take(&mut later));
                let [actual, expected] = [&merged, &added].map(|batch| {
                    batch.keys[&KEY]
                        .inflight
                        .as_ref()
                        .unwrap()
                        .apply_to(&stored)
                });
                assert_eq!(actual, expected, "seed {seed}, step {step}");
                if workload.rng.random_bool(0.2) {
                    (stored, added, merged) = (expected, Batch::default(), Batch::default());
                }
            }
        }
    }
}

#[test]
fn pruning_keeps_only_the_removals_of_stored_entries() {
    let (mut engine, mut batch) = (
        Engine::open(SimulatedDisk::formatted()).unwrap(),
        Batch::default(),
    );
    batch.add(build_delta(KEY, [build_sent(0)]));
    engine.commit(&batch).unwrap();
    for serial in 0..1000 {
        let id = PacketId::FIRST.advance_by(serial as usize);
        batch.add(build_delta(
            KEY,
            [
                build_sent(serial),
                InflightChange::Removed(serial),
                InflightChange::Released(id),
                InflightChange::Completed(id),
                InflightChange::ReceivedReleased(id),
            ],
        ));
    }
    engine.read(|rows, _| batch.prune_removals(rows)).unwrap();
    let pending = batch.keys[&KEY].inflight.as_ref().unwrap();
    assert_eq!((pending.messages().len(), pending.count_removals()), (0, 1));
    engine.commit(&batch).unwrap();
    assert_eq!(engine.totals().used, 0);
}

#[test]
fn a_removal_survives_failed_commits() {
    let disk = SimulatedDisk::formatted();
    let store = open_on_disk(&disk);
    let key = create_session(&store, "a");
    store.submit_change(build_delta(key, [build_sent(1), build_sent(2)]));
    sync(&store);
    disk.state().sync_failures = vec![true; 3];
    store.submit_change(build_delta(
        key,
        [InflightChange::Removed(1), build_sent(3)],
    ));
    sync(&store);
    let recovered = open_on_disk(&disk.state().after_power_loss(0));
    let sent = &recovered.recovered.sessions[0].inflight.sent;
    assert!(sent.iter().map(|sent| sent.serial).eq([2, 3]));
}
