//! The simulated host: the broker's process, its disk, and their faults.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{DuplexStream, duplex};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout_at};

use super::history::History;
use super::rng::{one_in, random_millis, random_range};
use super::scheduler::{Role, Scheduler};
use super::trace::trace_event;
use crate::broker::Broker;
use crate::clock;
use crate::config::{Config, Storage};
use crate::server::{reaper, recovery, shutdown, timers};
use crate::settings::Settings;
use crate::storage::simulated::{self, SimulatedDisk, Writer};
use crate::transport::{Lifecycle, pipe};

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// The store is at its limit.
    Full,
    FailingWrites,
    FailingSyncs,
    FailingReads,
    /// Each iteration of the writer or the reader takes up to this many milliseconds.
    Slow(usize),
}

#[derive(Debug, Clone, Copy)]
pub enum Crash {
    Kill,
    PowerLoss,
    /// Power fails after a few more writes, so during a commit or startup.
    PowerLossWhileWriting,
}

pub struct Host {
    scheduler: Rc<Scheduler>,
    history: Rc<RefCell<History>>,
    config: Config,
    disk: RefCell<SimulatedDisk>,
    max_disk_delay: Cell<usize>,
    process: RefCell<Option<Process>>,
    _directory: TempDir,
}

struct Process {
    broker: Arc<Broker>,
    lifecycle: Arc<Lifecycle>,
    writer: Option<Rc<SteppedWriter>>,
    is_stopping: bool,
}

struct SteppedWriter {
    writer: RefCell<Writer>,
    wakeup: Notify,
    reader_wakeup: Notify,
}

impl Host {
    pub fn new(
        mut config: Config,
        scheduler: Rc<Scheduler>,
        history: Rc<RefCell<History>>,
    ) -> Rc<Self> {
        let directory = tempfile::tempdir().unwrap();
        config.storage.path = directory.path().into();
        Rc::new(Self {
            scheduler,
            history,
            config,
            disk: RefCell::new(SimulatedDisk::formatted()),
            max_disk_delay: Cell::new(0),
            process: RefCell::new(None),
            _directory: directory,
        })
    }

    /// The broker, if it is serving.
    pub fn broker(&self) -> Option<Arc<Broker>> {
        let process = self.process.borrow();
        let serving = process.as_ref().filter(|process| !process.is_stopping)?;
        Some(serving.broker.clone())
    }

    /// Opens a connection, if the broker is serving.
    pub fn connect(&self, socket_bytes: usize) -> Option<DuplexStream> {
        let broker = self.broker()?;
        let lifecycle = self.process.borrow().as_ref()?.lifecycle.clone();
        let (client_end, broker_end) = duplex(socket_bytes);
        let serve = pipe::accept(broker_end, broker, lifecycle);
        self.scheduler.spawn(Role::Broker, serve);
        Some(client_end)
    }

    /// Starts the broker, unless it is running.
    pub fn start(self: &Rc<Self>) {
        if self.process.borrow().is_some() {
            return;
        }
        trace_event!("the broker starts");
        self.clear_disk_faults();
        if !self.config.storage.enabled {
            let history = &mut *self.history.borrow_mut();
            history.state_lost_at = history.tick();
        }
        let (settings, mut writer) = (Settings::load(self.config.clone()).unwrap(), None);
        let topic_hasher = ahash::RandomState::with_seeds(1, 2, 3, 4);
        let broker =
            recovery::open_with(settings, topic_hasher, |config, memory, state, retained| {
                let opened = simulated::open(&self.disk.borrow(), config, memory, state, retained)?;
                writer = Some(Rc::new(SteppedWriter {
                    writer: RefCell::new(opened.2),
                    wakeup: Notify::new(),
                    reader_wakeup: Notify::new(),
                }));
                Ok((opened.0, opened.1))
            });
        let broker = Arc::new(broker.expect("the store opens after any crash"));
        let scheduler = &self.scheduler;
        scheduler.spawn(
            Role::Background,
            reaper::enforce_memory_limit(broker.clone()),
        );
        scheduler.spawn(Role::Background, timers::run_session_timers(broker.clone()));
        scheduler.spawn(Role::Background, timers::save_retained(broker.clone()));
        if let Some(writer) = &writer {
            scheduler.spawn(Role::Broker, self.clone().run_writer(writer.clone()));
            scheduler.spawn(Role::Broker, self.clone().run_reader(writer.clone()));
        }
        self.process.replace(Some(Process {
            broker,
            lifecycle: Lifecycle::new(),
            writer,
            is_stopping: false,
        }));
    }

    /// Starts a graceful shutdown.
    pub fn stop(self: &Rc<Self>) {
        let mut process = self.process.borrow_mut();
        let Some(process) = process.as_mut().filter(|process| !process.is_stopping) else {
            return;
        };
        trace_event!("the broker shuts down");
        process.is_stopping = true;
        let (broker, lifecycle) = (process.broker.clone(), process.lifecycle.clone());
        let host = self.clone();
        self.scheduler.kill(|role| role == Role::Background);
        self.scheduler.spawn(Role::Broker, async move {
            shutdown::drain_connections(&broker, &lifecycle).await;
            host.finish_shutdown(&broker);
        });
    }

