//! Queries and changes of sessions, shared groups and bridges.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use utoipa::ToSchema;

use super::blocking::BlockingLimiter;
use super::commit::wait_for_commit;
use super::error::Error;
use super::pagination::{Listing, OffsetLimit};
use super::queue_owner::{EndedSessions, QueueOwner, get_state};
use super::report::{Backlog, Client, Kind, State, Subscription};
use crate::broker::Broker;
use crate::flow::Eviction;
use crate::mqtt::codec::SubscriptionOptions;
use crate::mqtt::topic::TopicFilter;
use crate::session::SessionCommand;

type SubscriptionEntry = (TopicFilter, SubscriptionOptions);

#[derive(Debug, Clone, Default)]
pub struct ClientQuery {
    /// A substring of the client id or the user name.
    pub search: String,
    pub state: Option<State>,
    pub kind: Option<Kind>,
    pub order: Order,
    pub range: OffsetLimit,
}

/// The sort key of a client list. The order is descending, and the client id breaks ties.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
#[schema(default = "lag")]
pub enum Order {
    /// The age of the oldest undelivered message, then what is unacknowledged.
    #[default]
    Lag,
    Bytes,
    Dropped,
    Id,
}

pub struct ClientService {
    broker: Arc<Broker>,
    search_limiter: BlockingLimiter,
}

impl ClientService {
    pub(super) fn new(broker: Arc<Broker>, search_limiter: BlockingLimiter) -> Self {
        Self {
            broker,
            search_limiter,
        }
    }

    pub async fn list_clients(&self, query: ClientQuery) -> Listing<Client> {
        let broker = self.broker.clone();
        let search = move || query.execute(&broker, Instant::now());
        self.search_limiter.run(search).await
    }

    pub fn get_client(&self, id: &str) -> Result<Client, Error> {
        let ended_sessions = index_ended_sessions(&self.broker);
        let find_ended = || {
            ended_sessions
                .get(&id.into())
                .cloned()
                .map(QueueOwner::Session)
        };
        let owner = self
            .find_owner(id)
            .or_else(|error| find_ended().ok_or(error))?;
        Ok(owner.build_report_with_previous(&ended_sessions, Instant::now()))
    }

    /// Lists the subscriptions of a session, sorted by filter.
    pub async fn list_subscriptions(
        &self,
        id: &str,
        range: OffsetLimit,
    ) -> Result<Listing<Subscription>, Error> {
        let mut entries = Vec::new();
        if let Ok(QueueOwner::Session(handle)) = self.find_owner(id) {
            let list = self
                .broker
                .sessions
                .send_command(&handle, SessionCommand::ListSubscriptions);
            entries = list.await.unwrap_or_default();
        } else {
            self.get_client(id)?;
        }
        let by_filter =
            |a: &SubscriptionEntry, b: &SubscriptionEntry| a.0.as_bytes().cmp(b.0.as_bytes());
        Ok(self
            .search_limiter
            .run(move || range.paginate_items(entries, by_filter, build_subscription_report))
            .await)
    }

    /// Closes a client's connection. Its will is published, and a persistent session stays.
    pub async fn disconnect(&self, id: &str) -> Result<(), Error> {
        let (QueueOwner::Session(handle), now) = (self.find_owner(id)?, Instant::now()) else {
            return Err(Error::IsGroup);
        };
        if !handle.evict_if_connected(Eviction::Operator, now) {
            return Err(Error::NotConnected);
        }
        self.broker
            .sessions
            .send_command(&handle, SessionCommand::ApplySettings)
            .await;
        Ok(())
    }

    /// Ends a session, and its connection if it has one. Returns the count of messages that were
    /// queued or in flight.
    pub async fn delete_session(&self, id: &str) -> Result<usize, Error> {
        let QueueOwner::Session(handle) = self.find_owner(id)? else {
            return Err(Error::IsGroup);
        };
        if self.broker.settings().config.find_bridge(id).is_some() {
            return Err(Error::IsBridge);
        }
        let delete = self
            .broker
            .sessions
            .send_command(&handle, SessionCommand::Delete);
        let deleted_count = delete.await.ok_or(Error::NoSuchClient)?;
        self.broker.sessions.run_timers(&handle).await;
        wait_for_commit(&self.broker).await.map(|()| deleted_count)
    }

