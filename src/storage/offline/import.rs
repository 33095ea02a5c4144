//! Builds a store from an export, all or nothing.
//!
//! Each line is validated and converted to the changes that a broker would record. They are written
//! to a temporary file, which is renamed when it is complete. Memory use grows with the number of
//! sessions, not of messages.

use std::io::BufRead;
use std::mem;
use std::path::Path;

use ahash::HashMap;

use super::error::{Error, OperationError};
use super::line::Line;
use crate::memory::{Block, Budget};
use crate::mqtt::message::MessageChunk;
use crate::storage::batch::{Batch, get_seq_range};
use crate::storage::change::{Change, Key};
use crate::storage::clock::Clock;
use crate::storage::commit::Commit;
use crate::storage::data_directory::DataDirectory;
use crate::storage::error::{EngineError, Result};
use crate::storage::format::{self, Body, Messages, READABLE_VERSIONS, RowKind};
use crate::storage::rows::{Rows, RowsMut};
use crate::storage::{convert, payloads};

/// The estimated size at which a batch of changes is written as rows.
const BATCH_BYTES: usize = 4 << 20;
/// Leaves headroom, so that keys, ids and sequence numbers cannot overflow later.
const MAX_NUMBER: u64 = 1 << 62;

/// Fills the store in the directory `path`, which must be empty or missing.
/// Returns the number of lines read.
pub fn import(path: &Path, input: impl BufRead) -> Result<u64, Error> {
    let directory = DataDirectory::create(path)?;
    let file = directory.file_path();
    if directory.has_store()? && directory.open_store_read_only()?.totals().used > 0 {
        return Err(Error::NotEmpty { path: file });
    }
    let result = directory.create_store(|rows| Importer::new(rows).read(input));
    result.map_err(|error| error.with_path(&file))
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Start,
    Content,
    Ended,
}

/// Its methods report a bad line as [`EngineError::Corrupt`].
pub(super) struct Importer<'a, 't> {
    rows: &'a mut RowsMut<'t>,
    clock: Clock,
    budget: Budget,
    stage: Stage,
    /// For each session so far, the minimum sequence number of its next message.
    next_seqs: HashMap<u64, u64>,
    batch: Batch,
    estimated_bytes: usize,
    /// The payloads that the batch refers to, by id.
    shared_payloads: HashMap<u64, Block>,
}

impl<'a, 't> Importer<'a, 't> {
    pub fn new(rows: &'a mut RowsMut<'t>) -> Self {
        Self {
            rows,
            clock: Clock::for_import(),
            budget: Budget::new(usize::MAX),
            stage: Stage::Start,
            next_seqs: HashMap::default(),
            batch: Batch::default(),
            estimated_bytes: 0,
            shared_payloads: HashMap::default(),
        }
    }

