//! A file in memory, behind a page cache that can lose power, fill up or fail to sync.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redb::{BackendError, StorageBackend};

use crate::storage::engine::Engine;
use crate::storage::error::EngineError;

/// The unit of atomic writes, in bytes.
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Clone, Debug, Default)]
pub struct State {
    /// The page cache, which serves reads.
    cache: Vec<u8>,
    /// The data that is certain to survive a power loss.
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
    pub bytes_written: usize,
    pub sync_count: usize,
    pub failure_count: usize,
    /// Writes that end past this offset fail.
    pub capacity: Option<usize>,
    pub is_unreadable: bool,
    /// Whether each of the next syncs fails, in reverse order.
    pub sync_failures: Vec<bool>,
    /// The next sync that does not fail takes this, and blocks until it can lock it.
    pub sync_gate: Option<Arc<Mutex<()>>>,
    /// The number of operations until a power loss, and the seed that selects the surviving
    /// sectors.
    pub power_loss_countdown: Option<(usize, u64)>,
    /// The disk image at the power loss. This disk keeps working.
    pub crash_image: Option<SimulatedDisk>,
}

impl SimulatedDisk {
    /// A disk with an empty store on it.
    pub fn formatted() -> Self {
        let disk = Self::default();
        Engine::create::<_, EngineError>(disk.clone(), |_| Ok(())).unwrap();
        disk
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    /// The disk after the process is killed now, which keeps the page cache.
    pub fn after_kill(&self) -> SimulatedDisk {
        SimulatedDisk(Arc::new(Mutex::new(self.clone())))
    }

    /// The disk after a power loss now, which keeps none, some or all of the unsynced sectors.
    pub fn after_power_loss(&self, seed: u64) -> SimulatedDisk {
        let mut rng = StdRng::seed_from_u64(seed);
        let probability = [0.0, 0.5, 0.95, 1.0][rng.random_range(0..4)];
        let mut image = self.durable.clone();
        if rng.random_bool(probability) {
            image.resize(self.cache.len(), 0);
        }
        for &sector in self
            .dirty_sectors
            .iter()
            .filter(|_| rng.random_bool(probability))
        {
            copy_sector(&self.cache, &mut image, sector);
        }
        SimulatedDisk(Arc::new(Mutex::new(State {
            cache: image.clone(),
            durable: image,
            ..State::default()
        })))
    }

    fn count_operation(&mut self) {
        self.power_loss_countdown = match self.power_loss_countdown {
            Some((0, seed)) => {
                self.crash_image = Some(self.after_power_loss(seed));
                None
            }
            other => other.map(|(steps, seed)| (steps - 1, seed)),
        };
    }

    fn fail(&mut self, kind: ErrorKind) -> Result<(), BackendError> {
        self.failure_count += 1;
        Err(io::Error::from(kind).into())
    }
}

fn copy_sector(from: &[u8], to: &mut [u8], sector: usize) {
    let range = sector * SECTOR_BYTES..(sector + 1) * SECTOR_BYTES;
    if let (Some(from), Some(to)) = (from.get(range.clone()), to.get_mut(range)) {
        to.copy_from_slice(from);
    }
}

impl StorageBackend for SimulatedDisk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.state().cache.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (mut state, start) = (self.state(), offset as usize);
        if state.is_unreadable {
            return state.fail(ErrorKind::Other);
        }
        let bytes = state.cache.get(start..start + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut state = self.state();
        state.count_operation();
        state.cache.resize(len as usize, 0);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut state = self.state();
        if state.sync_failures.last() != Some(&true)
            && let Some(gate) = state.sync_gate.take()
        {
            MutexGuard::unlocked(&mut state, || drop(gate.lock()));
        }
        let state = &mut *state;
        state.count_operation();
        // As in Linux, a failed sync leaves its pages readable, and never writes them again.
        let dirty_sectors = std::mem::take(&mut state.dirty_sectors);
        if state.sync_failures.pop() == Some(true) {
            return state.fail(ErrorKind::Other);
        }
        state.sync_count += 1;
        state.durable.resize(state.cache.len(), 0);
        for sector in dirty_sectors {
            copy_sector(&state.cache, &mut state.durable, sector);
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut state = self.state();
        state.count_operation();
        let (start, end) = (offset as usize, offset as usize + data.len());
        if state.capacity.is_some_and(|capacity| end > capacity) {
            return state.fail(ErrorKind::StorageFull);
        }
        state.cache[start..end].copy_from_slice(data);
        state
            .dirty_sectors
            .extend(start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        state.bytes_written += data.len();
        Ok(())
    }
}
