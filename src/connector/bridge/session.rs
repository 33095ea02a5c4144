//! A bridge's session in this broker.

use std::time::Instant;

use tracing::{info, warn};

use super::parameters::get_topic_qos;
use crate::auth::{Identity, SessionKind};
use crate::config::{Bridge, Config};
use crate::flow::{DisconnectInfo, SessionHandle};
use crate::mqtt::codec::{ClientId, RetainHandling, SessionExpiry, SubscriptionOptions};
use crate::mqtt::topic::TopicFilter;
use crate::protocol::build_bridge_subscription;
use crate::session::{
    ConnectOptions, Session, SessionClaim, SessionCommand, SessionFull, SessionManager,
    SessionStart,
};
use crate::telemetry::stats::DisconnectReason;

pub struct BridgeClaim<'a>(pub &'a Bridge);

impl SessionClaim for BridgeClaim<'_> {
    fn client_id(&self) -> ClientId {
        ClientId::from(&*self.0.session_id())
    }

    fn may_take_over(&self, _: &SessionHandle) -> bool {
        true
    }

    fn is_clean_start(&self) -> bool {
        false
    }

    fn try_resume(&self, session: &mut Session, _: &SessionManager, _: Instant) -> bool {
        session.handle().kind() == SessionKind::Bridge && !session.handle().has_ended()
    }

    fn create_session(
        &self,
        manager: &SessionManager,
        now: Instant,
    ) -> Result<Box<Session>, SessionFull> {
        let policy = manager.settings().config.resolve_bridge_policy(self.0);
        Ok(manager.create_session(self.client_id(), SessionKind::Bridge, policy, true, now))
    }

    /// A bridge without a configured client id gets a random one, which is stored as the
    /// session's user name. It is therefore unique, and lasts exactly as long as the session.
    fn initialize(
        &mut self,
        session: &mut Session,
        start: SessionStart,
        _: &SessionManager,
        _: Instant,
    ) {
        let needs_client_id =
            self.0.client_id.is_none() && session.handle().identity().username.is_none();
        if start == SessionStart::Resumed && !needs_client_id {
            return;
        }
        let generate_id = || format!("{}-{:012x}", self.0.name, rand::random::<u64>() >> 16).into();
        let options = ConnectOptions {
            identity: Identity {
                username: needs_client_id.then(generate_id),
                ..Identity::default()
            },
            expiry: SessionExpiry::NEVER,
            requested_strategy: None,
            encoder_config: None,
            will: None,
        };
        session.connect(options, None);
        if let Some(storage) = session.storage() {
            storage.request_commit();
        }
    }
}

/// Queues the retained messages again, behind the backlog, for a remote that has lost them.
pub fn replay_retained(
    session: &mut Session,
    manager: &SessionManager,
    config: &Bridge,
    now: Instant,
) {
    for (filter, mut options) in list_outgoing_subscriptions(config) {
        options.retain_handling = RetainHandling::Always;
        manager.subscribe(session, &filter, options, now);
    }
}

/// Lists each outgoing filter once, at its highest QoS.
fn list_outgoing_subscriptions(config: &Bridge) -> Vec<(TopicFilter, SubscriptionOptions)> {
    let mut subscriptions: Vec<(TopicFilter, SubscriptionOptions)> = Vec::new();
    for topic in &config.topics {
        let Some(mapping) = &topic.outbound else {
            continue;
        };
        let qos = get_topic_qos(topic);
        match subscriptions
            .iter_mut()
            .find(|(filter, _)| filter == mapping.filter())
        {
            Some((_, options)) => options.qos = options.qos.max(qos),
            None => subscriptions.push((mapping.filter().clone(), build_bridge_subscription(qos))),
        }
    }
    subscriptions
}

/// Subscribes `session` to exactly the outgoing filters of `config`. It subscribes before it
/// unsubscribes, so that a message that matches both the old and the new filters is not missed.
pub fn update_subscriptions(
    session: &mut Session,
    manager: &SessionManager,
    config: &Bridge,
    now: Instant,
) {
    let (current, configured) = (
        session.list_subscriptions(),
        list_outgoing_subscriptions(config),
    );
    for (filter, options) in &configured {
        if !current
            .iter()
            .any(|(other, other_options)| other == filter && other_options.qos == options.qos)
        {
            manager.subscribe(session, filter, *options, now);
        }
    }
    for (filter, _) in current {
        if !configured.iter().any(|(other, _)| *other == filter) {
            session.unsubscribe(&filter, manager.router(), now);
        }
    }
}

/// Unsubscribes the sessions of bridges that are no longer configured. A backlog is kept, and so
/// is a generated client id, under which the remote may have a backlog: a mistake in the
/// configuration file must not delete messages.
pub async fn disable_removed_bridges(manager: &SessionManager, config: &Config) {
    let mut removed = Vec::new();
    manager.for_each(|handle| {
        if handle.kind() == SessionKind::Bridge
            && config.find_bridge(handle.client_id().as_str()).is_none()
        {
            removed.push(handle.clone());
        }
    });
    for handle in removed {
        if manager
            .send_command(&handle, SessionCommand::UnsubscribeAll)
            .await
            .is_some()
        {
            end_session_if_unused(&handle, Instant::now());
            manager.run_timers(&handle).await;
        }
    }
}

/// Logs the removal of a bridge, and ends its flow unless the session must be kept.
fn end_session_if_unused(handle: &SessionHandle, now: Instant) {
    let bridge = Bridge::parse_session_id(handle.client_id().as_str());
    let waiting = handle.inflight_count() + handle.queued_messages();
    let description = "the bridge is no longer in the settings".into();
    handle.set_last_disconnect(DisconnectInfo::new(
        DisconnectReason::Operator,
        description,
        true,
        now,
    ));
    if waiting > 0 {
        warn!(
            bridge,
            waiting,
            "bridge removed; its backlog is kept until it returns, or its session is deleted"
        );
    } else if handle.identity().username.is_some() {
        warn!(
            bridge,
            "bridge removed; its client id is kept until it returns, or its session is deleted"
        );
    } else {
        info!(bridge, "bridge removed");
        handle.end(None, now);
    }
}
