//! Reads the operating system's clocks that outlive the process.

use std::time::SystemTime;

use super::format::{Millis, Uptime, to_millis};

/// The milliseconds since 1970, or 0 if the wall clock is set to an earlier time.
pub fn read_wall_time() -> Millis {
    #[cfg(test)]
    if let Some(clocks) = super::simulated::system_clock::read_clocks() {
        return clocks.wall_time;
    }
    to_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// The time since boot, which no step of the wall clock changes. It includes suspends.
/// `None` if the operating system does not identify its boots.
pub fn read_uptime() -> Option<Uptime> {
    #[cfg(test)]
    if let Some(clocks) = super::simulated::system_clock::read_clocks() {
        return Some(clocks.uptime);
    }
    read_kernel_uptime()
}

#[cfg(target_os = "linux")]
fn read_kernel_uptime() -> Option<Uptime> {
    use std::sync::LazyLock;

    use rustix::time::{ClockId, clock_gettime};

    static BOOT_ID: LazyLock<Option<u128>> = LazyLock::new(|| {
        let uuid = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        u128::from_str_radix(&uuid.trim().replace('-', ""), 16).ok()
    });
    Some(Uptime {
        boot_id: (*BOOT_ID)?.to_be_bytes(),
        elapsed: to_millis(clock_gettime(ClockId::Boottime).try_into().ok()?),
    })
}

#[cfg(not(target_os = "linux"))]
fn read_kernel_uptime() -> Option<Uptime> {
    None
}
