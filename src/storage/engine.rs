//! The writer's side of the database: creating, opening, committing and snapshots.

use std::sync::{Arc, Weak};

use redb::StorageBackend;
use tracing::info;

use super::batch::Batch;
use super::clock::Clock;
use super::commit::Commit;
use super::database::{OpenDatabase, SharedDatabase};
use super::disk::Disk;
use super::error::{EngineError, Result};
use super::format::{Anchor, RowKind, Totals, VERSION};
use super::newest_time::find_newest_time;
use super::rows::{Rows, RowsMut, Snapshot};

/// A store up to this size is fast to scan, so it is verified on each open and repaired by a full
/// scan after a crash. In a larger one, each commit also saves the allocator state (redb's
/// quick-repair), which costs a second sync.
const MAX_SCAN_BYTES: u64 = 256 << 20;

pub struct Engine {
    database: Arc<SharedDatabase>,
    clock: Clock,
    totals: Totals,
    has_garbage: bool,
    max_scan_bytes: u64,
}

/// The rows as of one commit, for another thread to read while commits continue. Its pages are not
/// reused until it is dropped, so the file grows instead.
pub struct BackupSnapshot {
    pub rows: Snapshot,
    /// Converts the times in `rows` to wall-clock times. `None` if they need no conversion.
    pub anchor: Option<Anchor>,
    liveness: Weak<()>,
}

impl BackupSnapshot {
    /// Whether the database has closed since the snapshot. If not, all reads so far are valid.
    pub fn is_invalidated(&self) -> bool {
        self.liveness.strong_count() == 0
    }
}

impl Engine {
    /// Initializes the empty `file` as a store, with the rows that `fill` writes.
    pub fn create<T, E: From<EngineError>>(
        file: impl StorageBackend,
        fill: impl FnOnce(&mut RowsMut) -> Result<T, E>,
    ) -> Result<T, E> {
        let view = Disk::new(file).open_view();
        view.enable_write_through().map_err(EngineError::from)?;
        let OpenDatabase { database, .. } = OpenDatabase::new(view, false)?;
        let transaction = database.begin_write().map_err(EngineError::from)?;
        let mut rows = RowsMut::create(&transaction)?;
        let filled = fill(&mut rows)?;
        rows.finish()?;
        transaction.commit().map_err(EngineError::from)?;
        database.close().map_err(EngineError::from)?;
        Ok(filled)
    }

    /// Opens a store. Nothing is written before [`prepare_for_writes`](Self::prepare_for_writes) or
    /// a commit.
    pub fn open(file: impl StorageBackend) -> Result<Self> {
        Self::open_with(file, MAX_SCAN_BYTES)
    }

    /// Like [`open`](Self::open), with `max_scan_bytes` instead of [`MAX_SCAN_BYTES`].
    pub fn open_with(file: impl StorageBackend, max_scan_bytes: u64) -> Result<Self> {
        let len = file.len().map_err(redb::StorageError::from)?;
        if len == 0 {
            return Err(EngineError::corrupt("the file is empty"));
        }
        let database = SharedDatabase::open(Disk::new(file), len <= 2 * max_scan_bytes)?;
        let mut engine = Self {
            database: Arc::new(database),
            clock: Clock::new(),
            totals: Totals::default(),
            has_garbage: false,
            max_scan_bytes,
        };
        (engine.totals, engine.has_garbage) = engine.read::<_, EngineError>(|rows, _| {
            rows.read_version()?;
            Ok((
                rows.read_totals()?,
                rows.has_any(RowKind::Garbage.key_range())?,
            ))
        })?;
        engine.clock = match engine.totals.clock {
            Some(state) => Clock::resume(state),
            None => engine.read(|rows, _| Clock::start(|limit| find_newest_time(rows, limit)))?,
        };
        Ok(engine)
    }

