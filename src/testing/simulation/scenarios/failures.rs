//! A panic or an unreadable row affects one connection, and blocks no other.

use std::assert_matches;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::harness::{build_messages, run_scenario};
use crate::testing::simulation::host::Fault;
use crate::testing::simulation::mqtt::{Connect, Message, Packet};

const UNSPECIFIED_ERROR: u8 = 0x80;
const SERVER_UNAVAILABLE: u8 = 0x88;

#[test]
fn a_panic_in_a_connection_closes_it_and_releases_its_session() {
    run_scenario("backpressure.max_messages = 2", async |harness| {
        let connect = Connect::persistent("subscriber");
        let mut subscriber = harness.connect_subscriber(connect, "a").await;
        let (broker, subscriber_handle) = (
            harness.get_broker(),
            harness.get_subscriber_handle("subscriber"),
        );
        // The connection's task runs this command.
        let command = broker
            .sessions
            .send_command(&subscriber_handle, crate::session::SessionCommand::Panic);
        assert_eq!(command.await, None);
        assert_matches!(
            subscriber.receive_packet().await,
            Packet::DisconnectWith(UNSPECIFIED_ERROR, _)
        );

        let messages = build_messages(10);
        harness.publish_messages(&messages).await;
        let mut subscriber = harness.resume_session("subscriber").await;
        assert_eq!(subscriber.receive_messages(10).await, messages);
    });
}

#[test]
fn a_resume_is_refused_while_its_messages_in_flight_cannot_be_read() {
    run_scenario("limits.max_memory = '40MiB'", async |harness| {
        let connect = Connect::persistent("subscriber");
        let mut subscriber = harness.connect_subscriber(connect.clone(), "a").await;
        // More than a quarter of max_memory, so the offline session keeps it on disk alone.
        // It is also larger than the store's cache.
        let large = [Message::new("a", vec![7; 11 << 20]).qos(1)];
        harness.publish_messages(&large).await;
        subscriber.receive_messages(1).await;
        drop(subscriber);
        sleep(Duration::from_secs(10)).await;
        harness.host.inject_disk_fault(Fault::FailingReads);

        for _ in 0..3 {
            let (.., code) = harness.try_connect(connect.clone()).await;
            assert_eq!(code, SERVER_UNAVAILABLE);
        }
        let broker = harness.get_broker();
        let reload = broker.update_sessions();
        timeout(Duration::from_secs(1), reload).await.unwrap();

        harness.host.clear_disk_faults();
        sleep(Duration::from_secs(10)).await;
        let mut subscriber = harness.resume_session("subscriber").await;
        assert_eq!(subscriber.receive_messages(1).await, large);
    });
}
