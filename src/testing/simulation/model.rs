//! Checks a history against the delivery and durability guarantees.
//!
//! A message is *required* for a subscription that was granted before the message was sent, and not
//! unsubscribed before the broker accepted it. A persistent session must receive its required QoS 1
//! and 2 messages despite any fault. Other messages are required only on the connection that was
//! open at the time, which may end before it receives them all but must not skip any.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use super::history::{
    Connection, Delivery, History, MessageKind, MessageNumber, PublishOutcome, Published, Session,
    Subscription, Tick,
};
use super::scenario_config::{ClientConfig, GROUP, MAX_TOPICS, QueueLimit, ScenarioConfig};
use crate::config::Strategy;
use crate::mqtt::topic::testing::reference_match;

/// Checks `history`. All clients except `stalled` must have read everything available.
pub fn check(history: &History, config: &ScenarioConfig, stalled: &[usize]) {
    for session in &history.sessions {
        let subscriber = Subscriber {
            messages: &history.messages,
            session,
            client_config: config.clients[session.client],
            is_caught_up: session.is_connected() && !stalled.contains(&session.client),
        };
        subscriber.check_each_delivery();
        subscriber.check_order();
        if !subscriber.client_config.rule.may_drop() {
            subscriber.check_gaps();
            subscriber.check_replays(history.state_lost_at);
        }
        subscriber.check_last_values();
    }
    check_group_duplicates(history);
    if stalled.is_empty() && !config.group.may_drop() {
        check_group_delivery(history, config);
    }
}

struct Subscriber<'a> {
    messages: &'a [Published],
    session: &'a Session,
    client_config: ClientConfig,
    is_caught_up: bool,
}

