//! The reader thread: it serves reads concurrently with commits, and starts at the first read.
//!
//! A read applies the key's uncommitted changes to a snapshot of the rows. Those changes are
//! idempotent, so the snapshot may or may not include the commit that is in progress. A failed read
//! is retried, because an empty result would lose its messages.

use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use redb::ReadableDatabase;
use tracing::error;

use super::batch::PendingChanges;
use super::change::{InflightState, Key};
use super::clock::Clock;
use super::database::SharedDatabase;
use super::engine::Engine;
use super::error::{EngineError, Result};
use super::format::TABLE;
use super::interface::{Page, ReadCallback};
use super::page::PageRequest;
use super::retry::Retry;
use super::rows::Snapshot;
use super::status::Worker;
use super::write_queue::WriteQueue;
use super::{inflight, page};
use crate::clock;
use crate::memory::Budget;

pub enum Query {
    Page(PageRequest, ReadCallback<Page>),
    Inflight(Key, ReadCallback<InflightState>),
}

pub struct Reader {
    write_queue: Arc<WriteQueue>,
    database: Arc<SharedDatabase>,
    /// A copy is sufficient, because conversions between store times and instants never change.
    clock: Clock,
    memory: Budget,
    file: PathBuf,
    state: Mutex<State>,
    wakeup: Condvar,
}

#[derive(Default)]
struct State {
    queries: Vec<Query>,
    failed_queries: Vec<Query>,
    retry: Option<Retry>,
    is_closing: bool,
    /// The thread is enabled and has not started. A simulation never enables it.
    can_spawn: bool,
    thread: Option<JoinHandle<()>>,
}

impl State {
    fn get_deadline(&self) -> Option<Instant> {
        match self.queries.is_empty() {
            true => self.retry.as_ref().map(|retry| retry.deadline),
            false => Some(clock::now()),
        }
    }
}

impl Reader {
    pub fn new(
        write_queue: Arc<WriteQueue>,
        engine: &Engine,
        memory: Budget,
        file: PathBuf,
    ) -> Self {
        let (database, clock) = engine.share_for_reads();
        Self {
            write_queue,
            database,
            clock,
            memory,
            file,
            state: Mutex::default(),
            wakeup: Condvar::new(),
        }
    }

    pub fn enable_thread(&self) {
        self.state.lock().can_spawn = true;
    }

    pub fn submit_query(self: &Arc<Self>, query: Query) {
        let mut state = self.state.lock();
        if !state.is_closing {
            state.queries.push(query);
            drop(state);
            self.wakeup.notify_one();
            self.spawn_thread_if_needed();
        }
    }

    /// Starts the thread if a query waits for it. After a failure, a later call tries again.
    pub fn spawn_thread_if_needed(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.can_spawn && !state.queries.is_empty() {
            let (reader, builder) = (self.clone(), thread::Builder::new());
            let result = builder
                .name("weirmq-reader".into())
                .spawn(move || reader.run());
            self.report_health(result.as_ref().err().map(|error| error as _));
            (state.can_spawn, state.thread) = (result.is_err(), result.ok());
        }
    }

    /// Drops the pending and all later queries, and lets the thread end.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closing = true;
        let mut queries = mem::take(&mut state.queries);
        queries.append(&mut state.failed_queries);
        // Dropping a callback may drop the store, which takes this lock.
        drop(state);
        drop(queries);
        self.wakeup.notify_one();
    }

    pub fn take_thread(&self) -> Option<JoinHandle<()>> {
        self.state.lock().thread.take()
    }

    /// When [`serve_queries`](Self::serve_queries) next has work, unless a query arrives earlier.
    #[cfg(test)]
    pub fn get_deadline(&self) -> Option<Instant> {
        self.state.lock().get_deadline()
    }

    /// Serves the new queries, and the failed ones if their retry is due.
    pub fn serve_queries(&self) {
        let mut state = self.state.lock();
        let is_retry_due =
            (state.retry.as_ref()).is_some_and(|retry| retry.deadline <= clock::now());
        let mut queries = match is_retry_due {
            true => mem::take(&mut state.failed_queries),
            false => Vec::new(),
        };
        queries.append(&mut state.queries);
        drop(state);

        let monitor = &self.write_queue.monitor;
        monitor.set_busy(Worker::Reader, Some(clock::now()));
        let (errors, mut failed_queries): (Vec<_>, Vec<_>) = (queries.into_iter())
            .take_while(|_| !self.state.lock().is_closing)
            .filter_map(|query| self.serve_query(query).err())
            .unzip();
        monitor.set_busy(Worker::Reader, None);

        let mut state = self.state.lock();
        if state.is_closing {
            return;
        }
        state.failed_queries.append(&mut failed_queries);
        if let Some(error) = errors.last() {
            // A first failure is not reported: a failing commit also fails concurrent reads.
            if state.retry.is_some() {
                self.report_health(Some(error));
            }
            state.retry = Some(Retry::schedule_next(state.retry.take()));
        } else if state.failed_queries.is_empty() {
            state.retry = None;
            self.report_health(None);
        }
    }

    fn run(&self) {
        let _guard = PanicGuard(self);
        let mut state = self.state.lock();
        while !state.is_closing {
            match state.get_deadline() {
                None => self.wakeup.wait(&mut state),
                Some(deadline) if deadline > clock::now() => {
                    self.wakeup.wait_until(&mut state, deadline);
                }
                Some(_) => {
                    drop(state);
                    self.serve_queries();
                    state = self.state.lock();
                }
            }
        }
    }

    /// On failure, returns `query` with the error so that it can be retried.
    fn serve_query(&self, query: Query) -> Result<(), (EngineError, Query)> {
        let Self { memory, clock, .. } = self;
        match query {
            Query::Page(request, callback) => {
                let copy = |layers: &[&PendingChanges]| page::copy_pending(layers, request.clone());
                match self.read_key(request.key, copy, |rows, (pending, request)| {
                    page::read(rows, Some(&pending), &request, memory, clock)
                }) {
                    Ok(page) => callback(page),
                    Err(error) => return Err((error, Query::Page(request, callback))),
                }
            }
            Query::Inflight(key, callback) => {
                match self.read_key(key, inflight::copy_pending, |rows, pending| {
                    inflight::read(rows, Some(&pending), key, memory, clock)
                }) {
                    Ok(inflight) => callback(inflight),
                    Err(error) => return Err((error, Query::Inflight(key, callback))),
                }
            }
        }
        Ok(())
    }

    /// Calls `read` with a snapshot, and with what `copy` takes from the uncommitted changes.
    fn read_key<P, T>(
        &self,
        key: Key,
        copy: impl FnOnce(&[&PendingChanges]) -> P,
        read: impl FnOnce(&Snapshot, P) -> Result<T>,
    ) -> Result<T> {
        self.database.run_operation(|open| {
            let (pending, transaction) = (self.write_queue)
                .inspect_pending_changes(key, |layers| (copy(layers), open.database.begin_read()));
            read(&transaction?.open_table(TABLE)?, pending)
        })
    }

    fn report_health(&self, error: Option<&dyn std::error::Error>) {
        let was_failing = self
            .write_queue
            .monitor
            .set_failing(Worker::Reader, error.is_some());
        if let Some(error) = error.filter(|_| !was_failing) {
            error!(
                path = %self.file.display(), %error,
                "cannot read the store; some backlogs wait until it works again"
            );
        }
    }
}

/// Closes the store if a callback panics. The writer's exit then stops the broker.
struct PanicGuard<'a>(&'a Reader);

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.write_queue.close();
            self.0.write_queue.monitor.set_panicked();
        }
    }
}
