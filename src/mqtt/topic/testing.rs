//! Proptest strategies with few distinct levels, so that topics and filters often match.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub use super::model::reference_match;
use super::{TopicFilter, TopicName};

/// The configuration of every property test, with a fixed seed.
pub fn seeded_config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1883),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn filter(text: &str) -> TopicFilter {
    TopicFilter::parse(text.as_bytes(), usize::MAX).unwrap()
}

pub fn name(text: &str) -> TopicName<'_> {
    TopicName::parse(text.as_bytes(), usize::MAX).unwrap()
}

/// `a!` and `a0` sort on either side of `a/`, which ordered scans must handle.
const LEVELS: [&str; 8] = ["a", "a", "b", "", "$s", "é", "a!", "a0"];

pub fn any_topic() -> impl Strategy<Value = String> {
    join_levels(prop::sample::select(&LEVELS[..]))
}

pub fn any_filter() -> impl Strategy<Value = String> {
    let level = prop_oneof![prop::sample::select(&LEVELS[..]), Just("+")];
    prop_oneof![
        6 => join_levels(level.clone()),
        3 => join_levels(level).prop_map(|path| path + "/#"),
        1 => Just("#".to_owned()),
    ]
}

fn join_levels(level: impl Strategy<Value = &'static str>) -> impl Strategy<Value = String> {
    prop::collection::vec(level, 1..4)
        .prop_map(|levels| levels.join("/"))
        .prop_filter("not empty", |path| !path.is_empty())
}
