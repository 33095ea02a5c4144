//! Reads a range of a queue: first from the file, then from the uncommitted batch. A read never
//! triggers or waits for a commit, so backlogs can drain while writes fail.

use std::ops::{ControlFlow, Range};

use tracing::error;

use super::batch::{PendingChanges, get_seq_range, skip_to};
use super::change::Key;
use super::clock::Clock;
use super::error::{EngineError, Result};
use super::format::{Queue, RowKind, Segment, Session, get_segment_range};
use super::interface::Page;
use super::payloads;
use super::rows::{Row, Rows};
use crate::memory::Budget;
use crate::mqtt::message::MessageChunk;

/// The messages to read: as many as fit `max_bytes` of memory, and at least one.
#[derive(Clone, Debug)]
pub struct PageRequest {
    pub key: Key,
    pub seqs: Range<u64>,
    pub max_bytes: usize,
}

/// Copies the part of `layers` that can be in the page. Returns it with a request that ends before
/// the first omitted chunk, which [`read`] would otherwise skip as trimmed or corrupt.
pub fn copy_pending(
    layers: &[&PendingChanges],
    mut request: PageRequest,
) -> (PendingChanges, PageRequest) {
    let mut copy = PendingChanges {
        ended: layers.iter().any(|layer| layer.ended),
        ..PendingChanges::default()
    };
    let start = (layers.iter().map(|layer| layer.trim)).fold(request.seqs.start, u64::max);
    let mut copied_bytes = 0;
    for chunk in layers
        .iter()
        .flat_map(|layer| layer.iter_chunks_from(start))
    {
        let seq = get_seq_range(chunk).start;
        if seq >= request.seqs.end || copied_bytes > request.max_bytes {
            request.seqs.end = request.seqs.end.min(seq);
            break;
        }
        // A chunk that begins before the page is not counted, because only part of it is read.
        if seq >= request.seqs.start {
            copied_bytes += chunk.byte_count() + MessageChunk::OVERHEAD;
        }
        copy.chunks.push_back(chunk.clone());
    }
    (copy, request)
}

pub fn read(
    rows: &impl Rows,
    pending: Option<&PendingChanges>,
    request: &PageRequest,
    budget: &Budget,
    clock: &Clock,
) -> Result<Page> {
    let mut reader = PageReader {
        chunks: Vec::new(),
        remaining_seqs: request.seqs.clone(),
        remaining_bytes: request.max_bytes,
        budget,
        clock,
    };
    let ended = pending.is_some_and(|pending| pending.ended);
    let mut is_full = !ended && reader.read_file(rows, request.key)?.is_some();
    if let (Some(pending), false) = (pending, is_full) {
        is_full = pending
            .iter_chunks_from(reader.remaining_seqs.start)
            .any(|chunk| reader.add_chunk(chunk.clone()).is_break());
    }
    let end = if is_full {
        reader.remaining_seqs.start
    } else {
        reader.remaining_seqs.end
    };
    Ok(Page {
        chunks: reader.chunks,
        end: end.max(request.seqs.start.saturating_add(1)),
    })
}

/// Fills a page. Its methods return `Break` when the page is complete.
struct PageReader<'a> {
    chunks: Vec<MessageChunk>,
    remaining_seqs: Range<u64>,
    remaining_bytes: usize,
    budget: &'a Budget,
    clock: &'a Clock,
}

impl PageReader<'_> {
    fn read_file(&mut self, rows: &impl Rows, key: Key) -> Result<Option<()>> {
        let Some(queue) = rows.get::<Queue>(&RowKind::Queue.key_for(key.0))? else {
            return Ok(None);
        };
        rows.scan(
            get_segment_range(queue.id, self.remaining_seqs.start),
            |row| match self.read_segment(rows, row) {
                Err(EngineError::Corrupt(detail)) => {
                    let lost = self.skip_to(row.key_number(1)?);
                    let session = rows.get::<Session>(&RowKind::Session.key_for(key.0));
                    let client = session.ok().flatten().map(|session| session.client);
                    let client = client.as_deref().unwrap_or_default();
                    error!(
                        client,
                        lost, detail, "skipped damaged messages in the store"
                    );
                    Ok(self.check_complete())
                }
                result => result,
            },
        )
    }

    fn read_segment(&mut self, rows: &impl Rows, row: Row) -> Result<ControlFlow<()>> {
        let segment: Segment = row.decode()?;
        let mut seq = segment.seq;
        for messages in &segment.chunks {
            let end = seq.saturating_add(messages.count.into());
            if end > self.remaining_seqs.start {
                let mut chunk = payloads::load(rows, messages, self.budget, self.clock)?;
                chunk.set_seq(seq);
                if self.add_chunk(chunk).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            seq = end;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Adds the requested messages of `chunk` that fit in the page.
    fn add_chunk(&mut self, mut chunk: MessageChunk) -> ControlFlow<()> {
        skip_to(&mut chunk, self.remaining_seqs.start);
        self.skip_to(get_seq_range(&chunk).start);
        self.check_complete()?;
        let count = usize::try_from(self.remaining_seqs.end - self.remaining_seqs.start)
            .unwrap_or(usize::MAX);
        let mut part = chunk.split_to(count, self.remaining_bytes);
        if part.message_count() == 0 && self.chunks.is_empty() {
            part = chunk.split_to(1, usize::MAX);
        }
        if part.message_count() > 0 {
            self.remaining_seqs.start = get_seq_range(&part).end;
            self.remaining_bytes = self
                .remaining_bytes
                .saturating_sub(part.byte_count() + MessageChunk::OVERHEAD);
            part.compact();
            self.chunks.push(part);
        }
        if chunk.message_count() > 0 {
            ControlFlow::Break(())
        } else {
            self.check_complete()
        }
    }

    /// Skips the requested sequence numbers below `seq`, and returns their count.
    fn skip_to(&mut self, seq: u64) -> u64 {
        let skipped = seq
            .min(self.remaining_seqs.end)
            .saturating_sub(self.remaining_seqs.start);
        self.remaining_seqs.start += skipped;
        skipped
    }

    fn check_complete(&self) -> ControlFlow<()> {
        if self.remaining_seqs.is_empty() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}
