//! Stored ages across steps of the wall clock, restarts and reboots, on simulated clocks.

use tokio::time::advance;

use super::*;
use crate::clock::now;
use crate::storage::format::Millis;
use crate::storage::simulated::system_clock::{self, INITIAL_WALL_TIME, reboot, set_wall_time};
use crate::storage::simulated::{self, Writer};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR_MILLIS: Millis = 3_600_000;
/// What a wall clock that was reset to 1970 reads at boot.
const RESET_WALL_TIME: Millis = 30_000;
/// Wrong wall times, for a test that starts at [`INITIAL_WALL_TIME`].
const WRONG_WALL_TIMES: [Millis; 4] = [
    RESET_WALL_TIME,
    INITIAL_WALL_TIME - 2 * HOUR_MILLIS,
    INITIAL_WALL_TIME + 2 * HOUR_MILLIS,
    INITIAL_WALL_TIME + 100_000 * HOUR_MILLIS,
];

/// A store whose writer runs on the test's thread.
struct TestStore {
    opened: OpenedStore,
    writer: Writer,
    disk: SimulatedDisk,
}

impl TestStore {
    fn open(disk: SimulatedDisk) -> Self {
        let (directory, budget, mut retained) = (
            tempfile::tempdir().unwrap(),
            create_unlimited_budget(),
            Vec::new(),
        );
        let config = build_config(directory.path());
        let (store, recovered, writer) =
            simulated::open(&disk, &config, &budget, &budget, |chunk| {
                retained.push(chunk)
            })
            .unwrap();
        let opened = OpenedStore {
            store,
            recovered,
            retained,
            _directory: Some(directory),
        };
        Self {
            opened,
            writer,
            disk,
        }
    }

    /// Boots at `wall_time`, and commits one of each record that has a time.
    fn create(wall_time: Millis) -> Self {
        reboot(wall_time);
        let mut store = Self::open(SimulatedDisk::formatted());
        let template = build_chunk("t", b"1", 1);
        let message = MessageChunk::new(template.frames().clone(), 1, template.layout(), now());
        let record = SessionRecord {
            disconnected_at: Some(now()),
            suspension: Some(Suspension {
                since: now(),
                password_hash: None,
                has_skipped: false,
            }),
            ..build_session("a")
        };
        let will = WillRecord {
            client: "a".into(),
            identity: Identity::default(),
            message: message.clone(),
            delay: 60,
        };
        let in_flight = InflightMessage {
            serial: 1,
            id: Some(crate::mqtt::codec::PacketId::FIRST),
            message: message.clone(),
            group: None,
        };
        let inflight = InflightState {
            sent: vec![in_flight],
            ..InflightState::default()
        };
        let key = store.opened.allocate_key();
        for change in [
            Change::Session(key, record),
            Change::Will(key, Some(will)),
            Change::Inflight(key, inflight.into()),
            build_append(key, 1, &message),
            Change::Retained(b"t"[..].into(), Some(message)),
        ] {
            store.opened.submit_change(change);
        }
        store.opened.request_commit();
        store.run_iteration();
        store
    }

    fn run_iteration(&mut self) {
        let commit_seq = self.writer.begin_iteration();
        self.writer.end_iteration(commit_seq);
    }

    fn close(mut self) -> SimulatedDisk {
        let commit_seq = self.writer.begin_iteration();
        self.writer.close(commit_seq).unwrap();
        self.disk
    }

    fn kill(self) -> SimulatedDisk {
        self.disk.state().after_kill()
    }

    fn get_paged_message_age(&mut self) -> Duration {
        let (sender, receiver) = mpsc::channel();
        let send_page = Box::new(move |page| sender.send(page).unwrap());
        self.opened.read_page(Key(1), 1..2, 1000, send_page);
        self.writer.reader().serve_queries();
        self.run_iteration();
        now() - receiver.try_recv().unwrap().chunks[0].received()
    }

