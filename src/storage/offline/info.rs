//! The summary that `weirmq store info` prints.

use std::fmt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::error::Error;
use super::lock::lock_existing_store;
use crate::mqtt::codec::ClientId;
use crate::storage::clock::Clock;
use crate::storage::error::{EngineError, Result};
use crate::storage::format::{Inflight, RowKind, Session};
use crate::storage::recovery::Backlog;
use crate::storage::rows::{Rows, Snapshot};
use crate::storage::space::find_largest_backlogs;

#[derive(Debug, Default)]
pub struct Info {
    file: PathBuf,
    format: u32,
    file_bytes: Option<u64>,
    used: u64,
    sessions: u64,
    groups: u64,
    subscriptions: u64,
    queued: u64,
    queued_bytes: u64,
    in_flight: u64,
    wills: u64,
    retained: u64,
    largest_backlogs: Vec<(ClientId, Backlog)>,
}

/// Summarizes the store in the directory `path`.
pub fn read_info(path: &Path) -> Result<Info, Error> {
    let directory = lock_existing_store(path)?;
    let engine = directory.open_store_read_only()?;
    let counts = engine
        .read(count_rows)
        .map_err(|error| error.with_path(&directory.file_path()))?;
    Ok(Info {
        file: directory.file_path(),
        file_bytes: directory.get_disk_usage().ok().map(|disk| disk.file),
        used: engine.totals().used,
        ..counts
    })
}

fn count_rows(rows: &Snapshot, clock: &Clock) -> Result<Info> {
    let mut info = Info {
        format: rows.read_version()?,
        ..Info::default()
    };
    rows.for_each::<EngineError>(RowKind::Session.key_range(), |row| {
        match row.decode::<Session>()?.is_group {
            true => info.groups += 1,
            false => info.sessions += 1,
        }
        Ok(())
    })?;
    rows.for_each::<EngineError>(RowKind::Queue.key_range(), |row| {
        let Backlog { seqs, bytes, .. } = Backlog::from_queue(&row.decode()?, clock);
        info.queued = info
            .queued
            .saturating_add(seqs.end.saturating_sub(seqs.start));
        info.queued_bytes += bytes;
        Ok(())
    })?;
    rows.for_each::<EngineError>(RowKind::Inflight.key_range(), |row| {
        let Inflight { sent, released, .. } = row.decode()?;
        info.in_flight += (sent.len() + released.len()) as u64;
        Ok(())
    })?;
    for (kind, count) in [
        (RowKind::Subscription, &mut info.subscriptions),
        (RowKind::Will, &mut info.wills),
        (RowKind::Retained, &mut info.retained),
    ] {
        rows.for_each(kind.key_range(), |row| row.decode().map(|()| *count += 1))?;
    }
    info.largest_backlogs = find_largest_backlogs(rows, clock)?;
    Ok(info)
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "file:               {}", self.file.display())?;
        writeln!(f, "format:             {}", self.format)?;
        if let Some(bytes) = self.file_bytes {
            writeln!(f, "size on disk:       {}", ByteSize(bytes))?;
        }
        writeln!(f, "live data:          {}", ByteSize(self.used))?;
        writeln!(f, "sessions:           {}", self.sessions)?;
        writeln!(f, "shared groups:      {}", self.groups)?;
        writeln!(f, "subscriptions:      {}", self.subscriptions)?;
        writeln!(
            f,
            "queued messages:    {} ({})",
            self.queued,
            ByteSize(self.queued_bytes)
        )?;
        writeln!(f, "in flight:          {}", self.in_flight)?;
        writeln!(f, "wills:              {}", self.wills)?;
        writeln!(f, "retained messages:  {}", self.retained)?;
        if !self.largest_backlogs.is_empty() {
            writeln!(f, "largest backlogs:")?;
        }
        for (client, Backlog { seqs, bytes, .. }) in &self.largest_backlogs {
            // Quoted, since a client id may hold control characters.
            let (client, count) = (client.as_str(), seqs.end.saturating_sub(seqs.start));
            writeln!(f, "  {client:?}: {count} ({})", ByteSize(*bytes))?;
        }
        Ok(())
    }
}
