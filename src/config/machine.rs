//! The CPU and memory available to this process, for the defaults that depend on them.

use std::num::NonZero;
use std::path::Path;
use std::sync::LazyLock;
use std::thread;

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use super::cgroup;

/// Used if the system does not report its memory, as in a chroot without `/proc`.
const FALLBACK_MEMORY_BYTES: u64 = 1 << 30;

/// Returns the number of cores, limited by CPU affinity and any cgroup quota.
pub(super) fn get_core_count() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// The machine's memory in bytes, or the lowest limit of this process's cgroups if that is lower.
pub(super) fn get_memory_limit() -> usize {
    static BYTES: LazyLock<u64> =
        LazyLock::new(|| measure_memory().unwrap_or(FALLBACK_MEMORY_BYTES));
    usize::try_from(*BYTES).unwrap_or(usize::MAX)
}

fn measure_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let limits = [
        Some(system.total_memory()),
        read_cgroup_hard_limit(&mut system),
        cgroup::read_memory_limit(Path::new("/proc/self")),
    ];
    limits
        .into_iter()
        .flatten()
        .filter(|&bytes| bytes > 0)
        .min()
}

/// Covers cgroup v1, which `cgroup::read_memory_limit` does not read.
///
/// Queries the process, because `System::cgroup_limits` reads only the root cgroup and would miss a
/// systemd unit's `MemoryMax`.
fn read_cgroup_hard_limit(system: &mut System) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    Some(system.process(pid)?.cgroup_limits()?.total_memory)
}
