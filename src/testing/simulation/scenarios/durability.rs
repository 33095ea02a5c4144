//! Messages in flight stay in the store until their session has saved them elsewhere.

use std::time::Duration;

use tokio::time::sleep;

use super::harness::{build_messages, run_scenario};
use crate::clock;
use crate::config::Config;
use crate::flow::Eviction;
use crate::testing::simulation::mqtt::{Connect, Message, Property};

#[test]
fn an_expiry_sweep_after_an_eviction_keeps_the_messages_in_flight() {
    run_scenario("limits.max_inflight = 3", async |harness| {
        let connect = Connect::persistent("slow");
        let mut subscriber = harness.connect_subscriber(connect, "a").await;
        let messages = build_messages(3);
        harness.publish_messages(&messages).await;
        assert_eq!(subscriber.receive_messages(3).await, messages);
        let expiring = Message::new("a", "").with([Property::MessageExpiry(1)]);
        harness.publish_messages(&[expiring.qos(1)]).await;

        let later = clock::now() + Duration::from_secs(2);
        let handle = harness.get_subscriber_handle("slow");
        handle.evict(Eviction::SlowConsumer, later);
        handle.remove_expired(later);
        drop(handle);
        harness.commit_and_restart();
        let mut subscriber = harness.resume_session("slow").await;
        assert_eq!(subscriber.receive_messages(3).await, messages);
    });
}

#[test]
fn a_reload_to_a_lossy_strategy_keeps_the_messages_in_flight() {
    run_scenario("limits.max_inflight = 3", async |harness| {
        let connect = Connect::persistent("slow");
        let mut subscriber = harness.connect_subscriber(connect, "a").await;
        let messages = build_messages(10);
        harness.publish_messages(&messages).await;
        assert_eq!(subscriber.receive_messages(3).await, messages[..3]);

        let broker = harness.get_broker();
        let mut settings = (*broker.settings()).clone();
        let lossy: Config = "backpressure = { strategy = 'drop', max_messages = 2 }"
            .parse()
            .unwrap();
        settings.config.backpressure = lossy.backpressure;
        broker.set_settings(settings);
        broker.update_sessions().await;
        drop(broker);
        harness.commit_and_restart();
        let mut subscriber = harness.resume_session("slow").await;
        assert_eq!(subscriber.receive_messages(3).await, messages[..3]);
    });
}

#[test]
fn a_will_survives_a_kill_200_ms_after_its_connect() {
    run_scenario("", async |harness| {
        let will = Message::new("status", "offline").retained();
        let _device = harness
            .try_connect(Connect::clean("device").will(&will))
            .await;
        sleep(Duration::from_millis(200)).await;
        harness.kill_and_restart();
        let mut monitor = harness
            .connect_subscriber(Connect::clean("monitor"), "status")
            .await;
        assert_eq!(monitor.receive_messages(1).await, [will]);
    });
}
