//! Applies a batch to the rows of one write transaction.
//!
//! The work is proportional to the batch plus the [`Inflight`] rows that it changes, each of which
//! is read and written whole. A large trim or the removal of a long queue leaves garbage segments,
//! of which each commit deletes a bounded amount.
//!
//! A segment is written once and deleted whole. The [`Queue`] row holds the range of live messages,
//! so a trim of any size takes effect immediately. Each segment before that range is either deleted
//! in the same commit or covered by a garbage row.

use std::ops::ControlFlow;

use super::batch::{Batch, PendingChanges, get_seq_range, skip_to};
use super::change::Key;
use super::clock::Clock;
use super::error::{EngineError, Result};
use super::format::{
    Inflight, Messages, Options, Queue, RowKind, Segment, Session, Will, get_segment_range,
};
use super::payloads::{self, Payloads};
use super::pending_inflight::PendingInflight;
use super::rows::{Row, Rows, RowsMut};
use crate::memory::{Block, Budget};
use crate::mqtt::message::MessageChunk;

/// The bytes of garbage that any commit may delete, which takes a few milliseconds.
const SWEEP_BYTES: u64 = 4 << 20;
/// redb rounds a row up to a power of two, so a full segment stays just under one.
const SEGMENT_BYTES: usize = (64 << 10) - 128;
/// The approximate maximum size of a chunk's record without its frames.
const CHUNK_OVERHEAD: usize = 32;
/// Deleting a row, however small, costs about as much as deleting this many bytes.
const ROW_COST: u64 = 1024;

/// A segment being filled: its chunks, each with a payload id if its frames are shared.
#[derive(Default)]
struct SegmentBuilder {
    chunks: Vec<(MessageChunk, Option<u64>)>,
    bytes: usize,
}

/// Writes one batch.
pub struct Commit<'a, 't> {
    rows: &'a mut RowsMut<'t>,
    clock: &'a Clock,
    payloads: Payloads,
    /// How many more bytes of segments this commit may delete.
    deletion_budget: u64,
}

impl<'a, 't> Commit<'a, 't> {
    pub fn new(rows: &'a mut RowsMut<'t>, clock: &'a Clock) -> Self {
        Self {
            rows,
            clock,
            payloads: Payloads::default(),
            deletion_budget: SWEEP_BYTES,
        }
    }

    /// Registers `frames` as already stored under the payload `id`, so they are not written again.
    pub fn register_payload(&mut self, id: u64, frames: &Block) {
        self.payloads.register_stored(id, frames);
    }

    pub fn apply(mut self, batch: &Batch) -> Result<()> {
        self.payloads.find_shared_frames(batch);
        for (&key, pending) in &batch.keys {
            self.update_key(key, pending)?;
        }
        for (topic, chunk) in &batch.retained {
            let record = chunk
                .as_ref()
                .map(|chunk| Messages::new(chunk, None, self.clock));
            self.rows
                .set(&RowKind::Retained.key().with_name(topic), record)?;
        }
        self.sweep_garbage()?;
        self.payloads.write_reference_counts(self.rows)
    }

    fn update_key(&mut self, key: Key, pending: &PendingChanges) -> Result<()> {
        self.rows.totals.last_key = self.rows.totals.last_key.max(key.0);
        if pending.ended {
            self.remove_key(key)?;
        }
        if let Some(record) = &pending.session {
            self.rows.put(
                &RowKind::Session.key_for(key.0),
                &Session::new(record, self.clock),
            )?;
        }
        if let Some(will) = &pending.will {
            let record = will.as_ref().map(|will| Will::new(will, self.clock));
            self.rows.set(&RowKind::Will.key_for(key.0), record)?;
        }
        for (filter, options) in &pending.subscriptions {
            let row_key = RowKind::Subscription
                .key_for(key.0)
                .with_name(filter.as_bytes());
            self.rows
                .set(&row_key, options.as_ref().map(Options::new))?;
        }
        if !pending.chunks.is_empty() || pending.trim > 0 {
            self.update_queue(key, pending)?;
        }
        if let Some(inflight) = &pending.inflight {
            self.update_inflight(key, inflight)?;
        }
        Ok(())
    }

    fn remove_key(&mut self, key: Key) -> Result<()> {
        self.rows.remove(&RowKind::Session.key_for(key.0))?;
        self.rows.remove(&RowKind::Will.key_for(key.0))?;
        self.rows
            .remove_range(RowKind::Subscription.key_for(key.0).key_range())?;
        self.update_inflight(key, &PendingInflight::new_cleared())?;
        self.remove_queue(key)
    }

