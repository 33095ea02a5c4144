//! What `weirmq passwd` does to the file.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};

use super::{
    ANN, BOB, CONFIG, build_password_file, create_directory_with, run_passwd, start_passwd,
    wait_for_output,
};
use crate::support::BrokerDirectory;

fn read_text(directory: &BrokerDirectory) -> String {
    fs::read_to_string(directory.path().join("passwords")).unwrap()
}

#[test]
fn the_first_user_creates_a_private_file_while_other_files_are_missing() {
    let directory = BrokerDirectory::new(&format!("{CONFIG}auth.acl_file = 'missing'"));
    run_passwd(&directory, &["add", "ann"], b"hunter2\n");
    assert!(read_text(&directory).starts_with("ann:$argon2id$v=19$m=19456,t=2,p=1$"));
    let file = directory.path().join("passwords").metadata().unwrap();
    assert_eq!(file.mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[test]
fn a_named_file_needs_no_settings() {
    let directory = BrokerDirectory::new("not TOML");
    run_passwd(&directory, &["add", "ann", "--file", "users"], b"hunter2");
    assert_eq!(
        run_passwd(&directory, &["--file", "users", "list"], b""),
        "ann\n"
    );
}

#[test]
fn other_lines_and_their_ends_are_kept() {
    let directory =
        create_directory_with(&format!("# ann: staff\r\n{ANN}\r\n\r\nnonsense\r\n{BOB}"));
    run_passwd(&directory, &["add", "cy"], b"hunter2");
    run_passwd(&directory, &["remove", "ann"], b"");
    let kept = format!("# ann: staff\r\n\r\nnonsense\r\n{BOB}\r\ncy:$argon2id$");
    assert!(
        read_text(&directory).starts_with(&kept),
        "{}",
        read_text(&directory)
    );
}

#[test]
fn a_change_repairs_a_plain_or_repeated_entry_in_place() {
    let directory = create_directory_with(&format!("ann:plain\n{BOB}\n{ANN}\n"));
    run_passwd(&directory, &["change", "ann"], b"hunter2");
    assert!(read_text(&directory).starts_with("ann:$argon2id$"));
    assert_eq!(run_passwd(&directory, &["list"], b""), "ann\nbob\n");
}

#[test]
fn removing_the_last_user_leaves_a_comment_until_the_next() {
    let directory = create_directory_with(ANN);
    run_passwd(&directory, &["remove", "ann"], b"");
    assert!(read_text(&directory).starts_with("# No users"));
    assert_eq!(run_passwd(&directory, &["list"], b""), "");
    run_passwd(&directory, &["add", "bob"], b"hunter2");
    assert!(read_text(&directory).starts_with("bob:"));
}

#[test]
fn a_symlink_still_points_to_the_file() {
    let directory = BrokerDirectory::new(CONFIG);
    fs::create_dir(directory.path().join("real")).unwrap();
    symlink("real/users", directory.path().join("passwords")).unwrap();
    run_passwd(&directory, &["add", "ann"], b"hunter2");
    run_passwd(&directory, &["add", "bob"], b"hunter2");
    assert!(directory.path().join("passwords").is_symlink());
    let listed = run_passwd(&directory, &["list", "--file", "real/users"], b"");
    assert_eq!(listed, "ann\nbob\n");
}

#[test]
fn the_file_keeps_its_owner() {
    let directory = create_directory_with(ANN);
    let path = directory.path().join("passwords");
    let owner = || {
        path.metadata()
            .map(|file| (file.uid(), file.gid()))
            .unwrap()
    };
    // Only root can change a file's owner.
    let _ = chown(&path, Some(1883), Some(1884));
    let before = owner();
    run_passwd(&directory, &["add", "bob"], b"hunter2");
    assert_eq!(owner(), before);
}

#[test]
fn commands_that_run_at_once_all_take_effect() {
    let names: Vec<_> = "a b c d e f g h i j k l m n o p".split(' ').collect();
    let directory = create_directory_with(&build_password_file(&names));
    let mut running = vec![start_passwd(&directory, &["add", "new"], b"hunter2")];
    running.extend(
        names
            .iter()
            .map(|user| start_passwd(&directory, &["remove", user], b"")),
    );
    for output in running.into_iter().map(wait_for_output) {
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(run_passwd(&directory, &["list"], b""), "new\n");
}

#[test]
fn a_listed_name_cannot_inject_terminal_control_characters() {
    let directory = create_directory_with(&build_password_file(&["a\x1b[2J\u{9b}n"]));
    assert_eq!(
        run_passwd(&directory, &["list"], b""),
        "\"a\\u{1b}[2J\\u{9b}n\"\n"
    );
}

#[test]
fn an_error_is_explained_and_changes_nothing() {
    let config = format!("{CONFIG}auth.username = 'env'\nauth.password = 'hunter2'");
    let directory = create_directory_with(ANN).with_config(&config);
    let long = "x".repeat(65_536);
    let cases: [(&[&str], &str, &str); 15] = [
        (&["add", "ann"], "hunter2", "`weirmq passwd change`"),
        (&["change", "bob"], "hunter2", "no user \"bob\""),
        (&["remove", "bob"], "", "no user \"bob\""),
        (&["add", "env"], "hunter2", "`auth.username`"),
        (&["add", "bob"], "\r\n", "password is empty"),
        (&["add", "bob"], &long, "65,535"),
        (&["add", "bob", "hunter2"], "", "standard input"),
        (&["add", ""], "hunter2", "be empty"),
        (&["add", "a:b"], "hunter2", "colon"),
        (&["add", "a\nb"], "hunter2", "control characters"),
        (&["add", "#a"], "hunter2", "start with #"),
        (&["add", "a "], "hunter2", "space"),
        (&["add", "bob", "-f", "no/such"], "hunter2", "its directory"),
        (&["list", "-f", "missing"], "", "cannot read missing"),
        (&["passwords", "bob", "hunter2"], "", "add USER --file FILE"),
    ];
    for (args, input, fix) in cases {
        let output = wait_for_output(start_passwd(&directory, args, input.as_bytes()));
        let error_output = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{args:?}: {error_output}");
        assert!(error_output.contains(fix), "{args:?}: {error_output}");
        assert!(
            !error_output.contains("hunter2"),
            "{args:?}: {error_output}"
        );
        assert_eq!(read_text(&directory), ANN);
    }
}
