//! Reduces the rounds to medians, and prints them as a Markdown table or as JSON.

use std::fmt::{self, Display, Formatter};

use serde_json::{Value, json};

use crate::connector::Transport;
use crate::measure::{Sample, TimingDetails};
use crate::workload::Workload;

const LEGEND: &str = "Medians. In brackets: thousands per second on the clock, the kernel's share \
    of the broker's CPU time, and how busy the load tool was.";

/// One broker's runs of one workload.
#[derive(Clone, Default)]
pub struct Runs {
    pub samples: Vec<Sample>,
    pub failures: usize,
}

impl Runs {
    /// The median of each reading, over the runs that count.
    fn median(&self) -> Option<Sample> {
        let timings = self.samples.iter().filter_map(|sample| sample.timing);
        let timing = || {
            Some(TimingDetails {
                wall_rate: median(timings.clone().map(|timing| timing.wall_rate))?,
                kernel_share: median(timings.clone().map(|timing| timing.kernel_share))?,
                tool_busy: median(timings.clone().map(|timing| timing.tool_busy))?,
            })
        };
        Some(Sample {
            value: median(self.samples.iter().map(|sample| sample.value))?,
            timing: timing(),
        })
    }
}

pub struct Report {
    brokers: Vec<String>,
    rows: Vec<(Workload, Vec<Runs>)>,
}

impl Report {
    pub fn new(brokers: Vec<String>) -> Self {
        let rows = Vec::new();
        Self { brokers, rows }
    }

    /// Adds a row, with `runs` in the order of the brokers.
    pub fn add(&mut self, workload: Workload, runs: Vec<Runs>) {
        self.rows.push((workload, runs));
    }

    /// The table with every round's sample, for `chart.py`.
    pub fn to_json(&self, transport: Transport) -> Value {
        let result = |(broker, runs): (&String, &Runs)| {
            json!({
                "broker": broker,
                "median": runs.median(),
                "samples": runs.samples,
                "failures": runs.failures,
            })
        };
        let row = |(workload, runs): &(Workload, Vec<Runs>)| {
            json!({
                "workload": workload.name,
                "unit": workload.unit(),
                "ratio": compute_ratio(workload, runs),
                "results": self.brokers.iter().zip(runs).map(result).collect::<Value>(),
            })
        };
        json!({
            "brokers": self.brokers,
            "transport": transport,
            "rows": self.rows.iter().map(row).collect::<Value>(),
        })
    }

    pub fn has_failures(&self) -> bool {
        let mut all_runs = self.rows.iter().flat_map(|(_, runs)| runs);
        all_runs.any(|runs| runs.failures > 0)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let compared = self.brokers.len() > 1;
        let mut heading = vec!["Workload", "Unit"];
        heading.extend(self.brokers.iter().map(String::as_str));
        heading.extend(compared.then_some("Ratio"));
        writeln!(f, "| {} |", heading.join(" | "))?;
        writeln!(f, "|{}", "---|".repeat(heading.len()))?;

        for (workload, runs) in &self.rows {
            let mut cells = vec![workload.name.into(), workload.unit()];
            cells.extend(runs.iter().map(Runs::to_string));
            if compared {
                let ratio = compute_ratio(workload, runs);
                cells.push(ratio.map_or_else(String::new, |ratio| format!("{ratio:.2}x")));
            }
            writeln!(f, "| {} |", cells.join(" | "))?;
        }

        writeln!(f, "\n{LEGEND}")?;
        if let [first, _, ..] = self.brokers.as_slice() {
            writeln!(
                f,
                "The ratio is of {first} to the best other; above 1, {first} is better."
            )?;
        }
        Ok(())
    }
}

impl Display for Runs {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let total = self.samples.len() + self.failures;
        match (self.median(), self.failures) {
            (None, _) => write!(f, "failed"),
            (Some(median), 0) => write!(f, "{median}"),
            (Some(median), failures) => write!(f, "{median}; {failures} of {total} failed"),
        }
    }
}

impl Display for Sample {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}", format_rounded(self.value))?;
        let Some(timing) = self.timing else {
            return Ok(());
        };
        write!(
            f,
            " (wall {}, kernel {:.0}%, tool {:.0}%)",
            format_rounded(timing.wall_rate),
            timing.kernel_share * 100.0,
            timing.tool_busy * 100.0,
        )
    }
}

/// How many times better the first broker is than the best of the others.
fn compute_ratio(workload: &Workload, runs: &[Runs]) -> Option<f64> {
    let (first, others) = runs.split_first()?;
    let first = first.median()?.value;
    let others = others.iter().filter_map(|runs| Some(runs.median()?.value));
    if workload.metric.is_higher_better() {
        Some(first / others.reduce(f64::max)?)
    } else {
        Some(others.reduce(f64::min)? / first)
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

/// At least three significant digits, with commas between thousands.
fn format_rounded(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let mut digits = format!("{value:.0}");
            for position in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
                digits.insert(position, ',');
            }
            digits
        }
    }
}