    fn update_queue(&mut self, key: Key, pending: &PendingChanges) -> Result<()> {
        let row_key = RowKind::Queue.key_for(key.0);
        let old: Option<Queue> = self.rows.get(&row_key)?;
        let mut queue = match old {
            Some(queue) => queue,
            // A trim may arrive after its key has ended.
            None if pending.chunks.is_empty()
                && !self
                    .rows
                    .has_any(RowKind::Session.key_for(key.0).key_range())? =>
            {
                return Ok(());
            }
            None => Queue {
                id: self.rows.allocate_id(),
                first: 1,
                end: 1,
                ..Queue::default()
            },
        };
        let was_empty = queue.first == queue.end;
        let first = queue.first;
        if pending.trim >= queue.end {
            queue.first = queue.end;
            queue.first_offset = queue.end_offset;
            queue.expires_at = 0;
        }
        self.append_chunks(&mut queue, pending)?;
        if pending.trim > queue.first {
            queue.first = pending.trim;
            queue.end = queue.end.max(pending.trim);
            queue.first_offset = self.find_first_offset(&queue)?;
        }
        if queue.first > first && !was_empty {
            self.discard_segments(queue.id, queue.first)?;
        }
        if old != Some(queue) {
            self.rows.put(&row_key, &queue)?;
        }
        Ok(())
    }

    fn remove_queue(&mut self, key: Key) -> Result<()> {
        match self
            .rows
            .take(&RowKind::Queue.key_for(key.0), |row| row.decode::<Queue>())?
        {
            Some(queue) => self.discard_segments(queue?.id, u64::MAX),
            None => Ok(()),
        }
    }

    fn append_chunks(&mut self, queue: &mut Queue, pending: &PendingChanges) -> Result<()> {
        let mut builder = SegmentBuilder::default();
        for chunk in &pending.chunks {
            let mut chunk = chunk.clone();
            // A commit that reported a failure may still have stored these messages.
            skip_to(&mut chunk, queue.end);
            if chunk.message_count() == 0 {
                continue;
            }
            let seqs = get_seq_range(&chunk);
            if seqs.start > queue.end {
                self.write_segment(queue, &mut builder)?;
                if queue.first == queue.end {
                    queue.first = seqs.start;
                }
            }
            queue.end = seqs.end;
            match chunk.expires_at() {
                Some(expires_at) => {
                    queue.expires_at = queue.expires_at.max(self.clock.to_store_time(expires_at))
                }
                None => queue.non_expiring_end = seqs.end,
            }
            // Deleting must be able to keep up with writing.
            self.deletion_budget += 2 * chunk.byte_count() as u64;
            self.add_chunk(queue, &mut builder, chunk)?;
        }
        self.write_segment(queue, &mut builder)
    }

    /// Adds `chunk` to `builder`, and writes each segment that becomes full.
    fn add_chunk(
        &mut self,
        queue: &mut Queue,
        builder: &mut SegmentBuilder,
        mut chunk: MessageChunk,
    ) -> Result<()> {
        let payload = self.payloads.add_reference(self.rows, &chunk)?;
        let overhead = CHUNK_OVERHEAD + size_of_val(chunk.options().ids.as_slice());
        while chunk.message_count() > 0 {
            let available_bytes = SEGMENT_BYTES.saturating_sub(builder.bytes + overhead);
            let max_bytes = if payload.is_some() && available_bytes > 0 {
                usize::MAX
            } else {
                available_bytes
            };
            let mut part = chunk.split_to(usize::MAX, max_bytes);
            if part.message_count() == 0 {
                if !builder.chunks.is_empty() {
                    self.write_segment(queue, builder)?;
                    continue;
                }
                // A single message exceeds `SEGMENT_BYTES`.
                part = chunk.split_to(if payload.is_some() { usize::MAX } else { 1 }, usize::MAX);
            }
            builder.bytes += overhead
                + if payload.is_some() {
                    0
                } else {
                    part.byte_count()
                };
            builder.chunks.push((part, payload));
        }
        Ok(())
    }

    fn write_segment(&mut self, queue: &mut Queue, builder: &mut SegmentBuilder) -> Result<()> {
        let SegmentBuilder { chunks, .. } = std::mem::take(builder);
        let (Some((first, _)), Some((last, _))) = (chunks.first(), chunks.last()) else {
            return Ok(());
        };
        let records = chunks
            .iter()
            .map(|(chunk, payload)| Messages::new(chunk, *payload, self.clock));
        let segment = Segment {
            seq: get_seq_range(first).start,
            offset: queue.end_offset,
            chunks: records.collect(),
        };
        queue.end_offset += chunks
            .iter()
            .map(|(chunk, _)| chunk.byte_count() as u64)
            .sum::<u64>();
        self.rows.put(
            &RowKind::Segment
                .key_for(queue.id)
                .with_number(get_seq_range(last).end),
            &segment,
        )
    }