    /// Checks each time that [`create`](Self::create) stored.
    #[track_caller]
    fn assert_recovered_ages(&mut self, expected_age: Duration) {
        let RecoveredState { sessions, wills } = &self.opened.recovered;
        let instants = [
            sessions[0].record.disconnected_at.unwrap(),
            sessions[0].record.suspension.as_ref().unwrap().since,
            sessions[0].backlog.oldest_received_at.unwrap(),
            sessions[0].inflight.sent[0].message.received(),
            wills[0].1.message.received(),
            self.opened.retained[0].received(),
        ];
        assert_eq!(instants.map(|instant| now() - instant), [expected_age; _]);
        assert_eq!(self.get_paged_message_age(), expected_age);
    }
}

/// The correct wall time, `minutes` after the start of a test.
fn get_wall_time_after(minutes: u64) -> Millis {
    INITIAL_WALL_TIME + minutes * 60_000
}

fn export_disk(disk: &SimulatedDisk) -> String {
    let (mut engine, mut output) = (Engine::open(disk.clone()).unwrap(), Vec::new());
    offline::export_snapshot(
        &engine.open_snapshot().unwrap(),
        "store.redb".as_ref(),
        &mut output,
    )
    .unwrap();
    String::from_utf8(output).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_step_changes_no_age_while_running_or_after_a_power_loss() {
    for wall_time in WRONG_WALL_TIMES {
        let mut store = TestStore::create(wall_time);
        advance(MINUTE).await;
        set_wall_time(get_wall_time_after(1));
        store.run_iteration();
        assert_eq!(store.get_paged_message_age(), MINUTE);

        let disk = store.disk.state().after_power_loss(0);
        reboot(get_wall_time_after(10));
        TestStore::open(disk).assert_recovered_ages(10 * MINUTE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_the_store_has_not_seen_changes_no_age_within_one_boot() {
    for wall_time in WRONG_WALL_TIMES {
        for stop in [TestStore::close, TestStore::kill] {
            let disk = stop(TestStore::create(wall_time));
            advance(MINUTE).await;
            set_wall_time(get_wall_time_after(1));
            let mut store = TestStore::open(disk);
            store.assert_recovered_ages(MINUTE);

            let disk = store.kill();
            reboot(get_wall_time_after(10));
            TestStore::open(disk).assert_recovered_ages(10 * MINUTE);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_and_a_kill_directly_after_a_reboot_change_no_age() {
    let disk = TestStore::create(INITIAL_WALL_TIME).close();
    reboot(get_wall_time_after(1));
    let disk = TestStore::open(disk).kill();
    set_wall_time(get_wall_time_after(600));
    TestStore::open(disk).assert_recovered_ages(MINUTE);
}

#[tokio::test(start_paused = true)]
async fn running_time_counts_on_a_device_that_boots_with_a_slow_clock_every_time() {
    for boot_wall_time in [RESET_WALL_TIME, INITIAL_WALL_TIME] {
        let mut disk = TestStore::create(INITIAL_WALL_TIME).close();
        for boot_index in 0..4 {
            reboot(boot_wall_time);
            let mut store = TestStore::open(disk);
            store.assert_recovered_ages(2 * boot_index * MINUTE);
            advance(MINUTE).await;
            set_wall_time(get_wall_time_after(600 * u64::from(boot_index + 1)));
            store.run_iteration();
            advance(MINUTE).await;
            disk = store.close();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_correct_clock_after_a_boot_with_a_slow_one_gives_the_true_age() {
    for boot_wall_time in [RESET_WALL_TIME, INITIAL_WALL_TIME - 30_000] {
        let disk = TestStore::create(INITIAL_WALL_TIME).close();
        reboot(boot_wall_time);
        let store = TestStore::open(disk);
        advance(MINUTE).await;
        let disk = store.close();
        reboot(get_wall_time_after(10));
        TestStore::open(disk).assert_recovered_ages(10 * MINUTE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_first_set_during_a_reboot_adds_no_age() {
    let store = TestStore::create(RESET_WALL_TIME);
    advance(MINUTE).await;
    let disk = store.close();
    reboot(RESET_WALL_TIME);
    let disk = TestStore::open(disk).close();
    reboot(INITIAL_WALL_TIME);
    TestStore::open(disk).assert_recovered_ages(MINUTE);
}

#[tokio::test(start_paused = true)]
async fn downtime_counts_again_after_a_fast_clock_is_corrected_during_a_reboot() {
    let disk = TestStore::create(INITIAL_WALL_TIME + 100_000 * HOUR_MILLIS).close();
    reboot(INITIAL_WALL_TIME);
    let disk = TestStore::open(disk).close();
    reboot(get_wall_time_after(10));
    TestStore::open(disk).assert_recovered_ages(10 * MINUTE);
}

#[tokio::test(start_paused = true)]
async fn an_idle_store_writes_only_once_for_a_step() {
    let mut store = TestStore::create(RESET_WALL_TIME);
    for step_count in 1..3 {
        let bytes_written = store.disk.state().bytes_written;
        for _ in 0..3 {
            advance(Duration::from_hours(2)).await;
            store.run_iteration();
        }
        assert_eq!(store.disk.state().bytes_written, bytes_written);
        set_wall_time(get_wall_time_after(step_count));
        store.run_iteration();
        assert!(store.disk.state().bytes_written > bytes_written);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_is_saved_once_writes_work_again() {
    let mut store = TestStore::create(INITIAL_WALL_TIME - 2 * HOUR_MILLIS);
    store.disk.state().capacity = Some(0);
    set_wall_time(INITIAL_WALL_TIME);
    store.run_iteration();
    store.disk.state().capacity = None;
    advance(MINUTE).await;
    store.run_iteration();
    let disk = store.kill();
    reboot(get_wall_time_after(10));
    TestStore::open(disk).assert_recovered_ages(10 * MINUTE);
}

#[tokio::test(start_paused = true)]
async fn closing_succeeds_if_only_the_clocks_cannot_be_saved() {
    let store = TestStore::create(INITIAL_WALL_TIME);
    store.disk.state().capacity = Some(0);
    let disk = store.close().state().after_kill();
    disk.state().capacity = None;
    TestStore::open(disk).assert_recovered_ages(Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn an_export_has_corrected_wall_times_and_imports_with_the_same_ages() {
    let store = TestStore::create(RESET_WALL_TIME);
    set_wall_time(INITIAL_WALL_TIME);
    let disk = store.close();
    let export = export_disk(&disk);
    assert_eq!(export.matches(&INITIAL_WALL_TIME.to_string()).count(), 6);
    reboot(RESET_WALL_TIME);
    assert_eq!(export_disk(&disk), export);

    let directory = tempfile::tempdir().unwrap();
    offline::import(directory.path(), export.as_bytes()).unwrap();
    reboot(get_wall_time_after(10));
    let disk = fixture::create_disk(&std::fs::read(get_store_path(&directory)).unwrap());
    TestStore::open(disk).assert_recovered_ages(10 * MINUTE);
}

#[tokio::test(start_paused = true)]
async fn an_older_format_that_is_upgraded_under_a_slow_clock_keeps_ageing() {
    const FIXTURE_TIME: Millis = 1_600_000_000_001;
    for file in [fixture::FILE, fixture::FILE_2] {
        for wall_time in [RESET_WALL_TIME, FIXTURE_TIME - 2 * HOUR_MILLIS] {
            reboot(wall_time);
            let mut store = TestStore::open(fixture::create_disk(file));
            advance(MINUTE).await;
            set_wall_time(FIXTURE_TIME + 2 * HOUR_MILLIS);
            store.run_iteration();
            let store = TestStore::open(store.kill());
            let oldest = store.opened.recovered.sessions[0]
                .backlog
                .oldest_received_at;
            assert_eq!(now() - oldest.unwrap(), MINUTE);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_imported_time_far_in_the_future_does_not_age_the_other_records() {
    system_clock::install();
    let export = fixture::EXPORT_2
        .replace("1600000000001", &INITIAL_WALL_TIME.to_string())
        .replace(r#""left_at":null"#, r#""left_at":4000000000000"#);
    let directory = tempfile::tempdir().unwrap();
    offline::import(directory.path(), export.as_bytes()).unwrap();
    advance(MINUTE).await;
    let store = TestStore::open(fixture::create_disk(
        &std::fs::read(get_store_path(&directory)).unwrap(),
    ));
    assert_eq!(now() - store.opened.retained[0].received(), MINUTE);
}
