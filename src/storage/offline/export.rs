//! Writes a store as JSON lines, with one row or one in-flight state in memory at a time.

use std::io::{self, Write};
use std::path::Path;

use super::error::{Error, OperationError};
use super::line::Line;
use super::lock::lock_existing_store;
use crate::storage::engine::BackupSnapshot;
use crate::storage::error::{EngineError, catch_corruption_panic};
use crate::storage::format::{Inflight, Messages, Queue, RowKind, Segment, get_segment_range};
use crate::storage::rows::Rows;

/// Writes the store in the directory `path` to `out`.
pub fn export(path: &Path, out: impl Write) -> Result<(), Error> {
    let directory = lock_existing_store(path)?;
    let mut engine = directory.open_store_read_only()?;
    let file = directory.file_path();
    let snapshot = engine
        .open_snapshot()
        .map_err(|error| error.with_path(&file))?;
    export_snapshot(&snapshot, &file, out)
}

/// Writes `snapshot` to `out`. `file` is the path of its store, for error messages.
pub fn export_snapshot(
    snapshot: &BackupSnapshot,
    file: &Path,
    out: impl Write,
) -> Result<(), Error> {
    catch_corruption_panic(|| Exporter { snapshot, out }.write_store()).map_err(|error| match error
    {
        OperationError::Store(_) if snapshot.is_invalidated() => Error::Interrupted,
        error => error.with_path(file),
    })
}

struct Exporter<'a, W> {
    snapshot: &'a BackupSnapshot,
    out: W,
}

impl<W: Write> Exporter<'_, W> {
    fn write_store(mut self) -> Result<(), OperationError> {
        let rows = &self.snapshot.rows;
        self.write(Line::Store {
            format: rows.read_version()?,
        })?;
        rows.for_each(RowKind::Payload.key_range(), |row| {
            self.write(Line::Payload {
                id: row.key_number(0)?,
                frames: row.decode()?,
            })
        })?;
        rows.for_each(RowKind::Session.key_range(), |row| {
            let key = row.key_number(0)?;
            self.write(Line::Session {
                key,
                record: row.decode()?,
            })?;
            self.write_subscriptions(key)?;
            self.write_queue(key)?;
            self.write_inflight(key)
        })?;
        rows.for_each(RowKind::Will.key_range(), |row| {
            self.write(Line::Will {
                key: row.key_number(0)?,
                record: row.decode()?,
            })
        })?;
        rows.for_each(RowKind::Retained.key_range(), |row| {
            self.write(Line::Retained {
                topic: decode_utf8(row.key_suffix(0)),
                message: row.decode()?,
            })
        })?;
        self.write(Line::End {})?;
        Ok(self.out.flush().map_err(Error::Output)?)
    }

    fn write_subscriptions(&mut self, key: u64) -> Result<(), OperationError> {
        let rows = &self.snapshot.rows;
        rows.for_each(RowKind::Subscription.key_for(key).key_range(), |row| {
            self.write(Line::Subscription {
                key,
                filter: decode_utf8(row.key_suffix(1)),
                options: row.decode()?,
            })
        })
    }

    fn write_queue(&mut self, key: u64) -> Result<(), OperationError> {
        let rows = &self.snapshot.rows;
        let Some(Queue { id, first, .. }) = rows.get(&RowKind::Queue.key_for(key))? else {
            return Ok(());
        };
        rows.for_each::<OperationError>(get_segment_range(id, first), |row| {
            let Segment {
                mut seq, chunks, ..
            } = row.decode()?;
            for messages in chunks {
                let end = seq.saturating_add(messages.count.into());
                if end > first {
                    self.write(Line::Queued { key, seq, messages })?;
                }
                seq = end;
            }
            Ok(())
        })?;
        self.write(Line::Queue { key, first })
    }

    fn write_inflight(&mut self, key: u64) -> Result<(), OperationError> {
        let rows = &self.snapshot.rows;
        let Some(record) = rows.get::<Inflight>(&RowKind::Inflight.key_for(key))? else {
            return Ok(());
        };
        let messages = record.sent.iter().map(|sent| {
            let row_key = RowKind::Sent.key_for(key).with_number(sent.serial);
            let message = rows.read_row(&row_key, |row| row.decode().map(Messages::into_owned))?;
            message.ok_or_else(|| {
                EngineError::corrupt(format_args!("in-flight message {} is missing", sent.serial))
            })
        });
        let messages = messages.collect::<Result<_, _>>()?;
        self.write(Line::Inflight {
            key,
            record,
            messages,
        })
    }

    fn write(&mut self, mut line: Line) -> Result<(), OperationError> {
        if self.snapshot.is_invalidated() {
            return Err(Error::Interrupted.into());
        }
        if let Some(anchor) = self.snapshot.anchor {
            line.convert_times(|store_time| anchor.to_wall_time(store_time));
        }
        let written = serde_json::to_writer(&mut self.out, &line).map_err(io::Error::from);
        Ok(written
            .and_then(|()| self.out.write_all(b"\n"))
            .map_err(Error::Output)?)
    }
}

/// Topics and filters are UTF-8, so nothing is lost.
fn decode_utf8(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
