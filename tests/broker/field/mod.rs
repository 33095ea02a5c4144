//! Regression tests for classes of bugs that users report against MQTT brokers.
//!
//! These check what is delivered. The benchmarks measure time and memory, so the largest cases are
//! scaled down to run in seconds in a debug build.

mod clients;
mod delivery;
mod replays;
mod sessions;
