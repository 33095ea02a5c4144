//! Starts and stops the broker under test.
//!
//! The tool only ever connects to a loopback port that was free until it started a broker for it.
//! Each broker runs in an empty directory, so no run sees the stored state of another.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{self, PathBuf};
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use crate::error::LoadError;
use crate::stream::RESPONSE_TIMEOUT;
use crate::system;

const BROKER_CORE: usize = 0;
const TOOL_CORE: usize = 1;

const LOG_FILE: &str = "broker.log";
const LOG_LINES_SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum CpuAffinity {
    /// The broker has one core, which a bridged pair shares, and the tool has another.
    Pinned,
    Unpinned,
}

/// How to start a broker.
#[derive(Clone)]
pub struct BrokerSpec {
    pub name: String,
    address: SocketAddr,
    program: PathBuf,
    arguments: Vec<String>,
}

impl BrokerSpec {
    /// This package's own binary, on a free port.
    pub fn from_package_binary() -> Result<Self, LoadError> {
        let program = option_env!("CARGO_BIN_EXE_weirmq").ok_or(LoadError::NoBroker)?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        Ok(Self {
            name: "weirmq".into(),
            address,
            program: program.into(),
            arguments: vec!["--listen".into(), address.to_string()],
        })
    }
}

impl FromStr for BrokerSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "expected NAME:PORT=COMMAND";
        let (label, command) = text.split_once('=').ok_or(USAGE)?;
        let (name, port) = label.split_once(':').ok_or(USAGE)?;
        let Ok(port @ 1..) = port.parse() else {
            return Err("PORT must be a number from 1 to 65535");
        };
        let mut words = command.split_whitespace();
        let program = match words.next().ok_or(USAGE)? {
            // The broker starts in another directory.
            program if program.contains('/') => {
                path::absolute(program).map_err(|_| "the current directory is unreadable")?
            }
            program => program.into(),
        };
        Ok(Self {
            name: name.into(),
            address: (Ipv4Addr::LOCALHOST, port).into(),
            program,
            arguments: words.map(String::from).collect(),
        })
    }
}

/// A running broker, which is killed when this is dropped.
pub struct Broker {
    process: Child,
    address: SocketAddr,
    directory: TempDir,
}

impl Broker {
    /// Returns once the broker accepts connections.
    pub fn start(spec: &BrokerSpec, affinity: CpuAffinity) -> Result<Self, LoadError> {
        let (address, port) = (spec.address, spec.address.port());
        TcpListener::bind(address).map_err(|source| LoadError::PortInUse { port, source })?;

        // Cargo's directory is on a disk. The system's may be a tmpfs, where fsync costs nothing.
        let parent = option_env!("CARGO_TARGET_TMPDIR").map_or_else(env::temp_dir, PathBuf::from);
        let directory = TempDir::with_prefix_in("load-", parent)?;
        let log = File::create(directory.path().join(LOG_FILE))?;
        let mut command = Command::new(&spec.program);
        command
            .args(&spec.arguments)
            .envs(weirmq_settings(affinity))
            // A config file's relative path would start at that file, and outlive the run.
            .env("WEIRMQ_STORAGE__PATH", directory.path().join("weirmq-data"))
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);

        // A child inherits its parent's core, so the broker is pinned before it has any threads.
        let pin = |core| match affinity {
            CpuAffinity::Pinned => system::pin_to_core(core),
            CpuAffinity::Unpinned => Ok(()),
        };
        pin(BROKER_CORE)?;
        let process = command.spawn().map_err(|source| LoadError::Spawn {
            program: spec.program.display().to_string(),
            source,
        })?;
        let mut broker = Self {
            process,
            address,
            directory,
        };
        pin(TOOL_CORE)?;

        let deadline = Instant::now() + RESPONSE_TIMEOUT;
        while TcpStream::connect(address).is_err() {
            if Instant::now() > deadline || broker.process.try_wait()?.is_some() {
                return Err(broker.add_diagnostics(LoadError::NotListening(port)));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(broker)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Adds the last lines of the broker's log to `error`, and its exit status if it has exited.
    pub fn add_diagnostics(&mut self, error: LoadError) -> LoadError {
        let log = fs::read(self.directory.path().join(LOG_FILE)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let last_lines = log.lines().rev().take(LOG_LINES_SHOWN);
        let mut lines: Vec<_> = last_lines.map(|line| format!("  | {line}")).collect();
        lines.reverse();
        if let Ok(Some(status)) = self.process.try_wait() {
            lines.push(format!("  the broker ended with {status}"));
        }
        if lines.is_empty() {
            return error;
        }
        LoadError::WithDiagnostics {
            error: Box::new(error),
            diagnostics: lines.join("\n"),
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // These fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The settings that weirmq is timed with, except those that the caller's environment has.
/// Other brokers ignore them.
fn weirmq_settings(affinity: CpuAffinity) -> impl Iterator<Item = (&'static str, &'static str)> {
    let threads = match affinity {
        CpuAffinity::Pinned => "1",
        CpuAffinity::Unpinned => "2",
    };
    [
        ("WEIRMQ_RUNTIME__THREADS", threads),
        ("WEIRMQ_LOG__LEVEL", "warn"),
    ]
    .into_iter()
    .filter(|(name, _)| env::var_os(name).is_none())
}
