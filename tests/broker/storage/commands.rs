//! `weirmq store`, on the files of a stopped broker.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{HOUR, build_persistent_v5, close_and_wait_for_commit, receive_retained};
use crate::support::Property::{self, SubscriptionId, WillDelay};
use crate::support::{
    Broker, BrokerDirectory, Connect, Message, Packet, Stop, Stream, build_command, expect_failure,
    parse_json,
};

const EXPORT: &str = "export.jsonl";

fn build_store_command(directory: &BrokerDirectory, args: &[&str]) -> Command {
    directory.configure_command(build_command(&[&["store"], args].concat()))
}

/// Runs a command that must succeed, and returns its standard output. With no
/// terminal, it must draw no progress.
#[track_caller]
fn capture_stdout(mut command: Command) -> String {
    let output = command.env("TERM", "xterm").output().unwrap();
    let is_clean = output.status.success() && output.stderr.is_empty();
    assert!(is_clean, "{}", output.stderr.escape_ascii());
    String::from_utf8(output.stdout).unwrap()
}

/// Creates a broker directory that contains an export of `source`.
fn create_directory_with_export(source: &BrokerDirectory) -> BrokerDirectory {
    let export = capture_stdout(build_store_command(source, &["export"]));
    assert!(export.lines().all(|line| parse_json(line).is_object()));
    let directory = BrokerDirectory::new("");
    fs::write(directory.path().join(EXPORT), export).unwrap();
    directory
}

/// Creates the offline sessions `first` and `second` with the same backlog, and returns the
/// backlog.
fn create_two_backlogs(stop: Stop) -> (BrokerDirectory, Stream) {
    let broker = Broker::start();
    for id in ["first", "second"] {
        broker.create_offline_session(id, "a", 1);
    }
    let backlog = Stream::new("a", 1, 300).size(100);
    broker
        .connect_client("publisher")
        .publish_all(backlog.messages());
    (broker.stop(stop), backlog)
}

#[test]
fn info_counts_what_is_stored_and_names_the_backlogs() {
    for stop in Stop::BOTH {
        let (directory, _) = create_two_backlogs(stop);
        let info = capture_stdout(build_store_command(&directory, &["info"]));
        let words = info.split_whitespace().collect::<Vec<_>>().join(" ");
        for expected_text in ["sessions: 2 ", "queued messages: 600 ", r#""first": 300 "#] {
            assert!(words.contains(expected_text), "{info}");
        }
    }
}

#[test]
fn an_export_moves_every_kind_of_state_to_another_directory() {
    let broker = Broker::start();
    let value = Message::new("value", *b"\0\xff").qos(1).retained();
    let job = Message::new("job", "").qos(1);
    let will = Message::new("will", "gone").qos(1);
    let mail = Message::new("mail", "text")
        .qos(2)
        .with(Property::end_to_end());
    broker.create_offline_session("member", "$share/g/job", 1);
    broker.create_offline_session("watcher", "will", 1);
    let mut device =
        broker.connect(build_persistent_v5("device").will(&will.clone().with([WillDelay(HOUR)])));
    device.subscribe_with_identifier(7, &["mail"], 2);
    device.send(mail.packet(9));
    assert_eq!(device.receive_reply(), Packet::PubRec(9));
    let in_flight = device.receive_publish();
    close_and_wait_for_commit(&broker, device);
    broker
        .connect_client("publisher")
        .publish_all([value.clone(), job.clone()]);

    let source = broker.stop(Stop::Kill);
    let [resumed, replaced] = [(); 2].map(|()| {
        let directory = create_directory_with_export(&source);
        capture_stdout(build_store_command(&directory, &["import", EXPORT]));
        directory.start()
    });
    assert_eq!(receive_retained(&resumed, "#"), [value]);
    assert_eq!(resumed.resume("member").receive_message(), job);
    let mut device = resumed.resume_with(build_persistent_v5("device"));
    assert_eq!(device.receive(), in_flight.message.duplicate(in_flight.id));
    device.send(Packet::PubRel(9));
    assert_eq!(device.receive(), Packet::PubComp(9));
    device.publish(&mail);
    assert_eq!(device.receive_message(), mail.with([SubscriptionId(7)]));

    replaced.connect_client("device");
    assert_eq!(replaced.resume("watcher").receive_message(), will);
}