    /// Drops the queued messages of a session or a group, and returns their count. Messages in
    /// flight are dropped too, unless the client is connected.
    pub async fn delete_backlog(&self, id: &str) -> Result<usize, Error> {
        let deleted_count = match self.find_owner(id)? {
            QueueOwner::Group(group) => group.delete_backlog(Instant::now()),
            QueueOwner::Session(handle) => loop {
                let delete = self
                    .broker
                    .sessions
                    .send_command(&handle, SessionCommand::DeleteBacklog);
                match delete.await.ok_or(Error::NoSuchClient)? {
                    Some(deleted_count) => break deleted_count,
                    None => self.broker.sessions.load_offline_inflight(&handle).await?,
                }
            },
        };
        wait_for_commit(&self.broker).await.map(|()| deleted_count)
    }

    fn find_owner(&self, id: &str) -> Result<QueueOwner, Error> {
        QueueOwner::find(&self.broker, id).ok_or(Error::NoSuchClient)
    }
}

impl ClientQuery {
    fn execute(&self, broker: &Broker, now: Instant) -> Listing<Client> {
        let ended_sessions = index_ended_sessions(broker);
        let ended_owners = (ended_sessions.iter())
            .filter(|(client_id, _)| broker.sessions.get(client_id).is_none())
            .map(|(_, handle)| QueueOwner::Session(handle.clone()));
        let owners = QueueOwner::list_all(broker).into_iter().chain(ended_owners);
        let add_sort_key = |owner| {
            Some((
                Reverse(self.compute_sort_key(&owner, &ended_sessions, now)?),
                owner,
            ))
        };
        let matches: Vec<_> = owners.filter_map(add_sort_key).collect();
        self.range.paginate_items(
            matches,
            |a, b| a.0.cmp(&b.0).then_with(|| a.1.id().cmp(b.1.id())),
            move |(_, owner)| owner.build_report_with_previous(&ended_sessions, now),
        )
    }

    /// Returns `None` if `owner` does not match the query.
    fn compute_sort_key(
        &self,
        owner: &QueueOwner,
        ended_sessions: &EndedSessions,
        now: Instant,
    ) -> Option<(u64, u64)> {
        let previous_drops = owner.count_previous_drops(ended_sessions);
        owner.handle().inspect(|flow, _, identity| {
            let names = [owner.id(), identity.username.as_deref().unwrap_or_default()];
            let is_match = self.state.is_none_or(|state| state == get_state(flow))
                && self.kind.is_none_or(|kind| kind == owner.kind())
                && names.iter().any(|name| name.contains(&self.search));
            let dropped = previous_drops + flow.stats().total_dropped();
            is_match.then(|| {
                self.order
                    .compute_sort_key(&owner.measure_backlog(flow, now), dropped)
            })
        })
    }
}

impl Order {
    /// The greatest key is listed first.
    fn compute_sort_key(self, backlog: &Backlog, dropped: u64) -> (u64, u64) {
        match self {
            Self::Lag => ((backlog.oldest_seconds * 1e6) as u64, backlog.in_flight),
            Self::Bytes => (backlog.bytes, backlog.in_flight),
            Self::Dropped => (dropped, 0),
            Self::Id => (0, 0),
        }
    }
}

fn index_ended_sessions(broker: &Broker) -> EndedSessions {
    let handles = broker.sessions.ended().list_handles().into_iter();
    handles
        .map(|handle| (handle.client_id().clone(), handle))
        .collect()
}

fn build_subscription_report((filter, options): SubscriptionEntry) -> Subscription {
    Subscription {
        filter: filter.as_str().into(),
        qos: options.qos as u8,
        no_local: options.no_local,
        retain_as_published: options.retain_as_published,
        identifier: options.id.map(Into::into),
    }
}
