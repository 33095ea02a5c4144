//! A bridge's subscriptions at its remote.
//!
//! A subscription is requested only if the remote may lack it, because an MQTT 3.1.1 remote sends
//! its retained messages for every SUBSCRIBE.

use tracing::warn;

use super::remote_state::RemoteSessionState;
use crate::config::Bridge;
use crate::flow::DisconnectInfo;
use crate::mqtt::codec::{
    ClientPacket, PacketId, QoS, ReasonWithString, RetainHandling, SubscriptionOptions,
};
use crate::mqtt::topic::{Mapping, TopicError, TopicFilter, TopicName};
use crate::protocol::step::Step;
use crate::telemetry::stats::DisconnectReason;

/// A subscription at the remote.
pub struct Import {
    pub mapping: Mapping,
    pub qos: QoS,
    /// Whether its retained messages may be older than the local backlog. If so, it is requested
    /// only after the backlog is sent.
    pub follows_backlog: bool,
}

/// Why a message from the remote has no local topic.
#[derive(Debug, thiserror::Error)]
pub enum MappingError {
    #[error("no entry of the bridge's `topics` takes it in")]
    NoMatch,
    #[error("invalid topic name: {0}")]
    InvalidTopic(#[from] TopicError),
}

pub struct RemoteSubscriptions {
    imports: Vec<Import>,
    /// The SUBSCRIBE and UNSUBSCRIBE packets that are not yet acknowledged.
    pending_requests: Vec<(PacketId, TopicFilter, QoS)>,
}

/// The options of a bridge's subscription, on either broker. No Local prevents a loop.
pub fn build_bridge_subscription(qos: QoS) -> SubscriptionOptions {
    SubscriptionOptions {
        qos,
        no_local: true,
        retain_handling: RetainHandling::IfNew,
        ..SubscriptionOptions::AS_PUBLISHED
    }
}

impl RemoteSubscriptions {
    pub fn new(imports: Vec<Import>) -> Self {
        Self {
            imports,
            pending_requests: Vec::new(),
        }
    }

    /// Returns the local name of the remote's `topic`, which it builds in `buffer`.
    pub fn map_topic<'b>(
        &self,
        topic: &[u8],
        max_levels: usize,
        buffer: &'b mut Vec<u8>,
    ) -> Result<&'b [u8], MappingError> {
        let name = TopicName::parse(topic, usize::MAX)?;
        let mut mappings = self.imports.iter().map(|import| &import.mapping);
        let mapping = mappings.find(|mapping| mapping.covers(name));
        let local = mapping.ok_or(MappingError::NoMatch)?.rename(topic, buffer);
        Ok(TopicName::parse(local, max_levels)?.as_bytes())
    }

    /// Unsubscribes from the filters that are no longer configured.
    pub fn unsubscribe_removed(&mut self, remote: &RemoteSessionState, step: &mut Step<'_>) {
        for (filter, _) in &remote.subscriptions {
            if !(self.imports.iter()).any(|import| import.mapping.filter() == filter) {
                let id = step.session.inflight_mut().next_id();
                step.write_request(ClientPacket::Unsubscribe(id, filter.as_bytes()));
                self.pending_requests
                    .push((id, filter.clone(), QoS::AtMostOnce));
            }
        }
    }

    /// Requests each import with this `follows_backlog` that the remote may lack, one per packet.
    pub fn subscribe_missing(
        &mut self,
        follows_backlog: bool,
        remote: &mut RemoteSessionState,
        step: &mut Step<'_>,
    ) {
        for import in
            (self.imports.iter()).filter(|import| import.follows_backlog == follows_backlog)
        {
            let filter = import.mapping.filter();
            if remote
                .subscriptions
                .contains(&(filter.clone(), Some(import.qos)))
            {
                continue;
            }
            remote.subscriptions.retain(|(other, _)| other != filter);
            remote.subscriptions.push((filter.clone(), None));
            let (id, options) = (
                step.session.inflight_mut().next_id(),
                build_bridge_subscription(import.qos),
            );
            step.write_request(ClientPacket::Subscribe(id, filter.as_bytes(), options));
            self.pending_requests.push((id, filter.clone(), import.qos));
        }
    }

    pub fn handle_suback(
        &mut self,
        id: PacketId,
        result: Result<QoS, ReasonWithString>,
        remote: &mut RemoteSessionState,
        step: &Step<'_>,
    ) {
        let Some((filter, requested_qos)) = self.take_request(id) else {
            return;
        };
        for (known_filter, known_qos) in &mut remote.subscriptions {
            if *known_filter == filter {
                *known_qos = result.is_ok().then_some(requested_qos);
            }
        }
        let handle = step.session.handle();
        let (bridge, filter) = (
            Bridge::parse_session_id(handle.client_id().as_str()),
            filter.as_str(),
        );
        match result {
            Ok(qos) if qos >= requested_qos => {}
            Ok(qos) => warn!(
                bridge,
                filter,
                qos = qos as u8,
                "the remote granted a lower QoS"
            ),
            Err(reason) => {
                warn!(bridge, filter, %reason, "the remote refused a subscription");
                let description =
                    format!("the remote refused the subscription to {filter}: {reason}");
                let info =
                    DisconnectInfo::new(DisconnectReason::Protocol, description, false, step.now);
                handle.set_last_disconnect(info);
            }
        }
    }

    pub fn handle_unsuback(&mut self, id: PacketId, remote: &mut RemoteSessionState) {
        if let Some((filter, _)) = self.take_request(id) {
            remote.subscriptions.retain(|(known, _)| *known != filter);
        }
    }

    fn take_request(&mut self, id: PacketId) -> Option<(TopicFilter, QoS)> {
        let (_, filter, qos) = self
            .pending_requests
            .extract_if(.., |request| request.0 == id)
            .next()?;
        Some((filter, qos))
    }
}
