//! Backups of a running broker.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use super::{build_retained, start_broker, wait_until};
use crate::support::{Broker, BrokerDirectory, Stream, build_command};

pub fn restore_backup(backup: &str) -> Broker {
    let home = BrokerDirectory::new("").with_file("backup", backup);
    let import = home
        .configure_command(build_command(&["store", "import", "backup"]))
        .output();
    assert!(import.as_ref().unwrap().status.success(), "{import:?}");
    home.start()
}

#[test]
fn a_backup_under_load_restores_all_that_was_acknowledged_with_no_gap() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "a", 1);
    broker
        .connect_client("")
        .publish(&build_retained("b", "value"));
    let stream = Stream::new("a", 1, usize::MAX).size(1000);
    let (acknowledged, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (before, backup) = thread::scope(|scope| {
        scope.spawn(|| {
            let (mut publisher, mut messages) = (broker.connect_client("load"), stream.messages());
            while !is_done.load(SeqCst) && acknowledged.load(SeqCst) < 100_000 {
                publisher.publish_all(messages.by_ref().take(50));
                acknowledged.fetch_add(50, SeqCst);
            }
        });
        wait_until(true, || acknowledged.load(SeqCst) >= 1000);
        let result = (
            acknowledged.load(SeqCst),
            api.send("GET backup", "").expect(200),
        );
        is_done.store(true, SeqCst);
        result
    });
    let copy = restore_backup(&backup);
    let queued = copy.resume("away").drain();
    assert!(queued.len() >= before, "{} of {before}", queued.len());
    stream.expect_strict_prefix(&queued);
    assert_eq!(
        copy.connect_subscriber("", "b", 1).drain(),
        [build_retained("b", "value")]
    );
}

#[test]
fn a_stalled_backup_blocks_only_the_next_one() {
    let (broker, api) = start_broker("");
    broker.create_offline_session("away", "a", 1);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(Stream::flood("a", 1).messages());
    let stalled = api.send("GET backup", "");
    assert!(stalled.headers["weirmq-size-hint"].parse::<u64>().unwrap() > 0);
    publisher.publish(&build_retained("b", "value"));
    api.send("GET backup", "").expect_error(429, "another");

    drop(stalled);
    broker.wait_for_event("admin backup failed");
    assert_eq!(api.send("GET backup", "").status, 200);
}

#[test]
fn with_storage_off_there_is_nothing_to_back_up() {
    let (_broker, api) = start_broker("storage.enabled = false");
    (api.send("GET backup", "")).expect_error(409, "storage is off");
}
