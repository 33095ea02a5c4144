//! For tests: collects what a subscriber writes.

use std::fs::{self, File};

use tempfile::NamedTempFile;
use tracing::Subscriber;

/// Runs `events` under the subscriber that `build` makes, and returns its output.
pub(super) fn capture<S>(build: impl FnOnce(File) -> S, events: impl FnOnce()) -> String
where
    S: Subscriber + Send + Sync + 'static,
{
    let file = NamedTempFile::new().unwrap();
    tracing::subscriber::with_default(build(file.reopen().unwrap()), events);
    fs::read_to_string(file).unwrap()
}
