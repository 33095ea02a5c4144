//! The file of `ctl backup`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;

use super::{build_ctl_command, run_and_get_stdout, run_ctl_lines, start_with_backlog};
use crate::admin::backup::restore_backup;
use crate::admin::{start_broker, wait_until};
use crate::support::{Process, build_command, expect_failure};

#[test]
fn a_backup_is_private_and_replaces_the_last_only_when_it_is_complete() {
    let broker = start_with_backlog();
    broker.directory().write("backup", "old");
    let file = broker.directory().path().join("backup");
    assert!(run_ctl_lines(&broker, &["backup", "backup"])[0].starts_with("saved "));
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    let saved = fs::read_to_string(&file).unwrap();
    assert_eq!(restore_backup(&saved).resume("behind").drain().len(), 3);
    let piped = run_and_get_stdout(&mut build_ctl_command(&broker, &["backup", "-"]));
    assert_eq!(piped.lines().count(), saved.lines().count());
    assert!(
        expect_failure(&mut build_ctl_command(&broker, &["backup", "."]))
            .contains("not a regular file")
    );

    let (broker, _) = start_broker("storage.enabled = false");
    broker.directory().write("backup", "old");
    assert!(
        expect_failure(&mut build_ctl_command(&broker, &["backup", "backup"]))
            .contains("storage is off")
    );
    let directory = broker.directory().path();
    assert_eq!(fs::read_to_string(directory.join("backup")).unwrap(), "old");
    assert_eq!(fs::read_dir(directory).unwrap().count(), 2);
}

#[test]
fn a_backup_that_is_truncated_or_interrupted_leaves_no_file() {
    for is_interrupted in [false, true] {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let (directory, address) = (tempfile::tempdir().unwrap(), server.local_addr().unwrap());
        let mut command = build_command(&[
            "ctl",
            "backup",
            "backup",
            "--url",
            &format!("http://{address}"),
        ]);
        command.env("WEIRMQ_ADMIN__TOKEN", "any");
        let mut backup = Process::spawn(command.current_dir(&directory));
        let mut socket = server.accept().unwrap().0;
        let mut head = BufReader::new(&socket).lines().map(Result::unwrap);
        head.find(String::is_empty).unwrap();
        let start = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{}\n\r\n";
        socket.write_all(start.as_bytes()).unwrap();
        let files = || fs::read_dir(&directory).unwrap().count();
        wait_until(1, files);
        match is_interrupted {
            true => backup.send_signal(Signal::SIGINT),
            false => drop(socket),
        }
        assert_eq!((backup.wait().0, files()), (Some(1), 0));
    }
}
