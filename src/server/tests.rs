use std::assert_matches;
use std::future::pending;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::time::timeout;

use super::Error;
use super::instance::Instance;
use crate::auth::AuthenticatorChain;
use crate::broker::TaskFailure;
use crate::config::{Config, Source};
use crate::storage::{self, Page};

const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

struct PanickingWaker;

impl Wake for PanickingWaker {
    fn wake(self: Arc<Self>) {
        panic!("an injected fault");
    }
}

async fn start_instance(directory: &tempfile::TempDir) -> Instance {
    let mut config: Config = "listener = [{ bind = '127.0.0.1:0' }]".parse().unwrap();
    config.storage.path = directory.path().into();
    Instance::start(config, Source::default(), AuthenticatorChain::default())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_panic_in_a_background_task_stops_the_server_with_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let mut instance = start_instance(&directory).await;
    let broker = instance.broker.clone();
    // At the memory cap, the reaper evicts this subscriber and so calls its waker.
    let policy = broker
        .settings()
        .config
        .backpressure
        .resolve_client_policy("", None);
    let handle = broker.sessions.add_local("client".into(), policy);
    handle.set_external_usage(0, 1 << 20);
    handle.set_consumer_waker(Some(Waker::from(Arc::new(PanickingWaker))));

    let _charge = broker.memory.charge(broker.memory.limit() + 1);
    let clear_waker = async {
        broker.supervisor.wait_for_failure().await;
        handle.set_consumer_waker(None);
        pending().await
    };

    let run = async {
        tokio::select! { biased; never = clear_waker => never, result = instance.run(pending()) => result }
    };
    let result = timeout(EXIT_TIMEOUT, run).await.unwrap();
    assert_matches!(result, Err(Error::Task(TaskFailure { task: "memory cap" })));
}

#[tokio::test]
async fn a_panic_in_the_store_thread_stops_the_server_with_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let mut instance = start_instance(&directory).await;
    let store = instance.broker.sessions.storage().unwrap().clone();
    let key = store.allocate_key();
    store.read_page(
        key,
        1..2,
        1,
        Box::new(|_: Page| panic!("an injected fault")),
    );
    let result = timeout(EXIT_TIMEOUT, instance.run(pending()))
        .await
        .unwrap();
    assert_matches!(result, Err(Error::Store(storage::Error::WriterPanicked)));
}
