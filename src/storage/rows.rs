//! Typed access to the table's checksummed rows.
//!
//! No record is decoded before its checksum has been verified, and every write
//! goes through [`RowsMut`], so [`Totals::used`] can't drift.

use std::ops::{ControlFlow, Range};

use redb::{ReadOnlyTable, ReadableTable, Table, WriteTransaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{EngineError, Result};
use super::format::{
    ClockState, READABLE_VERSIONS, RowKey, RowKind, TABLE, Totals, VERSION, estimate_footprint,
};

type Bytes = &'static [u8];

/// The rows as of the last commit.
pub type Snapshot = ReadOnlyTable<Bytes, Bytes>;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    row_key: &'a [u8],
    value: &'a [u8],
}

impl<'a> Row<'a> {
    pub fn decode<T: Deserialize<'a>>(self) -> Result<T> {
        match self.value.split_last_chunk() {
            Some((record, checksum)) if *checksum == compute_checksum(self.row_key, record) => {
                postcard::from_bytes(record).map_err(|_| EngineError::corrupt("a row is malformed"))
            }
            _ => Err(EngineError::corrupt("a row fails its checksum")),
        }
    }

    /// The big-endian `u64` at `index` in the row key.
    pub fn key_number(self, index: usize) -> Result<u64> {
        let bytes = self.key_suffix(index).first_chunk();
        let bytes = bytes.ok_or_else(|| EngineError::corrupt("a row key is too short"))?;
        Ok(u64::from_be_bytes(*bytes))
    }

    /// The bytes of the row key after its first `number_count` numbers.
    pub fn key_suffix(self, number_count: usize) -> &'a [u8] {
        self.row_key.get(1 + 8 * number_count..).unwrap_or_default()
    }
}

fn compute_checksum(row_key: &[u8], record: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(row_key);
    hasher.update(record);
    hasher.finalize().to_le_bytes()
}

/// Read access to a snapshot or to an open write transaction.
pub trait Rows {
    fn table(&self) -> &impl ReadableTable<Bytes, Bytes>;

