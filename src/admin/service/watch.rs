//! Forwards live messages to an operator, through a `drop` flow that never paces a publisher.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::sync::mpsc;

use crate::auth::SessionKind;
use crate::broker::Broker;
use crate::config::{Backpressure, Strategy};
use crate::flow::{Demand, Flow, SessionHandle};
use crate::mqtt::codec::{QoS, SubscriptionOptions};
use crate::mqtt::message::MessageChunk;
use crate::mqtt::topic::TopicFilter;
use crate::routing::AclCheck;
use crate::telemetry::stats::Stats;

const DEMAND: Demand = Demand {
    bytes: 64 * 1024,
    messages: usize::MAX,
    send_quota: 0,
};

/// The next messages of a watcher.
pub struct WatchBatch {
    /// The layout of each chunk has the QoS and the RETAIN flag as published.
    pub messages: Vec<MessageChunk>,
    /// The total number of messages dropped because the watcher read too slowly.
    pub dropped: u64,
}

/// Subscribes to `filter` until the receiver is dropped.
pub fn spawn_watch(broker: Arc<Broker>, filter: TopicFilter) -> mpsc::Receiver<WatchBatch> {
    let handle = create_handle(&broker);
    let options = SubscriptionOptions {
        qos: QoS::AtMostOnce,
        ..SubscriptionOptions::AS_PUBLISHED
    };
    broker
        .router
        .replace_subscription(&handle, &filter, options, AclCheck::None);
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let forward = async { while sender.send(dequeue_batch(&handle).await).await.is_ok() {} };
        tokio::select! {
            () = forward => {}
            () = sender.closed() => {}
        }
        broker.router.unsubscribe(&handle, &filter);
        handle.end(None, Instant::now());
    });
    receiver
}

/// The flow has demand only while this future is pending.
async fn dequeue_batch(handle: &SessionHandle) -> WatchBatch {
    poll_fn(|cx| {
        handle.set_consumer_waker(Some(cx.waker().clone()));
        let (messages, _) = handle.dequeue_batch(DEMAND, Instant::now());
        if messages.is_empty() {
            return Poll::Pending;
        }
        let dropped = handle.inspect(|flow, _, _| flow.stats().total_dropped());
        Poll::Ready(WatchBatch { messages, dropped })
    })
    .await
}

/// Creates a `drop` flow that belongs to no session. The broker's statistics exclude its drops.
fn create_handle(broker: &Broker) -> Arc<SessionHandle> {
    let policy = Backpressure::default().resolve_requested_policy("", None, Some(Strategy::Drop));
    let mut flow = Flow::new(policy, &broker.memory, &Stats::default());
    flow.attach(policy, false);
    Arc::new(SessionHandle::new(
        "$watch".into(),
        SessionKind::Local,
        flow,
    ))
}
