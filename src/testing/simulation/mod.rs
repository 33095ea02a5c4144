//! A deterministic simulation of the real broker in virtual time, with faulty clients and disk.
//!
//! A seed determines the `scenario_config`, the events of the `random_scenario`, and the order in
//! which the `scheduler` runs each `client` and the broker's tasks on the `host`. The clients
//! record a `history`, which the `model` checks against the broker's guarantees. There is no real
//! socket and no second thread, so a seed always gives the same run.

mod client;
mod history;
mod host;
mod inspection;
mod model;
mod mqtt;
mod random_scenario;
mod rng;
mod scenario_config;
mod scenarios;
mod scheduler;
mod session;
mod socket;
mod trace;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::{env, thread};

use tokio::runtime;
use tracing_subscriber::util::SubscriberInitExt;

use self::inspection::CoverageState;

const SEEDS_VARIABLE: &str = "SIMULATION_SEEDS";
const QUICK_SEEDS: Range<u64> = 0..12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Verbosity {
    None,
    /// Every packet and event.
    Trace,
    /// Also the broker's log, which is not deterministic because it names a temporary directory.
    Log,
}

/// Returns the states that the run reached, or `None` if it failed, and its trace.
fn simulate(seed: u64, verbosity: Verbosity) -> (Option<BTreeSet<CoverageState>>, String) {
    let run = move || {
        rng::set_seed(seed);
        let mut runtime = runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let _guard = runtime.enter();
        if verbosity >= Verbosity::Trace {
            trace::start_trace();
        }
        let log = tracing_subscriber::fmt().without_time().with_ansi(false);
        let _log =
            (verbosity == Verbosity::Log).then(|| log.with_writer(|| trace::Log).set_default());
        let reached = panic::catch_unwind(AssertUnwindSafe(|| {
            runtime.block_on(random_scenario::run())
        }));
        (reached.ok(), trace::take_trace())
    };
    // Each seed gets a new thread, because thread-local buffer pools must not carry over.
    let thread = thread::Builder::new().name(format!("seed {seed}"));
    thread.spawn(run).unwrap().join().unwrap()
}

fn parse_seeds_variable() -> Option<Range<u64>> {
    let text = env::var(SEEDS_VARIABLE).ok()?;
    let parse = |number: &str| {
        number.trim().parse::<u64>().unwrap_or_else(|_| {
            panic!("{SEEDS_VARIABLE} must be a seed such as 7, or a range such as 0..1000")
        })
    };
    Some(match text.split_once("..") {
        Some((start, end)) => parse(start)..parse(end),
        None => parse(&text)..parse(&text) + 1,
    })
}

#[test]
fn a_stalled_client_is_not_evicted_at_every_reconnect_for_its_own_page() {
    // In this seed, several stalled clients nearly fill `limits.max_memory`.
    let (reached, _) = simulate(940, Verbosity::None);
    assert!(reached.is_some());
}

#[test]
fn the_promises_hold() {
    let seeds = parse_seeds_variable().unwrap_or(QUICK_SEEDS);
    assert!(!seeds.is_empty(), "{SEEDS_VARIABLE} is an empty range");
    let verbosity = match seeds.end - seeds.start {
        1 => Verbosity::Log,
        _ => Verbosity::None,
    };
    let (mut failed, mut unreached) = (Vec::new(), BTreeSet::from(CoverageState::ALL));
    for seed in seeds.clone() {
        let (reached, trace) = simulate(seed, verbosity);
        print!("{trace}");
        match reached {
            Some(reached) => unreached = &unreached - &reached,
            None => failed.push(seed),
        }
    }
    if let [first, ..] = failed[..] {
        panic!(
            "the seeds {failed:?} fail; to replay the first with its trace, run\n    \
             {SEEDS_VARIABLE}={first} cargo test --lib the_promises_hold"
        );
    }
    let has_full_coverage = unreached.is_empty() || seeds != QUICK_SEEDS;
    assert!(
        has_full_coverage,
        "the quick seeds never reach {unreached:?}"
    );
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    for seed in parse_seeds_variable().unwrap_or(0..2) {
        let [first, second] = [(); 2].map(|()| simulate(seed, Verbosity::Trace).1);
        let first_difference = first.lines().zip(second.lines()).find(|(a, b)| a != b);
        assert_eq!(first_difference, None, "seed {seed}");
        assert!(first.len() == second.len() && first.contains("FAULT INJECTION"));
    }
}
