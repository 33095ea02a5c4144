//! Pacing: a publisher is not read while a flow that it pushed to asks it to wait.
//!
//! [`BackpressureState`] tracks a `buffer` subscriber's progress, [`BlockedPublishers`] holds the
//! wakers of the publishers that wait for one flow, and [`PublisherPacer`] is one publisher's side.
//! All waits for subscribers that then stall share one time budget, so their cost to a publisher
//! is independent of their number.
//!
//! ```text
//! Idle --above the high watermark--> Pacing --too slow for max_stall--> Lagging
//!  ^------below half the watermark-----'                                   |
//!  '-----------------------------queue empty-------------------------------'
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::client::SubscriberId;
use super::consumer::ConsumerReadiness;
use super::item::QueueSize;
use crate::config::Policy;
use crate::mqtt::message::MessageChunk;

/// What a flow requires of a publisher that has pushed to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pressure {
    None,
    /// Wait for a wake-up, or poll again at this time.
    Wait(Instant),
    /// Do not wait: the subscriber is offline, lagging or not reading.
    Stalled,
}

impl Pressure {
    pub fn is_wait(self) -> bool {
        matches!(self, Self::Wait(_))
    }
}

/// The queue size at which pacing starts, unless half the capacity is less. A subscriber must read
/// half of this per `max_stall` to keep pacing its publishers: 4 MiB/s by default.
const HIGH_WATERMARK_BYTES: usize = 2 * 1024 * 1024;

/// An unread socket accepts some more bytes after it first fills, while the kernel tunes its
/// buffers. Writing this many bytes confirms that the peer is reading.
const MIN_PROGRESS_BYTES: usize = 256 * 1024;

/// Tracks whether a `buffer` subscriber reads fast enough to pace its publishers.
#[derive(Debug, Default)]
pub struct BackpressureState {
    stage: Stage,
    /// The amount sent since the subscriber first blocked, or since its progress was last
    /// confirmed.
    unconfirmed: Option<QueueSize>,
    /// The time until which the subscriber counts as reading.
    active_until: Option<Instant>,
}

#[derive(Debug, Default, Clone, Copy)]
enum Stage {
    #[default]
    Idle,
    /// Concurrent publishers overshoot the watermark, so `deadline` is renewed whenever `sent`
    /// exceeds half the watermark.
    Pacing {
        deadline: Instant,
        sent: QueueSize,
    },
    Lagging,
}

impl BackpressureState {
    /// Whether [`update`](Self::update) would change the default state.
    pub fn is_needed(queued: QueueSize, is_blocked: bool, policy: &Policy) -> bool {
        is_blocked || queued.exceeds(get_high_watermark(policy))
    }

    pub fn is_lagging(&self) -> bool {
        matches!(self.stage, Stage::Lagging)
    }

    pub fn set_lagging(&mut self) {
        self.stage = Stage::Lagging;
    }

    /// While pacing, the time by which the subscriber must make progress.
    fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Pacing { deadline, .. } => Some(deadline),
            Stage::Idle | Stage::Lagging => None,
        }
    }

    /// The remaining time for which the subscriber counts as reading.
    fn active_duration(&self, now: Instant) -> Duration {
        self.active_until
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(now))
    }

    /// Records that `progress` was sent to the subscriber.
    pub fn record_progress(&mut self, progress: QueueSize, policy: &Policy, now: Instant) {
        let min_progress = get_high_watermark(policy).half();
        if let Stage::Pacing { deadline, sent } = &mut self.stage {
            *sent += progress;
            if sent.exceeds(min_progress) {
                (*deadline, *sent) = (now + policy.max_stall, QueueSize::default());
            }
        }
        if let Some(unconfirmed) = &mut self.unconfirmed {
            *unconfirmed += progress;
            if unconfirmed.bytes >= MIN_PROGRESS_BYTES || unconfirmed.exceeds(min_progress) {
                (self.active_until, *unconfirmed) =
                    (Some(now + policy.max_stall), QueueSize::default());
            }
        }
    }

    /// Updates the stage for the size `queued`. Only a blocked subscriber can start lagging: one
    /// with demand is only waiting to be scheduled.
    pub fn update(&mut self, queued: QueueSize, is_blocked: bool, policy: &Policy, now: Instant) {
        if is_blocked {
            self.unconfirmed.get_or_insert_default();
        } else if queued.messages == 0 {
            *self = Self::default();
        }
        let watermark = get_high_watermark(policy);
        let start_pacing = || Stage::Pacing {
            deadline: now + policy.max_stall,
            sent: QueueSize::default(),
        };
        self.stage = match self.stage {
            Stage::Idle if queued.exceeds(watermark) => start_pacing(),
            Stage::Pacing { .. } if !queued.exceeds(watermark.half()) => Stage::Idle,
            Stage::Pacing { deadline, .. } if now >= deadline && is_blocked => Stage::Lagging,
            Stage::Pacing { deadline, .. } if now >= deadline => start_pacing(),
            unchanged => unchanged,
        };
    }
}

