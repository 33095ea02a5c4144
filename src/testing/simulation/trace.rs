//! The trace of a run's events. It is thread-local, because each run has its own thread.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::io;

use tokio::time::Instant;

thread_local! {
    static TRACE: RefCell<Option<(Instant, String)>> = const { RefCell::new(None) };
}

pub fn start_trace() {
    TRACE.set(Some((Instant::now(), String::new())));
}

pub fn take_trace() -> String {
    TRACE.take().map(|(_, text)| text).unwrap_or_default()
}

pub fn add_to_trace(line: fmt::Arguments<'_>) {
    TRACE.with_borrow_mut(|trace| {
        if let Some((start, text)) = trace {
            writeln!(text, "{:8.3} {line}", start.elapsed().as_secs_f64()).unwrap();
        }
    });
}

/// Adds a line to the trace, if tracing is enabled.
macro_rules! trace_event {
    ($($line:tt)*) => {
$crate::testing::simulation::trace::add_to_trace(format_args!($($line)*))
    };
}
pub(super) use trace_event;

/// A writer that adds the broker's log to the trace.
pub struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        trace_event!("log: {}", String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