    fn read_row<T>(
        &self,
        row_key: &RowKey,
        read: impl FnOnce(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let found = self.table().get(&**row_key)?;
        let row = |value| Row { row_key, value };
        found
            .as_ref()
            .map(|found| read(row(found.value())))
            .transpose()
    }

    fn get<T: DeserializeOwned>(&self, row_key: &RowKey) -> Result<Option<T>> {
        self.read_row(row_key, |row| row.decode())
    }

    /// Visits the rows of `range` in order, until `visit` returns `Break`.
    fn scan<T, E: From<EngineError>>(
        &self,
        range: Range<RowKey>,
        mut visit: impl FnMut(Row) -> Result<ControlFlow<T>, E>,
    ) -> Result<Option<T>, E> {
        for entry in self
            .table()
            .range(&*range.start..&*range.end)
            .map_err(EngineError::from)?
        {
            let (row_key, value) = entry.map_err(EngineError::from)?;
            let (row_key, value) = (row_key.value(), value.value());
            if let ControlFlow::Break(found) = visit(Row { row_key, value })? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn for_each<E: From<EngineError>>(
        &self,
        range: Range<RowKey>,
        mut visit: impl FnMut(Row) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan::<(), E>(range, |row| visit(row).map(ControlFlow::Continue))?;
        Ok(())
    }

    fn read_first<T>(
        &self,
        range: Range<RowKey>,
        mut read: impl FnMut(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.scan(range, |row| read(row).map(ControlFlow::Break))
    }

    fn has_any(&self, range: Range<RowKey>) -> Result<bool> {
        Ok(self.read_first(range, |_| Ok(()))?.is_some())
    }

    /// Reads the format version, and fails unless it is in [`READABLE_VERSIONS`].
    fn read_version(&self) -> Result<u32> {
        match self.get(&RowKind::Version.key())? {
            Some(found) if READABLE_VERSIONS.contains(&found) => Ok(found),
            Some(found) if found > VERSION => Err(EngineError::UnsupportedFormat(found)),
            _ => Err(EngineError::corrupt(
                "the format version row is missing or invalid",
            )),
        }
    }

    fn read_totals(&self) -> Result<Totals> {
        let totals = self.get(&RowKind::Totals.key())?;
        totals.ok_or_else(|| EngineError::corrupt("the totals row is missing"))
    }
}

impl Rows for Snapshot {
    fn table(&self) -> &impl ReadableTable<Bytes, Bytes> {
        self
    }
}

/// The rows of an open write transaction.
pub struct RowsMut<'t> {
    table: Table<'t, Bytes, Bytes>,
    pub totals: Totals,
    changed: bool,
    buffer: Vec<u8>,
}

impl Rows for RowsMut<'_> {
    fn table(&self) -> &impl ReadableTable<Bytes, Bytes> {
        &self.table
    }
}

impl<'t> RowsMut<'t> {
    /// Upgrades the version row of an older store, so that no row is newer than the file's version.
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        let mut rows = Self::open_table(transaction)?;
        if rows.read_version()? < VERSION {
            rows.put(&RowKind::Version.key(), &VERSION)?;
        }
        rows.totals = rows.read_totals()?;
        Ok(rows)
    }

    /// Initializes an empty database as a store.
    pub fn create(transaction: &'t WriteTransaction) -> Result<Self> {
        let mut rows = Self::open_table(transaction)?;
        rows.put(&RowKind::Version.key(), &VERSION)?;
        rows.totals = Totals::default();
        Ok(rows)
    }

    fn open_table(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            table: transaction.open_table(TABLE)?,
            totals: Totals::default(),
            changed: false,
            buffer: Vec::new(),
        })
    }

    /// Allocates an id for a queue or a payload.
    pub fn allocate_id(&mut self) -> u64 {
        self.totals.last_id += 1;
        self.totals.last_id
    }

    pub fn put(&mut self, row_key: &RowKey, record: &impl Serialize) -> Result<()> {
        self.buffer.clear();
        postcard::to_extend(record, &mut self.buffer).map_err(std::io::Error::other)?;
        self.put_buffer(row_key)
    }

    /// Writes arbitrary bytes as a record, with a valid checksum.
    #[cfg(any(test, fuzzing))]
    pub fn put_encoded(&mut self, row_key: &[u8], record: &[u8]) -> Result<()> {
        self.buffer = record.into();
        self.put_buffer(row_key)
    }

    fn put_buffer(&mut self, row_key: &[u8]) -> Result<()> {
        let checksum = compute_checksum(row_key, &self.buffer);
        self.buffer.extend(checksum);
        let old = self.table.insert(row_key, &*self.buffer)?;
        let old = old.as_ref().map(|old| old.value());
        self.changed |= old != Some(&self.buffer);
        let size = |value: &[u8]| estimate_footprint(row_key.len() + value.len());
        let used = self.totals.used + size(&self.buffer);
        self.totals.used = used.saturating_sub(old.map_or(0, size));
        Ok(())
    }

    /// Puts `record`, or with `None` removes the row.
    pub fn set(&mut self, row_key: &RowKey, record: Option<impl Serialize>) -> Result<()> {
        match record {
            Some(record) => self.put(row_key, &record),
            None => self.remove(row_key),
        }
    }

    pub fn remove(&mut self, row_key: &RowKey) -> Result<()> {
        self.take(row_key, |_| ()).map(drop)
    }

    /// Removes a row, and returns the result of calling `read` on it.
    pub fn take<T>(&mut self, row_key: &RowKey, read: impl FnOnce(Row) -> T) -> Result<Option<T>> {
        let Some(old) = self.table.remove(&**row_key)? else {
            return Ok(None);
        };
        let value = old.value();
        let size = estimate_footprint(row_key.len() + value.len());
        self.totals.used = self.totals.used.saturating_sub(size);
        self.changed = true;
        Ok(Some(read(Row { row_key, value })))
    }

    /// Removes all rows in `range`.
    pub fn remove_range(&mut self, range: Range<RowKey>) -> Result<()> {
        let range = &*range.start..&*range.end;
        Ok(self.table.retain_in(range, |row_key, value| {
            let size = estimate_footprint(row_key.len() + value.len());
            self.totals.used = self.totals.used.saturating_sub(size);
            self.changed = true;
            false
        })?)
    }

    /// Adds `state` to the totals. Unless `is_required`, it is saved only if a row has changed.
    pub fn set_clock_state(&mut self, state: ClockState, is_required: bool) {
        self.changed |= is_required;
        if self.changed {
            self.totals.clock = Some(state);
        }
    }

    /// Writes and returns the totals, unless no row has changed.
    pub fn finish(mut self) -> Result<Option<Totals>> {
        let totals = self.changed.then_some(self.totals);
        if let Some(totals) = &totals {
            self.put(&RowKind::Totals.key(), totals)?;
        }
        Ok(totals)
    }
}
