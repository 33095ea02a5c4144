//! Recent samples of the traffic counters, from which the charts compute rates.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::admin::service::{StatsCollector, TrafficCounters};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

/// Older samples are removed.
pub const MAX_AGE: Duration = Duration::from_secs(600);

/// The samples, oldest first.
#[derive(Clone, Default)]
pub struct History(VecDeque<(Instant, TrafficCounters)>);

/// The rate of one counter between two consecutive samples.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    /// The time from the later of the two samples to the newest sample.
    pub age: Duration,
    pub per_second: f64,
}

impl History {
    /// Takes samples until the returned history is dropped.
    pub fn start_sampling(collector: &Arc<StatsCollector>) -> Arc<Mutex<Self>> {
        let history = Arc::new(Mutex::new(Self::default()));
        // The task must not keep the broker, and so its store, open after a shutdown.
        let (weak_history, weak_collector) = (Arc::downgrade(&history), Arc::downgrade(collector));
        let take_sample = move || {
            let counters = weak_collector.upgrade()?.get_traffic_counters();
            weak_history
                .upgrade()?
                .lock()
                .push(Instant::now(), counters);
            Some(())
        };
        tokio::spawn(async move {
            while take_sample().is_some() {
                sleep(SAMPLE_INTERVAL).await;
            }
        });
        history
    }

    fn push(&mut self, now: Instant, counters: TrafficCounters) {
        while self.0.pop_front_if(|(at, _)| now - *at > MAX_AGE).is_some() {}
        self.0.push_back((now, counters));
    }

    /// Returns the rates of `counter`, oldest first.
    pub fn compute_rates(&self, counter: fn(&TrafficCounters) -> u64) -> Vec<Point> {
        let Some(&(newest, _)) = self.0.back() else {
            return Vec::new();
        };
        let pairs = self.0.iter().zip(self.0.iter().skip(1));
        pairs
            .map(|((from, before), (to, after))| Point {
                age: newest - *to,
                per_second: (counter(after) - counter(before)) as f64 / (*to - *from).as_secs_f64(),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the `(age, rate)` pairs for samples given as `(second, total)`.
    fn compute_rates(samples: impl IntoIterator<Item = (u64, u64)>) -> Vec<(u64, f64)> {
        let (mut history, start) = (History::default(), Instant::now());
        for (second, dropped) in samples {
            let counters = TrafficCounters {
                dropped,
                ..TrafficCounters::default()
            };
            history.push(start + Duration::from_secs(second), counters);
        }
        let points = history
            .compute_rates(|counters| counters.dropped)
            .into_iter();
        points
            .map(|point| (point.age.as_secs(), point.per_second))
            .collect()
    }

    #[test]
    fn a_late_sample_does_not_inflate_the_rate() {
        assert_eq!(
            compute_rates([(0, 5), (2, 25), (10, 105)]),
            [(8, 10.0), (0, 10.0)]
        );
    }

    #[test]
    fn samples_older_than_the_maximum_age_are_removed() {
        let rates = compute_rates((0..1000).map(|second| (second, second)));
        assert_eq!(rates.len() as u64, MAX_AGE.as_secs());
    }
}
