//! Measures one workload's metric on a running broker or a bridged pair.

use std::time::{Duration, Instant};
use std::{process, thread};

use serde::Serialize;

use crate::broker::Broker;
use crate::client_pool::{ClientPool, UnmatchedSubscribers};
use crate::connector::Connector;
use crate::error::LoadError;
use crate::event_loop::EventLoop;
use crate::lockstep;
use crate::soak::Soak;
use crate::system::{self, CpuTime, MIB};
use crate::workload::{Item, Metric, Task, Workload};

/// Lets socket buffers, queues and caches grow to their working size.
const WARM_UP: Duration = Duration::from_millis(300);

/// Lets a broker finish what it was doing before its memory is read.
const SETTLE_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    /// In the unit of the workload's [`Metric`].
    pub value: f64,
    /// Present if the metric is a timing.
    #[serde(flatten)]
    pub timing: Option<TimingDetails>,
}

/// Supplementary measurements for interpreting a timing.
#[derive(Clone, Copy, Serialize)]
pub struct TimingDetails {
    /// Thousands of operations per wall-clock second.
    pub wall_rate: f64,
    /// The kernel's share of the broker's CPU time, from 0 to 1.
    pub kernel_share: f64,
    /// The tool's CPU time divided by wall-clock time. Near 1, the tool limits the wall rate.
    pub tool_busy: f64,
}

impl Sample {
    fn untimed(value: f64) -> Self {
        let timing = None;
        Self { value, timing }
    }
}

/// One run of one workload.
pub struct Run<'a> {
    pub broker: &'a Broker,
    /// The bridge's remote broker, if the workload has one.
    pub remote: Option<&'a Broker>,
    pub connector: &'a Connector,
    pub workload: &'a Workload,
    pub duration: Duration,
}

impl Run<'_> {
    pub fn measure(&self) -> Result<Sample, LoadError> {
        let (workload, duration) = (self.workload, self.duration);
        let local = self.connector.create_endpoint(self.broker.address());
        let remote = self
            .connector
            .create_endpoint(self.remote.unwrap_or(self.broker).address());
        let connect = || EventLoop::new(ClientPool::connect(local, remote, workload)?, workload);

        match workload.task {
            Task::Traffic => self.measure_traffic(connect()?),
            Task::Idle => {
                let (mut event_loop, growth) = self.measure_memory_growth(connect)?;
                event_loop.expect_quiet()?;
                Ok(Sample::untimed(growth / 1024.0 / workload.clients as f64))
            }
            Task::Start => Ok(Sample::untimed(self.read_settled_memory()? / MIB)),
            Task::Fill(Item::Subscription) => {
                let unmatched_subscribers = UnmatchedSubscribers::connect(local, workload)?;
                self.measure_fill(|| unmatched_subscribers.subscribe(workload))
            }
            Task::Fill(Item::Retained) => {
                self.measure_fill(|| lockstep::publish_retained(local, workload))
            }
            Task::Fill(Item::Session) => {
                self.measure_fill(|| lockstep::create_offline_sessions(local, workload))
            }
            Task::Replay => {
                lockstep::publish_retained(local, workload)?;
                // Persisting the messages is not part of the metric, and may still be in progress.
                thread::sleep(SETTLE_TIME);
                self.measure_rate(|| lockstep::replay_retained(local, workload, duration))
            }
            Task::ConnectStorm => {
                self.measure_rate(|| lockstep::run_connect_storm(local, workload, duration))
            }
            Task::Soak => {
                Soak::new(local, self.broker.pid(), workload)?.run(duration)?;
                Ok(Sample::untimed(self.read_settled_memory()? / MIB))
            }
        }
    }

    fn measure_traffic(&self, mut event_loop: EventLoop) -> Result<Sample, LoadError> {
        event_loop.run(WARM_UP)?;
        event_loop.take_latencies();
        let mut sample = self.measure_rate(|| event_loop.run(self.duration))?;
        event_loop.expect_quiet()?;
        if self.workload.metric == Metric::Latency {
            sample.value = percentile_99(event_loop.take_latencies()).as_secs_f64() * 1e6;
        }
        Ok(sample)
    }

    /// Measures the time or memory per item of `operation`, whose result keeps the items alive.
    fn measure_fill<T>(
        &self,
        operation: impl FnOnce() -> Result<T, LoadError>,
    ) -> Result<Sample, LoadError> {
        let items = self.workload.items;
        if self.workload.metric == Metric::Memory {
            let (_clients, growth) = self.measure_memory_growth(operation)?;
            return Ok(Sample::untimed(growth / items as f64));
        }
        let mut _clients = None;
        self.measure_rate(|| {
            _clients = Some(operation()?);
            Ok(items as u64)
        })
    }

    /// Times `operation`, which returns the number of operations that the brokers performed.
    fn measure_rate(
        &self,
        operation: impl FnOnce() -> Result<u64, LoadError>,
    ) -> Result<Sample, LoadError> {
        let brokers: Vec<_> = self
            .remote
            .into_iter()
            .chain([self.broker])
            .map(Broker::pid)
            .collect();
        let tool = [process::id()];
        let (brokers_before, tool_before) =
            (CpuTime::read_total(&brokers)?, CpuTime::read_total(&tool)?);
        let start = Instant::now();
        let count = operation()?;
        let wall = start.elapsed();
        let tool = CpuTime::read_total(&tool)?.since(tool_before);
        let brokers = CpuTime::read_total(&brokers)?.since(brokers_before);

        let timing = TimingDetails {
            wall_rate: thousands_per_second(count, wall),
            kernel_share: brokers.kernel_share(),
            tool_busy: tool.total.div_duration_f64(wall),
        };
        let value = match self.workload.metric {
            Metric::WallRate => timing.wall_rate,
            _ => thousands_per_second(count, brokers.total),
        };
        let timing = Some(timing);
        Ok(Sample { value, timing })
    }

    /// Returns the result of `operation`, and the growth of the broker's resident memory in bytes.
    fn measure_memory_growth<T>(
        &self,
        operation: impl FnOnce() -> Result<T, LoadError>,
    ) -> Result<(T, f64), LoadError> {
        let before = self.read_settled_memory()?;
        let output = operation()?;
        Ok((output, self.read_settled_memory()? - before))
    }

    fn read_settled_memory(&self) -> Result<f64, LoadError> {
        thread::sleep(SETTLE_TIME);
        Ok(system::resident_bytes(self.broker.pid())? as f64)
    }
}

fn thousands_per_second(count: u64, time: Duration) -> f64 {
    count as f64 / 1000.0 / time.as_secs_f64()
}

fn percentile_99(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    let rank = times.len() * 99 / 100;
    times.get(rank).copied().unwrap_or_default()
}