fn get_high_watermark(policy: &Policy) -> QueueSize {
    let half = QueueSize::capacity(policy).half();
    QueueSize {
        bytes: half.bytes.min(HIGH_WATERMARK_BYTES),
        ..half
    }
}

/// Returns the pressure on a publisher that has already waited `stalled` for stalled subscribers.
/// `is_full` is only called for a consumer that has demand and is not pacing.
pub fn get_pressure(
    state: Option<&BackpressureState>,
    readiness: Option<ConsumerReadiness>,
    is_full: impl FnOnce() -> bool,
    max_stall: Duration,
    stalled: Duration,
    now: Instant,
) -> Pressure {
    match (readiness, state.and_then(BackpressureState::deadline)) {
        (Some(ConsumerReadiness::Ready), Some(deadline)) => Pressure::Wait(deadline),
        (Some(ConsumerReadiness::Ready), None) if is_full() => Pressure::Wait(now + max_stall),
        (Some(ConsumerReadiness::Blocked), Some(deadline)) => {
            let active = state.map_or(Duration::ZERO, |state| state.active_duration(now));
            match max_stall.saturating_sub(stalled).max(active) {
                Duration::ZERO => Pressure::Stalled,
                timeout => Pressure::Wait(deadline.min(now + timeout)),
            }
        }
        (Some(_), None) if !state.is_some_and(BackpressureState::is_lagging) => Pressure::None,
        _ => Pressure::Stalled,
    }
}

/// The publishers that wait for one flow. They are released together, which ends a round.
#[derive(Default)]
pub struct BlockedPublishers {
    wakers: BTreeMap<SubscriberId, Waker>,
    round: u32,
    /// The dequeue count at which all messages that were queued at the start of the round have
    /// left. The round ends then at the latest, because other publishers may keep the flow from
    /// draining.
    round_end_count: u64,
    /// The bytes that each publisher of the previous round may send.
    allowance: usize,
}

impl BlockedPublishers {
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    pub fn round(&self) -> u32 {
        self.round
    }

    /// Returns the allowance of a publisher that began to wait in `round`, if that round has ended.
    pub fn allowance_after(&self, round: u32) -> Option<usize> {
        (self.round != round).then_some(self.allowance)
    }

    /// Registers a publisher. Only the first one of a round sets `round_end_count`.
    pub fn register(&mut self, publisher: SubscriberId, waker: &Waker, round_end_count: u64) {
        if self.wakers.is_empty() {
            self.round_end_count = round_end_count;
        }
        self.wakers.insert(publisher, waker.clone());
    }

    /// Wakes all publishers if the result of any one's poll may have changed. `pressure_after` maps
    /// a publisher's stalled time to the flow's pressure on it.
    pub fn release(
        &mut self,
        pressure_after: impl Fn(Duration) -> Pressure,
        dequeued_count: u64,
        policy: &Policy,
        has_just_blocked: bool,
    ) {
        // When the consumer blocks, a publisher that has used up its stall budget must stop
        // waiting.
        let stalled = if has_just_blocked {
            Duration::MAX
        } else {
            Duration::ZERO
        };
        if pressure_after(Duration::ZERO) == Pressure::None
            || dequeued_count >= self.round_end_count
        {
            self.round = self.round.wrapping_add(1);
            self.allowance = get_high_watermark(policy).bytes / self.wakers.len();
        } else if pressure_after(stalled).is_wait() {
            return;
        }
        std::mem::take(&mut self.wakers)
            .into_values()
            .for_each(Waker::wake);
    }
}

/// The operations that a [`PublisherPacer`] needs of a subscriber. `stalled` is the time that the
/// publisher has waited for stalled subscribers in the current `STALL_WINDOW`.
pub trait PacedSubscriber {
    fn push_chunks(&self, chunks: &[MessageChunk], stalled: Duration, now: Instant) -> PushResult;

    /// Polls whether a publisher that began to wait in `round` may continue. A released publisher
    /// continues even if others have refilled the flow, so that no publisher starves.
    fn poll_capacity(
        &self,
        publisher: (SubscriberId, &Waker),
        round: u32,
        stalled: Duration,
        now: Instant,
    ) -> CapacityPoll;
}

pub struct PushResult {
    pub is_durable: bool,
    /// The round whose end the publisher must wait for, if any.
    pub wait_round: Option<u32>,
}

pub enum CapacityPoll {
    /// The publisher may continue with a batch of at most this many bytes.
    Open(usize),
    Closed {
        retry_at: Instant,
    },
    Stalled,
}

/// The period within which a publisher waits at most one `max_stall` for stalled subscribers.
const STALL_WINDOW: Duration = Duration::from_secs(10);

