//! The redb database, which the writer and the reader use concurrently.
//!
//! A failed operation closes the database. The next operation reopens the file as of its last
//! successful sync. Operations share a lock that closing takes exclusively, so a view is never
//! detached during a commit, which would then succeed without reaching the file.

use std::io;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};
use redb::{Database, ReadableDatabase};

use super::disk::{Disk, View};
use super::error::{EngineError, Result, catch_corruption_panic};
use super::format::TABLE;
use super::rows::Snapshot;

/// Enough for the branch pages and a commit's writes. The kernel caches the rest.
const CACHE_BYTES: usize = 16 << 20;

pub struct OpenDatabase {
    pub database: Database,
    pub view: View,
    /// Each backup snapshot has a weak reference to this.
    pub liveness: Arc<()>,
}

impl OpenDatabase {
    pub fn new(view: View, verify: bool) -> Result<Self> {
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(verify)
            .create_with_backend(view.clone())?;
        Ok(Self {
            database,
            view,
            liveness: Arc::default(),
        })
    }

    pub fn begin_read(&self) -> Result<Snapshot> {
        Ok(self.database.begin_read()?.open_table(TABLE)?)
    }
}

pub struct SharedDatabase(RwLock<State>);

struct State {
    /// `None` after the shutdown.
    disk: Option<Arc<Disk>>,
    open: Option<OpenDatabase>,
    /// Identifies the instance in `open`. Each reopening increments it.
    generation: u64,
}

impl SharedDatabase {
    pub fn open(disk: Arc<Disk>, verify: bool) -> Result<Self> {
        let open = catch_corruption_panic(|| OpenDatabase::new(disk.open_view(), verify))?;
        Ok(Self(RwLock::new(State {
            disk: Some(disk),
            open: Some(open),
            generation: 0,
        })))
    }

    /// Runs `work` on the open database. If it fails, waits for the other thread's operation and
    /// closes the instance that `work` used.
    pub fn run_operation<T, E: From<EngineError>>(
        &self,
        work: impl FnOnce(&OpenDatabase) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut generation = None;
        let result = catch_corruption_panic(|| {
            let state = self.lock_open()?;
            generation = Some(state.generation);
            work(state.open.as_ref().expect("the database is open"))
        });
        if let (Err(_), Some(generation)) = (&result, generation) {
            self.discard_generation(generation);
        }
        result
    }

    /// Like [`run_operation`](Self::run_operation), but if another operation's I/O error fails
    /// `work`, repeats it on a new instance under the exclusive lock, where no other can fail it.
    pub fn run_with_exclusive_retry<T>(
        &self,
        work: impl Fn(&OpenDatabase) -> Result<T>,
    ) -> Result<T> {
        match self.run_operation(&work) {
            Err(EngineError::PreviousIo) => {}
            result => return result,
        }
        let mut state = self.0.write();
        // Another read may have reopened the database and failed since `run_operation` closed it.
        state.discard();
        catch_corruption_panic(|| work(state.reopen()?)).inspect_err(|_| state.discard())
    }

    pub fn has_open_snapshots(&self) -> bool {
        let state = self.0.read();
        (state.open.as_ref()).is_some_and(|open| Arc::weak_count(&open.liveness) > 0)
    }

    pub fn close(&self) -> Result<()> {
        self.0.write().close()
    }

    /// Closes the database and the file. All later operations fail.
    pub fn shut_down(&self) {
        let mut state = self.0.write();
        let _ = state.close();
        state.disk = None;
    }

    /// Discards the instance of `generation`, unless the other thread has already replaced it.
    fn discard_generation(&self, generation: u64) {
        let mut state = self.0.write();
        if state.generation == generation {
            state.discard();
        }
    }

    fn lock_open(&self) -> Result<RwLockReadGuard<'_, State>> {
        let state = self.0.upgradable_read();
        if state.open.is_some() {
            return Ok(RwLockUpgradableReadGuard::downgrade(state));
        }
        let mut state = RwLockUpgradableReadGuard::upgrade(state);
        state.reopen()?;
        Ok(RwLockWriteGuard::downgrade(state))
    }
}

impl State {
    fn reopen(&mut self) -> Result<&OpenDatabase> {
        let disk = (self.disk.as_ref()).ok_or_else(|| io::Error::other("the store is closed"))?;
        let open = OpenDatabase::new(disk.open_view(), false)?;
        self.generation += 1;
        Ok(self.open.insert(open))
    }

    /// Closes the database without writing to the file: redb's state is unknown after a failure.
    fn discard(&mut self) {
        self.open.iter().for_each(|open| open.view.detach());
        let _ = self.close();
    }

    fn close(&mut self) -> Result<()> {
        // Snapshots are invalidated first, so that their readers can tell why reads fail.
        let database = self.open.take().map(|open| open.database);
        catch_corruption_panic(|| database.map_or(Ok(()), |database| Ok(database.close()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::simulated::SimulatedDisk;

    #[test]
    fn a_failure_of_a_replaced_instance_leaves_the_new_one_open() {
        let database = SharedDatabase::open(Disk::new(SimulatedDisk::formatted()), false).unwrap();
        let get_liveness = || {
            let work = |open: &OpenDatabase| Ok(Arc::downgrade(&open.liveness));
            database.run_operation::<_, EngineError>(work).unwrap()
        };
        let (old_liveness, old_generation) = (get_liveness(), database.0.read().generation);
        let result = database.run_operation::<(), _>(|_| Err(EngineError::PreviousIo));
        assert!(result.is_err() && old_liveness.strong_count() == 0);

        let new_liveness = get_liveness();
        database.discard_generation(old_generation);
        assert_eq!(new_liveness.strong_count(), 1);
    }
}
