//! A session's replays of retained messages, from SUBSCRIBE until the client has received them.
//!
//! A replay skips a topic that has changed since the subscription, because the new value follows
//! as a live message. A disconnection drops the QoS 0 ones among those, and the QoS 0 values that
//! were in the socket. So a resume restarts an open replay for all values of QoS 0, at their
//! present version, and continues it for the others.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use crate::flow::{Demand, Dequeued, Replay, ReplayScope};
use crate::mqtt::codec::SubscriptionOptions;
use crate::mqtt::message::{DeliveryOptions, MessageChunk};
use crate::mqtt::topic::TopicFilter;
use crate::routing::retained::RetainedMessages;

#[derive(Default)]
pub struct Replays {
    /// The filters whose replay, or the live messages behind it, may not have been received.
    open_filters: BTreeSet<TopicFilter>,
    /// The replay that has reached the front of the flow, and the values that it has found.
    active: Option<(Replay, VecDeque<MessageChunk>)>,
    /// When the flow was first empty after the last replay, on this connection.
    drained_at: Option<Instant>,
}

impl Replays {
    pub fn open_filter(&mut self, filter: TopicFilter) {
        self.open_filters.insert(filter);
        self.drained_at = None;
    }

    pub fn mark_drained(&mut self, now: Instant) {
        self.drained_at.get_or_insert(now);
    }

    /// Whether the client has everything, given that it has each QoS 0 message that was sent
    /// before `unconfirmed_since`, or with `None` all of them.
    pub fn are_received(&self, unconfirmed_since: Option<Instant>) -> bool {
        (self.drained_at).is_some_and(|at| unconfirmed_since.is_none_or(|since| at < since))
    }

    pub fn close_filter(&mut self, filter: &TopicFilter) {
        self.open_filters.remove(filter);
    }

    pub fn iter_open_filters(&self) -> impl Iterator<Item = &TopicFilter> {
        self.open_filters.iter()
    }

    pub fn activate(&mut self, replay: Replay) {
        self.active = Some((replay, VecDeque::new()));
    }

    pub fn get_active_filter(&self) -> Option<&TopicFilter> {
        self.active.as_ref().map(|(replay, _)| replay.filter())
    }

    /// Takes the next value that the active replay has found, if a replay is active.
    pub fn take_value(&mut self, demand: Demand) -> Option<Dequeued> {
        (self.active.as_mut()).map(|(_, values)| demand.dequeue_from(values))
    }

    /// Finds the next values of the active replay. Ends it if it is finished, or if its
    /// subscription is gone and so has no `options`.
    pub fn advance(&mut self, retained: &RetainedMessages, options: Option<&SubscriptionOptions>) {
        match (&mut self.active, options) {
            (Some((replay, values)), Some(options)) if !replay.is_finished() => {
                let scope = replay.scope;
                retained.advance_replay(replay, |value| {
                    let options = DeliveryOptions::for_retained_message(value.layout(), options);
                    if scope.includes(options.qos) {
                        values.push_back(value.clone().with_options(options));
                    }
                });
            }
            _ => self.active = None,
        }
    }

    /// For a new connection: applies [`exclude_qos_0`] to the active replay and the values that
    /// it has found.
    pub fn prepare_restart(&mut self) {
        self.drained_at = None;
        self.active.take_if(|(replay, values)| {
            values.retain(|value| value.qos().is_acknowledged());
            !exclude_qos_0(replay)
        });
    }
}

/// Leaves the QoS 0 values of `replay` to a newer one. Returns whether it has others to send.
pub fn exclude_qos_0(replay: &mut Replay) -> bool {
    std::mem::replace(&mut replay.scope, ReplayScope::Acknowledged) != ReplayScope::Unacknowledged
}
