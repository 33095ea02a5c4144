//! `weirmq health --discover`: reads the flags of the running broker from the process table.
//!
//! A container's health check is a fixed command, which does not get the arguments of `docker run`.
//! The broker is not always PID 1 there, as under `--init` or `--pid host`.

use std::path::PathBuf;
use std::{env, fs, io};

use clap::Parser;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::args::Args;
use crate::config::Source;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("--discover found {0} broker processes, expected 1; select one with --config instead")]
    Ambiguous(usize),
    #[error("--discover cannot enter the broker's working directory {}: {source}", path.display())]
    WorkingDirectory { path: PathBuf, source: io::Error },
}

/// Returns the running broker's flags with this process's environment, or `None` if no broker is
/// visible. Enters the broker's working directory, so that relative paths in its flags resolve.
pub(super) fn find_broker_source() -> Result<Option<Source>, Error> {
    let Some(system) = load_process_table() else {
        return Ok(None);
    };
    let (process, broker_source) = match &find_brokers(&system)[..] {
        [] => return Ok(None),
        [(process, args)] => (*process, args.source()),
        brokers => return Err(Error::Ambiguous(brokers.len())),
    };
    if let Some(path) = process.cwd() {
        env::set_current_dir(path).map_err(|source| Error::WorkingDirectory {
            path: path.into(),
            source,
        })?;
    }
    Ok(Some(broker_source))
}

fn load_process_table() -> Option<System> {
    let fields = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_exe(UpdateKind::Always)
        .with_cmd(UpdateKind::Always)
        .with_cwd(UpdateKind::Always);
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::All, false, fields);
    Some(system)
}

/// Finds the processes in this mount namespace that run this executable with no subcommand.
fn find_brokers(system: &System) -> Vec<(&Process, Args)> {
    let (Ok(executable), Ok(own_pid)) = (env::current_exe(), sysinfo::get_current_pid()) else {
        return Vec::new();
    };
    let namespace = read_mount_namespace(own_pid);
    let processes = system.processes().values();
    processes
        .filter(|process| process.exe() == Some(&executable))
        .filter(|process| read_mount_namespace(process.pid()) == namespace)
        // A process that is starting or exiting has an empty command line, which would parse.
        .filter(|process| !process.cmd().is_empty())
        .filter_map(|process| Some((process, Args::try_parse_from(process.cmd()).ok()?)))
        .filter(|(_, args)| args.command.is_none())
        .collect()
}

/// Distinguishes containers that share a PID namespace. Returns `None` on systems other than Linux.
fn read_mount_namespace(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/mnt")).ok()
}
