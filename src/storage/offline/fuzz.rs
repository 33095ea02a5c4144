//! The fuzz target for import lines, and for arbitrary rows with valid checksums.
//!
//! Every message that a store returns must encode as a valid packet. Imported data must be fully
//! readable, and removing it must leave no rows.

use std::assert_matches;
use std::sync::LazyLock;
use std::time::Instant;

use redb::backends::InMemoryBackend;
use redb::{Database, ReadableTable};

use super::export::export;
use super::import::{Importer, import};
use crate::memory::Budget;
use crate::mqtt::codec::{Frame, Output, Packet, PacketFormat, PacketId, QoS, Version};
use crate::mqtt::message::{MessageChunk, Recipient};
use crate::storage::batch::Batch;
use crate::storage::change::{Change, WriteBatch};
use crate::storage::clock::Clock;
use crate::storage::commit::Commit;
use crate::storage::error::Result;
use crate::storage::page;
use crate::storage::recovery::{Budgets, recover};
use crate::storage::rows::{Rows, RowsMut};

/// A store with a row of nearly every kind.
const EXPORT: &[u8] = include_bytes!("../../../tests/fixtures/store-format-3.jsonl");

/// No transaction is committed, so each one starts with an empty database.
static DATABASE: LazyLock<Database> = LazyLock::new(|| {
    let database = Database::builder().create_with_backend(InMemoryBackend::new());
    database.unwrap()
});

/// Input that starts with `{` is an export. Any other is edits to the rows of [`EXPORT`].
pub fn store(input: &[u8]) {
    let transaction = DATABASE.begin_write().unwrap();
    let rows = &mut RowsMut::create(&transaction).unwrap();
    let empty_bytes = rows.totals.used;
    if !input.starts_with(b"{") {
        assert!(Importer::new(rows).read(EXPORT).is_ok());
        apply_edits(rows, input);
        let _ = exercise_rows(rows);
    } else if Importer::new(rows).read(input).is_ok() {
        exercise_rows(rows).unwrap();
        assert_eq!(rows.totals.used, empty_bytes);
        let exported = import_and_export(input);
        assert_eq!(import_and_export(&exported), exported);
    }
}

/// An edit is a row's index, an offset in its key and record, and how many bytes
/// to remove and to insert there, in four bits each. Those to insert follow.
fn apply_edits(rows: &mut RowsMut, mut edits: &[u8]) {
    while let [index, offset, counts, rest @ ..] = edits
        && let Some((inserted, rest)) = rest.split_at_checked(usize::from(counts & 15))
    {
        let Some((mut row, mut key_len)) = get_row(rows, usize::from(index % 32)) else {
            return;
        };
        let start = usize::from(*offset) % (row.len() + 1);
        let end = row.len().min(start + usize::from(counts >> 4));
        if start < key_len {
            key_len = key_len.max(end) - (end - start) + inserted.len();
        }
        row.splice(start..end, inserted.iter().copied());
        let (row_key, record) = row.split_at(key_len);
        rows.put_encoded(row_key, record).unwrap();
        edits = rest;
    }
}

/// A row without its checksum, and the length of its key.
fn get_row(rows: &RowsMut, index: usize) -> Option<(Vec<u8>, usize)> {
    let (row_key, value) = rows.table().iter().unwrap().nth(index)?.unwrap();
    let (row_key, (record, _)) = (row_key.value(), value.value().split_last_chunk::<4>()?);
    Some(([row_key, record].concat(), row_key.len()))
}

/// Recovers and encodes every message, appends to each queue, and then removes everything.
fn exercise_rows(rows: &mut RowsMut) -> Result<()> {
    let (budget, clock) = (&Budget::new(usize::MAX), &Clock::new());
    let budgets = Budgets {
        inflight: budget,
        state: budget,
    };
    let mut ends = WriteBatch::default();
    let (recovered, mut changes) = recover(rows, budgets, clock, |chunk| {
        ends.push(Change::Retained(chunk.topic().as_bytes().into(), None));
        check_encoding(chunk);
    })?;
    for (key, will) in recovered.wills {
        check_encoding(will.message);
        ends.push(Change::End(key));
    }
    for session in recovered.sessions {
        let (key, backlog) = (session.key, session.backlog.seqs);
        (session.inflight.sent.into_iter()).for_each(|sent| check_encoding(sent.message));
        let mut request = page::PageRequest {
            key,
            seqs: backlog.clone(),
            max_bytes: 256,
        };
        let mut last = None;
        while !request.seqs.is_empty() {
            let page = page::read(rows, None, &request, budget, clock)?;
            request.seqs.start = page.end;
            last = page.chunks.last().cloned().or(last);
            page.chunks.into_iter().for_each(check_encoding);
        }
        if let Some(mut chunk) = last {
            chunk.set_seq(backlog.end);
            changes.push(Change::Append(key, chunk));
            changes.push(Change::Trim(key, backlog.start + 1));
        }
        ends.push(Change::End(key));
    }
    for changes in [changes, ends] {
        let mut batch = Batch::default();
        changes.0.into_iter().for_each(|change| batch.add(change));
        Commit::new(rows, clock).apply(&batch)?;
    }
    Ok(())
}

/// Checks that `chunk` encodes as valid packets for each protocol version.
fn check_encoding(chunk: MessageChunk) {
    // Only the broker may send subscription identifiers, so our parser refuses them.
    let has_ids = !chunk.options().ids.as_slice().is_empty();
    for version in [Version::V3_1_1, Version::V5] {
        let (wire, now, mut output) = (version.into(), Instant::now(), Output::default());
        let to = Recipient {
            encoder_config: wire,
            now,
        };
        match chunk.qos() {
            QoS::AtMostOnce => chunk.write_all(to, &mut output),
            _ => chunk.write_with_packet_ids(PacketId::FIRST, usize::MAX, false, to, &mut output),
        };
        let bytes = Vec::from_iter(output.slices().flat_map(|slice| slice.to_vec()));
        let (mut rest, mut count) = (&bytes[..], 0);
        while !rest.is_empty() {
            let frame = Frame::from_validated(rest);
            if !(has_ids && version.packet_format() == PacketFormat::V5) {
                let packet = Packet::parse(frame, version);
                assert_matches!(packet, Ok(Packet::Publish(sent)) if sent.layout.qos == chunk.qos());
            }
            (rest, count) = (&rest[frame.as_bytes().len()..], count + 1);
        }
        assert_eq!(count, chunk.message_count());
    }
}

fn import_and_export(lines: &[u8]) -> Vec<u8> {
    let (directory, mut exported) = (tempfile::tempdir().unwrap(), Vec::new());
    import(directory.path(), lines).unwrap();
    export(directory.path(), &mut exported).unwrap();
    exported
}