/// The minimum bytes that a released publisher may send, however many publishers were released.
const MIN_ALLOWANCE_BYTES: usize = 4096;

/// The publisher's side of pacing: the subscribers that it must wait for.
pub struct PublisherPacer<S> {
    pause: Option<Box<Pause<S>>>,
    /// The time spent waiting for stalled subscribers, and the end of its `STALL_WINDOW`.
    stalled: Option<(Duration, Instant)>,
}

struct Pause<S> {
    /// Each subscriber to wait for, with the round in which the wait began.
    subscribers: Vec<(Arc<S>, u32)>,
    /// The time up to which the pause is included in `PublisherPacer::stalled`.
    accounted_until: Instant,
    retry_at: Instant,
    allowance: usize,
    /// The end of a pause that a rate limit requires.
    not_before: Instant,
    /// The time up to which `take_paced_time` has reported the pause.
    reported_until: Instant,
}

impl<S> Default for PublisherPacer<S> {
    fn default() -> Self {
        Self {
            pause: None,
            stalled: None,
        }
    }
}

impl<S: PacedSubscriber> PublisherPacer<S> {
    /// Creates the pacer of a publisher that cannot wait, such as a will.
    pub fn new_non_blocking(now: Instant) -> Self {
        Self {
            pause: None,
            stalled: Some((Duration::MAX, now + STALL_WINDOW)),
        }
    }

    pub fn is_paced(&self) -> bool {
        self.pause.is_some()
    }

    /// How long the publisher has waited since the last call.
    pub fn take_paced_time(&mut self, now: Instant) -> Duration {
        let take_elapsed =
            |pause: &mut Pause<S>| now - std::mem::replace(&mut pause.reported_until, now);
        self.pause
            .as_deref_mut()
            .map_or(Duration::ZERO, take_elapsed)
    }

    /// When to [`poll`](Self::poll) again without a wake-up.
    pub fn deadline(&self) -> Option<Instant> {
        self.pause.as_ref().map(|pause| pause.retry_at)
    }

    /// Pushes `chunks` to `subscriber`, and starts a pause if its flow requires one. Returns
    /// whether the flow is durable.
    pub fn enqueue_chunks(
        &mut self,
        subscriber: &Arc<S>,
        chunks: &[MessageChunk],
        now: Instant,
    ) -> bool {
        let result = subscriber.push_chunks(chunks, self.stalled_time(now), now);
        if let Some(round) = result.wait_round {
            self.start_pause(now)
                .subscribers
                .push((subscriber.clone(), round));
        }
        result.is_durable
    }

    /// Pauses the publisher until `deadline`. Returns false if the pacer is non-blocking.
    pub fn pause_until(&mut self, deadline: Instant, now: Instant) -> bool {
        let can_wait = self.stalled_time(now) < Duration::MAX;
        if can_wait {
            self.start_pause(now).not_before = deadline;
        }
        can_wait
    }

    fn start_pause(&mut self, now: Instant) -> &mut Pause<S> {
        self.pause.get_or_insert_with(|| {
            Box::new(Pause {
                subscribers: Vec::new(),
                accounted_until: now,
                retry_at: now,
                allowance: usize::MAX,
                not_before: now,
                reported_until: now,
            })
        })
    }

    /// Returns the bytes that the publisher may send next, or `None` while it must wait.
    pub fn poll(&mut self, publisher: (SubscriberId, &Waker), now: Instant) -> Option<usize> {
        let Some(mut pause) = self.pause.take() else {
            return Some(usize::MAX);
        };
        let stalled = self
            .stalled_time(now)
            .saturating_add(now - pause.accounted_until);
        // One closed flow suffices to wait on, so each flow is polled about once.
        while let Some((subscriber, round)) = pause.subscribers.last() {
            match subscriber.poll_capacity(publisher, *round, stalled, now) {
                CapacityPoll::Open(allowance) => pause.allowance = pause.allowance.min(allowance),
                CapacityPoll::Stalled => {
                    let window_end = self.stalled.map(|(_, at)| at).filter(|&at| now < at);
                    self.stalled = Some((stalled, window_end.unwrap_or(now + STALL_WINDOW)));
                    pause.accounted_until = now;
                }
                CapacityPoll::Closed { retry_at } => {
                    pause.retry_at = retry_at;
                    self.pause = Some(pause);
                    return None;
                }
            }
            pause.subscribers.pop();
        }
        if now < pause.not_before {
            pause.retry_at = pause.not_before;
            self.pause = Some(pause);
            return None;
        }
        Some(pause.allowance.max(MIN_ALLOWANCE_BYTES))
    }

    fn stalled_time(&self, now: Instant) -> Duration {
        match self.stalled {
            Some((stalled, window_end)) if now < window_end => stalled,
            _ => Duration::ZERO,
        }
    }
}