    pub fn read(mut self, input: impl BufRead) -> Result<u64, OperationError> {
        let mut line = 0;
        for text in input.split(b'\n') {
            line += 1;
            let text = text.map_err(Error::Input)?;
            let text = text
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&text)
                .trim_ascii();
            if text.is_empty() {
                continue;
            }
            match parse_line(text).and_then(|parsed| self.import_line(parsed)) {
                Err(EngineError::Corrupt(problem)) => {
                    return Err(Error::Line { line, problem }.into());
                }
                result => result?,
            }
            if self.estimated_bytes > BATCH_BYTES {
                self.flush()?;
            }
        }
        if self.stage != Stage::Ended {
            let problem = "the input is incomplete: the `end` line is missing".into();
            return Err(Error::Line {
                line: line + 1,
                problem,
            }
            .into());
        }
        self.flush()?;
        payloads::remove_unreferenced(self.rows)?;
        Ok(line)
    }

    fn import_line(&mut self, line: Line) -> Result<()> {
        match (self.stage, line) {
            (Stage::Start, Line::Store { format }) => {
                let problem = format!(
                    "the export has format {format}, and this weirmq reads only formats {} to \
                     {}; import it with the weirmq that wrote it",
                    READABLE_VERSIONS.start(),
                    READABLE_VERSIONS.end()
                );
                require(READABLE_VERSIONS.contains(&format), &problem)?;
                self.stage = Stage::Content;
            }
            (Stage::Start, _) => {
                return Err(EngineError::corrupt("the first line must be `store`"));
            }
            (Stage::Ended, _) | (_, Line::Store { .. }) => {
                return Err(EngineError::corrupt("only one export can be imported"));
            }
            (_, Line::End {}) => self.stage = Stage::Ended,
            (_, Line::Payload { id, frames }) => {
                let row_key = RowKind::Payload.key_for(check_number(id)?);
                require(
                    !self.rows.has_any(row_key.clone().key_range())?,
                    format_args!("payload id {id} is a duplicate"),
                )?;
                self.rows.totals.last_id = self.rows.totals.last_id.max(id);
                self.rows.put(&row_key, &frames)?;
            }
            (_, Line::Session { key, record }) => {
                let is_new = self.next_seqs.insert(check_number(key)?, 1).is_none();
                require(is_new, format_args!("session key {key} is a duplicate"))?;
                self.add(Change::Session(Key(key), record.restore(&self.clock)));
            }
            (
                _,
                Line::Subscription {
                    key,
                    filter,
                    options,
                },
            ) => {
                let filter = convert::parse_filter(filter.as_bytes())?;
                self.add(Change::Subscription(
                    self.get_session_key(key)?,
                    filter,
                    Some(options.restore()?),
                ));
            }
            (_, Line::Queued { key, seq, messages }) => {
                let (key, mut chunk) = (self.get_session_key(key)?, self.load_chunk(&messages)?);
                chunk.set_seq(check_number(seq)?);
                let min_seq = self.next_seqs.insert(key.0, get_seq_range(&chunk).end);
                require(
                    Some(seq) >= min_seq,
                    format_args!("seq {seq} is out of order"),
                )?;
                self.add(Change::Append(key, chunk));
            }
            (_, Line::Queue { key, first }) => {
                self.add(Change::Trim(
                    self.get_session_key(key)?,
                    check_number(first)?,
                ));
            }
            (
                _,
                Line::Inflight {
                    key,
                    record,
                    messages,
                },
            ) => self.import_inflight(key, &record, &messages)?,
            (_, Line::Will { key, record }) => {
                let will = record.restore(self.load_single_message(&record.message)?);
                self.add(Change::Will(Key(check_number(key)?), Some(will)));
            }
            (_, Line::Retained { topic, message }) => {
                let (topic, chunk) = (topic.as_bytes(), self.load_single_message(&message)?);
                require(
                    chunk.first().topic == topic,
                    "the message has another topic than `topic`",
                )?;
                self.add(Change::Retained(topic.into(), Some(chunk)));
            }
        }
        Ok(())
    }

    fn import_inflight(
        &mut self,
        key: u64,
        record: &format::Inflight,
        messages: &[Messages],
    ) -> Result<()> {
        let mut messages = messages.iter();
        let inflight = record.restore(|serial| {
            check_number(serial)?;
            self.load_chunk(messages.next().ok_or_else(|| {
                EngineError::corrupt(format_args!("in-flight message {serial} is missing"))
            })?)
        })?;
        // The group may no longer exist, and its key must not be reused.
        for group in record.sent.iter().filter_map(|sent| sent.group) {
            self.rows.totals.last_key = self.rows.totals.last_key.max(check_number(group)?);
        }
        self.estimated_bytes += inflight
            .sent
            .iter()
            .map(|sent| sent.message.byte_count())
            .sum::<usize>();
        self.add(Change::Inflight(
            self.get_session_key(key)?,
            inflight.into(),
        ));
        Ok(())
    }

    fn get_session_key(&self, key: u64) -> Result<Key> {
        require(
            self.next_seqs.contains_key(&key),
            format_args!("no session before this line has key {key}"),
        )?;
        Ok(Key(key))
    }

    fn load_single_message(&mut self, messages: &Messages) -> Result<MessageChunk> {
        require(
            messages.count == 1,
            format_args!("count must be 1, but is {}", messages.count),
        )?;
        self.load_chunk(messages)
    }

    fn load_chunk(&mut self, messages: &Messages) -> Result<MessageChunk> {
        let Body::Shared(id) = messages.body else {
            return payloads::load(self.rows, messages, &self.budget, &self.clock);
        };
        let frames = match self.shared_payloads.get(&id) {
            Some(frames) => frames.clone(),
            None => payloads::load_shared(self.rows, id, &self.budget)?,
        };
        self.shared_payloads.insert(id, frames.clone());
        messages.restore(frames, &self.clock)
    }

    fn add(&mut self, change: Change) {
        self.estimated_bytes += change.estimated_bytes();
        self.batch.add(change);
    }

    fn flush(&mut self) -> Result<()> {
        let mut commit = Commit::new(self.rows, &self.clock);
        let shared_payloads = mem::take(&mut self.shared_payloads);
        for (&id, frames) in &shared_payloads {
            commit.register_payload(id, frames);
        }
        self.estimated_bytes = 0;
        commit.apply(&mem::take(&mut self.batch))
    }
}

fn parse_line(text: &[u8]) -> Result<Line<'_>> {
    serde_json::from_slice(text).map_err(|error| {
        // The parser gets one line at a time, so its line number is always 1.
        EngineError::corrupt(
            error
                .to_string()
                .replace(" at line 1 column ", " at column "),
        )
    })
}

fn require(condition: bool, problem: impl ToString) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(EngineError::corrupt(problem))
    }
}

fn check_number(number: u64) -> Result<u64> {
    require(
        number <= MAX_NUMBER,
        format_args!("{number} is too large: the maximum is {MAX_NUMBER}"),
    )?;
    Ok(number)
}
