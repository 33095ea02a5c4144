//! The task that drives one [`Connection`] with a socket and a timer.
//!
//! Each iteration reads one batch and writes the queued output, both up to a limit, and then
//! yields to other tasks.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::task::yield_now;
use tokio::time::{Sleep, sleep, timeout};

use super::lifecycle::{Phase, ShutdownGuard};
use super::reader::Reader;
use super::send_log::SendLog;
use super::stream::Stream;
use super::tcp::TcpSocket;
use super::writer;
use crate::clock;
use crate::flow::{ConsumerReadiness, DropReason, Eviction};
use crate::memory::Charge;
use crate::mqtt::codec::Output;
use crate::protocol::{CloseReason, Connection, WriteReport};
use crate::session::Drained;

/// A client with this many bytes of unsent replies is not read.
const MAX_UNSENT_REPLY_BYTES: usize = 256 * 1024;

/// Enough reads to empty a socket's receive buffer of the maximum size.
const MAX_DRAIN_READS: usize = 32;

/// The longest that a successor waits while those reads are handled.
const DRAIN_INPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// The extra time that a slow consumer gets to read up to its DISCONNECT.
const SLOW_CONSUMER_LINGER: Duration = Duration::from_secs(30);

/// How long a connection with undelivered messages lingers after the shutdown deadline.
const FINAL_LINGER: Duration = Duration::from_millis(100);

/// The memory of a connection with its task, its socket's registration and its login.
const CONNECTION_COST: usize = 3 * 1024;

pub struct ConnectionDriver {
    stream: Stream,
    connection: Connection,
    reader: Reader,
    /// The output that the socket has not accepted yet.
    unsent: Option<Box<Output>>,
    unsent_reply_bytes: usize,
    /// Whether the last write left bytes behind, in `unsent` or in a layer of the stream.
    is_write_blocked: bool,
    send_log: Option<Box<SendLog>>,
    /// The bytes of MQTT packets that the stream has taken.
    written_bytes: u64,
    shutdown_guard: ShutdownGuard,
    charge: Charge,
    _state: Charge,
}

/// Whether an iteration left work that no wake-up will announce.
type HasMore = bool;

impl ConnectionDriver {
    /// The cost of a connection on `stream` against `limits.max_state_memory`.
    pub fn cost(stream: &Stream) -> usize {
        CONNECTION_COST + stream.state()
    }

    pub fn new(
        stream: Stream,
        connection: Connection,
        reader: Reader,
        connack: Box<Output>,
        shutdown_guard: ShutdownGuard,
    ) -> Box<Self> {
        #[cfg(target_os = "linux")]
        if let Some((bytes, tcp)) = connection.max_unsent_bytes().zip(stream.tcp()) {
            // If the socket is broken, the first read says so.
            let _ = socket2::SockRef::from(tcp.stream()).set_tcp_notsent_lowat(bytes as u32);
        }
        Box::new(Self {
            charge: connection.broker().memory.charge(0),
            _state: connection.broker().state_memory.charge(Self::cost(&stream)),
            stream,
            connection,
            reader,
            unsent: Some(connack),
            unsent_reply_bytes: 0,
            is_write_blocked: true,
            send_log: None,
            written_bytes: 0,
            shutdown_guard,
        })
    }

