//! A `weirmq` process and its log.
//!
//! The log is kept whole, so a test may wait for lines in any order, and a
//! failing test prints its end.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex};
use serde_json::Value;
use tempfile::TempDir;

use super::EVENT_TIMEOUT;

/// The number of final log lines that a process prints when its test fails.
const SHOWN_LINES: usize = 40;

/// The binary with these arguments and an empty environment.
pub fn build_command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weirmq"));
    command.args(args).env_clear();
    command
}

/// Runs a command that must exit with status 1, and returns its error output.
pub fn expect_failure(command: &mut Command) -> String {
    let (status, lines) = Process::spawn(command).wait();
    assert_eq!(status, Some(1), "{lines:?}");
    lines.join("\n")
}

pub fn parse_json(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
}

/// A running `weirmq`, which is killed if the test ends first.
pub struct Process {
    child: Child,
    log: Arc<(Mutex<Log>, Condvar)>,
    _directory: Option<TempDir>,
}

#[derive(Default)]
struct Log {
    lines: Vec<String>,
    has_ended: bool,
}

impl Process {
    /// Runs `command` in a new empty directory, unless it has a working directory.
    pub fn spawn(command: &mut Command) -> Self {
        let directory = command.get_current_dir().is_none().then(|| {
            let directory = tempfile::tempdir().unwrap();
            command.current_dir(&directory);
            directory
        });
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let log = Arc::<(Mutex<Log>, Condvar)>::default();
        let shared = log.clone();
        thread::spawn(move || {
            let (log, changed) = &*shared;
            for line in stderr.lines().map_while(Result::ok) {
                log.lock().lines.push(line);
                changed.notify_all();
            }
            log.lock().has_ended = true;
            changed.notify_all();
        });
        Self {
            child,
            log,
            _directory: directory,
        }
    }

    /// Waits for the first line that satisfies `predicate`. `what` describes it in the timeout
    /// message.
    #[track_caller]
    pub fn wait_for_line(&self, what: &str, predicate: impl FnMut(&str) -> bool) -> String {
        self.wait_for_line_after(0, what, predicate)
    }

    /// The lines that have been read so far.
    pub fn lines(&self) -> Vec<String> {
        self.log.0.lock().lines.clone()
    }

    /// Like [`wait_for_line`](Self::wait_for_line), but skips the first `seen` lines.
    #[track_caller]
    pub fn wait_for_line_after(
        &self,
        mut seen: usize,
        what: &str,
        mut predicate: impl FnMut(&str) -> bool,
    ) -> String {
        let line = self.wait_until(what, |log| {
            let line = log.lines[seen..].iter().find(|line| predicate(line));
            seen = log.lines.len();
            (line.is_some() || log.has_ended).then(|| line.cloned())
        });
        line.unwrap_or_else(|| panic!("weirmq exited without logging {what}"))
    }

    /// Waits for the address of a listener, counted from 0. The log must be JSON.
    pub fn wait_for_address(&self, listener: usize) -> SocketAddr {
        let mut listeners = 0;
        let line = self.wait_for_line("its address", |line| {
            listeners += usize::from(parse_json(line)["message"] == "listening");
            listeners > listener
        });
        parse_json(&line)["address"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    /// Waits for the exit, and returns its status and the whole log.
    #[track_caller]
    pub fn wait(&mut self) -> (Option<i32>, Vec<String>) {
        let lines = self.wait_until("the exit", |log| log.has_ended.then(|| log.lines.clone()));
        (self.child.wait().unwrap().code(), lines)
    }

    #[track_caller]
    fn wait_until<T>(&self, what: &str, mut poll: impl FnMut(&Log) -> Option<T>) -> T {
        let deadline = Instant::now() + EVENT_TIMEOUT;
        let (log, changed) = &*self.log;
        let mut log = log.lock();
        loop {
            if let Some(found) = poll(&log) {
                return found;
            }
            let wait = changed.wait_until(&mut log, deadline);
            assert!(!wait.timed_out(), "timed out waiting for {what}");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let lines = &self.log.0.lock().lines;
            let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
            eprintln!("weirmq's log ends:\n{}", last.join("\n"));
        }
    }
}
