//! The store's file: when it is written, how it grows, and when it is refused.

use std::time::SystemTime;
use std::{fs, thread};

use super::{receive_retained, wait_idle};
use crate::support::{
    Broker, BrokerDirectory, Connect, KIB, MIB, Message, Stop, Stream, build_command,
};

/// A broker with a session, a backlog and a retained message in its store.
fn start_with_stored_state(config: &str) -> Broker {
    let broker = Broker::with_config(config);
    broker.create_offline_session("offline", "a", 1);
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(build_backlog().messages());
    publisher.publish(&Message::new("b", "value").qos(1).retained());
    broker
}

fn build_backlog() -> Stream {
    Stream::new("a", 1, 100).size(KIB)
}

fn take_snapshot(directory: &BrokerDirectory) -> (Vec<u8>, SystemTime) {
    let file = directory.find_store_file();
    (
        fs::read(&file).unwrap(),
        file.metadata().unwrap().modified().unwrap(),
    )
}

/// A broker must refuse to start, name the file and not modify it. Returns its error output.
#[track_caller]
fn expect_refusal(directory: &BrokerDirectory) -> String {
    let before = take_snapshot(directory);
    let error_output = directory.expect_start_failure();
    assert!(error_output.contains("weirmq-data"), "{error_output}");
    assert!(
        take_snapshot(directory) == before,
        "the file has changed: {error_output}"
    );
    error_output
}

#[test]
fn a_corrupt_file_is_refused_with_the_way_to_recover_and_is_kept() {
    let corruptions: [fn(&mut Vec<u8>); 6] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(100),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0),
        |bytes| bytes[..4 * KIB].fill(0),
        |bytes| bytes[4 * KIB..].fill(0),
    ];
    for stop in Stop::BOTH {
        let directory = start_with_stored_state("").stop(stop);
        let (intact, _) = take_snapshot(&directory);
        for (number, corrupt) in corruptions.into_iter().enumerate() {
            println!("damage {number} after {stop:?}");
            let mut bytes = intact.clone();
            corrupt(&mut bytes);
            fs::write(directory.find_store_file(), bytes).unwrap();
            let error_output = expect_refusal(&directory);
            assert!(
                error_output.contains("damaged") && error_output.contains("backup"),
                "{error_output}"
            );
        }
        fs::write(directory.find_store_file(), intact).unwrap();
        build_backlog().expect_all(&mut directory.start().resume("offline"));
    }
}

#[test]
fn a_second_broker_on_the_same_directory_is_refused_and_the_first_continues() {
    let broker = start_with_stored_state("");
    let error_output = expect_refusal(broker.directory());
    assert!(error_output.contains("in use"), "{error_output}");
    build_backlog().expect_all(&mut broker.resume("offline"));
}

#[test]
fn a_directory_that_cannot_be_made_is_refused_by_name() {
    let directory = BrokerDirectory::new("storage.path = 'obstacle/data'");
    fs::write(directory.path().join("obstacle"), "").unwrap();
    let error_output = directory.expect_start_failure();
    assert!(error_output.contains("obstacle/data"), "{error_output}");
}

#[test]
fn a_broker_with_nothing_new_to_keep_writes_nothing() {
    let broker = start_with_stored_state("storage.flush_interval = '10ms'");
    let mut existing_client = broker.connect(Connect::persistent("resident"));
    wait_idle(&broker);
    let before = take_snapshot(broker.directory());

    existing_client.ping();
    for qos in 0..=2 {
        let subscriber = broker.connect_subscriber("", "live", qos);
        Stream::new("live", qos, 10)
            .publish_and_expect(&mut broker.connect_client(""), &mut [subscriber]);
    }
    assert_eq!(receive_retained(&broker, "#").len(), 1);
    wait_idle(&broker);
    assert!(
        take_snapshot(broker.directory()) == before,
        "the file has changed"
    );
}

#[test]
fn ephemeral_writes_nothing_and_keeps_nothing() {
    for (flags, config) in [(&["--ephemeral"][..], ""), (&[], "storage.enabled = false")] {
        let broker = Broker::launch(build_command(flags), BrokerDirectory::new(config));
        broker.create_offline_session("offline", "a", 1);
        broker
            .connect_client("")
            .publish(&Message::new("a", "value").qos(1).retained());
        let directory = broker.stop(Stop::Terminate);
        assert_eq!(
            fs::read_dir(directory.path()).unwrap().count(),
            1,
            "the directory must contain only the config file"
        );

        let broker = Broker::launch(build_command(flags), directory);
        assert_eq!(
            broker
                .connect(Connect::persistent("offline"))
                .with_subscription("#", 1)
                .drain(),
            []
        );
    }
}

#[test]
fn a_fan_out_to_1000_offline_sessions_stores_the_payload_once() {
    let broker = Broker::start();
    let ids: Vec<_> = (0..1000).map(|n| format!("offline-{n}")).collect();
    thread::scope(|scope| {
        // Several at a time, so that they share commits.
        for ids in ids.chunks(50) {
            scope.spawn(|| {
                ids.iter()
                    .for_each(|id| broker.create_offline_session(id, "a", 1))
            });
        }
    });
    let before = broker.directory().get_disk_usage();
    // Just under a power of two, to which the store rounds a large value up.
    let message = Stream::new("a", 1, 1).size(1000 * KIB).build_message(0);
    broker.connect_client("publisher").publish(&message);
    let growth = broker.directory().get_disk_usage().saturating_sub(before);
    assert!(growth < 3 * MIB, "the store grew by {growth} bytes");

    let broker = broker.restart(Stop::Kill);
    for id in ids.iter().step_by(333) {
        assert_eq!(broker.resume(id).receive_message(), message);
    }
}
