//! Commands that other tasks run on a session.

use std::time::Instant;

use dashmap::DashMap;
use tokio::sync::oneshot::Sender;

use super::state::Session;
use crate::flow::SubscriberId;
use crate::mqtt::codec::SubscriptionOptions;
use crate::mqtt::topic::TopicFilter;
use crate::routing::Router;

/// An operation on a session, with the channel for its result.
pub enum SessionCommand {
    /// Completes once the session has the current settings, which its owner applies for any command.
    ApplySettings(Sender<()>),
    ListSubscriptions(Sender<Vec<(TopicFilter, SubscriptionOptions)>>),
    UnsubscribeAll(Sender<()>),
    /// See [`Session::delete`].
    Delete(Sender<usize>),
    /// See [`Session::delete_backlog`].
    DeleteBacklog(Sender<Option<usize>>),
    /// Injects a panic into the task that owns the session.
    #[cfg(test)]
    Panic(Sender<()>),
}

impl SessionCommand {
    /// The result is discarded if the sender was cancelled.
    pub(super) fn execute(self, session: &mut Session, router: &Router, now: Instant) {
        match self {
            Self::ApplySettings(result) => _ = result.send(()),
            Self::ListSubscriptions(result) => _ = result.send(session.list_subscriptions()),
            Self::UnsubscribeAll(result) => {
                for (filter, _) in session.list_subscriptions() {
                    session.unsubscribe(&filter, router, now);
                }
                _ = result.send(());
            }
            Self::Delete(result) => _ = result.send(session.delete(now)),
            Self::DeleteBacklog(result) => _ = result.send(session.delete_backlog(now)),
            #[cfg(test)]
            Self::Panic(_result) => panic!("an injected fault"),
        }
    }
}

/// The commands that have not run yet. Few sessions have any, so they are not in the handle.
#[derive(Default)]
pub struct PendingCommands(DashMap<SubscriberId, Vec<SessionCommand>, ahash::RandomState>);

impl PendingCommands {
    pub fn push(&self, id: SubscriberId, command: SessionCommand) {
        self.0.entry(id).or_default().push(command);
    }

    pub fn take(&self, id: SubscriberId) -> Vec<SessionCommand> {
        self.0
            .remove(&id)
            .map(|(_, commands)| commands)
            .unwrap_or_default()
    }
}
