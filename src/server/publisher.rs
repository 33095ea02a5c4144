//! In-process publishing, with a network client's pacing and durability.
//!
//! A publish holds a shutdown guard, so that the store is not closed under it.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;

use tokio::sync::Mutex;
use tokio::task::coop;
use tokio::time::sleep_until;

use super::error::PublishError;
use super::message::Message;
use crate::auth::WriteAccess;
use crate::broker::Broker;
use crate::clock;
use crate::flow::{Pacer, SubscriberId};
use crate::mqtt::codec::Publish;
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::TopicName;
use crate::routing::{self, StoreEffect};
use crate::transport::{Lifecycle, Phase};

/// Publishes from this process. Each `Publisher` is paced separately, like one network client.
///
/// It is created by [`Server::publisher`](crate::Server::publisher), and does not keep the broker
/// running.
pub struct Publisher {
    id: SubscriberId,
    broker: Weak<Broker>,
    lifecycle: Arc<Lifecycle>,
    pacer: Mutex<Pacer>,
}

impl Publisher {
    pub(super) fn new(broker: Weak<Broker>, lifecycle: Arc<Lifecycle>) -> Self {
        Self {
            id: SubscriberId::allocate(),
            broker,
            lifecycle,
            pacer: Mutex::default(),
        }
    }

    /// Publishes `message`. The ACL and `[[limits.rule]]` do not apply.
    ///
    /// `Ok` means what PUBACK means: a QoS 1 or 2 message that is retained, or queued for a
    /// persistent session, is on disk. Concurrent calls share commits. The call also waits while
    /// a subscriber applies backpressure, and while the disk is stalled. If the future is dropped,
    /// the message may or may not have been published.
    ///
    /// # Panics
    ///
    /// If it must wait for a subscriber outside a Tokio runtime with the time driver.
    pub async fn publish(&self, message: &Message) -> Result<(), PublishError> {
        coop::consume_budget().await;
        let mut pacer = self.pacer.lock().await;
        // The previous call may have been cancelled while it was paced.
        self.wait_for_capacity(&mut pacer).await;
        let mut shutdown_guard = self.lifecycle.create_shutdown_guard();
        let broker = (self.broker.upgrade())
            .filter(|_| shutdown_guard.phase() == Phase::Serving)
            .ok_or(PublishError::Stopped)?;
        let stored = route_message(&broker, message, &mut pacer)?;
        shutdown_guard.stop_publishing();
        self.wait_for_capacity(&mut pacer).await;
        drop(pacer);

        let storage = broker.storage().filter(|storage| match stored {
            StoreEffect::Nothing => false,
            StoreEffect::Deferred => storage.is_congested(),
            StoreEffect::CommitRequired => true,
        });
        let Some(storage) = storage else {
            return Ok(());
        };
        tokio::select! {
            biased;
            () = storage.flush() => Ok(()),
            () = shutdown_guard.wait_for_phase(Phase::Closing) => Err(PublishError::Stopped),
        }
    }

    /// Waits until no flow paces this publisher, or until shutdown begins.
    async fn wait_for_capacity(&self, pacer: &mut Pacer) {
        let Some(deadline) = pacer.deadline() else {
            return;
        };
        let mut timer = pin!(sleep_until(deadline.into()));
        let capacity = poll_fn(|cx| {
            pacer.poll((self.id, cx.waker()), clock::now());
            let Some(deadline) = pacer.deadline() else {
                return Poll::Ready(());
            };
            timer.as_mut().reset(deadline.into());
            if timer.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        });
        let mut shutdown_guard = self.lifecycle.create_shutdown_guard();
        tokio::select! {
            () = capacity => {}
            () = shutdown_guard.wait_for_shutdown() => {}
        }
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}

fn route_message(
    broker: &Broker,
    message: &Message,
    pacer: &mut Pacer,
) -> Result<StoreEffect, PublishError> {
    let (settings, now) = (broker.settings(), clock::now());
    let topic_bytes = message.topic.len();
    if topic_bytes > usize::from(u16::MAX) {
        let reason = format!("the length is {topic_bytes} bytes, and the limit is 65535");
        return Err(PublishError::InvalidTopic(reason));
    }
    let topic = TopicName::parse(message.topic.as_bytes(), settings.limits.max_topic_levels)
        .map_err(|error| PublishError::InvalidTopic(error.to_string()))?;
    let publish = Publish::new_without_properties(
        topic,
        &message.payload,
        message.qos.to_codec(),
        message.retain,
    );
    let (packet_bytes, max_bytes) = (publish.size(), settings.limits.max_packet_size);
    if packet_bytes > max_bytes {
        return Err(PublishError::TooLarge {
            packet_bytes,
            max_bytes,
        });
    }
    let chunk = MessageChunk::encode([publish], &broker.memory, now).expect("one message is given");
    let publisher = routing::Publisher::new(WriteAccess::Client(None), pacer);
    let batch = chunk.batch();
    let result = broker.router.publish(&batch, publisher, now);
    result.count_outcomes(&batch, &broker.stats);
    match (result.fatal_refusal, result.denial) {
        (Some(refusal), _) => Err(PublishError::QuotaExceeded(refusal.to_string())),
        (None, Some(_)) => Err(PublishError::ReservedTopic),
        (None, None) => Ok(result.store_effect),
    }
}
