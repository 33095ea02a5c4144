//! Completions and man pages.

use std::fs;

use super::run_and_get_stdout;
use crate::support::build_command;

#[test]
fn completions_include_every_command() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run_and_get_stdout(&mut build_command(&["completions", shell]));
        assert!(script.contains("delete-backlog") && script.contains("drop-session"));
    }
}

#[test]
fn each_command_has_a_man_page() {
    assert!(run_and_get_stdout(&mut build_command(&["man"])).contains(".TH weirmq 1"));
    let directory = tempfile::tempdir().unwrap();
    run_and_get_stdout(build_command(&["man"]).arg(directory.path().join("man1")));
    let page = fs::read_to_string(directory.path().join("man1/weirmq-ctl-top.1"));
    assert!(page.unwrap().contains("interval"));
}