    pub fn crash(&self, crash: Crash) {
        trace_event!("crash: {crash:?}");
        let (disk, seed) = (self.disk.borrow().clone(), random_range(0..1 << 30) as u64);
        let surviving_disk = match crash {
            Crash::Kill => disk.state().after_kill(),
            Crash::PowerLoss => disk.state().after_power_loss(seed),
            Crash::PowerLossWhileWriting => {
                return disk.state().power_loss_countdown = Some((random_range(0..12), seed));
            }
        };
        self.kill_process(surviving_disk);
    }

    /// Commits all that is recorded, without letting another task run.
    pub fn commit_now(&self) {
        let (broker, stepped) = self.broker().zip(self.writer()).unwrap();
        broker.store.as_ref().unwrap().request_commit();
        let mut writer = stepped.writer.borrow_mut();
        let commit_seq = writer.begin_iteration();
        writer.end_iteration(commit_seq);
    }

    pub fn inject_disk_fault(&self, fault: Fault) {
        trace_event!("disk fault: {fault:?}");
        let disk = self.disk.borrow();
        match fault {
            Fault::Full => self.set_max_bytes(Some(1)),
            Fault::FailingWrites => disk.state().capacity = Some(random_range(0..64 * 1024)),
            Fault::FailingSyncs => {
                disk.state().sync_failures = (0..8).map(|_| one_in(2)).collect();
            }
            Fault::FailingReads => disk.state().is_unreadable = true,
            Fault::Slow(millis) => self.max_disk_delay.set(millis),
        }
    }

    pub fn clear_disk_faults(&self) {
        trace_event!("disk faults cleared");
        self.set_max_bytes(None);
        let disk = self.disk.borrow();
        let mut disk = disk.state();
        (disk.capacity, disk.is_unreadable) = (None, false);
        disk.sync_failures.clear();
    }

    /// Clears the disk faults, the disk delay and any scheduled power loss.
    pub fn clear_all_faults(&self) {
        self.clear_disk_faults();
        self.max_disk_delay.set(0);
        self.disk.borrow().state().power_loss_countdown = None;
    }

    /// Applies a power loss that occurred during the last step, or else wakes the writer and the
    /// reader if they have work.
    pub fn after_step(&self) {
        let crash_image = self.disk.borrow().state().crash_image.take();
        if let Some(crash_image) = crash_image {
            trace_event!("power loss");
            self.kill_process(crash_image);
        } else if let Some(stepped) = self.writer() {
            let writer = stepped.writer.borrow();
            if writer.has_urgent_work() {
                stepped.wakeup.notify_one();
            }
            if (writer.reader().get_deadline()).is_some_and(|deadline| deadline <= clock::now()) {
                stepped.reader_wakeup.notify_one();
            }
        }
    }

    /// The loop of the writer thread, with a delay before each commit in which other tasks run.
    async fn run_writer(self: Rc<Self>, stepped: Rc<SteppedWriter>) {
        let SteppedWriter { writer, wakeup, .. } = &*stepped;
        loop {
            let deadline = writer.borrow().deadline().into();
            while !writer.borrow().has_urgent_work()
                && timeout_at(deadline, wakeup.notified()).await.is_ok()
            {}
            let commit_seq = writer.borrow_mut().begin_iteration();
            self.wait_for_disk().await;
            writer.borrow_mut().end_iteration(commit_seq);
        }
    }

    /// The loop of the reader thread. Reads fall before, during and after the writer's iterations.
    async fn run_reader(self: Rc<Self>, stepped: Rc<SteppedWriter>) {
        let reader = stepped.writer.borrow().reader().clone();
        loop {
            let wakeup = stepped.reader_wakeup.notified();
            match reader.get_deadline() {
                None => wakeup.await,
                Some(deadline) if deadline > clock::now() => {
                    let _ = timeout_at(deadline.into(), wakeup).await;
                }
                Some(_) => {
                    self.wait_for_disk().await;
                    reader.serve_queries();
                }
            }
        }
    }

    async fn wait_for_disk(&self) {
        let delay = random_millis(0..self.max_disk_delay.get() + 1);
        if delay > Duration::ZERO {
            sleep(delay).await;
        }
    }

    fn finish_shutdown(&self, broker: &Broker) {
        // A failing final commit would be retried with real sleeps.
        self.clear_all_faults();
        let writer = self.end_process().and_then(Rc::into_inner);
        if let Some((store, stepped)) = broker.store.as_ref().zip(writer) {
            store.close().unwrap();
            stepped.writer.into_inner().run().unwrap();
        }
        trace_event!("the broker has stopped");
    }

    /// Replaces the disk first, so that writes by the dropped process do not reach
    /// `surviving_disk`.
    fn kill_process(&self, surviving_disk: SimulatedDisk) {
        self.disk.replace(surviving_disk);
        self.end_process();
        self.history.borrow_mut().record_crash();
    }

    fn end_process(&self) -> Option<Rc<SteppedWriter>> {
        let is_broker_task = |role| matches!(role, Role::Broker | Role::Background);
        self.scheduler.kill(is_broker_task);
        self.process.take()?.writer
    }

    fn writer(&self) -> Option<Rc<SteppedWriter>> {
        self.process.borrow().as_ref()?.writer.clone()
    }

    fn set_max_bytes(&self, max_bytes: Option<usize>) {
        if let Some(stepped) = self.writer() {
            let storage = Storage {
                max_bytes,
                ..self.config.storage.clone()
            };
            stepped.writer.borrow_mut().set_space_limits(&storage);
        }
    }
}
