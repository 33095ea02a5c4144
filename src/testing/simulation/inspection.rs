//! Checks that read the broker's internal state: its memory use, and which states a run reaches.

use std::collections::BTreeSet;

use super::scenario_config::{GROUP, ScenarioConfig, client_id};
use crate::broker::Broker;
use crate::config::Strategy;
use crate::flow::{Condition, DropReason, Flow, SessionHandle};
use crate::mqtt::message::MessageChunk;
use crate::telemetry::stats::Count;

/// An idle session keeps a few empty slots.
const IDLE_BYTES: usize = 2048;

/// A state that the quick seeds must reach, so that it stays tested.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoverageState {
    Pacing,
    Lagging,
    OfflineBacklog,
    /// A backlog on disk whose client is connected, so that it is paged in.
    ConnectedBacklog,
    Dropped,
    Superseded,
    Overflow,
    StoreFull,
    StoreFailing,
}

impl CoverageState {
    pub const ALL: [Self; 9] = [
        Self::Pacing,
        Self::Lagging,
        Self::OfflineBacklog,
        Self::ConnectedBacklog,
        Self::Dropped,
        Self::Superseded,
        Self::Overflow,
        Self::StoreFull,
        Self::StoreFailing,
    ];

    fn is_reached(self, flow: &Flow, broker: &Broker) -> bool {
        let is_on_disk = flow.disk_only_size() != (0, 0);
        let store = || broker.store.as_ref().map(|store| store.status());
        match self {
            Self::Pacing => broker.stats.get(Count::PacedMicros) > 0,
            Self::Lagging => flow.condition() == Condition::Lagging,
            Self::OfflineBacklog => is_on_disk && flow.consumer_readiness().is_none(),
            Self::ConnectedBacklog => is_on_disk && flow.consumer_readiness().is_some(),
            Self::Dropped => flow.stats().dropped(DropReason::Full) > 0,
            Self::Superseded => flow.stats().dropped(DropReason::Superseded) > 0,
            Self::Overflow => flow.stats().overflow_count > 0,
            Self::StoreFull => store().is_some_and(|store| store.is_full && !store.is_failing),
            Self::StoreFailing => store().is_some_and(|store| store.is_failing),
        }
    }
}

pub fn record_reached_states(broker: &Broker, reached: &mut BTreeSet<CoverageState>) {
    for_each_flow(broker, |_, flow| {
        reached.extend((CoverageState::ALL.iter()).filter(|state| state.is_reached(flow, broker)));
    });
}

/// Checks that the idle broker is within `limits.max_memory`, and each flow within its limit. The
/// backlogs of persistent sessions with a lossless strategy are exempt.
pub fn check_memory_limits(broker: &Broker, config: &ScenarioConfig) {
    let (used, limit) = (broker.memory.used(), broker.memory.limit());
    assert!(used <= limit, "bounded memory: {used} bytes of {limit}");
    let is_clean = |&client: &usize| !config.clients[client].is_persistent();
    let clean: Vec<_> = (0..config.clients.len())
        .filter(is_clean)
        .map(client_id)
        .collect();
    for_each_flow(broker, |handle, flow| {
        let client = handle.client_id().as_str();
        let (messages, bytes) = (flow.queued_messages(), flow.queued_bytes());
        let policy = flow.policy();
        // Under `latest` the limit counts only packet bytes, and each message may be its own chunk.
        let overhead =
            usize::from(policy.strategy == Strategy::Latest) * messages * MessageChunk::OVERHEAD;
        // Messages that are requeued from a member do not count against the group's limit.
        let is_group = client == GROUP;
        let fits = messages <= 1
            || (messages <= policy.max_messages && bytes <= policy.max_bytes + overhead);
        let is_exempt =
            is_group || (!policy.strategy.is_lossy() && !clean.iter().any(|id| id == client));
        assert!(
            fits || is_exempt,
            "bounded memory: {client} holds {messages} messages in {bytes} bytes under {policy:?}"
        );
    });
}

/// Checks that the memory of delivered messages has been released.
pub fn check_memory_is_released(broker: &Broker) {
    let (used, mut allowed) = (broker.memory.used(), 0);
    for_each_flow(broker, |_, _| allowed += IDLE_BYTES);
    assert!(
        used <= allowed,
        "bounded memory: {used} bytes in use while idle, limit {allowed}"
    );
}

fn for_each_flow(broker: &Broker, mut visit: impl FnMut(&SessionHandle, &Flow)) {
    (broker.sessions).for_each(|handle| handle.inspect(|flow, _, _| visit(handle, flow)));
}
