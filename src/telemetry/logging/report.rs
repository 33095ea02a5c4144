//! The thread that reports suppressed and lost log lines, after each window and at exit.
//!
//! It writes directly to standard error and may block. Only [`Guard`] waits for it, with a timeout.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use tracing::{Subscriber, warn};
use tracing_appender::non_blocking::{ErrorCounter, WorkerGuard};

use super::throttle::Throttle;

/// The interval at which the throttle's budgets are reset.
const WINDOW: Duration = Duration::from_secs(10);
/// The maximum wait at exit if standard error blocks.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Flushes the log when dropped.
#[must_use = "dropping the guard ends the log"]
pub struct Guard {
    stop: Sender<()>,
    /// Closes when the thread ends. Unlike a join, waiting for that can time out.
    finished: Receiver<!>,
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.stop.send(()).is_ok() {
            let _ = self.finished.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

/// Reports lines that the throttle suppressed, and lines dropped because the queue was full.
pub(super) struct Reporter {
    throttle: Throttle,
    lost: ErrorCounter,
    reported_lost_count: usize,
    window: Duration,
}

impl Reporter {
    pub(super) fn new(throttle: Throttle, lost: ErrorCounter) -> Self {
        Self {
            throttle,
            lost,
            reported_lost_count: 0,
            window: WINDOW,
        }
    }

    /// Reports to `output` until the guard is dropped; then flushes `writer` and reports once more.
    pub(super) fn spawn(
        mut self,
        output: impl Subscriber + Send + Sync,
        writer: WorkerGuard,
    ) -> io::Result<Guard> {
        let (stop, stopped) = mpsc::channel();
        let (running, finished) = mpsc::channel();
        let thread = thread::Builder::new().name("log-reporter".to_owned());
        thread.spawn(move || {
            let _output = tracing::subscriber::set_default(output);
            while stopped.recv_timeout(self.window) == Err(RecvTimeoutError::Timeout) {
                self.report();
            }
            drop(writer);
            self.report();
            drop(running);
        })?;
        Ok(Guard { stop, finished })
    }

    fn report(&mut self) {
        for callsite in self.throttle.end_window() {
            warn!(
                lines = callsite.budget.suppressed_count(),
                kind = callsite.message,
                noisiest = callsite.budget.find_noisiest_client(),
                "log lines suppressed"
            );
        }
        let lines = self.lost.dropped_lines() - self.reported_lost_count;
        if lines > 0 {
            warn!(lines, "log lines lost");
            self.reported_lost_count += lines;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Lines, Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use tracing::{Level, info};
    use tracing_appender::non_blocking::NonBlockingBuilder;
    use tracing_subscriber::layer::SubscriberExt;

    use super::super::format::Style;
    use super::*;

    /// A subscriber, and the lines that it writes.
    fn output() -> (impl Subscriber + Send + Sync, Lines<BufReader<UnixStream>>) {
        let (writer, reader) = UnixStream::pair().unwrap();
        reader.set_read_timeout(Some(WINDOW)).unwrap();
        let subscriber = Style::Plain.subscriber(Level::WARN, Arc::new(writer));
        (subscriber, BufReader::new(reader).lines())
    }

    /// A throttle that has suppressed five lines.
    fn create_flooded_throttle() -> Throttle {
        let throttle = Throttle::default();
        let log = Style::Plain.subscriber(Level::INFO, io::sink);
        let _log = tracing::subscriber::set_default(log.with(throttle.clone()));
        (0..15).for_each(|_| info!(client = "a", "connected"));
        throttle
    }

    const FIVE_SUPPRESSED: &str =
        r#"msg="log lines suppressed" lines=5 kind="connected" noisiest="a""#;

    #[test]
    fn suppressed_lines_are_reported_though_no_event_follows() {
        let (queue, writer) = NonBlockingBuilder::default().finish(io::sink());
        let (output, mut lines) = output();
        let mut reporter = Reporter::new(create_flooded_throttle(), queue.error_counter());
        reporter.window = Duration::from_millis(1);
        let _guard = reporter.spawn(output, writer).unwrap();
        assert!(lines.next().unwrap().unwrap().ends_with(FIVE_SUPPRESSED));
    }

    #[test]
    fn suppressed_lines_are_reported_at_exit() {
        let (queue, writer) = NonBlockingBuilder::default().finish(io::sink());
        let (output, mut lines) = output();
        let reporter = Reporter::new(create_flooded_throttle(), queue.error_counter());
        drop(reporter.spawn(output, writer).unwrap());
        assert!(lines.next().unwrap().unwrap().ends_with(FIVE_SUPPRESSED));
    }

    #[test]
    fn every_line_is_either_written_or_reported_lost() {
        static LINE: [u8; 1 << 16] = [b'x'; _];
        let (mut unread, stderr) = io::pipe().unwrap();
        let short_queue = NonBlockingBuilder::default().buffered_lines_limit(4);
        let (mut queue, writer) = short_queue.finish(stderr);
        (0..100).for_each(|_| queue.write_all(&LINE).unwrap());

        let (output, mut lines) = output();
        let reporter = Reporter::new(Throttle::default(), queue.error_counter());
        let reader = thread::spawn(move || unread.read_to_end(&mut Vec::new()).unwrap());
        drop((reporter.spawn(output, writer).unwrap(), queue));

        let lost = 100 - reader.join().unwrap() / LINE.len();
        let report = lines.next().unwrap().unwrap();
        assert!(report.ends_with(&format!(r#"msg="log lines lost" lines={lost}"#)));
    }
}
