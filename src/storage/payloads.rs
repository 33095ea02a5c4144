//! Reference-counted storage for frames that several keys hold.
//!
//! Chunks share their frames if those are the same memory range. The batch keeps that memory
//! allocated, so an address cannot be reused during the commit. After
//! [`Payloads::write_reference_counts`], each count equals the number of records that refer to its
//! payload.

use std::collections::BTreeMap;

use ahash::HashMap;

use super::batch::Batch;
use super::clock::Clock;
use super::error::{EngineError, Result};
use super::format::{Body, Frames, Messages, RowKind};
use super::rows::{Rows, RowsMut};
use crate::memory::{Block, Budget};
use crate::mqtt::message::MessageChunk;

/// A copy of fewer bytes is cheaper than the rows that sharing takes.
const MIN_SHARED_BYTES: usize = 32;

/// The use of shared payloads in one batch.
#[derive(Default)]
pub struct Payloads {
    by_memory_range: HashMap<(usize, usize), Sharing>,
    /// The change to each payload's reference count.
    count_deltas: BTreeMap<u64, i64>,
}

#[derive(Clone, Copy)]
enum Sharing {
    Unique,
    Shared,
    Stored(u64),
}

fn get_memory_range(frames: &Block) -> (usize, usize) {
    (frames.as_ptr().addr(), frames.len())
}

impl Payloads {
    /// Registers `frames` as already stored under the payload `id`.
    pub fn register_stored(&mut self, id: u64, frames: &Block) {
        self.by_memory_range
            .insert(get_memory_range(frames), Sharing::Stored(id));
    }

    /// Finds the frames that occur more than once in `batch`.
    pub fn find_shared_frames(&mut self, batch: &Batch) {
        if batch.keys.len() < 2 {
            return;
        }
        for pending in batch.keys.values() {
            let sent_messages = pending
                .inflight
                .iter()
                .flat_map(|inflight| inflight.messages().values());
            let chunks = pending
                .chunks
                .iter()
                .chain(sent_messages.map(|sent| &sent.message));
            for chunk in chunks.filter(|chunk| chunk.byte_count() >= MIN_SHARED_BYTES) {
                let entry = self.by_memory_range.entry(get_memory_range(chunk.frames()));
                let mark_shared = |sharing: &mut Sharing| {
                    if let Sharing::Unique = sharing {
                        *sharing = Sharing::Shared;
                    }
                };
                entry.and_modify(mark_shared).or_insert(Sharing::Unique);
            }
        }
    }

    /// If the frames of `chunk` are shared, adds a reference to them and returns their payload id.
    pub fn add_reference(
        &mut self,
        rows: &mut RowsMut,
        chunk: &MessageChunk,
    ) -> Result<Option<u64>> {
        let id = match self
            .by_memory_range
            .get_mut(&get_memory_range(chunk.frames()))
        {
            None | Some(Sharing::Unique) => return Ok(None),
            Some(Sharing::Stored(id)) => *id,
            Some(sharing @ Sharing::Shared) => {
                let id = rows.allocate_id();
                rows.put(
                    &RowKind::Payload.key_for(id),
                    &Frames((**chunk.frames()).into()),
                )?;
                *sharing = Sharing::Stored(id);
                id
            }
        };
        *self.count_deltas.entry(id).or_default() += 1;
        Ok(Some(id))
    }

    /// Removes the reference of the deleted record `messages`, if it has one.
    pub fn release(&mut self, messages: &Messages) {
        if let Body::Shared(id) = messages.body {
            *self.count_deltas.entry(id).or_default() -= 1;
        }
    }

    /// Writes the new reference counts, and deletes the payloads whose count is zero.
    pub fn write_reference_counts(self, rows: &mut RowsMut) -> Result<()> {
        for (id, delta) in self.count_deltas {
            let row_key = RowKind::References.key_for(id);
            let count = match rows.get::<u64>(&row_key) {
                // A payload whose count is unreadable is leaked, since it may be in use.
                Err(EngineError::Corrupt(_)) => continue,
                count => count?.unwrap_or(0).saturating_add_signed(delta),
            };
            rows.set(&row_key, (count > 0).then_some(count))?;
            if count == 0 {
                rows.remove(&RowKind::Payload.key_for(id))?;
            }
        }
        Ok(())
    }
}

/// Deletes the payloads that were imported and never referenced.
pub fn remove_unreferenced(rows: &mut RowsMut) -> Result<()> {
    let mut remaining = RowKind::Payload.key_range();
    while let Some(id) = rows.read_first(remaining.clone(), |row| row.key_number(0))? {
        if !rows.has_any(RowKind::References.key_for(id).key_range())? {
            rows.remove(&RowKind::Payload.key_for(id))?;
        }
        remaining.start = RowKind::Payload.key_for(id).prefix_end();
    }
    Ok(())
}

/// Builds the chunk that `messages` describes, with its frames charged to `budget`.
pub fn load(
    rows: &impl Rows,
    messages: &Messages,
    budget: &Budget,
    clock: &Clock,
) -> Result<MessageChunk> {
    let frames = match &messages.body {
        Body::Inline(frames) => Block::copy_of(&frames.0, budget),
        Body::Shared(id) => load_shared(rows, *id, budget)?,
    };
    messages.restore(frames, clock)
}

pub fn load_shared(rows: &impl Rows, id: u64, budget: &Budget) -> Result<Block> {
    let frames = rows.read_row(&RowKind::Payload.key_for(id), |row| {
        Ok(Block::copy_of(&row.decode::<Frames>()?.0, budget))
    })?;
    frames.ok_or_else(|| EngineError::corrupt(format_args!("payload {id} is missing")))
}
