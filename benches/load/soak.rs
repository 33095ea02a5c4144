//! The soak test: [`Device`]s exchange messages while they reset, disconnect, take over their own
//! sessions and stall. The broker's memory and descriptor count are printed periodically.
//!
//! Each device runs one step per second. At the end all reconnect, every message must have arrived,
//! and all sessions are ended, so that the broker has no remaining state.

use std::thread;
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::client::{self, Client};
use crate::connection::READ_SIZE;
use crate::connector::Endpoint;
use crate::device::{Device, DeviceStats};
use crate::error::LoadError;
use crate::message::Template;
use crate::packet::{Qos, Session};
use crate::stream::{self, RESPONSE_TIMEOUT};
use crate::system::{self, MIB};
use crate::workload::Workload;

/// The devices are divided into this many groups, and one group steps per tick.
const GROUP_COUNT: usize = 100;
const TICK: Duration = Duration::from_millis(10);

/// The maximum number of steps for which a device stays disconnected or stalled.
const MAX_PAUSE_STEPS: u32 = 10;

/// One device in this many fills its window at each step, so that a pause creates a backlog.
const HIGH_RATE_STRIDE: usize = 100;

/// The number of rows printed while the devices run, and after they have disconnected.
const RUNNING_ROW_COUNT: u32 = 20;
const COOLDOWN_ROW_COUNT: u32 = 3;

/// An allocator may take this long to return freed memory to the operating system.
const MAX_COOLDOWN: Duration = Duration::from_secs(30);

const HEADING: &str = "
| Seconds | Stage | Connected | Published | Received | Repeated | Reconnects | MiB | Descriptors |
|---|---|---|---|---|---|---|---|---|";

pub struct Soak<'a> {
    broker: Endpoint<'a>,
    pid: u32,
    workload: &'a Workload,
    start: Instant,
    rng: StdRng,
    poll: Poll,
    events: Events,
    /// Each device, and its remaining pause in steps. A device's token is its index.
    devices: Vec<(Device, u32)>,
    template: Template,
    buffer: Vec<u8>,
}

impl<'a> Soak<'a> {
    pub fn new(broker: Endpoint<'a>, pid: u32, workload: &'a Workload) -> Result<Self, LoadError> {
        Ok(Self {
            broker,
            pid,
            workload,
            start: Instant::now(),
            rng: StdRng::seed_from_u64(0),
            poll: Poll::new()?,
            events: Events::with_capacity(workload.clients),
            devices: Vec::new(),
            template: Template::new(workload),
            buffer: vec![0; READ_SIZE],
        })
    }

    pub fn run(mut self, duration: Duration) -> Result<(), LoadError> {
        eprintln!("{HEADING}");
        self.print_row("start")?;
        for index in 0..self.workload.clients {
            let device = Device::connect(self.broker, self.workload, index, self.poll.registry())?;
            self.devices.push((device, 0));
        }
        self.print_row("joined")?;

        let (begin, mut tick) = (Instant::now(), 0);
        for line in 1..=RUNNING_ROW_COUNT {
            while begin.elapsed() < duration * line / RUNNING_ROW_COUNT {
                self.step_group(tick)?;
                tick += 1;
                self.poll_until(begin + TICK * tick as u32)?;
            }
            self.print_row("running")?;
        }
        self.wait_for_deliveries()?;
        self.print_row("settled")?;

        self.end_sessions()?;
        for _ in 0..COOLDOWN_ROW_COUNT {
            thread::sleep(duration.min(MAX_COOLDOWN) / COOLDOWN_ROW_COUNT);
            self.print_row("left")?;
        }
        Ok(())
    }

    fn step_group(&mut self, tick: usize) -> Result<(), LoadError> {
        for index in (tick % GROUP_COUNT..self.devices.len()).step_by(GROUP_COUNT) {
            let (device, pause) = &mut self.devices[index];
            match *pause {
                0 if device.is_connecting() => {}
                0 => self.step_device(index)?,
                1 => self.resume_device(index)?,
                _ => *pause -= 1,
            }
        }
        // This client's id and filter are never reused, so any state that it leaks accumulates.
        let (version, id) = (
            self.workload.versions.get_subscriber_version(tick),
            format!("visitor{tick}"),
        );
        let mut transient_client = Client::connect(self.broker, version, &id, Session::Clean)?;
        transient_client.subscribe(&[format!("visit/{tick}/#")], Qos::AtMostOnce)
    }

