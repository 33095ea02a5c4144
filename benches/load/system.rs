//! Process CPU time, memory and descriptor counts, and CPU pinning.
//!
//! These require Linux. On other systems the tool compiles, and fails at run time.

use std::time::Duration;
use std::{fs, io};

pub use platform::pin_to_core;

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy, Default)]
pub struct CpuTime {
    /// User and system time of all threads, those that have exited included.
    pub total: Duration,
    // Sampled at clock ticks, so these two are good only for their proportion.
    user_ticks: u64,
    kernel_ticks: u64,
}

impl CpuTime {
    /// The sum over these processes.
    pub fn read_total(pids: &[u32]) -> io::Result<Self> {
        let mut sum = Self::default();
        for &pid in pids {
            sum.total += platform::cpu_clock(pid)?;
            let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
            // Field 2 is the command's name in parentheses, and may hold anything.
            let (_, from_third) = stat.rsplit_once(')').unwrap_or_default();
            let field =
                |position: usize| parse_number(from_third.split_whitespace().nth(position - 3));
            sum.user_ticks += field(14)?;
            sum.kernel_ticks += field(15)?;
        }
        Ok(sum)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            total: self.total.saturating_sub(earlier.total),
            user_ticks: self.user_ticks.saturating_sub(earlier.user_ticks),
            kernel_ticks: self.kernel_ticks.saturating_sub(earlier.kernel_ticks),
        }
    }

    /// The part of the time that was spent in the kernel, from 0 to 1.
    pub fn kernel_share(self) -> f64 {
        self.kernel_ticks as f64 / (self.user_ticks + self.kernel_ticks).max(1) as f64
    }
}

/// Resident memory, which leaves out the kernel's own for sockets.
pub fn resident_bytes(pid: u32) -> io::Result<u64> {
    // Unlike the counters in `status`, this is exact: the kernel walks the page tables for it.
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let line = rollup.lines().find_map(|line| line.strip_prefix("Rss:"));
    Ok(parse_number(line.and_then(|line| line.split_whitespace().next()))? * 1024)
}

pub fn count_descriptors(pid: u32) -> io::Result<usize> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

fn parse_number(field: Option<&str>) -> io::Result<u64> {
    field
        .and_then(|field| field.parse().ok())
        .ok_or_else(|| io::Error::other("a file in /proc lacks a field"))
}

#[cfg(target_os = "linux")]
mod platform {
    use std::io;
    use std::time::Duration;

    use nix::sched::{CpuSet, sched_setaffinity};
    use nix::time::clock_getcpuclockid;
    use nix::unistd::Pid;

    /// Pins the calling thread, and the processes that it starts from now on.
    pub fn pin_to_core(core: usize) -> io::Result<()> {
        let mut cores = CpuSet::new();
        cores.set(core)?;
        sched_setaffinity(Pid::this(), &cores).map_err(|error| {
            io::Error::other(format!("cannot pin to core {core} (try --no-pin): {error}"))
        })
    }

    pub fn cpu_clock(pid: u32) -> io::Result<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed()))?;
        Ok(clock.now()?.into())
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::time::Duration;

    pub fn pin_to_core(_core: usize) -> io::Result<()> {
        Err(io::Error::other("pinning to a core needs Linux"))
    }

    pub fn cpu_clock(_pid: u32) -> io::Result<Duration> {
        Err(io::Error::other("reading CPU time needs Linux"))
    }
}