impl Subscriber<'_> {
    /// Checks that each delivery matches a subscription and has the right QoS, and that no QoS 2
    /// message is delivered twice.
    fn check_each_delivery(&self) {
        let mut qos_2_numbers = BTreeSet::new();
        for delivery in self.session.deliveries() {
            let (number, message) = (delivery.number, &self.messages[delivery.number]);
            let is_matching = |subscription: &Subscription| {
                subscription.requested_at < delivery.at && matches(subscription, message)
            };
            let is_subscribed = self.session.subscriptions.iter().any(is_matching);
            self.require(is_subscribed, "no matching subscription: received", number);
            let is_refused =
                message.outcome == Some(PublishOutcome::Refused) && !message.was_resent;
            self.require(!is_refused, "refused message delivered: received", number);
            let has_expected_qos = delivery.qos == self.qos(message);
            self.require(has_expected_qos, "QoS: received with the wrong QoS", number);
            let is_duplicate =
                delivery.qos == 2 && !delivery.is_replayed && !qos_2_numbers.insert(number);
            self.require(
                !is_duplicate,
                "exactly once: received a duplicate of",
                number,
            );
        }
    }

    /// Checks that each publisher's messages stay in order, and that no value follows a newer one.
    /// Only a new connection may start with redeliveries.
    fn check_order(&self) {
        let (mut delivered, mut newest_ever) = (BTreeSet::new(), BTreeMap::new());
        let mut crash_count = 0;
        for connection in &self.session.connections {
            if crash_count < connection.crash_count && self.client_config.rule.may_drop() {
                // Like an acknowledgement, a drop may not have been stored yet.
                (crash_count, newest_ever) = (connection.crash_count, BTreeMap::new());
            }
            let (mut newest, mut values) = (BTreeMap::new(), BTreeMap::new());
            for delivery in &connection.deliveries {
                let (number, message) = (delivery.number, &self.messages[delivery.number]);
                if message.was_resent
                    || matches!(message.kind, MessageKind::Shared | MessageKind::Will)
                {
                    continue;
                }
                let mut is_in_order = values.insert(&message.topic, number) <= Some(number);
                if !delivery.is_replayed {
                    is_in_order &= newest.insert(message.publisher, number) < Some(number);
                    is_in_order &= !delivered.insert(number)
                        || newest_ever.insert(message.publisher, number) < Some(number);
                }
                self.require(is_in_order, "order: received out of order", number);
            }
        }
    }

    fn check_gaps(&self) {
        let connections = &self.session.connections[..];
        let is_durable = |message: &Published| self.session.is_persistent && self.qos(message) > 0;
        let description = "acknowledged means safe: never received";
        self.check_required_messages(connections, is_durable, description);
        for connection in connections {
            let is_sent_after_connect = |message: &Published| connection.accepted < message.sent;
            let description = "no silent gap: never received";
            self.check_required_messages(
                slice::from_ref(connection),
                is_sent_after_connect,
                description,
            );
        }
    }

    /// A required message may be missing from `connections` only if no later message arrived, and
    /// the client has not caught up.
    fn check_required_messages(
        &self,
        connections: &[Connection],
        is_in_scope: impl Fn(&Published) -> bool,
        description: &str,
    ) {
        let is_live = |delivery: &&Delivery| !delivery.is_replayed;
        let deliveries = connections
            .iter()
            .flat_map(|connection| &connection.deliveries);
        let received: BTreeSet<_> = deliveries
            .filter(is_live)
            .map(|delivery| delivery.number)
            .collect();
        let is_complete = self.is_caught_up && connections.last().is_some_and(|last| last.is_open);
        let numbers = match is_complete {
            true => 0..self.messages.len(),
            false => 0..received.last().copied().unwrap_or(0),
        };
        for number in numbers.filter(|number| !received.contains(number)) {
            let message = &self.messages[number];
            if is_in_scope(message) && self.is_required(message) {
                let overtakes = |&later: &MessageNumber| precedes(message, &self.messages[later]);
                let is_gap = is_complete || received.range(number..).any(overtakes);
                self.require(!is_gap, description, number);
            }
        }
    }

    /// A new subscription gets each topic's last acknowledged value, or a newer one.
    fn check_replays(&self, state_lost_at: Tick) {
        let is_live = |subscription: &&Subscription| {
            self.is_caught_up && subscription.unsubscribed_at.is_none()
        };
        let has_reconnected = self.session.connections.len() > 1;
        let may_be_missed = |message: &Published| {
            message.kind == MessageKind::Deletion || (has_reconnected && self.qos(message) == 0)
        };
        for subscription in self.session.subscriptions.iter().filter(is_live) {
            for (number, value) in find_retained_before(self.messages, subscription.requested_at) {
                let is_same_or_newer = |other: MessageNumber| {
                    other >= number && self.messages[other].topic == value.topic
                };
                let is_due = subscription.granted_at.is_some()
                    && state_lost_at < value.sent
                    && matches(subscription, value)
                    && !(number..self.messages.len()).any(|other| {
                        is_same_or_newer(other) && may_be_missed(&self.messages[other])
                    });
                let is_replay = |delivery: &Delivery| {
                    subscription.requested_at < delivery.at && is_same_or_newer(delivery.number)
                };
                let condition = !is_due || self.session.deliveries().any(is_replay);
                self.require(
                    condition,
                    "acknowledged means safe: never received the retained",
                    number,
                );
            }
        }
    }

    /// Under `latest`, the last value of each topic arrives if those values fit the bound.
    fn check_last_values(&self) {
        let rule = self.client_config.rule;
        let applies =
            (rule.strategy, rule.limit) == (Strategy::Latest, QueueLimit::Messages(MAX_TOPICS));
        let Some(connection) = self.session.connections.last() else {
            return;
        };
        let topics = self.messages.iter().map(|message| &message.topic);
        for number in topics.zip(0..).collect::<BTreeMap<_, _>>().into_values() {
            let last = &self.messages[number];
            if applies
                && self.is_caught_up
                && connection.accepted < last.sent
                && self.is_required(last)
            {
                let is_delivered = connection
                    .deliveries
                    .iter()
                    .any(|delivery| delivery.number == number);
                self.require(
                    is_delivered,
                    "latest: never received the last value",
                    number,
                );
            }
        }
    }

    fn is_required(&self, message: &Published) -> bool {
        let subscriptions = &self.session.subscriptions;
        !matches!(message.kind, MessageKind::Shared | MessageKind::Deletion)
            && subscriptions
                .iter()
                .any(|subscription| covers(subscription, message))
    }

    fn qos(&self, message: &Published) -> u8 {
        message.qos.min(self.client_config.qos)
    }

    fn require(&self, condition: bool, description: &str, number: MessageNumber) {
        let (client, message) = (self.session.client, &self.messages[number]);
        assert!(
            condition,
            "{description} #{number} (c{client}): {message:?}"
        );
    }
}

