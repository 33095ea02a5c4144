//! For tests: a store on a simulated disk, whose writer and reader the test drives.

mod disk;
pub(super) mod system_clock;

pub use self::disk::SimulatedDisk;
use super::data_directory::DataDirectory;
use super::engine::Engine;
use super::error::Error;
use super::recovery::Budgets;
use super::recovery::RecoveredState;
use super::store::Store;
pub use super::writer::Writer;
use crate::config;
use crate::memory::Budget;
use crate::mqtt::message::MessageChunk;

/// Like [`Store::open`], but starts no thread. From now on this thread's wall clock advances with
/// the runtime's clock. The data directory is only locked.
pub fn open(
    disk: &SimulatedDisk,
    config: &config::Storage,
    inflight: &Budget,
    state: &Budget,
    retained: impl FnMut(MessageChunk),
) -> Result<(Store, RecoveredState, Writer), Error> {
    system_clock::install();
    let engine = Engine::open(disk.clone()).map_err(|error| error.with_path(&config.path))?;
    let directory = DataDirectory::lock(&config.path)?;
    Store::recover_without_thread(
        engine,
        directory,
        config,
        Budgets { inflight, state },
        retained,
    )
}
