//! The clients of the crash test, and the checks that span them.

use std::fmt;

use super::publisher::{Kind, Publisher};
use super::subscriber::Subscriber;
use crate::storage::receive_retained;
use crate::support::Property::ReceiveMaximum;
use crate::support::Version::{V3_1_1, V5};
use crate::support::{Broker, Connect, KIB, Message, Stream};

/// Every subscriber gets these topics.
const LOAD: &str = "load/#";
const GROUP: &str = "$share/workers/load/#";

/// Carries the marker that ends a backlog.
pub const END: &str = "load/end";

pub struct ClientPool {
    pub publishers: Vec<Publisher>,
    pub subscribers: Vec<Subscriber>,
    verification_count: usize,
    retained_checks: usize,
}

impl ClientPool {
    /// Creates every session and subscription.
    pub fn create_sessions(broker: &Broker) -> Self {
        // `state` has no subscriber, so only the RETAIN flag makes those messages wait for a
        // commit.
        let publishers = [
            ("load/a", V3_1_1, 1, 0, Kind::Persistent),
            ("load/b", V3_1_1, 2, 100, Kind::Persistent),
            ("load/c", V5, 1, 2 * KIB, Kind::Retaining),
            ("load/d", V5, 2, KIB, Kind::Persistent),
            ("load/e", V3_1_1, 2, 0, Kind::Retaining),
            ("load/f", V5, 1, 100, Kind::Clean),
            ("state/a", V3_1_1, 1, 100, Kind::Retaining),
            ("state/b", V5, 2, 0, Kind::Retaining),
        ];
        let publishers = publishers.map(|(topic, version, qos, size, kind)| {
            let stream = Stream::new(topic, qos, usize::MAX).size(size);
            Publisher::create_session(broker, version, stream, kind)
        });
        let streams: Vec<_> = publishers.iter().map(|p| p.stream.clone()).collect();

        let subscribers = [
            ("v3-qos-1", V3_1_1, u16::MAX, LOAD, 1),
            ("v3-qos-2", V3_1_1, u16::MAX, LOAD, 2),
            ("v5-qos-1", V5, 8, LOAD, 1),
            ("v5-qos-2", V5, u16::MAX, LOAD, 2),
            ("v5-narrow", V5, 16, LOAD, 2),
            ("v3-member", V3_1_1, u16::MAX, GROUP, 2),
            ("v5-member", V5, u16::MAX, GROUP, 2),
            ("v5-narrow-member", V5, 4, GROUP, 2),
        ];
        let subscribers = subscribers.map(|(id, version, window, filter, qos)| {
            let connect = Connect::persistent(id).version(version);
            let connect = connect.with(ReceiveMaximum(window));
            Subscriber::create_session(broker, id, connect, (filter, qos), &streams)
        });
        Self {
            publishers: publishers.into(),
            subscribers: subscribers.into(),
            verification_count: 0,
            retained_checks: 0,
        }
    }

    /// No retained message may be older than the last that was acknowledged.
    pub fn check_retained(&mut self, broker: &Broker) {
        let kept = receive_retained(broker, "#");
        for publisher in self.publishers.iter().filter(|p| p.kind == Kind::Retaining) {
            let topic = &publisher.stream.topic;
            let kept = kept.iter().find(|message| message.topic == *topic);
            let newest = kept.cloned().map(|mut message| {
                message.retain = false;
                publisher.stream.parse_sequence_number(&message)
            });
            let acknowledged = publisher.acknowledged.checked_sub(1);
            assert!(
                newest >= acknowledged,
                "{topic} retains {newest:?}, but {acknowledged:?} was acknowledged"
            );
            self.retained_checks += 1;
        }
    }

    /// Completes every exchange, drains every backlog, and asserts that no message is missing.
    pub fn verify_deliveries(&mut self, broker: &Broker) {
        self.verification_count += 1;
        for publisher in &mut self.publishers {
            publisher.complete_exchanges(broker);
        }
        for subscriber in &mut self.subscribers {
            let end = Message::new(
                END,
                format!("{} {}", subscriber.id, self.verification_count),
            );
            subscriber.drain_backlog(broker, &end.qos(1));
        }

        let (members, non_members): (Vec<_>, Vec<_>) =
            self.subscribers.iter().partition(|s| s.is_member);
        let recipient_sets = non_members.chunks(1).chain([&members[..]]);
        for recipients in recipient_sets {
            for publisher in self
                .publishers
                .iter()
                .filter(|p| p.stream.topic.starts_with("load/"))
            {
                expect_all_delivered(publisher, recipients);
            }
        }
    }
}

/// Each message must have reached one of `recipients`, and at QoS 2 only once.
fn expect_all_delivered(publisher: &Publisher, recipients: &[&Subscriber]) {
    let (topic, id) = (&publisher.stream.topic, recipients[0].id);
    let trackers: Vec<_> = recipients.iter().map(|s| &s.trackers[topic]).collect();
    for number in 0..publisher.acknowledged {
        let copies: usize = trackers
            .iter()
            .map(|tracker| tracker.copy_count(number))
            .sum();
        assert!(
            copies > 0,
            "{id} did not receive message {number} of {topic}"
        );
        assert!(
            copies == 1 || trackers[0].allows_duplicates(),
            "{id} received message {number} of {topic} more than once"
        );
    }
}

impl fmt::Display for ClientPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for qos in [1, 2] {
            let publishers = self.publishers.iter().filter(|p| p.stream.qos == qos);
            let acknowledged: usize = publishers.map(|p| p.acknowledged).sum();
            let trackers = self.subscribers.iter().flat_map(|s| s.trackers.values());
            let trackers = trackers.filter(|tracker| tracker.qos() == qos);
            let (delivered, repeats) = trackers.fold((0, 0), |(delivered, repeats), tracker| {
                (
                    delivered + tracker.count_distinct(),
                    repeats + tracker.count_duplicates(),
                )
            });
            write!(f, "QoS {qos}: {acknowledged} acknowledged, ")?;
            write!(f, "{delivered} delivered, {repeats} repeated; ")?;
        }
        write!(f, "{} retained values checked", self.retained_checks)
    }
}
