//! Operations on a store that no broker has open: inspection, export, import and session removal.
//!
//! Each operation locks the data directory. Read-only operations write nothing, even to a file that
//! needs repair after a crash.

mod error;
mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod import;
mod info;
mod line;
mod lock;

use std::path::Path;

pub use error::Error;
pub use export::export;
pub(super) use export::export_snapshot;
pub use import::import;
pub use info::read_info;

use self::lock::lock_existing_store;
use super::batch::Batch;
use super::change::{Change, Key};
use super::error::EngineError;
use super::format::{RowKind, Session};
use super::rows::Rows;

/// Removes the session of `client` with all its data, and returns the number of bytes freed. For a
/// shared group, `client` is its whole filter.
pub fn drop_session(path: &Path, client: &str) -> Result<u64, Error> {
    let directory = lock_existing_store(path)?;
    let mut engine = directory.open_store()?;
    let add_path = |error: EngineError| error.with_path(&directory.file_path());
    let mut batch = Batch::default();
    let search = engine.read(|rows, _| {
        rows.for_each(RowKind::Session.key_range(), |row| {
            if row.decode::<Session>()?.client == client {
                batch.add(Change::End(Key(row.key_number(0)?)));
            }
            Ok(())
        })
    });
    search.map_err(add_path)?;
    if batch.is_empty() {
        return Err(Error::NoSession {
            client: client.into(),
        });
    }
    let used = engine.totals().used;
    while !batch.is_empty() || engine.has_garbage() {
        engine
            .commit(&std::mem::take(&mut batch))
            .map_err(add_path)?;
    }
    engine.close().map_err(add_path)?;
    Ok(used.saturating_sub(engine.totals().used))
}
