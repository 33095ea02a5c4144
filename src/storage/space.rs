//! Computes the store's capacity, and logs warnings as it fills.
//!
//! Usage is measured as live data, not file length, so delivering a backlog frees capacity even if
//! the file does not shrink.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tracing::{info, warn};

use super::clock::Clock;
use super::data_directory::{DataDirectory, DiskUsage};
use super::engine::Engine;
use super::error::{EngineError, Result};
use super::format::{RowKind, Session};
use super::recovery::Backlog;
use super::rows::Rows;
use crate::clock;
use crate::config;
use crate::mqtt::codec::ClientId;

const WARN_PERCENT: u64 = 80;
const WARN_INTERVAL: Duration = Duration::from_mins(5);
/// Rate-limits the log, because a store at its limit may fill and drain with every commit.
const RECOVERY_LOG_INTERVAL: Duration = Duration::from_secs(10);
const MAX_REPORTED_BACKLOGS: usize = 5;
/// The free disk space that a commit may need when the file's free pages are fragmented.
const MIN_WORKING_BYTES: u64 = 16 << 20;

const ADVICE: &str = "let these clients connect and receive their messages, end a session by \
    connecting with its id and a clean start or with `weirmq store drop-session CLIENT_ID` while \
    the broker is stopped, or add capacity: see `storage.max_bytes` and `storage.min_free_disk`";

/// In bytes: the live data, its limit, and the disk space allocated to the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub used: u64,
    pub capacity: u64,
    pub file: u64,
}

impl Usage {
    pub fn is_full(self) -> bool {
        self.used >= self.capacity
    }
}

pub struct SpaceMonitor {
    max_bytes: u64,
    min_free_disk: u64,
    /// When the last line was logged, and whether it said that the store is full.
    last_log: Option<(Instant, bool)>,
    /// While backup snapshots are open, the file size at which they are invalidated.
    max_file_bytes: Option<u64>,
}

impl SpaceMonitor {
    pub fn new(config: &config::Storage) -> Self {
        Self {
            max_bytes: config.max_bytes.map_or(u64::MAX, |bytes| bytes as u64),
            min_free_disk: config.min_free_disk as u64,
            last_log: None,
            max_file_bytes: None,
        }
    }

    /// Measures the usage, aborts backups that use too much disk space, and logs warnings.
    pub fn check(&mut self, engine: &Engine, directory: &DataDirectory) -> Usage {
        let (used, disk) = (engine.totals().used, directory.get_disk_usage().ok());
        let usage = Usage {
            used,
            capacity: self.compute_capacity(used, disk),
            file: disk.map_or(0, |disk| disk.file),
        };
        if self.exceeds_snapshot_limit(disk.filter(|_| engine.has_open_snapshots())) {
            warn!("ended a backup that was too slow for the room on the store's disk");
            // Even if this fails, the next operation opens the file as of its last sync.
            let _ = engine.close();
        }
        self.log_usage(usage, engine);
        usage
    }

    /// Whether the file has grown by half the disk space that was available when the open snapshots
    /// began. `disk` is `None` while no snapshot is open.
    fn exceeds_snapshot_limit(&mut self, disk: Option<DiskUsage>) -> bool {
        let previous_limit = self.max_file_bytes.take();
        let Some(DiskUsage { file, free }) = disk else {
            return false;
        };
        let available_bytes = free
            .saturating_sub(self.min_free_disk)
            .max(MIN_WORKING_BYTES);
        let max_file_bytes = previous_limit.unwrap_or(file.saturating_add(available_bytes / 2));
        self.max_file_bytes = Some(max_file_bytes).filter(|&max_file_bytes| file <= max_file_bytes);
        file > max_file_bytes
    }

