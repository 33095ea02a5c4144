//! Exports of a store that is open and being modified.

use std::assert_matches;
use std::io::{self, Write};

use super::model::Model;
use super::workload::Workload;
use super::*;

/// A writer that runs `on_first_write` before it accepts the first byte.
struct StallingWriter<F> {
    on_first_write: Option<F>,
    text: Vec<u8>,
}

impl<F: FnOnce()> Write for StallingWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(on_first_write) = self.on_first_write.take() {
            on_first_write();
        }
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn export_during(
    store: &Store,
    on_first_write: impl FnOnce(),
) -> (Result<(), offline::Error>, Vec<u8>) {
    let mut out = StallingWriter {
        on_first_write: Some(on_first_write),
        text: Vec::new(),
    };
    (store.export(&mut out), out.text)
}

fn import_model(text: &[u8]) -> Result<Model, offline::Error> {
    let directory = tempfile::tempdir().unwrap();
    offline::import(directory.path(), text)?;
    Ok(Model::from_store(&open(&build_config(directory.path()))?))
}

#[test]
fn a_backup_has_all_earlier_changes_and_no_concurrent_commit() {
    for seed in 0..3 {
        let (store, mut workload) = (
            open_on_disk(&SimulatedDisk::formatted()),
            Workload::new(seed),
        );
        (0..40).for_each(|_| workload.record_transaction(&store));
        let before = workload.model.clone();
        let (result, text) = export_during(&store, || {
            for _ in 0..30 {
                workload.record_transaction(&store);
                sync(&store);
            }
        });
        result.unwrap();
        assert_eq!(import_model(&text).unwrap(), before, "seed {seed}");
    }
}

#[test]
fn a_backup_equals_an_offline_export_and_matches_the_size_hint() {
    let directory = fixture::copy_to_directory(fixture::FILE);
    let store = open(&build_config(directory.path())).unwrap();
    let (mut text, hint) = (Vec::new(), store.export_size_hint() as usize);
    store.export(&mut text).unwrap();
    drop(store);
    assert_eq!(text, export_to_string(directory.path()).as_bytes());
    assert!((hint / 2..hint * 2).contains(&text.len()), "{hint}");
}

#[test]
fn closing_does_not_wait_for_a_backup_and_leaves_it_visibly_incomplete() {
    let store = open_on_disk(&SimulatedDisk::formatted());
    create_session(&store, "a");
    let (result, text) = export_during(&store, || store.close().unwrap());
    assert_matches!(result, Err(offline::Error::Interrupted));
    assert_matches!(import_model(&text), Err(offline::Error::Line { .. }));
    let later = store.export(Vec::new());
    assert_matches!(later, Err(offline::Error::Interrupted));
}

#[test]
fn a_failed_commit_interrupts_a_backup_and_the_next_one_is_complete() {
    let (disk, mut workload) = (SimulatedDisk::formatted(), Workload::new(1));
    let store = open_on_disk(&disk);
    (0..20).for_each(|_| workload.record_transaction(&store));
    let (result, _) = export_during(&store, || {
        disk.state().sync_failures = vec![true];
        (0..20).for_each(|_| workload.record_transaction(&store));
        sync(&store);
    });
    assert_matches!(result, Err(offline::Error::Interrupted));
    let (result, text) = export_during(&store, || ());
    result.unwrap();
    assert_eq!(import_model(&text).unwrap(), workload.model);
}

#[test]
fn a_stalled_backup_is_ended_before_it_fills_the_disk() {
    let directory = tempfile::tempdir().unwrap();
    let config = config::Storage {
        min_free_disk: usize::MAX,
        ..build_config(directory.path())
    };
    let store = open(&config).unwrap();
    let (result, _) = export_during(&store, || {
        for round in 0..60 {
            store.submit_change(build_retained("t", &vec![round; 500_000]));
            sync(&store);
        }
    });
    assert_matches!(result, Err(offline::Error::Interrupted));
    let status = store.status();
    assert!(
        status.file_bytes < 15 << 20 && !status.is_failing,
        "{status:?}"
    );
    drop(store);
    assert_eq!(open(&config).unwrap().retained[0].first().payload[0], 59);
}