/// Checks that no two members receive the same QoS 2 message, unless a crash ended the first
/// member's session.
fn check_group_duplicates(history: &History) {
    let mut recipients = BTreeMap::new();
    for session in &history.sessions {
        for connection in &session.connections {
            let is_group_message = |delivery: &&Delivery| {
                history.messages[delivery.number].kind == MessageKind::Shared
            };
            let group_deliveries = connection.deliveries.iter().filter(is_group_message);
            for &Delivery { number, .. } in group_deliveries.filter(|delivery| delivery.qos == 2) {
                let recipient = (connection.crash_count, session.is_persistent);
                if let Some(other) = recipients.insert(number, recipient) {
                    let ((crash_count, is_persistent), (later, _)) =
                        (recipient.min(other), recipient.max(other));
                    let is_allowed = crash_count < later && !is_persistent;
                    assert!(is_allowed, "exactly once: two members got #{number}");
                }
            }
        }
    }
}

/// Checks that some member receives each group message, if one has stayed subscribed since it was
/// sent.
fn check_group_delivery(history: &History, config: &ScenarioConfig) {
    let deliveries = history.sessions.iter().flat_map(Session::deliveries);
    let delivered: BTreeSet<_> = deliveries.map(|delivery| delivery.number).collect();
    let memberships = history.sessions.iter().flat_map(|session| {
        let is_group = |subscription: &&Subscription| subscription.filter == GROUP;
        let subscriptions = session.subscriptions.iter().filter(is_group);
        subscriptions.map(move |subscription| (session, subscription))
    });
    let memberships: Vec<_> = memberships.collect();
    // QoS 2 messages in flight are lost when a member's session ends [MQTT-4.8.2-5].
    let may_lose_qos_2 = (memberships.iter())
        .any(|(session, _)| config.clients[session.client].qos == 2 && !session.is_connected());
    for (number, message) in history.messages.iter().enumerate() {
        let has_stayed = |&(session, membership): &(&Session, &Subscription)| {
            session.is_connected()
                && membership.unsubscribed_at.is_none()
                && covers(membership, message)
        };
        let is_guaranteed = message.qos == 1 || (message.qos == 2 && !may_lose_qos_2);
        let is_lost =
            is_guaranteed && !delivered.contains(&number) && memberships.iter().any(has_stayed);
        assert!(
            !is_lost,
            "no silent gap: no member got #{number}: {message:?}"
        );
    }
}

/// For each topic, the last value or deletion that was acknowledged before `time`.
fn find_retained_before(messages: &[Published], time: Tick) -> Vec<(MessageNumber, &Published)> {
    let is_acknowledged = |message: &Published| {
        matches!(message.kind, MessageKind::Retained | MessageKind::Deletion)
            && message.qos > 0
            // If both are resent, an older QoS 1 value is applied again and this one is
            // deduplicated.
            && !(message.qos == 2 && message.was_resent)
            && message.accepted_at().is_some_and(|accepted_at| accepted_at < time)
    };
    let acknowledged = messages
        .iter()
        .enumerate()
        .filter(|(_, message)| is_acknowledged(message));
    let by_topic = acknowledged.map(|(number, message)| (&message.topic, (number, message)));
    by_topic.collect::<BTreeMap<_, _>>().into_values().collect()
}

fn matches(subscription: &Subscription, message: &Published) -> bool {
    match subscription.filter {
        GROUP => message.kind == MessageKind::Shared,
        filter => reference_match(filter, &message.topic),
    }
}

/// Whether `subscription` certainly existed when the broker accepted `message`.
fn covers(subscription: &Subscription, message: &Published) -> bool {
    let (Some(granted_at), Some(accepted_at)) = (subscription.granted_at, message.accepted_at())
    else {
        return false;
    };
    granted_at < message.sent
        && subscription
            .unsubscribed_at
            .is_none_or(|end| accepted_at < end)
        && matches(subscription, message)
}

/// Whether `message` is certainly queued before `later` in a client's own flow.
fn precedes(message: &Published, later: &Published) -> bool {
    let is_same_stream = message.publisher == later.publisher
        && !message.was_resent
        && !later.was_resent
        && ![message.kind, later.kind].contains(&MessageKind::Will);
    later.kind != MessageKind::Shared
        && (is_same_stream || message.accepted_at().is_some_and(|at| at < later.sent))
}
