//! The client's session state, as in section 4 of the MQTT specification. It consumes and produces
//! packets, and records their effects in the history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use super::history::{
    self, Delivery, History, MessageKind, MessageNumber, PublishOutcome, Subscription,
};
use super::mqtt::{Message, Packet, Publish};
use super::rng::{choose, random_range};

/// The packet id of SUBSCRIBE and UNSUBSCRIBE. It is above those of publishes, which are reused as
/// soon as they are free.
const REQUEST_ID: u16 = 1000;

pub struct Session {
    /// The index in [`History::sessions`].
    pub index: usize,
    client: usize,
    qos: u8,
    /// Publishes that await PUBACK or PUBREC, oldest first.
    unacknowledged: Vec<(u16, MessageNumber, Message)>,
    /// The packet ids that await PUBCOMP.
    released: Vec<u16>,
    /// Messages of QoS 2 that await PUBREL.
    received: BTreeSet<u16>,
    /// The QoS 0 messages sent since the last PINGREQ.
    unconfirmed: Vec<MessageNumber>,
    /// For each PINGREQ that awaits its response, the QoS 0 messages sent before it.
    pings: VecDeque<Vec<MessageNumber>>,
    /// The index of each filter's subscription in the history.
    filters: BTreeMap<&'static str, usize>,
    request: Option<(&'static str, Packet)>,
}

impl Session {
    pub fn create(client: usize, qos: u8, is_persistent: bool, history: &mut History) -> Self {
        history.sessions.push(history::Session {
            client,
            is_persistent,
            subscriptions: Vec::new(),
            connections: Vec::new(),
        });
        Self {
            index: history.sessions.len() - 1,
            client,
            qos,
            unacknowledged: Vec::new(),
            released: Vec::new(),
            received: BTreeSet::new(),
            unconfirmed: Vec::new(),
            pings: VecDeque::new(),
            filters: BTreeMap::new(),
            request: None,
        }
    }

    /// Returns the packets to resend on a new connection.
    pub fn resume(&mut self, history: &mut History) -> Vec<Packet> {
        self.unconfirmed.clear();
        self.pings.clear();
        let mut packets: Vec<_> = self.released.iter().copied().map(Packet::PubRel).collect();
        for (id, number, message) in &self.unacknowledged {
            history.messages[*number].was_resent = true;
            packets.push(message.duplicate(*id));
        }
        packets.extend(self.request.iter().map(|(_, request)| request.clone()));
        packets
    }

    pub fn inflight_count(&self) -> usize {
        self.unacknowledged.len() + self.released.len()
    }

    pub fn is_idle(&self) -> bool {
        self.inflight_count() == 0 && self.request.is_none() && self.pings.iter().all(Vec::is_empty)
    }

    pub fn build_publish(&mut self, history: &mut History) -> Packet {
        use MessageKind::{Deletion, Live, Retained, Shared};
        let (client, leaf) = (self.client, random_range(0..2));
        let (kind, topic) = match random_range(0..30) {
            0 => (Deletion, format!("state/{client}/{leaf}")),
            1..7 => (Retained, format!("state/{client}/{leaf}")),
            7..13 => (Shared, format!("job/{client}")),
            _ => (Live, format!("live/{client}/{leaf}")),
        };
        let number = history.record_publish(client, topic, kind, choose(&[0, 1, 1, 2]));
        let message = build_message(number, history);
        let is_used =
            |id: &u16| self.released.contains(id) || self.unacknowledged.iter().any(|m| m.0 == *id);
        let id = (1..).find(|id| !is_used(id)).unwrap();
        let packet = message.packet(id);
        match message.qos {
            0 => self.unconfirmed.push(number),
            _ => self.unacknowledged.push((id, number, message)),
        }
        packet
    }