    fn step_device(&mut self, index: usize) -> Result<(), LoadError> {
        let (device, pause) = &mut self.devices[index];
        device.publish(if index.is_multiple_of(HIGH_RATE_STRIDE) {
            u64::MAX
        } else {
            1
        })?;
        match self.rng.random_range(0..100) {
            0 => device.reset_connection(),
            1 => device.disconnect()?,
            // It stays connected, and reads nothing while it pauses.
            2 => {}
            3 => return device.reconnect(self.broker, self.poll.registry()),
            _ => return Ok(()),
        }
        *pause = self.rng.random_range(1..=MAX_PAUSE_STEPS);
        Ok(())
    }

    fn resume_device(&mut self, index: usize) -> Result<(), LoadError> {
        let (device, pause) = &mut self.devices[index];
        *pause = 0;
        match device.is_connected() {
            true => device.process_input(&mut self.buffer, &self.template),
            false => device.reconnect(self.broker, self.poll.registry()),
        }
    }

    /// Polls the devices until `deadline`, and at least once.
    fn poll_until(&mut self, deadline: Instant) -> Result<(), LoadError> {
        while self.poll_devices(deadline.saturating_duration_since(Instant::now()))?
            && Instant::now() < deadline
        {}
        Ok(())
    }

    /// Processes the devices that have events within `timeout`, and returns whether any had.
    fn poll_devices(&mut self, timeout: Duration) -> Result<bool, LoadError> {
        stream::wait_for_events(&mut self.poll, &mut self.events, timeout)?;
        for event in &self.events {
            if let (device, 0) = &mut self.devices[event.token().0] {
                device.process_input(&mut self.buffer, &self.template)?;
            }
        }
        Ok(!self.events.is_empty())
    }

    /// Resumes every device, and waits until each message is acknowledged and has arrived.
    fn wait_for_deliveries(&mut self) -> Result<(), LoadError> {
        for index in 0..self.devices.len() {
            self.resume_device(index)?;
        }
        loop {
            let stats = self.sum_stats();
            let count_outstanding = |(device, _): &(Device, _)| {
                device.unacknowledged() + u64::from(device.is_connecting())
            };
            let outstanding = self.devices.iter().map(count_outstanding).sum::<u64>()
                + stats.published.abs_diff(stats.received);
            if outstanding == 0 {
                return Ok(());
            }
            if !self.poll_devices(RESPONSE_TIMEOUT)? {
                return Err(LoadError::Stalled(outstanding));
            }
        }
    }

    fn end_sessions(&mut self) -> Result<(), LoadError> {
        for numbers in client::split_range(0..self.devices.len(), client::MAX_CONCURRENT_CONNECTS) {
            for (device, _) in &mut self.devices[numbers.clone()] {
                device.disconnect()?;
            }
            let clients = Client::connect_all(self.broker, self.workload, numbers, Session::Clean)?;
            Client::disconnect_all(clients)?;
        }
        Ok(())
    }

    fn sum_stats(&self) -> DeviceStats {
        let device_stats = self.devices.iter().map(|(device, _)| device.stats);
        device_stats.fold(DeviceStats::default(), |sum, stats| DeviceStats {
            published: sum.published + stats.published,
            received: sum.received + stats.received,
            duplicates: sum.duplicates + stats.duplicates,
            reconnects: sum.reconnects + stats.reconnects,
        })
    }

    fn print_row(&self, stage: &str) -> Result<(), LoadError> {
        let stats = self.sum_stats();
        let connected = (self.devices.iter()).filter(|(device, _)| device.is_connected());
        eprintln!(
            "| {:.1} | {stage} | {} | {} | {} | {} | {} | {:.1} | {} |",
            self.start.elapsed().as_secs_f64(),
            connected.count(),
            stats.published,
            stats.received,
            stats.duplicates,
            stats.reconnects,
            system::resident_bytes(self.pid)? as f64 / MIB,
            system::count_descriptors(self.pid)?,
        );
        Ok(())
    }
}
