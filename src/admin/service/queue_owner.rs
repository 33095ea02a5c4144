//! Builds the admin API's report of one session, shared group or bridge.

use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;

use super::report::{Backlog, Client, Disconnect, Kind, State};
use crate::auth::SessionKind;
use crate::broker::Broker;
use crate::flow::{ClientInfo, Condition, DisconnectInfo, DropReason, Flow, SessionHandle};
use crate::mqtt::codec::ClientId;
use crate::routing::Group;
use crate::telemetry::stats::Labelled;

/// The most recent sessions that ended abnormally, by client id.
pub(super) type EndedSessions = AHashMap<ClientId, Arc<SessionHandle>>;

/// The owner of a flow.
#[derive(Clone)]
pub(super) enum QueueOwner {
    Session(Arc<SessionHandle>),
    Group(Arc<Group>),
}

impl QueueOwner {
    /// Finds the live session or shared group with the client id `id`.
    pub fn find(broker: &Broker, id: &str) -> Option<Self> {
        let session = broker.sessions.get(&id.into()).map(Self::Session);
        session.or_else(|| broker.router.get_group(id).map(Self::Group))
    }

    /// Lists every live session and group, so that the caller inspects them with no table locked.
    pub fn list_all(broker: &Broker) -> Vec<Self> {
        let mut owners = Vec::new();
        broker.sessions.for_each(|handle| {
            if matches!(handle.kind(), SessionKind::Client | SessionKind::Bridge) {
                owners.push(Self::Session(handle.clone()));
            }
        });
        (broker.router).for_each_group(|group| owners.push(Self::Group(group.clone())));
        owners
    }

    pub fn handle(&self) -> &Arc<SessionHandle> {
        match self {
            Self::Session(handle) => handle,
            Self::Group(group) => group.handle(),
        }
    }

    pub fn id(&self) -> &str {
        self.handle().client_id().as_str()
    }

    pub fn kind(&self) -> Kind {
        match self.handle().kind() {
            SessionKind::SharedGroup => Kind::Group,
            SessionKind::Bridge => Kind::Bridge,
            SessionKind::Client | SessionKind::Local => Kind::Client,
        }
    }

    /// The number of messages that were dropped for the client's previous session.
    pub fn count_previous_drops(&self, ended_sessions: &EndedSessions) -> u64 {
        let previous = self.find_previous_session(ended_sessions);
        previous.map_or(0, |handle| {
            handle.inspect(|flow, _, _| flow.stats().total_dropped())
        })
    }

    pub fn measure_backlog(&self, flow: &Flow, now: Instant) -> Backlog {
        let (stored_messages, stored_bytes) = flow.disk_only_size();
        Backlog {
            messages: flow.queued_messages() as u64,
            bytes: flow.queued_bytes() as u64,
            stored_messages: stored_messages as u64,
            stored_bytes: stored_bytes as u64,
            in_flight: self.handle().inflight_count() as u64,
            oldest_seconds: flow
                .oldest_undelivered()
                .map_or(0.0, |at| (now - at).as_secs_f64()),
        }
    }

    /// Includes the drops and the disconnect of the client's previous session. Otherwise a slow
    /// consumer would hide its message loss by reconnecting.
    pub fn build_report_with_previous(
        &self,
        ended_sessions: &EndedSessions,
        now: Instant,
    ) -> Client {
        let mut client = self.build_report(now);
        if let Some(previous) = self.find_previous_session(ended_sessions) {
            let previous = Self::Session(previous.clone()).build_report(now);
            client.last_disconnect = client.last_disconnect.or(previous.last_disconnect);
            client.dropped += previous.dropped;
            for (reason, count) in previous.dropped_by_reason {
                *client.dropped_by_reason.entry(reason).or_default() += count;
            }
        }
        client
    }

    fn find_previous_session<'a>(
        &self,
        ended_sessions: &'a EndedSessions,
    ) -> Option<&'a Arc<SessionHandle>> {
        let last = ended_sessions.get(self.handle().client_id());
        last.filter(|last| last.id() != self.handle().id())
    }

    pub fn build_report(&self, now: Instant) -> Client {
        let members = match self {
            Self::Group(group) => Some(group.member_count()),
            Self::Session(_) => None,
        };
        self.handle().inspect(|flow, info, identity| {
            let (policy, stats, connected) = (
                flow.policy(),
                flow.stats(),
                flow.consumer_readiness().is_some(),
            );
            let drops = DropReason::ALL
                .iter()
                .map(|&reason| (reason.label(), stats.dropped(reason)));
            Client {
                client_id: self.id().into(),
                kind: self.kind(),
                state: get_state(flow),
                connected,
                username: identity.username.as_deref().map(Into::into),
                address: info.connection.map(|(peer, ..)| peer.to_string()),
                mqtt: info.connection.map(|(_, version, _)| version.name().into()),
                connected_seconds: (info.connection.filter(|_| connected))
                    .map(|(.., since)| (now - since).as_secs_f64()),
                strategy: policy.strategy.name().into(),
                max_bytes: policy.max_bytes as u64,
                max_messages: (policy.max_messages < usize::MAX)
                    .then_some(policy.max_messages as u64),
                backlog: self.measure_backlog(flow, now),
                taken: stats.dequeued_count,
                dropped: stats.total_dropped(),
                dropped_by_reason: (drops.filter(|&(_, count)| count > 0))
                    .map(|(label, count)| (label.into(), count))
                    .collect(),
                subscriptions: members.unwrap_or(self.handle().subscription_count()) as u64,
                last_disconnect: build_disconnect_report(info, now),
            }
        })
    }
}

pub(super) fn get_state(flow: &Flow) -> State {
    match flow.condition() {
        Condition::Healthy => State::Healthy,
        Condition::Lagging => State::Lagging,
        Condition::Dropping => State::Dropping,
        Condition::Offline => State::Offline,
        Condition::Ended => State::Ended,
    }
}

fn build_disconnect_report(info: &ClientInfo, now: Instant) -> Option<Disconnect> {
    let DisconnectInfo {
        reason_code,
        reason,
        disconnected_at: at,
        ..
    } = info.last_disconnect.as_deref()?;
    Some(Disconnect {
        reason: reason_code.label().into(),
        text: reason.to_string(),
        seconds_ago: (now - *at).as_secs_f64(),
    })
}