#[test]
fn import_reads_standard_input_and_refuses_a_store_that_is_not_empty() {
    let (source, backlog) = create_two_backlogs(Stop::Terminate);
    let directory = create_directory_with_export(&source);
    let mut import = build_store_command(&directory, &["import"]);
    import.stdin(File::open(directory.path().join(EXPORT)).unwrap());
    capture_stdout(import);
    let error_output = expect_failure(&mut build_store_command(&directory, &["import", EXPORT]));
    assert!(error_output.contains("not empty"), "{error_output}");

    let broker = directory.start();
    for id in ["first", "second"] {
        assert!(broker.resume(id).drain().into_iter().eq(backlog.messages()));
    }
}

#[test]
fn an_export_that_was_truncated_imports_nothing() {
    let directory = create_directory_with_export(&create_two_backlogs(Stop::Terminate).0);
    let path = directory.path().join(EXPORT);
    let whole = fs::read_to_string(&path).unwrap();
    let last_line = whole.trim_end().rfind('\n').unwrap() + 1;
    for length in [whole.len() / 2, last_line] {
        fs::write(&path, &whole.as_bytes()[..length]).unwrap();
        let error_output =
            expect_failure(&mut build_store_command(&directory, &["import", EXPORT]));
        assert!(
            error_output.contains("nothing was imported"),
            "{error_output}"
        );
    }
    directory.start().connect(Connect::persistent("first"));
}

#[test]
fn drop_session_removes_one_session_and_leaves_the_payloads_that_it_shared() {
    let (directory, backlog) = create_two_backlogs(Stop::Kill);
    capture_stdout(build_store_command(&directory, &["drop-session", "first"]));
    let error_output = expect_failure(&mut build_store_command(
        &directory,
        &["drop-session", "first"],
    ));
    assert!(error_output.contains("no session"), "{error_output}");

    let broker = directory.start();
    assert_eq!(broker.connect(Connect::persistent("first")).drain(), []);
    backlog.expect_all(&mut broker.resume("second"));
}

#[test]
fn every_command_refuses_a_store_that_a_broker_has_open() {
    let broker = Broker::start();
    let commands: [&[&str]; 4] = [&["info"], &["export"], &["import"], &["drop-session", "a"]];
    for args in commands {
        let error_output = expect_failure(&mut build_store_command(broker.directory(), args));
        assert!(error_output.contains("in use"), "{error_output}");
    }
}

/// Returns a `weirmq` command for a non-root user, and the prefix of that user's `chown` command.
fn build_unprivileged_command(directory: &BrokerDirectory) -> (Command, String) {
    const NOBODY: u32 = 65532;
    let own = directory.path().metadata().unwrap();
    if own.uid() != 0 {
        return (build_command(&[]), format!("{}:", own.uid()));
    }
    // Other users may lack access to the build directory. A copy made by this process could still
    // be open for writing in another test's child, and so fail to run.
    let copy = directory.path().join("weirmq");
    let mut cp = Command::new("cp");
    cp.arg(build_command(&[]).get_program()).arg(&copy);
    capture_stdout(cp);
    for path in [
        directory.path(),
        &copy,
        &directory.path().join("weirmq.toml"),
    ] {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = Command::new(copy);
    command.env_clear().uid(NOBODY).gid(NOBODY);
    (command, format!("{NOBODY}:{NOBODY}"))
}

#[test]
fn a_directory_that_this_user_cannot_write_is_refused_with_the_command_that_fixes_it() {
    for (path, command) in [("mount", "chown -R"), ("mount/store", "&& chown")] {
        let directory = BrokerDirectory::new(&format!("storage.path = '{path}'"));
        let mount = directory.path().join("mount");
        fs::create_dir(&mount).unwrap();
        fs::set_permissions(&mount, Permissions::from_mode(0o555)).unwrap();
        let (weirmq, user) = build_unprivileged_command(&directory);
        let error_output = expect_failure(&mut directory.configure_broker_command(weirmq));
        for expected_text in [format!("{command} {user}"), format!("/{path}`")] {
            assert!(error_output.contains(&expected_text), "{error_output}");
        }
    }
}