    pub fn needs_ping(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    pub fn build_ping(&mut self) -> Packet {
        self.pings.push_back(mem::take(&mut self.unconfirmed));
        Packet::PingReq
    }

    /// Returns the next SUBSCRIBE or UNSUBSCRIBE needed to reach `target_filters`, unless one is
    /// still unacknowledged.
    pub fn build_request(
        &mut self,
        target_filters: &BTreeSet<&'static str>,
        history: &mut History,
    ) -> Option<Packet> {
        let surplus = self
            .filters
            .keys()
            .filter(|filter| !target_filters.contains(*filter));
        let missing = target_filters
            .iter()
            .filter(|f| !self.filters.contains_key(*f));
        let &filter = (surplus.chain(missing).next()).filter(|_| self.request.is_none())?;
        let now = history.tick();
        let subscriptions = &mut history.sessions[self.index].subscriptions;
        let request = if let Some(index) = self.filters.remove(filter) {
            subscriptions[index].unsubscribed_at = Some(now);
            Packet::Unsubscribe(REQUEST_ID, vec![filter.into()])
        } else {
            self.filters.insert(filter, subscriptions.len());
            subscriptions.push(Subscription {
                filter,
                requested_at: now,
                granted_at: None,
                unsubscribed_at: None,
            });
            Packet::Subscribe(REQUEST_ID, vec![(filter.into(), self.qos)])
        };
        self.request = Some((filter, request.clone()));
        Some(request)
    }

    /// Returns the response to `packet`, if it needs one.
    pub fn handle(&mut self, packet: Packet, history: &mut History) -> Option<Packet> {
        let (packet, is_refusal) = match packet {
            Packet::WithReason(ack, code) => (*ack, code >= 0x80),
            packet => (packet, false),
        };
        match packet {
            Packet::Publish(publish) => return self.receive(&publish, history),
            Packet::PubRel(id) => {
                self.received.remove(&id);
                return Some(Packet::PubComp(id));
            }
            Packet::PubAck(id) | Packet::PubRec(id) => {
                let (oldest, number, message) = self.unacknowledged.remove(0);
                assert_eq!(
                    id, oldest,
                    "order: c{} received an acknowledgement out of order",
                    self.client
                );
                if is_refusal {
                    history.messages[number].outcome = Some(PublishOutcome::Refused);
                    return None;
                }
                history.record_acceptance(number);
                if message.qos == 2 {
                    self.released.push(id);
                    return Some(Packet::PubRel(id));
                }
            }
            Packet::PubComp(id) => assert_eq!(id, self.released.remove(0), "order: PUBCOMP"),
            Packet::PingResp => {
                let confirmed = self.pings.pop_front().expect("a PINGREQ");
                confirmed
                    .into_iter()
                    .for_each(|number| history.record_acceptance(number));
            }
            Packet::SubAck(_, codes) => {
                let (filter, _) = self.request.take().expect("a SUBSCRIBE");
                let granted_at = (codes == [self.qos]).then(|| history.tick());
                history.sessions[self.index].subscriptions[self.filters[filter]].granted_at =
                    granted_at;
            }
            Packet::UnsubAck(..) => drop(self.request.take().expect("an UNSUBSCRIBE")),
            Packet::DisconnectWith(..) => {}
            other => panic!("c{} did not expect {other:?}", self.client),
        }
        None
    }

    fn receive(&mut self, publish: &Publish, history: &mut History) -> Option<Packet> {
        let Publish { message, id, .. } = publish;
        let is_new = message.qos < 2 || self.received.insert(*id);
        if is_new && let Some(number) = parse_message_number(message) {
            let sent = build_message(number, history);
            let is_intact = (&sent.topic, &sent.payload) == (&message.topic, &message.payload);
            assert!(is_intact, "sent {sent:?}, but received {message:?}");
            let delivery = Delivery {
                number,
                qos: message.qos,
                is_replayed: message.retain,
                at: history.tick(),
            };
            let connections = &mut history.sessions[self.index].connections;
            connections.last_mut().unwrap().deliveries.push(delivery);
        }
        [None, Some(Packet::PubAck(*id)), Some(Packet::PubRec(*id))][usize::from(message.qos)]
            .take()
    }
}

/// Builds the message with this number. Most are small, and a few exceed the smaller queue limits.
pub fn build_message(number: MessageNumber, history: &History) -> Message {
    let published = &history.messages[number];
    let mut payload = format!("#{number} ").into_bytes();
    let size = match number % 29 {
        _ if published.kind == MessageKind::Deletion => 0,
        0 => 2500,
        other => 8 + other * other / 4,
    };
    payload.resize(size, b'.');
    let mut message = Message::new(&published.topic, payload).qos(published.qos);
    message.retain = matches!(
        published.kind,
        MessageKind::Retained | MessageKind::Deletion
    );
    message
}

fn parse_message_number(message: &Message) -> Option<MessageNumber> {
    let word = message.payload.split(|&byte| byte == b' ').next()?;
    Some(str::from_utf8(word.get(1..)?).unwrap().parse().unwrap())
}
