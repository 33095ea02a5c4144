//! Tests of the `weirmq` binary from outside: by its sockets, log and signals.
//!
//! Each test starts its own broker on port 0 and waits for events, never for
//! time to pass. They share one binary so that they are linked once.

#![cfg(all(feature = "cli", feature = "dashboard"))]

mod access;
mod admin;
mod backpressure;
mod bridge;
mod cli;
mod conformance;
mod embedding;
mod field;
mod isolation;
mod library_client;
mod limits;
mod passwords;
mod shared;
mod shutdown;
mod storage;
mod supervisor;
mod support;
mod threads;
mod transports;
mod versions;
