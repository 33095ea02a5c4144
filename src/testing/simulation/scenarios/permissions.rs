//! A reload of the ACL that overlaps a publish.

use super::harness::{build_messages, run_scenario};
use crate::auth::Acl;
use crate::clock;
use crate::flow::{DropReason, Pacer};
use crate::mqtt::codec::QoS;
use crate::mqtt::message::testing::create_numbered_chunk;
use crate::testing::simulation::mqtt::Connect;

#[test]
fn a_chunk_that_was_matched_before_a_reload_is_checked_when_it_is_sent() {
    run_scenario("", async |harness| {
        let mut subscriber = harness
            .connect_subscriber(Connect::persistent("device"), "#")
            .await;
        let broker = harness.get_broker();
        let matched = create_numbered_chunk([("secret", 0)], QoS::AtLeastOnce, &broker.memory)
            .with_generation(broker.router.permissions_generation());

        let acl_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&acl_file, "topic readwrite a\n").unwrap();
        let acl = Acl::load(acl_file.path()).unwrap();
        broker.set_settings((*broker.settings()).clone().with_acl(Some(acl)));
        broker.update_sessions().await;
        let (handle, now) = (harness.get_subscriber_handle("device"), clock::now());
        Pacer::new_non_blocking(now).enqueue_chunks(&handle, &[matched], now);

        let readable = build_messages(1);
        harness.publish_messages(&readable).await;
        assert_eq!(subscriber.receive_messages(1).await, readable);
        assert_eq!(
            handle.inspect(|flow, _, _| flow.stats().dropped(DropReason::Denied)),
            1
        );
    });
}
