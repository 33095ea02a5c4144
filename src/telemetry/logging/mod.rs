//! Logging to standard error as logfmt or JSON. It is non-blocking and rate-limited.
//!
//! An event is about a client if it has a field `client` (the client id, as a `&str`) or `peer`
//! (its socket address). Such events are rate-limited. Admitted lines enter a bounded queue for a
//! writer thread. Lines dropped at either step are counted and reported.

#[cfg(test)]
mod capture;
mod escape;
mod format;
mod line_budget;
mod logfmt;
mod report;
mod throttle;

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing::subscriber::SetGlobalDefaultError;
use tracing::{Level, Subscriber};
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::reload;

use crate::config::Log;
pub(crate) use escape::Escaped;
use format::Style;
pub use report::Guard;
use report::Reporter;
use throttle::Throttle;

/// Fits the full budgets of several callsites, as during a mass reconnect.
const MAX_QUEUED_LINES: usize = 4096;

static LEVEL: OnceLock<reload::Handle<LevelFilter, Box<dyn Subscriber + Send + Sync>>> =
    OnceLock::new();

/// Why logging could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process has a logger already.
    #[error("cannot start logging: {0}")]
    AlreadyStarted(#[from] SetGlobalDefaultError),
    /// The log thread could not be spawned.
    #[error("cannot start the log's thread: {0}")]
    Thread(#[from] io::Error),
}

/// Starts the process's log, which runs until the guard is dropped.
pub fn start(settings: &Log) -> Result<Guard, Error> {
    let no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let style = Style::new(settings.format, io::stderr().is_terminal() && !no_color);

    let (queue, writer) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .thread_name("log-writer")
        .finish(io::stderr());
    let throttle = Throttle::default();
    let reporter = Reporter::new(throttle.clone(), queue.error_counter());

    let (level, handle) = reload::Layer::new(LevelFilter::from(settings.level));
    let log = style.subscriber(Level::TRACE, queue).with(level);
    tracing::subscriber::set_global_default(log.with(throttle))?;
    LEVEL.get_or_init(|| handle);

    // Reports bypass the queue and the level filter, so that a full queue cannot drop its own
    // report.
    let reports = style.subscriber(Level::WARN, io::stderr);
    Ok(reporter.spawn(reports, writer)?)
}

/// Changes the level of the log that has been started.
pub fn set_level(level: Level) {
    if let Some(handle) = LEVEL.get() {
        let _ = handle.reload(level); // It fails only once the log is gone.
    }
}