    pub async fn serve(mut self: Box<Self>) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        self.connection.handle().set_consumer_waker(Some(waker));
        let mut timer = pin!(sleep(Duration::MAX));
        let reason = loop {
            let iteration = poll_fn(|cx| {
                catch_unwind(AssertUnwindSafe(|| self.poll_iteration(cx, timer.as_mut())))
                    .unwrap_or(Poll::Ready(Err(CloseReason::Panic)))
            });
            match iteration.await {
                Ok(()) => yield_now().await,
                Err(reason) => break reason,
            }
        };
        let broker = self.connection.broker().clone();
        Box::pin(broker.supervisor.catch_panic("session", self.close(reason))).await;
    }

    /// Ready when the connection must close, or has more to do at once.
    fn poll_iteration(
        &mut self,
        cx: &mut Context<'_>,
        timer: Pin<&mut Sleep>,
    ) -> Poll<Result<(), CloseReason>> {
        let mut out = self.unsent.take().unwrap_or_else(writer::take_buffer);
        let now = clock::now();
        let has_more = self.poll_connection(cx, &mut out, now);
        self.unsent = writer::recycle_buffer(out);
        self.charge
            .resize(self.buffer_memory() + self.connection.overhead_bytes());
        let next_check_at = self.send_log.as_deref().map(SendLog::next_check_at);
        if has_more?
            || (self
                .connection
                .poll_timeout(now)
                .into_iter()
                .chain(next_check_at)
                .min())
            .is_some_and(|deadline| deadline <= now || poll_timer(timer, deadline, cx))
        {
            return Poll::Ready(Ok(()));
        }
        Poll::Pending
    }

    fn poll_connection(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Output,
        now: Instant,
    ) -> Result<HasMore, CloseReason> {
        let phase = self.shutdown_guard.phase();
        if phase > Phase::Serving && self.shutdown_guard.is_publishing() {
            self.connection.close_input(out, now)?;
            self.shutdown_guard.stop_publishing();
        }

        self.unsent_reply_bytes += self.connection.release_committed(cx.waker(), out);
        let initial_len = out.len();
        let read_limit = self.connection.poll_read_limit(cx.waker(), out, now)?;
        let may_read = read_limit > 0 && self.unsent_reply_bytes < MAX_UNSENT_REPLY_BYTES;
        let more_to_read = may_read && self.receive(cx, read_limit, out, now)?;
        self.unsent_reply_bytes += out.len() - initial_len;
        let more_to_write = self.transmit(cx, out, now);
        self.connection.handle_timeout(now)?;

        let is_drained = || !self.is_write_blocked && self.connection.is_drained();
        if phase == Phase::Closing || (phase == Phase::Draining && is_drained()) {
            return Err(CloseReason::Shutdown);
        }
        let may_read_now = self.unsent_reply_bytes < MAX_UNSENT_REPLY_BYTES
            && self.connection.has_ready_input(may_read);
        Ok(more_to_read
            || more_to_write
            || may_read_now
            || self.connection.poll_committed(cx.waker()))
    }

    fn receive(
        &mut self,
        cx: &mut Context<'_>,
        limit: usize,
        out: &mut Output,
        now: Instant,
    ) -> Result<HasMore, CloseReason> {
        let read = self.reader.poll_read(
            &mut self.stream,
            cx,
            limit,
            &self.connection.broker().memory,
        );
        if let Some(bytes) = read.bytes {
            let consumed = self.connection.handle_input(&bytes, out, now)?;
            self.reader.return_buffer(bytes, consumed);
        }
        match self.reader.close_reason() {
            Some(reason) if !self.connection.has_deferred_input() => Err(reason),
            _ => Ok(read.has_more),
        }
    }

    /// Writes the pending output. Nothing is dequeued while the socket is blocked, so that
    /// replies go first and the strategy still applies to the queued messages.
    fn transmit(&mut self, cx: &mut Context<'_>, out: &mut Output, now: Instant) -> HasMore {
        let drained = if self.is_write_blocked {
            Drained::LimitReached
        } else {
            self.connection.poll_transmit(out, now)
        };
        self.record_sent_batch(out, now);
        let initial_len = out.len();
        let outcome = writer::poll_write(&mut self.stream, cx, out);
        let written = initial_len - out.len();
        self.written_bytes += written as u64;
        let socket_lag_start = self.update_send_log(outcome.is_ready(), now);
        (self.connection).confirm_replays(
            self.send_log
                .as_ref()
                .and_then(|log| log.get_first_sent_at()),
        );
        self.is_write_blocked = outcome.is_pending();
        if let Poll::Ready(Err(_)) = outcome {
            // The packets that the client sent before it closed must still be handled, so only
            // the reader ends the connection.
            *out = Output::default();
        }
        if written > 0 && self.unsent_reply_bytes >= MAX_UNSENT_REPLY_BYTES {
            self.connection.reset_keep_alive(now); // The client reads, so it is alive.
        }
        self.unsent_reply_bytes = self.unsent_reply_bytes.min(out.len());

        let has_demand = matches!(outcome, Poll::Ready(Ok(()))) && drained != Drained::WindowFull;
        let readiness = if has_demand {
            ConsumerReadiness::Ready
        } else {
            ConsumerReadiness::Blocked
        };
        let report = WriteReport {
            written_bytes: written,
            is_blocked: self.is_write_blocked,
            readiness,
            buffer_bytes: self.reader.memory() + self.stream.memory() + out.len(),
            socket_lag_start,
        };
        let has_queued = self.connection.report_write(report, now);
        has_demand
            && (drained == Drained::LimitReached || (has_queued && drained == Drained::Empty))
    }

    /// Records the QoS 0 messages that are new in `out`.
    #[inline]
    fn record_sent_batch(&mut self, out: &Output, now: Instant) {
        let Some(batch) = self.connection.take_sent_batch() else {
            return;
        };
        let position = get_written_position(&self.stream, self.written_bytes);
        let log = (self.send_log).get_or_insert_with(|| Box::new(SendLog::new(now)));
        log.record_batch(batch, position, out.len(), now);
    }

    /// Returns the lag start of the messages that are stuck in the socket.
    #[inline]
    fn update_send_log(&mut self, is_flushed: bool, now: Instant) -> Option<Instant> {
        let log = self.send_log.as_mut()?;
        log.record_write(
            get_written_position(&self.stream, self.written_bytes),
            is_flushed,
        );
        if log.next_check_at() <= now {
            log.check_progress(
                query_acknowledged_position(&self.stream, self.written_bytes),
                now,
            );
        }
        self.send_log.take_if(|log| log.is_empty());
        self.send_log.as_ref()?.stuck_lag_start()
    }

    fn buffer_memory(&self) -> usize {
        let unsent = self.unsent.as_ref().map_or(0, |out| out.capacity());
        self.reader.memory() + self.stream.memory() + unsent
    }

    async fn close(mut self: Box<Self>, mut reason: CloseReason) {
        let mut out = self.unsent.take().unwrap_or_default();
        if reason == CloseReason::Evicted(Eviction::TakenOver)
            && let Err(CloseReason::Disconnect) = self.drain_input(&mut out).await
        {
            reason = CloseReason::Disconnect;
        }
        let released = poll_fn(|cx| {
            self.connection.release_committed(cx.waker(), &mut out);
            if self.connection.has_pending_output() {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        });
        let _ = timeout(writer::LINGER_TIMEOUT, released).await;
        self.record_sent_batch(&out, clock::now());
        let Self {
            mut stream,
            mut connection,
            reader,
            send_log,
            written_bytes,
            mut shutdown_guard,
            mut charge,
            ..
        } = *self;
        let (broker, handle) = (connection.broker().clone(), connection.handle().clone());
        let count_unacknowledged = |stream: &Stream, written_bytes| {
            let count = |log: &SendLog| {
                log.count_unacknowledged(query_acknowledged_position(stream, written_bytes))
            };
            send_log.as_deref().map_or(0, count)
        };
        // After any other end, the client's kernel may hold messages that it has never read.
        let is_orderly = matches!(
            reason,
            CloseReason::Disconnect | CloseReason::ClosedByPeer | CloseReason::Shutdown
        );
        let is_received = is_orderly && count_unacknowledged(&stream, written_bytes) == 0;
        if is_received {
            connection.confirm_replays(None);
        }
        connection.close(reason, &mut out, clock::now());
        shutdown_guard.stop_publishing();
        drop(reader);
        out.shrink();
        charge.resize(out.capacity());
        let linger = async {
            if reason == CloseReason::Shutdown && !is_received {
                shutdown_guard.wait_for_phase(Phase::Closing).await;
                return sleep(FINAL_LINGER).await;
            }
            sleep(writer::LINGER_TIMEOUT).await;
            if reason == CloseReason::Evicted(Eviction::SlowConsumer) {
                let _ = timeout(SLOW_CONSUMER_LINGER, shutdown_guard.wait_for_shutdown()).await;
            }
        };
        let unsent_bytes = out.len();
        tokio::select! {
            biased;
            _ = writer::close(&mut stream, &mut out) => {}
            () = charge.budget().wait_limit_exceeded() => {}
            () = linger => {}
        }
        let written_bytes = written_bytes + (unsent_bytes - out.len()) as u64;
        let lost_count = count_unacknowledged(&stream, written_bytes);
        if lost_count > 0 {
            handle.count_drops(DropReason::ConnectionClosed, lost_count, clock::now());
            handle.log_drops();
            if handle.has_ended() {
                broker.sessions.ended().record_if_abnormal(handle);
            }
        }
    }

    /// Handles the input that has already arrived. A client that publishes, disconnects and
    /// reconnects at once may take over its own session before those publishes are read.
    async fn drain_input(&mut self, out: &mut Output) -> Result<(), CloseReason> {
        let (deadline, mut read_count) = (clock::now() + DRAIN_INPUT_TIMEOUT, 0);
        loop {
            yield_now().await;
            let (now, had_deferred) = (clock::now(), self.connection.has_deferred_input());
            self.connection.flush_deferred(out, now)?;
            let mut has_more = read_count < MAX_DRAIN_READS;
            if has_more && !had_deferred {
                read_count += 1;
                has_more =
                    poll_fn(|cx| Poll::Ready(self.receive(cx, usize::MAX, out, now))).await?;
            }
            if now >= deadline || !(has_more || self.connection.has_deferred_input()) {
                return Ok(());
            }
        }
    }
}

/// The position in the socket's byte stream up to which it has been written. Without TCP that
/// is `written_bytes`, the count of MQTT bytes.
fn get_written_position(stream: &Stream, written_bytes: u64) -> u64 {
    stream.tcp().map_or(written_bytes, TcpSocket::written_bytes)
}

/// The position up to which the peer has the bytes. Where that is unknown, as on a Unix socket,
/// it is the written position.
fn query_acknowledged_position(stream: &Stream, written_bytes: u64) -> u64 {
    (stream.tcp().and_then(TcpSocket::query_acknowledged_bytes))
        .unwrap_or_else(|| get_written_position(stream, written_bytes))
}

/// Wakes the task no later than `deadline`, and returns whether the timer has fired. An earlier
/// timer is not reset, so traffic that keeps extending the deadline costs no timer operation.
fn poll_timer(mut timer: Pin<&mut Sleep>, deadline: Instant, cx: &mut Context<'_>) -> bool {
    if timer.is_elapsed() || deadline < timer.deadline().into_std() {
        timer.as_mut().reset(deadline.into());
    }
    timer.poll(cx).is_ready()
}