    fn log_usage(&mut self, usage: Usage, engine: &Engine) {
        let (Usage { used, capacity, .. }, is_full) = (usage, usage.is_full());
        let is_nearly_full = used >= capacity / 100 * WARN_PERCENT;
        let is_due = match self.last_log {
            None => is_nearly_full,
            Some((logged_at, true)) if !is_full => {
                clock::now() - logged_at >= RECOVERY_LOG_INTERVAL
            }
            Some((_, false)) if is_full => true,
            Some((logged_at, _)) => is_nearly_full && clock::now() - logged_at >= WARN_INTERVAL,
        };
        if !is_due {
            return;
        }
        self.last_log = Some((clock::now(), is_full));
        let (used, capacity) = (ByteSize(used), ByteSize(capacity));
        if !is_nearly_full {
            info!(%used, %capacity, "the store has room again");
            return;
        }
        let largest = engine.read(find_largest_backlogs).unwrap_or_default();
        let describe = |(client, backlog): &(ClientId, Backlog)| {
            format!("{} ({})", client.for_log(), ByteSize(backlog.bytes))
        };
        let largest_backlogs = largest.iter().map(describe).collect::<Vec<_>>().join(", ");
        let state = if is_full {
            "full, and refuses new data"
        } else {
            "nearly full"
        };
        warn!(%used, %capacity, largest_backlogs, advice = ADVICE, "the store is {state}");
    }

    /// Computes the limit on live data, given that `used` bytes are live now.
    fn compute_capacity(&self, used: u64, disk: Option<DiskUsage>) -> u64 {
        let Some(DiskUsage { file, free }) = disk else {
            return self.max_bytes;
        };
        // An eighth is allowed for branch pages and for the error in `used`.
        let reusable = match free >= self.min_free_disk.min(MIN_WORKING_BYTES) / 2 {
            true => file.saturating_sub(used + used / 8),
            false => 0,
        };
        let available_bytes = free
            .saturating_add(reusable)
            .saturating_sub(self.min_free_disk);
        self.max_bytes.min(used.saturating_add(available_bytes))
    }
}

/// Finds the [`MAX_REPORTED_BACKLOGS`] largest backlogs, in descending order of size.
pub fn find_largest_backlogs(rows: &impl Rows, clock: &Clock) -> Result<Vec<(ClientId, Backlog)>> {
    let mut largest: Vec<(u64, Backlog)> = Vec::new();
    rows.for_each::<EngineError>(RowKind::Queue.key_range(), |row| {
        let backlog = Backlog::from_queue(&row.decode()?, clock);
        if backlog.bytes > 0 {
            let rank = largest.partition_point(|(_, other)| other.bytes >= backlog.bytes);
            largest.insert(rank, (row.key_number(0)?, backlog));
            largest.truncate(MAX_REPORTED_BACKLOGS);
        }
        Ok(())
    })?;
    let mut backlogs = Vec::new();
    for (key, backlog) in largest {
        if let Some(session) = rows.get::<Session>(&RowKind::Session.key_for(key))? {
            backlogs.push((session.client.as_str().into(), backlog));
        }
    }
    Ok(backlogs)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn has_capacity(used: u64, file: u64, free: u64) -> bool {
        let (used, file, free) = (used * MIB, file * MIB, free * MIB);
        let space = SpaceMonitor::new(&config::Storage::default());
        space.compute_capacity(used, Some(DiskUsage { file, free })) > used
    }

    #[test]
    fn space_freed_inside_the_file_counts_against_the_margin() {
        assert!(has_capacity(1000, 1000, 129));
        assert!(!has_capacity(1000, 1000, 120));
        assert!(has_capacity(800, 1000, 120));
    }

    #[test]
    fn a_backup_may_use_half_the_initially_available_space() {
        let mut space = SpaceMonitor::new(&config::Storage::default());
        let mut exceeds_snapshot_limit = |file: u64| {
            let (file, free) = (file * MIB, (1128 - file) * MIB);
            space.exceeds_snapshot_limit(Some(DiskUsage { file, free }))
        };
        let results = [200, 600, 601, 602].map(&mut exceeds_snapshot_limit);
        assert_eq!(results, [false, false, true, false]);
    }

    #[test]
    fn a_disk_with_no_free_space_is_full_even_if_the_file_is_empty() {
        assert!(!has_capacity(1, 1000, 1));
    }
}
