//! A store file and its export in each format, with every kind of row. Every release must read
//! these exact files, so they must never be regenerated.

use std::fs;
use std::time::UNIX_EPOCH;

use redb::StorageBackend;

use super::model::Model;
use super::*;
use crate::config::Strategy;
use crate::mqtt::codec::{PacketFormat, PacketId, RetainHandling};
use crate::storage::rows::Rows;

pub const FILE: &[u8] = include_bytes!("../../../tests/fixtures/store-format-1.redb");
pub const EXPORT: &str = include_str!("../../../tests/fixtures/store-format-1.jsonl");
pub const FILE_2: &[u8] = include_bytes!("../../../tests/fixtures/store-format-2.redb");
pub const EXPORT_2: &str = include_str!("../../../tests/fixtures/store-format-2.jsonl");
const FILE_3: &[u8] = include_bytes!("../../../tests/fixtures/store-format-3.redb");
const EXPORT_3: &str = include_str!("../../../tests/fixtures/store-format-3.jsonl");

/// What the store of format 1 exports once it is upgraded.
pub fn get_upgraded_export() -> String {
    EXPORT.replacen(r#""format":1"#, r#""format":3"#, 1)
}

/// What the store of format 2 exports once it is upgraded.
pub fn get_upgraded_export_2() -> String {
    EXPORT_2.replacen(r#""format":2"#, r#""format":3"#, 1)
}

pub fn copy_to_directory(file: &[u8]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(get_store_path(&directory), file).unwrap();
    directory
}

fn get_payloads(messages: &[MessageChunk]) -> Vec<&[u8]> {
    messages.iter().map(|chunk| chunk.first().payload).collect()
}

#[test]
fn format_1_opens_with_all_its_data() {
    let directory = copy_to_directory(FILE);
    let store = open(&build_config(directory.path())).unwrap();
    let [logger, group] = &store.recovered.sessions[..] else {
        panic!("{:?}", store.recovered);
    };

    let record = SessionRecord {
        identity: Identity {
            username: Some("ops".into()),
            auth_method: AuthMethod::None,
        },
        strategy: Some(Strategy::Error),
        expiry: SessionExpiry(3600),
        disconnected_at: logger.record.disconnected_at,
        ..build_session("logger")
    };
    assert!(logger.record == record && record.disconnected_at.is_some());
    let (filter, options) = &logger.subscriptions[0];
    assert_eq!(
        (filter.as_bytes(), options.qos),
        (&b"plant/+/#"[..], QoS::AtLeastOnce)
    );
    assert!(options.no_local && !options.retain_as_published);
    assert_eq!(options.retain_handling, RetainHandling::Never);
    assert_eq!(options.id, 300.try_into().ok());

    let shared = &b"one payload for the logger and the group"[..];
    assert_eq!(
        (&logger.backlog.seqs, logger.backlog.expires_at),
        (&(2..4), None)
    );
    let queued = read_all(&store, logger.key, 2..4, 1000);
    assert_eq!(get_payloads(&queued), [b"second", shared]);
    assert_eq!(queued[1].layout().format, PacketFormat::V5);
    assert_eq!(
        (queued[1].layout().qos, queued[1].qos()),
        (QoS::ExactlyOnce, QoS::AtLeastOnce)
    );
    assert_eq!(queued[1].options().ids.as_slice().len(), 2);

    let InflightState {
        sent,
        released,
        received,
    } = &logger.inflight;
    let id = |id| PacketId::new(id).unwrap();
    assert_eq!(
        (sent[0].serial, sent[0].id.unwrap(), sent[0].group),
        (9, id(7), Some(group.key))
    );
    assert_eq!(sent[0].message.first().payload, b"in flight");
    assert_eq!(
        (&released[..], &received[..]),
        (&[id(6)][..], &[id(500)][..])
    );

    assert!(
        group.record.kind == SessionKind::SharedGroup
            && group.record.client.as_str() == "$share/g/plant/#"
    );
    assert_eq!(
        get_payloads(&read_all(&store, group.key, 1..2, 1000)),
        [shared]
    );
    assert!(group.backlog.expires_at.is_some());

    let (key, will) = &store.recovered.wills[0];
    assert_eq!(
        (*key, will.client.as_str(), will.delay),
        (Key(3), "sensor", 30)
    );
    assert_eq!(will.identity, Identity::default());
    assert_eq!(will.message.first().payload, b"offline");
    assert_eq!(get_payloads(&store.retained), [b"21.5"]);
    assert_eq!(store.allocate_key(), Key(5));
}

#[test]
fn the_export_of_format_1_is_unchanged() {
    let directory = copy_to_directory(FILE);
    assert_eq!(export_to_string(directory.path()), EXPORT);
    let info = offline::read_info(directory.path()).unwrap().to_string();
    assert!(info.contains("format:             1\n"), "{info}");
    assert!(fs::read(get_store_path(&directory)).unwrap() == FILE);
}

#[test]
fn opening_format_1_changes_its_version_and_nothing_else() {
    let directory = copy_to_directory(FILE);
    open(&build_config(directory.path())).unwrap();
    assert_eq!(export_to_string(directory.path()), get_upgraded_export());
}

#[test]
fn dropping_a_session_upgrades_format_1() {
    let directory = copy_to_directory(FILE);
    offline::drop_session(directory.path(), "logger").unwrap();
    assert!(export_to_string(directory.path()).starts_with(r#"{"store":{"format":3}}"#));
}

pub fn create_disk(file: &[u8]) -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    disk.set_len(file.len() as u64).unwrap();
    disk.write(0, file).unwrap();
    disk.sync_data().unwrap();
    disk
}

fn read_format_version(disk: &SimulatedDisk) -> u32 {
    let engine = Engine::open(disk.state().after_power_loss(0)).unwrap();
    engine.read(|rows, _| rows.read_version()).unwrap()
}

#[test]
fn a_power_loss_at_any_step_of_an_upgrade_loses_nothing() {
    for (format, file) in [(1, FILE), (2, FILE_2)] {
        let expected = Model::from_store(&open_on_disk(&create_disk(file)));
        let mut versions = Vec::new();
        for step in 0.. {
            let disk = create_disk(file);
            disk.state().power_loss_countdown = Some((step, step as u64));
            drop(open_on_disk(&disk));
            let Some(crash_image) = disk.state().crash_image.take() else {
                break;
            };
            versions.push(read_format_version(&crash_image));
            assert_eq!(
                Model::from_store(&open_on_disk(&crash_image)),
                expected,
                "step {step}"
            );
        }
        assert_eq!(
            (versions.first(), versions.last()),
            (Some(&format), Some(&3))
        );
    }
}

#[test]
fn a_full_disk_defers_the_upgrade_to_the_next_commit() {
    let disk = create_disk(FILE);
    // Only the header can be written.
    disk.state().capacity = Some(4096);
    let store = open_on_disk(&disk);
    assert_eq!(read_all(&store, Key(1), 2..4, 1000).len(), 2);
    assert_eq!(read_format_version(&disk), 1);
    disk.state().capacity = None;
    create_session(&store, "a");
    sync(&store);
    assert_eq!(read_format_version(&disk), 3);
}

#[test]
fn format_2_opens_with_the_identities_of_its_sessions_and_wills() {
    let imported = tempfile::tempdir().unwrap();
    offline::import(imported.path(), EXPORT_2.as_bytes()).unwrap();
    for (directory, export) in [
        (copy_to_directory(FILE_2), EXPORT_2.into()),
        (imported, get_upgraded_export_2()),
    ] {
        assert_eq!(export_to_string(directory.path()), export);
        let store = open(&build_config(directory.path())).unwrap();
        let RecoveredState { sessions, wills } = &store.recovered;
        let kinds = sessions.iter().map(|session| session.record.kind);
        use SessionKind::{Bridge, Client, SharedGroup};
        assert!(kinds.eq([Client, SharedGroup, Client, Bridge, Client]));
        let sessions = sessions.iter().map(|session| &session.record.identity);
        let identities = sessions.chain(wills.iter().map(|(_, will)| &will.identity));
        let actual =
            identities.map(|identity| (identity.username.as_deref(), identity.auth_method));
        let expected = [
            (Some("ops"), AuthMethod::Password),
            (None, AuthMethod::None),
            (Some("gate-7"), AuthMethod::Certificate),
            (None, AuthMethod::None),
            (Some("guest"), AuthMethod::None),
            (Some("plant"), AuthMethod::Password),
        ];
        assert_eq!(actual.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn opening_format_2_changes_its_version_and_nothing_else() {
    let directory = copy_to_directory(FILE_2);
    open(&build_config(directory.path())).unwrap();
    assert_eq!(export_to_string(directory.path()), get_upgraded_export_2());
}

/// The timeline of the file is two hours behind the wall clock of its export.
#[test]
fn format_3_opens_with_its_suspensions_and_wall_clock_times() {
    let imported = tempfile::tempdir().unwrap();
    offline::import(imported.path(), EXPORT_3.as_bytes()).unwrap();
    for directory in [copy_to_directory(FILE_3), imported] {
        assert_eq!(export_to_string(directory.path()), EXPORT_3);
        let store = open(&build_config(directory.path())).unwrap();
        let sessions = &store.recovered.sessions;
        let suspensions = sessions.iter().filter_map(|StoredSession { record, .. }| {
            let suspension = record.suspension.as_ref()?;
            let password_hash = suspension.password_hash.as_deref();
            Some((
                record.client.as_str(),
                password_hash,
                suspension.has_skipped,
            ))
        });
        let expected = [
            ("logger", Some("$7$101$c2FsdA==$aGFzaA=="), true),
            ("visitor", None, false),
        ];
        assert_eq!(suspensions.collect::<Vec<_>>(), expected);

        let record = &sessions[0].record;
        let disconnected_at = record.disconnected_at.unwrap();
        assert_eq!(
            record.suspension.as_ref().unwrap().since - disconnected_at,
            Duration::from_mins(1)
        );
        let expected_age = UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(1_600_000_000);
        assert!(disconnected_at.elapsed().abs_diff(expected_age) < Duration::from_mins(1));
    }
}
