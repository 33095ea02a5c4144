//! In-process subscriptions, each with a lossless flow.
//!
//! A task on the broker's runtime empties the flow into a one-slot channel, as a connection task
//! writes to a socket. The flow therefore knows when its consumer is blocked, whatever the
//! application does with its futures, and a stalled application delays publishers only as long
//! as a stalled client does.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::vec;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::coop;
use tokio_util::sync::PollSender;
use tracing::warn;

use super::error::SubscriptionError;
use super::message::Message;
use crate::broker::Broker;
use crate::clock;
use crate::config::{Backpressure, Strategy};
use crate::flow::{ConsumerReadiness, Demand, Eviction, Replay, SessionHandle};
use crate::mqtt::codec::{RetainHandling, SubscriptionOptions};
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::mqtt::topic::{self, TopicFilter};
use crate::routing::AclCheck;
use crate::telemetry::stats::Count;
use crate::transport::{Lifecycle, Phase};

/// The client id of every in-process subscription, in the log and in `[[backpressure.rule]]`.
const CLIENT_ID: &str = "$embedded";

const OPTIONS: SubscriptionOptions = SubscriptionOptions {
    retain_as_published: false,
    retain_handling: RetainHandling::Always,
    ..SubscriptionOptions::AS_PUBLISHED
};

/// The size of one batch in the channel.
const DEMAND: Demand = Demand {
    bytes: 64 * 1024,
    messages: usize::MAX,
    send_quota: usize::MAX,
};

/// The messages that match one topic filter, from [`Server::subscribe`](crate::Server::subscribe).
///
/// Dropping it unsubscribes. It is not persistent, and does not keep the broker running.
#[derive(Debug)]
pub struct Subscription {
    batch: vec::IntoIter<Message>,
    batches: mpsc::Receiver<Vec<Message>>,
    /// The messages after the last batch, and why the subscription has ended.
    remainder: Option<oneshot::Receiver<(Vec<Message>, SubscriptionError)>>,
    end_reason: SubscriptionError,
}

impl Subscription {
    pub(super) fn start(
        broker: Arc<Broker>,
        lifecycle: &Lifecycle,
        runtime: &Handle,
        filter: &str,
    ) -> Result<Self, SubscriptionError> {
        let filter =
            TopicFilter::parse(filter.as_bytes(), broker.settings().limits.max_topic_levels)
                .map_err(|error| SubscriptionError::InvalidFilter(error.to_string()))?;
        if filter.is_shared() {
            let reason = "shared subscriptions need a network client";
            return Err(SubscriptionError::InvalidFilter(reason.into()));
        }
        let mut shutdown_guard = lifecycle.create_shutdown_guard();
        shutdown_guard.stop_publishing();
        if shutdown_guard.phase() != Phase::Serving {
            return Err(SubscriptionError::Stopped);
        }
        let mut consumer = Consumer::subscribe(broker, filter);
        let (sender, batches) = mpsc::channel(1);
        let (remainder_sender, remainder) = oneshot::channel();
        runtime.spawn(async move {
            let mut poll_sender = PollSender::new(sender.clone());
            let reason = tokio::select! {
                () = sender.closed() => return,
                reason = poll_fn(|cx| consumer.poll_forward(&mut poll_sender, cx)) => reason,
                () = shutdown_guard.wait_for_phase(Phase::Draining) => SubscriptionError::Stopped,
            };
            let _ = remainder_sender.send(consumer.finish(reason).await);
        });
        Ok(Self {
            batch: vec::IntoIter::default(),
            batches,
            remainder: Some(remainder),
            end_reason: SubscriptionError::Stopped,
        })
    }

    /// Waits for the next message: first the matching retained messages, then each message that
    /// is published, in its publisher's order. This is cancel-safe.
    ///
    /// No message is skipped, unless its Message Expiry Interval has passed. A subscription that
    /// cannot continue without a gap ends instead, and every later call returns the reason.
    pub async fn recv(&mut self) -> Result<Message, SubscriptionError> {
        loop {
            if let Some(message) = self.batch.next() {
                return Ok(message);
            }
            if let Some(batch) = self.batches.recv().await {
                self.batch = batch.into_iter();
                continue;
            }
            let Some(remainder) = &mut self.remainder else {
                return Err(self.end_reason.clone());
            };
            if let Ok((batch, reason)) = remainder.await {
                (self.batch, self.end_reason) = (batch.into_iter(), reason);
            }
            self.remainder = None;
        }
    }
}