    fn find_first_offset(&self, queue: &Queue) -> Result<u64> {
        let segments = get_segment_range(queue.id, queue.first);
        match self.rows.read_first(segments, |row| {
            self.find_offset_in_segment(row, queue.first)
        }) {
            Ok(offset) => Ok(offset.unwrap_or(queue.end_offset)),
            // The backlog size is slightly overstated until the next trim.
            Err(EngineError::Corrupt(_)) => Ok(queue.first_offset),
            Err(error) => Err(error),
        }
    }

    fn find_offset_in_segment(&self, row: Row, seq: u64) -> Result<u64> {
        let segment: Segment = row.decode()?;
        let (mut offset, mut to_skip) = (segment.offset, seq.saturating_sub(segment.seq));
        for messages in &segment.chunks {
            if to_skip >= messages.count.into() {
                offset += u64::from(messages.bytes);
                to_skip -= u64::from(messages.count);
            } else if to_skip > 0 {
                let unlimited = Budget::new(usize::MAX);
                let mut chunk = payloads::load(self.rows, messages, &unlimited, self.clock)?;
                return Ok(
                    offset + chunk.split_to(to_skip as usize, usize::MAX).byte_count() as u64
                );
            }
        }
        Ok(offset)
    }

    /// Deletes the segments that end at or before `end`, now or in later commits.
    fn discard_segments(&mut self, id: u64, end: u64) -> Result<()> {
        if self.sweep_segments(id, end)?.is_break() {
            self.rows.put(&RowKind::Garbage.key_for(id), &end)?;
        }
        Ok(())
    }

    fn sweep_garbage(&mut self) -> Result<()> {
        let read = |row: Row| Ok((row.key_number(0)?, row.decode()?));
        while let Some((id, end)) = self.rows.read_first(RowKind::Garbage.key_range(), read)?
            && self.sweep_segments(id, end)?.is_continue()
        {
            self.rows.remove(&RowKind::Garbage.key_for(id))?;
            self.deletion_budget = self.deletion_budget.saturating_sub(ROW_COST);
        }
        Ok(())
    }

    /// Deletes the segments that end at or before `end`. Returns `Break` if the deletion budget
    /// runs out first.
    fn sweep_segments(&mut self, id: u64, end: u64) -> Result<ControlFlow<()>> {
        while self.deletion_budget > 0 {
            let trimmed = RowKind::Segment.key_for(id)
                ..RowKind::Segment.key_for(id).with_number(end).prefix_end();
            let Some(seq) = self.rows.read_first(trimmed, |row| row.key_number(1))? else {
                return Ok(ControlFlow::Continue(()));
            };
            let bytes = self
                .rows
                .take(&RowKind::Segment.key_for(id).with_number(seq), |row| {
                    // A corrupt segment is deleted too, but the payloads that it refers to are
                    // leaked.
                    let chunks = row.decode::<Segment>().unwrap_or_default().chunks;
                    chunks
                        .iter()
                        .for_each(|messages| self.payloads.release(messages));
                    chunks
                        .iter()
                        .map(|messages| u64::from(messages.bytes))
                        .sum::<u64>()
                })?;
            let bytes = bytes.ok_or_else(|| EngineError::corrupt("a segment is out of order"))?;
            self.deletion_budget = self.deletion_budget.saturating_sub(ROW_COST + bytes);
            if seq == end {
                return Ok(ControlFlow::Continue(()));
            }
        }
        Ok(ControlFlow::Break(()))
    }

    fn update_inflight(&mut self, key: Key, pending: &PendingInflight) -> Result<()> {
        let row_key = RowKind::Inflight.key_for(key.0);
        let old: Inflight = self.rows.get(&row_key)?.unwrap_or_default();
        let new = pending.apply_to(&old);
        if new == old {
            return Ok(());
        }
        let stored_serials = old.sent.iter().map(|sent| sent.serial);
        for serial in stored_serials.filter(|&serial| pending.is_removed(serial)) {
            self.rows
                .take(&RowKind::Sent.key_for(key.0).with_number(serial), |row| {
                    if let Ok(messages) = row.decode() {
                        self.payloads.release(&messages);
                    }
                })?;
        }
        let is_stored =
            |serial| (old.sent.binary_search_by_key(&serial, |sent| sent.serial)).is_ok();
        for sent in pending
            .messages()
            .values()
            .filter(|sent| !is_stored(sent.serial))
        {
            let payload = self.payloads.add_reference(self.rows, &sent.message)?;
            let record = Messages::new(&sent.message, payload, self.clock);
            self.rows.put(
                &RowKind::Sent.key_for(key.0).with_number(sent.serial),
                &record,
            )?;
        }
        let is_empty = new == Inflight::default();
        self.rows.set(&row_key, (!is_empty).then_some(new))
    }
}
