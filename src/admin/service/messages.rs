//! Publishes and watches messages, and lists and deletes retained messages.
//!
//! A deletion publishes empty retained messages, as a client would, so subscribers and bridges
//! receive it. Subscribers pace it like any publisher, so it overflows no flow that keeps up.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio::time::timeout_at;

use super::blocking::{BlockingLimiter, run_blocking};
use super::commit::wait_for_commit;
use super::error::Error;
use super::pagination::PageRequest;
use super::report::CursorPage;
use super::watch::{WatchBatch, spawn_watch};
use crate::auth::WriteAccess;
use crate::broker::Broker;
use crate::flow::{Pacer, SubscriberId};
use crate::mqtt::codec::{Publish, QoS};
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::{TopicFilter, TopicName};
use crate::routing::Publisher;
use crate::routing::retained::Branch;
use crate::routing::retained::WriteMode;
use crate::routing::{PublishOutcome, StoreEffect};

/// Bounds the uncommitted data in the store during a deletion.
const MAX_DELETIONS_PER_COMMIT: usize = 16 * 1024;

/// The size of a batch of deletions, which is about that of one read from a client's socket.
const MAX_BATCH_BYTES: usize = 32 * 1024;

pub struct MessageService {
    broker: Arc<Broker>,
    search_limiter: BlockingLimiter,
}

impl MessageService {
    pub(super) fn new(broker: Arc<Broker>, search_limiter: BlockingLimiter) -> Self {
        Self {
            broker,
            search_limiter,
        }
    }

    pub fn max_packet_size(&self) -> usize {
        self.broker.settings().limits.max_packet_size
    }

    /// Publishes as a client with no ACL would. Returns whether a subscription matched.
    pub async fn publish(
        &self,
        topic: &str,
        payload: &[u8],
        qos: u8,
        retain: bool,
    ) -> Result<bool, Error> {
        let (limits, now) = (self.broker.settings().limits.clone(), Instant::now());
        let topic = TopicName::parse(topic.as_bytes(), limits.max_topic_levels)?;
        let qos = QoS::from_bits(qos.min(3)).or(Err(Error::InvalidQoS(qos)))?;
        let publish = Publish::new_without_properties(topic, payload, qos, retain);
        let (size, limit) = (publish.size(), limits.max_packet_size);
        if size > limit {
            return Err(Error::PacketTooLarge { size, limit });
        }
        if topic.as_bytes().len() > u16::MAX.into() {
            return Err(Error::TopicTooLong(topic.as_bytes().len()));
        }
        let message = MessageChunk::encode([publish], &self.broker.memory, now)
            .expect("the input has one message");
        let result = {
            let pacer = &mut Pacer::new_non_blocking(now);
            let publisher = Publisher {
                // The response confirms durability, also at QoS 0.
                write_mode: WriteMode::Immediate,
                ..Publisher::new(WriteAccess::Client(None), pacer)
            };
            self.broker.router.publish(&message.batch(), publisher, now)
        };
        result.fatal_refusal.map_or(Ok(()), Err)?;
        if result.store_effect > StoreEffect::Nothing {
            wait_for_commit(&self.broker).await?;
        }
        match result.outcomes[0] {
            PublishOutcome::Denied => Err(Error::ReservedTopic),
            outcome => Ok(outcome == PublishOutcome::Matched),
        }
    }

    /// Lists the retained messages that `filter` matches, sorted by topic.
    pub async fn list_retained(
        &self,
        filter: &str,
        request: PageRequest,
    ) -> Result<CursorPage<MessageChunk>, Error> {
        let filter = self.parse_filter(filter)?;
        let broker = self.broker.clone();
        let read = move || {
            let retained = broker.router.retained();
            let matches = retained.iter_matches(&filter, request.after.as_bytes());
            request.collect_page(matches, |message| (message.first().topic, Some(message)))
        };
        Ok(self.search_limiter.run(read).await)
    }

