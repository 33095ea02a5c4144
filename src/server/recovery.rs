//! Builds a broker from the contents of the store.

use tracing::info;

use crate::broker::Broker;
use crate::clock;
use crate::config::Storage;
use crate::memory::Budget;
use crate::mqtt::message::MessageChunk;
use crate::routing::retained::RetainedMessages;
use crate::settings::Settings;
use crate::storage::{self, RecoveredState, Store};

pub fn open(settings: Settings) -> Result<Broker, storage::Error> {
    open_with(
        settings,
        ahash::RandomState::new(),
        |config, memory, state_memory, retained| {
            Store::open(config, memory, state_memory, retained)
        },
    )
}

/// Like [`open`], for a simulation, which seeds `topic_hasher` and replaces [`Store::open`].
pub fn open_with(
    settings: Settings,
    topic_hasher: ahash::RandomState,
    open_store: impl FnOnce(
        &Storage,
        &Budget,
        &Budget,
        &dyn Fn(MessageChunk),
    ) -> Result<(Store, RecoveredState), storage::Error>,
) -> Result<Broker, storage::Error> {
    let config = &settings.config;
    let memory = Budget::new(config.limits.max_memory);
    let state_memory = Budget::new(config.limits.max_state_memory);
    let retained = RetainedMessages::new(&config.limits, state_memory.clone(), topic_hasher);
    if !config.storage.enabled {
        return Ok(Broker::new(settings, retained, None, memory, state_memory));
    }
    let started_at = clock::now();
    let (store, recovered) = open_store(&config.storage, &memory, &state_memory, &|message| {
        retained.restore(message)
    })?;
    let (path, sessions, messages) = (
        config.storage.path.clone(),
        recovered.sessions.len(),
        retained.len(),
    );
    let broker = Broker::new(
        settings,
        retained.with_store(store.to_storage()),
        Some(store.clone()),
        memory,
        state_memory,
    );
    broker
        .sessions
        .restore(&store.to_storage(), recovered, clock::now());
    info!(path = %path.display(), sessions, retained = messages, took = ?(clock::now() - started_at), "store opened");
    Ok(broker)
}
