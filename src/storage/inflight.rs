//! Reads a key's in-flight state. It is stored as one row for the packet ids and one row per
//! message, so a message is written once however often the state changes.

use super::batch::PendingChanges;
use super::change::{InflightState, Key};
use super::clock::Clock;
use super::error::{EngineError, Result};
use super::format::{self, RowKind};
use super::payloads;
use super::rows::Rows;
use crate::memory::Budget;
use crate::mqtt::message::MessageChunk;

/// Copies the part of `layers` that [`read`] uses.
pub fn copy_pending(layers: &[&PendingChanges]) -> PendingChanges {
    let inflight = layers.iter().filter_map(|layer| layer.inflight.clone());
    PendingChanges {
        ended: layers.iter().any(|layer| layer.ended),
        inflight: inflight.reduce(|mut older, newer| {
            older.merge(newer);
            older
        }),
        ..PendingChanges::default()
    }
}

/// Reads the state of `key` in `rows`, with `pending` applied to it.
pub fn read(
    rows: &impl Rows,
    pending: Option<&PendingChanges>,
    key: Key,
    budget: &Budget,
    clock: &Clock,
) -> Result<InflightState> {
    let stored = match pending {
        Some(pending) if pending.ended => None,
        _ => rows.get(&RowKind::Inflight.key_for(key.0))?,
    };
    let stored: format::Inflight = stored.unwrap_or_default();
    let Some(inflight) = pending.and_then(|pending| pending.inflight.as_ref()) else {
        return stored.restore(|serial| load_message(rows, key, serial, budget, clock));
    };
    let record = inflight.apply_to(&stored);
    record.restore(|serial| match inflight.messages().get(&serial) {
        Some(sent) => Ok(sent.message.clone()),
        None => load_message(rows, key, serial, budget, clock),
    })
}

/// Loads the stored in-flight message of `key` that has `serial`.
pub fn load_message(
    rows: &impl Rows,
    key: Key,
    serial: u64,
    budget: &Budget,
    clock: &Clock,
) -> Result<MessageChunk> {
    let message = rows.read_row(&RowKind::Sent.key_for(key.0).with_number(serial), |row| {
        payloads::load(rows, &row.decode()?, budget, clock)
    })?;
    message
        .ok_or_else(|| EngineError::corrupt(format_args!("in-flight message {serial} is missing")))
}