    /// Lists the children of `parent` in the tree of retained topics, or else the top level.
    pub async fn list_branches(
        &self,
        parent: Option<&str>,
        request: PageRequest,
    ) -> CursorPage<Branch> {
        let prefix = parent.map_or_else(Vec::new, |parent| format!("{parent}/").into());
        let broker = self.broker.clone();
        let read = move || {
            let retained = broker.router.retained();
            let matches = retained.iter_branches(&prefix, request.after.as_bytes());
            request.collect_page(matches, |branch| (&branch.key, branch.value.as_ref()))
        };
        self.search_limiter.run(read).await
    }

    /// Deletes the retained messages that `filter` matches, and returns their count.
    pub async fn delete_retained(&self, filter: &str) -> Result<usize, Error> {
        let (publisher, mut pacer) = (SubscriberId::allocate(), Pacer::default());
        let (mut deleted_count, mut next) = (0, Some(String::new()));
        while let Some(after) = next {
            let request = PageRequest::new(after, MAX_DELETIONS_PER_COMMIT, Some(0));
            let CursorPage {
                items,
                next: next_cursor,
            } = self.list_retained(filter, request).await?;
            (deleted_count, next) = (deleted_count + items.len(), next_cursor);
            let mut remaining = items.into_iter();
            while remaining.len() > 0 {
                let bytes = wait_for_allowance(&mut pacer, publisher)
                    .await
                    .min(MAX_BATCH_BYTES);
                let broker = self.broker.clone();
                let delete = move || {
                    delete_batch(&broker, &mut remaining, bytes, &mut pacer);
                    (remaining, pacer)
                };
                (remaining, pacer) = run_blocking(delete).await;
            }
            wait_for_commit(&self.broker).await?;
        }
        Ok(deleted_count)
    }

    /// Subscribes to `filter` until the receiver is dropped.
    pub fn watch(&self, filter: &str) -> Result<mpsc::Receiver<WatchBatch>, Error> {
        Ok(spawn_watch(self.broker.clone(), self.parse_filter(filter)?))
    }

    fn parse_filter(&self, text: &str) -> Result<TopicFilter, Error> {
        let filter = TopicFilter::parse(
            text.as_bytes(),
            self.broker.settings().limits.max_topic_levels,
        )?;
        (!filter.is_shared())
            .then_some(filter)
            .ok_or(Error::SharedFilter)
    }
}

/// Deletes messages from `remaining` until their deletions total at least `bytes`.
fn delete_batch(
    broker: &Broker,
    remaining: &mut impl Iterator<Item = MessageChunk>,
    bytes: usize,
    pacer: &mut Pacer,
) {
    let (mut batch, mut size, now) = (Vec::new(), 0, Instant::now());
    while size < bytes
        && let Some(message) = remaining.next()
    {
        size += build_deletion(&message).size();
        batch.push(message);
    }
    if let Some(chunk) = MessageChunk::encode(batch.iter().map(build_deletion), &broker.memory, now)
    {
        broker.router.publish(
            &chunk.batch(),
            Publisher::new(WriteAccess::Broker, pacer),
            now,
        );
    }
}

fn build_deletion(message: &MessageChunk) -> Publish<'_> {
    Publish::new_without_properties(message.topic(), &[], QoS::AtLeastOnce, true)
}

/// Waits until `pacer` admits `publisher`, and returns the number of bytes that it may publish.
async fn wait_for_allowance(pacer: &mut Pacer, publisher: SubscriberId) -> usize {
    loop {
        let deadline = pacer.deadline().unwrap_or_else(Instant::now);
        let poll_allowance = poll_fn(|cx| {
            let allowance = pacer.poll((publisher, cx.waker()), Instant::now());
            allowance.map_or(Poll::Pending, Poll::Ready)
        });
        if let Ok(bytes) = timeout_at(deadline.into(), poll_allowance).await {
            return bytes;
        }
    }
}