/// The broker's side of a subscription. Dropping it unsubscribes.
struct Consumer {
    broker: Arc<Broker>,
    handle: Arc<SessionHandle>,
    filter: TopicFilter,
    /// The replay of retained messages that has reached the front of the flow.
    replay: Option<Box<Replay>>,
}

impl Consumer {
    fn subscribe(broker: Arc<Broker>, filter: TopicFilter) -> Self {
        let mut policy =
            (broker.settings().config.backpressure).resolve_client_policy(CLIENT_ID, None);
        // `error` would end a subscription that is only one batch behind, since it does not pace.
        if policy.strategy != Strategy::Buffer {
            policy = Backpressure::default().resolve_client_policy(CLIENT_ID, None);
        }
        let handle = broker.sessions.add_local(CLIENT_ID.into(), policy);
        (broker.router).subscribe(&handle, &filter, OPTIONS, AclCheck::None, clock::now());
        Self {
            broker,
            handle,
            filter,
            replay: None,
        }
    }

    /// Forwards one batch to `sender`, if it has capacity. Is ready once the subscription ends.
    fn poll_forward(
        &mut self,
        sender: &mut PollSender<Vec<Message>>,
        cx: &mut Context<'_>,
    ) -> Poll<SubscriptionError> {
        self.handle.set_consumer_waker(Some(cx.waker().clone()));
        if let Some(reason) = self.get_eviction_reason() {
            return Poll::Ready(reason);
        }
        // The slot is reserved first, so that cancellation loses no dequeued batch.
        if ready!(sender.poll_reserve(cx)).is_err() {
            return Poll::Ready(SubscriptionError::Stopped);
        }
        if let Some(batch) = self.take_batch() {
            if !batch.is_empty() {
                let _ = sender.send_item(batch);
            }
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Returns the messages that are still queued, and the final reason for the end.
    async fn finish(mut self, reason: SubscriptionError) -> (Vec<Message>, SubscriptionError) {
        self.broker.router.unsubscribe(&self.handle, &self.filter);
        let mut messages = Vec::new();
        while self.get_eviction_reason().is_none()
            && let Some(batch) = self.take_batch()
        {
            messages.extend(batch);
            coop::consume_budget().await;
        }
        let reason = self.get_eviction_reason().unwrap_or(reason);
        if reason != SubscriptionError::Stopped {
            let filter = topic::truncate_for_log(self.filter.as_str());
            warn!(client = CLIENT_ID, filter, %reason, "subscription ended");
        }
        (messages, reason)
    }

    fn get_eviction_reason(&self) -> Option<SubscriptionError> {
        Some(match self.handle.poll_status().err()? {
            Eviction::Memory => SubscriptionError::MemoryLimit,
            _ => SubscriptionError::SlowConsumer,
        })
    }

    /// Returns the next messages, of which a replay step may find none. `None` means that the flow
    /// is empty, and will wake the consumer.
    fn take_batch(&mut self) -> Option<Vec<Message>> {
        let (now, mut chunks) = (clock::now(), Vec::new());
        self.replay.take_if(|replay| replay.is_finished());
        if let Some(replay) = &mut self.replay {
            self.broker
                .router
                .retained()
                .advance_replay(replay, |value| {
                    if !value.has_expired(now) {
                        let options =
                            DeliveryOptions::for_retained_message(value.layout(), &OPTIONS);
                        chunks.push(value.clone().with_options(options));
                    }
                });
        }
        let replayed_bytes: usize = chunks.iter().map(MessageChunk::byte_count).sum();
        if self.replay.is_none() {
            (chunks, self.replay) = self.handle.dequeue_batch(DEMAND, now);
        } else {
            (self.handle).report_progress(replayed_bytes, ConsumerReadiness::Blocked, None, now);
        }
        let messages: Vec<_> = chunks.iter().flat_map(Message::copy_from_chunk).collect();
        let stats = &self.broker.stats;
        stats.add(Count::MessagesSent, messages.len());
        stats.add(
            Count::MessageBytesSent,
            chunks.iter().map(MessageChunk::byte_count).sum(),
        );
        (!messages.is_empty() || self.replay.is_some()).then_some(messages)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.broker.router.unsubscribe(&self.handle, &self.filter);
        self.broker
            .sessions
            .remove_local(&self.handle, clock::now());
    }
}