    /// Marks the file as in use, syncs what an earlier process left unsynced,
    /// upgrades an older format, and saves the clocks if the machine has rebooted.
    pub fn prepare_for_writes(&mut self) -> Result<()> {
        let from = self.read(|rows, _| rows.read_version())?;
        self.database
            .run_operation::<_, EngineError>(|open| Ok(open.view.enable_write_through()?))?;
        // A full disk must not prevent startup. Any later commit also saves both.
        let needs_commit = from < VERSION || self.has_unsaved_clock();
        if needs_commit && self.commit(&Batch::default()).is_ok() && from < VERSION {
            info!(from, to = VERSION, "upgraded the format of the store");
        }
        Ok(())
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Whether a commit would free space, even of an empty batch.
    pub fn has_garbage(&self) -> bool {
        self.has_garbage
    }

    /// Checks whether the wall clock has been stepped, and logs the step.
    pub fn poll_clock(&mut self) {
        if let Some(step_millis) = self.clock.detect_step() {
            let step_seconds = step_millis / 1000;
            info!(
                step_seconds,
                "the wall clock was stepped; expiry is not affected"
            );
        }
    }

    /// Whether a reboot now would misread the stored times. Any commit corrects that.
    pub fn has_unsaved_clock(&self) -> bool {
        self.totals.used > 0 && !self.clock.is_saved()
    }

    /// Makes the next commit save the present time, even if it changes no row.
    pub fn mark_clock_unsaved(&mut self) {
        self.clock.mark_unsaved();
    }

    pub fn read<T, E: From<EngineError>>(
        &self,
        read: impl FnOnce(&Snapshot, &Clock) -> Result<T, E>,
    ) -> Result<T, E> {
        self.database
            .run_operation(|open| read(&open.begin_read()?, &self.clock))
    }

    /// Returns what another thread needs to read the rows, until the engine is dropped.
    pub fn share_for_reads(&self) -> (Arc<SharedDatabase>, Clock) {
        (self.database.clone(), self.clock)
    }

    /// Opens a snapshot of the last commit, which is valid until the database next closes.
    pub fn open_snapshot(&mut self) -> Result<BackupSnapshot> {
        self.poll_clock();
        let anchor = self.totals.clock.map(|_| self.clock.get_export_anchor());
        self.database.run_operation(|open| {
            Ok(BackupSnapshot {
                rows: open.begin_read()?,
                anchor,
                liveness: Arc::downgrade(&open.liveness),
            })
        })
    }

    pub fn has_open_snapshots(&self) -> bool {
        self.database.has_open_snapshots()
    }

    /// Applies `batch` and syncs. If that changes no row, nothing is written,
    /// unless the engine [has an unsaved clock](Self::has_unsaved_clock).
    pub fn commit(&mut self, batch: &Batch) -> Result<()> {
        self.poll_clock();
        let (clock_state, has_unsaved_clock) = (self.clock.get_state(), self.has_unsaved_clock());
        (self.totals, self.has_garbage) = self.database.run_with_exclusive_retry(|open| {
            open.view.enable_write_through()?;
            let mut transaction = open.database.begin_write()?;
            let mut rows = RowsMut::open(&transaction)?;
            Commit::new(&mut rows, &self.clock).apply(batch)?;
            rows.set_clock_state(clock_state, has_unsaved_clock);
            let result = (rows.totals, rows.has_any(RowKind::Garbage.key_range())?);
            match rows.finish()? {
                Some(totals) => {
                    transaction.set_quick_repair(totals.used > self.max_scan_bytes);
                    transaction.commit()?;
                }
                None => transaction.abort()?,
            }
            Ok(result)
        })?;
        if self.totals.clock == Some(clock_state) {
            self.clock.mark_saved();
        }
        Ok(())
    }

    /// Marks the file as cleanly closed, so that the next start needs no repair.
    pub fn close(&self) -> Result<()> {
        self.database.close()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.database.shut_down();
    }
}
