//! SUBSCRIBE and UNSUBSCRIBE.
//!
//! A filter with invalid syntax closes the connection. A filter that only exceeds a limit is
//! refused, and the other filters of its packet are still handled.

use std::fmt::Display;
use std::task::Poll;

use tracing::warn;

use super::commit_barrier::CommitDependency;
use super::step::Step;
use crate::auth::FilterAccess;
use crate::mqtt::codec::{
    ProtocolError, Reason, ServerPacket, Subscribe, SubscriptionOptions, Unsubscribe,
};
use crate::mqtt::topic::{self, TopicError, TopicFilter};

/// The number of filters that one step handles, so that a long packet delays no other client.
const FILTERS_PER_STEP: usize = 16 * 1024;

/// The reason codes of the filters handled so far in an unfinished packet. The handlers return
/// `Pending` if they must be called again with the same packet.
#[derive(Default)]
pub struct FilterResults(Vec<Reason>);

impl FilterResults {
    pub fn handle_subscribe(
        &mut self,
        subscribe: &Subscribe<'_>,
        is_bridge: bool,
        step: &mut Step<'_>,
    ) -> Result<Poll<()>, ProtocolError> {
        step.require_commit_if_durable(CommitDependency::SessionReplies);
        let handle = |(filter, options)| subscribe_filter(filter, options, is_bridge, step);
        let Some(reasons) = self.handle_filters(subscribe.requests(), handle)? else {
            return Ok(Poll::Pending);
        };
        let suback = ServerPacket::SubAck(subscribe.id, &reasons);
        step.out
            .write_required_response(step.encoder, suback)
            .map(Poll::Ready)
    }

    pub fn handle_unsubscribe(
        &mut self,
        unsubscribe: &Unsubscribe<'_>,
        step: &mut Step<'_>,
    ) -> Result<Poll<()>, ProtocolError> {
        step.require_commit_if_durable(CommitDependency::SessionReplies);
        let handle = |filter| unsubscribe_filter(filter, step);
        let Some(reasons) = self.handle_filters(unsubscribe.filters(), handle)? else {
            return Ok(Poll::Pending);
        };
        let unsuback = ServerPacket::UnsubAck(unsubscribe.id, &reasons);
        step.out
            .write_required_response(step.encoder, unsuback)
            .map(Poll::Ready)
    }

    /// Returns the reason codes once each of `requests` has one.
    fn handle_filters<T>(
        &mut self,
        requests: impl Iterator<Item = T>,
        mut handle: impl FnMut(T) -> Result<Reason, ProtocolError>,
    ) -> Result<Option<Vec<Reason>>, ProtocolError> {
        for (handled_count, request) in requests.skip(self.0.len()).enumerate() {
            if handled_count == FILTERS_PER_STEP {
                return Ok(None);
            }
            self.0.push(handle(request)?);
        }
        Ok(Some(std::mem::take(&mut self.0)))
    }
}

fn unsubscribe_filter(filter: &[u8], step: &mut Step<'_>) -> Result<Reason, ProtocolError> {
    let filter = TopicFilter::parse(filter, usize::MAX).map_err(ProtocolError::TopicFilter)?;
    match step
        .session
        .unsubscribe(&filter, &step.broker.router, step.now)
    {
        true => Ok(Reason::Success),
        false => Ok(Reason::NoSubscriptionExisted),
    }
}

fn subscribe_filter(
    filter: &[u8],
    mut options: SubscriptionOptions,
    is_bridge: bool,
    step: &mut Step<'_>,
) -> Result<Reason, ProtocolError> {
    let refuse = |reason: &dyn Display| {
        warn!(client = step.client_for_log(), %reason, "subscription refused");
        Ok(Reason::QuotaExceeded)
    };
    let filter = match TopicFilter::parse(filter, step.limits.max_topic_levels) {
        Ok(filter) => filter,
        Err(reason @ TopicError::TooManyLevels) => return refuse(&reason),
        Err(error) => return Err(ProtocolError::TopicFilter(error)),
    };
    if options.no_local && filter.is_shared() {
        // [MQTT-3.8.3-4]
        return Err(ProtocolError::Violation(
            "No Local on a shared subscription",
        ));
    }
    if let Some(permissions) = step.session.handle().permissions()
        && let FilterAccess::None(rule) = permissions.get_filter_access(&filter)
    {
        let (client, user) = (step.client_for_log(), step.user_for_log());
        let filter = topic::truncate_for_log(filter.as_str());
        warn!(client, user, filter, %rule, "subscription denied");
        return Ok(Reason::NotAuthorized);
    }
    if let Err(reason) = step.session.check_subscription_limits(&filter, step.limits) {
        return refuse(&reason);
    }
    if is_bridge {
        (options.no_local, options.retain_as_published) = (true, true);
    }
    if step.session.needs_replay(&filter, options) {
        (step.broker.pending_sys_subscriptions).queue_subscription(
            step.session.handle(),
            &filter,
            options,
        );
    }
    step.broker
        .sessions
        .subscribe(step.session, &filter, options, step.now);
    Ok(Reason::from_granted_qos(options.qos))
}
