//! An unusable file or directory gives a clear error and is not modified.

use std::assert_matches;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use redb::ReadableTable;

use super::*;
use crate::storage::format::{RowKind, TABLE, VERSION};
use crate::storage::rows::RowsMut;

/// A closed store with a retained message, and a queue of three segments.
fn create_filled_store() -> (TempDir, Key) {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&build_config(directory.path())).unwrap();
    let key = create_session(&store, "a");
    store.submit_change(build_retained("t", b"a retained value"));
    for seq in 1..4 {
        store.submit_change(build_append(
            key,
            seq,
            &build_chunk("t", format!("queued {seq}").as_bytes(), 1),
        ));
        sync(&store);
    }
    (directory, key)
}

/// Returns the error of opening the store, and checks that it names the file and that the file is
/// unchanged.
fn get_open_error(directory: &TempDir) -> Error {
    let file = get_store_path(directory);
    let before = fs::read(&file).unwrap();
    let error = open(&build_config(directory.path()))
        .err()
        .expect("opening must fail");
    assert!(
        error.to_string().contains(file.to_str().unwrap()),
        "{error}"
    );
    assert!(fs::read(&file).unwrap() == before, "{error}");
    error
}

fn edit_database(directory: &TempDir, change: impl FnOnce(&redb::WriteTransaction)) {
    let database = redb::Database::open(get_store_path(directory)).unwrap();
    let transaction = database.begin_write().unwrap();
    change(&transaction);
    transaction.commit().unwrap();
}

/// Corrupts the row that contains `text`, so that only the row's own checksum detects it.
fn corrupt_row(directory: &TempDir, text: &[u8]) {
    edit_database(directory, |transaction| {
        let mut table = transaction.open_table(TABLE).unwrap();
        let corrupted = table
            .iter()
            .unwrap()
            .flatten()
            .find_map(|(row_key, value)| {
                let mut value = value.value().to_vec();
                let index = find_subslice(&value, text)?;
                value[index] ^= 1;
                Some((row_key.value().to_vec(), value))
            });
        let (row_key, value) = corrupted.unwrap();
        table.insert(&*row_key, &*value).unwrap();
    });
}

#[test]
fn a_truncated_zeroed_or_overwritten_file_is_refused() {
    let corruptions: [fn(&mut Vec<u8>); 8] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(100),
        |bytes| bytes.truncate(4096),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0),
        |bytes| bytes[..4096].fill(0),
        |bytes| bytes[4096..].fill(0),
        |bytes| {
            bytes[4096..]
                .iter_mut()
                .step_by(7)
                .for_each(|byte| *byte ^= 0x55)
        },
    ];
    for (index, corrupt) in corruptions.iter().enumerate() {
        let (directory, _) = create_filled_store();
        let mut bytes = fs::read(get_store_path(&directory)).unwrap();
        corrupt(&mut bytes);
        fs::write(get_store_path(&directory), bytes).unwrap();
        let error = get_open_error(&directory);
        assert_matches!(error, Error::Corrupt { .. }, "{index}");
    }
}

#[test]
fn a_corrupt_row_of_state_is_refused() {
    let (directory, _) = create_filled_store();
    corrupt_row(&directory, b"a retained value");
    assert_matches!(get_open_error(&directory), Error::Corrupt { .. });
}

#[test]
fn a_corrupt_segment_is_skipped_and_its_neighbours_are_delivered() {
    let (directory, key) = create_filled_store();
    corrupt_row(&directory, b"queued 2");
    let store = open(&build_config(directory.path())).unwrap();
    assert!(
        read_all(&store, key, 1..4, 1)
            .iter()
            .filter_map(MessageChunk::seq)
            .eq([1, 3])
    );
    for seq in [2, 4] {
        store.submit_change(Change::Trim(key, seq));
        sync(&store);
    }
}

#[test]
fn a_corrupt_first_segment_costs_only_the_age_of_its_backlog() {
    let (directory, _) = create_filled_store();
    corrupt_row(&directory, b"queued 1");
    let store = open(&build_config(directory.path())).unwrap();
    let backlog = &store.recovered.sessions[0].backlog;
    assert_eq!((&backlog.seqs, backlog.oldest_received_at), (&(1..4), None));
}

#[test]
fn a_corrupt_store_of_format_1_is_not_upgraded() {
    let directory = fixture::copy_to_directory(fixture::FILE);
    corrupt_row(&directory, b"21.5");
    assert_matches!(get_open_error(&directory), Error::Corrupt { .. });
}

#[test]
fn a_newer_format_is_refused() {
    let (directory, _) = create_filled_store();
    edit_database(&directory, |transaction| {
        let mut rows = RowsMut::open(transaction).unwrap();
        rows.put(&RowKind::Version.key(), &(VERSION + 1)).unwrap();
    });
    assert_matches!(
        get_open_error(&directory),
        Error::UnsupportedFormat { found: 4, .. }
    );
}

#[test]
fn a_second_process_is_refused_until_the_first_has_closed() {
    let (directory, _) = create_filled_store();
    let first = open(&build_config(directory.path())).unwrap();
    assert_matches!(
        open(&build_config(directory.path())).err(),
        Some(Error::InUse { .. })
    );
    assert!(
        offline::read_info(directory.path())
            .unwrap_err()
            .to_string()
            .contains("in use")
    );
    first.close().unwrap();
    assert!(open(&build_config(directory.path())).is_ok());
}

#[test]
fn the_error_names_a_directory_that_cannot_be_created() {
    let (directory, _) = create_filled_store();
    let under_a_file = get_store_path(&directory).join("data");
    let error = open(&build_config(&under_a_file))
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains(under_a_file.to_str().unwrap()) && error.contains("storage.path"));
}

#[test]
fn a_crash_during_creation_is_not_corruption() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("store.redb.new"), [7; 5000]).unwrap();
    assert!(open(&build_config(directory.path())).is_ok());
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_new_store_is_private() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a/b");
    open(&build_config(&path)).unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&path), mode(&path.join("store.redb"))),
        (0o700, 0o600)
    );
}

#[test]
fn a_file_left_by_a_crash_is_exported_without_a_change() {
    let (directory, _) = create_filled_store();
    let store = open(&build_config(directory.path())).unwrap();
    store.submit_change(build_retained("last", b"1"));
    sync(&store);
    let (copy, bytes) = (
        tempfile::tempdir().unwrap(),
        fs::read(get_store_path(&directory)).unwrap(),
    );
    fs::write(get_store_path(&copy), &bytes).unwrap();
    assert!(export_to_string(copy.path()).contains(r#""topic":"last""#));
    assert!(fs::read(get_store_path(&copy)).unwrap() == bytes);
}
