//! The writer thread: it batches changes and commits them.
//!
//! A batch is dropped only after it is synced. After a failure it keeps accumulating changes, and
//! is retried with exponential backoff.

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use tracing::{error, info};

use super::data_directory::DataDirectory;
use super::engine::{BackupSnapshot, Engine};
use super::error::{Error, Result};
use super::interface::CommitSeq;
use super::reader::Reader;
use super::retry::Retry;
use super::space::SpaceMonitor;
use super::status::Worker;
use super::write_queue::WriteQueue;
use crate::clock;
use crate::config;

/// How often an idle store checks the free disk space and the wall clock.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The delays between retries of the final commit. After the last, its changes are lost.
const CLOSE_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_times(4);

pub struct Writer {
    write_queue: Arc<WriteQueue>,
    // Declared before `directory`, so that it is dropped while the lock is still held.
    engine: Engine,
    directory: DataDirectory,
    space: SpaceMonitor,
    reader: Arc<Reader>,
    flush_interval: Duration,

    /// The estimated size of the changes in the batch.
    estimated_bytes: usize,
    commit_at: Instant,
    snapshot_requests: Vec<Sender<Result<BackupSnapshot>>>,
    write_retry: Option<Retry>,
}

impl Writer {
    pub fn new(
        write_queue: Arc<WriteQueue>,
        engine: Engine,
        directory: DataDirectory,
        config: &config::Storage,
        reader: Arc<Reader>,
    ) -> Self {
        let mut writer = Self {
            write_queue,
            engine,
            directory,
            space: SpaceMonitor::new(config),
            reader,
            flush_interval: config.flush_interval,
            estimated_bytes: 0,
            commit_at: clock::now(),
            snapshot_requests: Vec::new(),
            write_retry: None,
        };
        writer.schedule_commit();
        writer.check_space();
        writer
    }

    pub fn run(mut self) -> Result<(), Error> {
        loop {
            let is_closing = self.write_queue.wait(self.deadline());
            let commit_seq = self.begin_iteration();
            if is_closing {
                let closed = self.close(commit_seq);
                return closed.map_err(|error| error.with_path(&self.directory.file_path()));
            }
            self.end_iteration(commit_seq);
            self.reader.spawn_thread_if_needed();
        }
    }

    /// Takes the pending requests. Returns the sequence number that a commit of the batch would
    /// make durable.
    pub fn begin_iteration(&mut self) -> CommitSeq {
        self.write_queue
            .monitor
            .set_busy(Worker::Writer, Some(clock::now()));
        let (requests, commit_seq) = self.write_queue.take_requests();
        self.estimated_bytes += requests.estimated_bytes;
        self.snapshot_requests.extend(requests.snapshot_requests);
        if requests.is_urgent && self.write_retry.is_none() {
            self.commit_at = clock::now();
        }
        commit_seq
    }

    /// Commits if a commit is due, and opens the requested snapshots.
    pub fn end_iteration(&mut self, commit_seq: CommitSeq) {
        self.engine.poll_clock();
        let is_clock_due = self.engine.has_unsaved_clock() && self.write_retry.is_none();
        if is_clock_due || self.commit_at <= clock::now() {
            // The failure has been logged, and the next attempt scheduled.
            let _ = self.commit(commit_seq);
        } else {
            self.check_space();
        }
        for sender in self.snapshot_requests.drain(..) {
            // The requester may have timed out.
            let _ = sender.send(self.engine.open_snapshot());
        }
        self.write_queue.monitor.set_busy(Worker::Writer, None);
    }

    /// When the next iteration is due, unless an urgent request arrives earlier.
    pub fn deadline(&self) -> Instant {
        self.commit_at.min(clock::now() + IDLE_CHECK_INTERVAL)
    }

    fn commit(&mut self, commit_seq: CommitSeq) -> Result<()> {
        let has_work = self.has_row_changes() || self.engine.has_unsaved_clock();
        if has_work && let Err(error) = self.write_batch() {
            self.write_queue.monitor.set_full(true);
            if !self.write_queue.monitor.set_failing(Worker::Writer, true) {
                error!(
                    path = %self.directory.file_path().display(), %error,
                    "cannot write the store; new data is refused until it works again"
                );
            }
            let retry = Retry::schedule_next(self.write_retry.take());
            self.commit_at = retry.deadline;
            self.write_retry = Some(retry);
            let batch = &self.write_queue.batch;
            if batch.write().iter_removals().next().is_some() {
                // If the read fails, the next failed commit repeats it.
                let _ = self
                    .engine
                    .read(|rows, _| batch.write().prune_removals(rows));
            }
            return Err(error);
        }
        if self.write_retry.take().is_some() {
            self.write_queue.monitor.set_failing(Worker::Writer, false);
            info!("the store can be written again");
        }
        // Before waking the waiters, so that they see the current `is_full`.
        self.check_space();
        self.write_queue
            .mark_committed(commit_seq, mem::take(&mut self.estimated_bytes));
        // Freed after the lock is released.
        let _batch = mem::take(&mut *self.write_queue.batch.write());
        self.schedule_commit();
        Ok(())
    }

    fn has_row_changes(&self) -> bool {
        !self.write_queue.batch.read().is_empty() || self.engine.has_garbage()
    }

    fn write_batch(&mut self) -> Result<()> {
        let start = clock::now();
        self.engine.commit(&self.write_queue.batch.read())?;
        self.write_queue
            .monitor
            .record_commit_time(clock::now() - start);
        Ok(())
    }

    fn schedule_commit(&mut self) {
        self.commit_at = clock::now();
        if !self.engine.has_garbage() {
            self.commit_at += self.flush_interval;
        }
    }

    fn check_space(&mut self) {
        let usage = self.space.check(&self.engine, &self.directory);
        self.write_queue.monitor.set_usage(usage);
        let is_full = usage.is_full() || self.write_retry.is_some();
        self.write_queue.monitor.set_full(is_full);
    }

    pub(super) fn close(&mut self, commit_seq: CommitSeq) -> Result<()> {
        // The idle time since the last commit must count even if the next boot has a slow clock.
        self.engine.mark_clock_unsaved();
        let mut backoff = CLOSE_BACKOFF.build();
        // Without row changes only the clock state is unsaved, which loses no data.
        while let Err(error) = self.commit(commit_seq)
            && self.has_row_changes()
        {
            thread::sleep(backoff.next().ok_or(error)?);
        }
        self.engine.close()
    }
}

#[cfg(test)]
impl Writer {
    pub fn reader(&self) -> &Arc<Reader> {
        &self.reader
    }

    /// Whether [`WriteQueue::wait`] would return immediately.
    pub fn has_urgent_work(&self) -> bool {
        self.write_queue.has_urgent_work()
    }

    /// Applies the limits of `config`, to simulate a disk that other processes fill or free.
    pub fn set_space_limits(&mut self, config: &config::Storage) {
        self.space = SpaceMonitor::new(config);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.write_queue.monitor.set_busy(Worker::Writer, None);
        if thread::panicking() {
            self.write_queue.monitor.set_panicked();
            // Drops the pending requests, so that no caller waits for a response.
            self.write_queue.close();
            drop(self.write_queue.take_requests());
        }
        self.reader.close();
        let _ = self.write_queue.writer_exit.set(());
    }
}
