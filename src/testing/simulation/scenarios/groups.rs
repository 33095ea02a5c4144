//! Shared groups whose members or flow are removed.

use std::time::Duration;

use tokio::time::sleep;

use super::harness::{build_messages, run_scenario};
use crate::clock;
use crate::flow::Eviction;
use crate::testing::simulation::mqtt::{Connect, Message, Packet, Property};

const GROUP: &str = "$share/g/a";

#[test]
fn a_member_that_joins_an_ended_group_gets_a_new_durable_group() {
    run_scenario("backpressure.strategy = 'drop'", async |harness| {
        let connect = Connect::persistent("old");
        drop(harness.connect_subscriber(connect, GROUP).await);
        let (broker, old_subscriber_handle) =
            (harness.get_broker(), harness.get_subscriber_handle("old"));
        // The session guard prevents the old member from leaving the group.
        let old_guard = broker
            .sessions
            .try_lock_offline(&old_subscriber_handle)
            .await;
        let (group, now) = (broker.router.get_group(GROUP).unwrap(), clock::now());
        (group.handle()).evict(Eviction::Memory, now);
        group.dispatch(now);

        let connect = Connect::persistent("new");
        drop(harness.connect_subscriber(connect, GROUP).await);
        drop((old_guard, broker, group));
        sleep(Duration::from_secs(1)).await;
        let messages = build_messages(3);
        harness.publish_messages(&messages).await;
        harness.commit_and_restart();
        let mut member = harness.resume_session("new").await;
        assert_eq!(member.receive_messages(3).await, messages);
    });
}

#[test]
fn qos_1_messages_in_flight_to_an_offline_member_return_to_the_group() {
    for restarts in [false, true] {
        run_scenario("", async move |harness| {
            let connect = Connect::persistent("offline");
            let mut offline = harness.connect_subscriber(connect, GROUP).await;
            let (messages, exactly_once) = (build_messages(5), [Message::new("a", "").qos(2)]);
            harness.publish_messages(&messages).await;
            harness.publish_messages(&exactly_once).await;
            offline.receive_messages(6).await;
            drop(offline);
            sleep(Duration::from_secs(1)).await;
            if restarts {
                harness.commit_and_restart();
            }

            let connect = Connect::persistent("other");
            let mut other = harness.connect_subscriber(connect, GROUP).await;
            assert_eq!(other.receive_messages(5).await, messages);
            for id in 1..=5 {
                other.send_packet(Packet::PubAck(id)).await;
            }
            sleep(Duration::from_secs(1)).await;
            harness.commit_and_restart();
            // A QoS 2 message stays with its member [MQTT-4.8.2-4].
            let mut returned = harness.resume_session("offline").await;
            assert_eq!(returned.receive_messages(1).await, exactly_once);
            assert_eq!(returned.try_receive_packet().await, None);
        });
    }
}

#[test]
fn the_only_member_of_a_group_gets_its_messages_in_order_after_a_long_offline_period() {
    run_scenario("limits.max_inflight = 2", async |harness| {
        let connect = Connect::persistent("member");
        let mut member = harness.connect_subscriber(connect, GROUP).await;
        let messages = build_messages(5);
        harness.publish_messages(&messages).await;
        member.receive_messages(2).await;
        drop(member);
        sleep(Duration::from_secs(600)).await;
        let mut member = harness.resume_session("member").await;
        assert_eq!(member.receive_messages(2).await, messages[..2]);
    });
}

#[test]
fn a_message_in_flight_returns_to_the_group_if_its_member_resumes_with_a_smaller_packet_limit() {
    run_scenario("", async |harness| {
        let connect = Connect::persistent("member");
        let mut member = harness.connect_subscriber(connect.clone(), GROUP).await;
        let large = [Message::new("a", [0; 1000]).qos(1)];
        harness.publish_messages(&large).await;
        member.receive_messages(1).await;
        let mut other = (harness.connect_subscriber(Connect::clean("other"), GROUP)).await;

        let limited = connect.with(Property::MaximumPacketSize(200));
        let (mut member, ..) = harness.try_connect(limited).await;
        assert_eq!(other.receive_messages(1).await, large);
        member.send_packet(Packet::PingReq).await;
        assert_eq!(member.receive_packet().await, Packet::PingResp);
    });
}
