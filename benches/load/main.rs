//! A load tool that times MQTT brokers against each other: `cargo bench --bench load -- --help`.
//!
//! Every run starts a new broker process, applies one [`workload`] to it over loopback, and stops
//! it. Runs are interleaved within a round, so that machine noise affects all brokers equally. The
//! tool shares no code with weirmq and knows a broker only by its command line.

mod broker;
mod catalog;
mod churn_client;
mod client;
mod client_pool;
mod connection;
mod connector;
mod decode;
mod device;
mod error;
mod event_loop;
mod lockstep;
mod measure;
mod message;
mod options;
mod packet;
mod publisher;
mod report;
mod sequence;
mod soak;
mod stream;
mod subscriber;
mod system;
mod topics;
mod websocket;
mod workload;

use std::fs;
use std::process::ExitCode;

use clap::Parser;

use crate::broker::{Broker, BrokerSpec};
use crate::connector::Connector;
use crate::error::LoadError;
use crate::measure::{Run, Sample};
use crate::options::Options;
use crate::report::{Report, Runs};
use crate::workload::Workload;

fn main() -> ExitCode {
    let options = Options::parse();
    if cfg!(debug_assertions) && !options.bench {
        // `cargo test --all-targets` runs benchmarks too, in a build that is not worth timing.
        eprintln!("load: skipped; run it with `cargo bench --bench load`");
        return ExitCode::SUCCESS;
    }
    match compare_brokers(&options) {
        Ok(report) if report.has_failures() => ExitCode::FAILURE,
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("load: {error}");
            ExitCode::FAILURE
        }
    }
}

fn compare_brokers(options: &Options) -> Result<Report, LoadError> {
    // Brokers inherit the limit, and need it as much as the tool does.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let (brokers, connector) = (options.brokers()?, options.connector()?);
    let mut report = Report::new(brokers.iter().map(|spec| spec.name.clone()).collect());

    for workload in options.workloads() {
        let mut runs = vec![Runs::default(); brokers.len()];
        for round in 1..=options.rounds {
            for (spec, runs) in brokers.iter().zip(&mut runs) {
                eprint!("{}, round {round}, {}: ", workload.name, spec.name);
                match run_once(spec, &connector, &workload, options) {
                    Ok(sample) => {
                        eprintln!("{sample}");
                        runs.samples.push(sample);
                    }
                    Err(error) => {
                        eprintln!("FAILED: {error}");
                        runs.failures += 1;
                    }
                }
            }
        }
        report.add(workload, runs);
    }

    print!("{report}");
    if let Some(path) = options.json.clone() {
        let json = format!("{:#}\n", report.to_json(options.transport));
        fs::write(&path, json).map_err(|source| LoadError::WriteFile { path, source })?;
    }
    Ok(report)
}

fn run_once(
    spec: &BrokerSpec,
    connector: &Connector,
    workload: &Workload,
    options: &Options,
) -> Result<Sample, LoadError> {
    let start = |spec| Broker::start(spec, options.affinity());
    // The remote broker starts first, so that the bridge connects on its first attempt.
    let mut remote = match workload.bridged {
        true => Some(start(options.find_remote(spec)?)?),
        false => None,
    };
    let mut broker = start(spec)?;
    let run = Run {
        broker: &broker,
        remote: remote.as_ref(),
        connector,
        workload,
        duration: options.duration,
    };
    run.measure().map_err(|error| {
        let brokers = [&mut broker].into_iter().chain(&mut remote);
        brokers.fold(error, |error, broker| broker.add_diagnostics(error))
    })
}
