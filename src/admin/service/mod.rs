//! The operations behind the admin API and `$SYS`: queries, changes and reloads.
//!
//! Work whose cost grows with the broker's size runs on a blocking thread, so that a query delays
//! no client. A change is committed to storage before its function returns.

mod blocking;
mod clients;
mod commit;
mod error;
mod messages;
mod pagination;
mod queue_owner;
mod reload;
mod report;
mod stats;
mod sys;
mod watch;

use std::sync::Arc;

use self::blocking::BlockingLimiter;
pub use self::blocking::run_blocking;
use self::clients::ClientService;
pub use self::clients::{ClientQuery, Order};
pub use self::error::Error;
use self::messages::MessageService;
pub use self::pagination::{Listing, OffsetLimit, PageRequest};
pub use self::reload::FileFingerprints;
use self::reload::Reloader;
pub use self::report::*;
pub use self::stats::{StatsCollector, TrafficCounters};
use self::sys::SysPublisher;
pub use self::watch::WatchBatch;
use crate::broker::Broker;
use crate::config::{self, Source};
use crate::connector::bridge::Bridges;
use crate::storage::Store;
use crate::transport::tls::Acceptor;

/// The number of client or retained-message lists that may be searched and sorted concurrently.
const MAX_CONCURRENT_SEARCHES: usize = 2;

/// Owns the components that an operator uses, and starts their background tasks.
pub struct AdminService {
    broker: Arc<Broker>,
    clients: ClientService,
    messages: MessageService,
    stats: Arc<StatsCollector>,
    reloader: Arc<Reloader>,
}

impl AdminService {
    /// A reload reads `source`, and the files of `acceptors`.
    pub fn new(
        broker: Arc<Broker>,
        bridges: Bridges,
        source: Source,
        acceptors: Vec<Acceptor>,
    ) -> Arc<Self> {
        let search_limiter = BlockingLimiter::new(MAX_CONCURRENT_SEARCHES);
        Arc::new(Self {
            clients: ClientService::new(broker.clone(), search_limiter.clone()),
            messages: MessageService::new(broker.clone(), search_limiter),
            stats: Arc::new(StatsCollector::new(broker.clone())),
            reloader: Arc::new(Reloader::new(broker.clone(), bridges, source, acceptors)),
            broker,
        })
    }

    pub fn clients(&self) -> &ClientService {
        &self.clients
    }

    pub fn messages(&self) -> &MessageService {
        &self.messages
    }

    pub fn stats(&self) -> &Arc<StatsCollector> {
        &self.stats
    }

    pub async fn start_bridges(&self) {
        self.reloader.reconcile_bridges().await;
    }

    /// Reloads the configuration and its files. Returns the changed keys that need a restart.
    pub async fn reload(self: &Arc<Self>) -> Result<Vec<&'static str>, config::Error> {
        self.reloader.reload_all().await
    }

    /// Reloads certificate, password and ACL files when they change. Never returns.
    pub async fn watch_files(self: Arc<Self>, fingerprints: FileFingerprints) {
        reload::watch_files(&self.reloader, &fingerprints).await;
    }

    /// Publishes the `$SYS` topics. Never returns.
    pub async fn publish_sys_topics(self: Arc<Self>) {
        let publisher = SysPublisher::new(self.broker.clone(), self.stats.clone());
        publisher.run().await;
    }

    /// Queues the deferred retained-message writes, so that an export includes them, and returns
    /// the store. Returns `None` if storage is disabled.
    pub async fn prepare_backup(&self) -> Option<&Store> {
        self.broker.save_retained().await;
        self.broker.store.as_ref()
    }
}
