//! Retained messages and their deletions stay retained across the bridge.

use super::mock_remote::MockRemote;
use super::{
    BOTH, BrokerPair, OUT, V3, V5, build_config, build_message, connect_observer, reconfigure,
};
use crate::support::{Broker, Message, Stop};

fn build_retained(topic: &str, payload: &str) -> Message {
    build_message(topic, payload).retained()
}

/// Waits until all messages published at `from` have been forwarded, and returns the retained
/// messages of `to`.
fn sync_and_get_retained(from: &Broker, to: &Broker) -> Vec<Message> {
    let (mut subscriber, marker) = (
        connect_observer(to, "t/marker"),
        build_message("t/marker", ""),
    );
    from.connect_v5("").publish(&marker);
    assert_eq!(subscriber.receive_message(), marker);
    let mut retained = connect_observer(to, "#").drain();
    retained.retain(|each| *each != marker);
    retained.sort();
    retained
}

#[test]
fn values_and_deletions_are_forwarded_in_both_directions() {
    for mqtt in [V5, V3] {
        let pair = BrokerPair::start_connected(&[BOTH, mqtt]);
        pair.wait_for_import("t/probe", "t/probe");
        for (from, to) in [(&pair.site, &pair.central), (&pair.central, &pair.site)] {
            from.connect_v5("").publish(&build_retained("t/a", "on"));
            assert_eq!(
                sync_and_get_retained(from, to),
                [build_retained("t/a", "on")]
            );
            from.connect_v5("").publish(&build_retained("t/a", ""));
            assert_eq!(sync_and_get_retained(from, to), []);
        }
    }
}

#[test]
fn a_new_bridge_brings_each_side_what_the_other_has_retained() {
    for mqtt in [V5, V3] {
        let (site, central) = (Broker::start(), Broker::start());
        let values =
            |side| (0..1500).map(move |n| build_retained(&format!("t/{side}/{n:04}"), "on"));
        site.connect_v5("").publish_all(values("site"));
        central.connect_v5("").publish_all(values("central"));
        let mut last = connect_observer(&site, "t/central/1499");
        reconfigure(&site, &build_config(central.address(), &[BOTH, mqtt]));
        last.receive_message();
        let all = Vec::from_iter(values("central").chain(values("site")));
        assert_eq!(sync_and_get_retained(&site, &central), all);
        assert_eq!(sync_and_get_retained(&central, &site), all);
    }
}

#[test]
fn changes_at_qos_0_survive_an_outage_and_a_restart() {
    for mqtt in [V5, V3] {
        let pair = BrokerPair::start_connected(&[BOTH, mqtt]);
        pair.site.connect_v5("").publish_all([
            build_retained("t/changed", "old"),
            build_retained("t/deleted", "old"),
        ]);
        assert_eq!(sync_and_get_retained(&pair.site, &pair.central).len(), 2);
        pair.disconnect_bridge();
        let changes = [
            build_retained("t/changed", "new"),
            build_retained("t/deleted", ""),
        ];
        pair.site
            .connect_v5("")
            .publish_all(changes.map(|each| each.qos(0)));
        let pair = pair.restart_site(Stop::Terminate);
        pair.connect_bridge();
        assert_eq!(
            sync_and_get_retained(&pair.site, &pair.central),
            [build_retained("t/changed", "new")]
        );
        // The remote's old values must not have been restored.
        let retained = sync_and_get_retained(&pair.central, &pair.site);
        assert_eq!(
            Vec::from_iter(retained.iter().map(|each| &each.payload)),
            [b"new"]
        );
    }
}

#[test]
fn a_remote_that_has_lost_everything_gets_the_values_again() {
    for restarts_too in [false, true] {
        let mut pair = BrokerPair::start_connected(&[OUT]);
        pair.site
            .connect_v5("")
            .publish(&build_retained("t/a", "on"));
        assert_eq!(
            sync_and_get_retained(&pair.site, &pair.central),
            [build_retained("t/a", "on")]
        );
        pair = pair.replace_central();
        if restarts_too {
            pair = pair.restart_site(Stop::Terminate);
        }
        let mut subscriber = connect_observer(&pair.central, "t/a");
        pair.connect_bridge();
        assert_eq!(subscriber.receive_message(), build_retained("t/a", "on"));
    }
}

#[test]
fn a_remote_that_has_kept_the_session_is_not_sent_them_again() {
    let (mock_remote, site) = MockRemote::with_site(&[OUT]);
    site.connect_v5("").publish(&build_retained("t/a", "on"));
    let mut connection = mock_remote.accept_new_session(&[]);
    connection.expect_and_acknowledge(&build_retained("t/a", "on"));
    connection.expect_no_packet();
    drop(connection);
    let mut connection = mock_remote.accept_resumed_session();
    connection.expect_no_packet();
    let _site = site.restart(Stop::Terminate);
    mock_remote.accept_resumed_session().expect_no_packet();
}
