//! Connects and subscribes the clients of a workload.

use std::ops::Range;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use crate::churn_client::ChurnClient;
use crate::client::{self, Client};
use crate::connector::Endpoint;
use crate::error::LoadError;
use crate::packet::{self, Content, Qos, Retain, Session};
use crate::publisher::Publisher;
use crate::sequence::SequenceTracker;
use crate::stream::{self, RESPONSE_TIMEOUT};
use crate::subscriber::Subscriber;
use crate::topics;
use crate::workload::{Topology, Workload};

const UNMATCHED_FILTERS_PER_CLIENT: usize = 1000;

const PROBE_INTERVAL: Duration = Duration::from_millis(20);

pub struct ClientPool {
    pub publishers: Vec<Publisher>,
    pub subscribers: Vec<Subscriber>,
    pub churn_client: Option<ChurnClient>,
}

impl ClientPool {
    /// Publishers connect to `local` and subscribers to `remote`, which differ only across a bridge.
    pub fn connect(
        local: Endpoint,
        remote: Endpoint,
        workload: &Workload,
    ) -> Result<Self, LoadError> {
        let clients = workload.clients;
        let (publisher_count, subscriber_count, slot_count) = match workload.topology {
            Topology::Pairs => (clients, clients, 1),
            Topology::FanOut => (1, clients, clients),
            Topology::FanIn => (clients, 1, 1),
            Topology::Group => (clients, clients, clients),
            Topology::Idle => (0, clients, 0),
        };
        if workload.bridged {
            await_bridge(local, remote, workload)?;
        }

        let mut subscribers =
            UnmatchedSubscribers::connect(remote, workload)?.subscribe(workload)?;
        for index in 0..subscriber_count {
            let (filter, sources, slot) = plan_subscription(workload, index);
            let version = workload.versions.get_subscriber_version(index);
            let mut client =
                Client::connect(remote, version, &format!("sub{index}"), workload.session)?;
            client.subscribe(&[filter], workload.qos)?;
            subscribers.push(Subscriber {
                connection: client.connection,
                sources,
                slot,
                version,
                qos: workload.qos,
            });
        }

        let version = workload.versions.get_publisher_version();
        let mut publishers = Vec::new();
        for index in 0..publisher_count {
            let client = Client::connect(local, version, &format!("pub{index}"), Session::Clean)?;
            let tracker = match workload.topology {
                Topology::Group => SequenceTracker::new_shared(slot_count),
                _ => SequenceTracker::new(slot_count),
            };
            publishers.push(Publisher::new(client.connection, tracker, index, workload));
        }
        let churn_client =
            (workload.churn).map(|interval| ChurnClient::connect(remote, workload, interval));
        Ok(Self {
            publishers,
            subscribers,
            churn_client: churn_client.transpose()?,
        })
    }
}

/// Returns a subscriber's filter, the publishers that it matches, and its slot in their trackers.
fn plan_subscription(workload: &Workload, index: usize) -> (String, Range<usize>, usize) {
    let all_publishers = 0..workload.clients;
    match workload.topology {
        Topology::Pairs => (
            topics::format_unit_filter(workload, index),
            index..index + 1,
            0,
        ),
        Topology::FanOut => (topics::format_subtree_filter(0), 0..1, index),
        Topology::FanIn => (topics::format_all_units_filter(workload), all_publishers, 0),
        Topology::Group => {
            let filter = format!("$share/g/{}", topics::format_all_units_filter(workload));
            (filter, all_publishers, index)
        }
        Topology::Idle => (topics::format_unit_filter(workload, index), 0..0, 0),
    }
}

/// Publishes on `local` until a message arrives on `remote`.
fn await_bridge(local: Endpoint, remote: Endpoint, workload: &Workload) -> Result<(), LoadError> {
    let (version, qos) = (workload.versions.get_publisher_version(), Qos::AtMostOnce);
    let mut sender = Client::connect(local, version, "probe", Session::Clean)?;
    let mut receiver = Client::connect(remote, version, "probe", Session::Clean)?;
    receiver.subscribe(&[topics::PROBE.into()], qos)?;
    let probe =
        packet::encode_publish(version, topics::PROBE, qos, Retain::No, &Content::default());

    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1));
    receiver.connection.register(poll.registry(), Token(0))?;
    let deadline = Instant::now() + RESPONSE_TIMEOUT;
    let mut is_forwarded = false;
    while !is_forwarded {
        if Instant::now() > deadline {
            return Err(LoadError::BridgeTimeout);
        }
        sender.connection.send(&probe)?;
        stream::wait_for_events(&mut poll, &mut events, PROBE_INTERVAL)?;
        receiver.connection.receive(&mut [0; 256], |_| {
            is_forwarded = true;
            Ok(())
        })?;
    }
    Ok(())
}

/// The clients whose subscriptions match no message, each with its filters.
pub struct UnmatchedSubscribers(Vec<(Client, Vec<String>)>);

impl UnmatchedSubscribers {
    pub fn connect(broker: Endpoint, workload: &Workload) -> Result<Self, LoadError> {
        let mut clients = Vec::new();
        for indices in client::split_range(0..workload.items, UNMATCHED_FILTERS_PER_CLIENT) {
            let filters = indices.map(|index| topics::format_unmatched_filter(workload, index));
            let client_id = format!("bystander{}", clients.len());
            let version = workload.versions.get_subscriber_version(clients.len());
            let client = Client::connect(broker, version, &client_id, Session::Clean)?;
            clients.push((client, filters.collect()));
        }
        Ok(Self(clients))
    }

    pub fn subscribe(self, workload: &Workload) -> Result<Vec<Subscriber>, LoadError> {
        let mut subscribers = Vec::new();
        for (index, (mut client, filters)) in self.0.into_iter().enumerate() {
            client.subscribe(&filters, workload.qos)?;
            subscribers.push(Subscriber {
                connection: client.connection,
                sources: 0..0,
                slot: 0,
                version: workload.versions.get_subscriber_version(index),
                qos: workload.qos,
            });
        }
        Ok(subscribers)
    }
}
