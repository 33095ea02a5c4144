//! Which messages are forwarded, in which direction, how often, and on which topic.

use super::{BOTH, BrokerPair, V3, V5, build_message, connect_observer};
use crate::support::{Message, Property};

#[test]
fn in_both_directions_each_side_gets_one_copy() {
    for mqtt in [V5, V3] {
        let pair = BrokerPair::start_connected(&[BOTH, mqtt]);
        pair.wait_for_import("t/probe", "t/probe");
        let mut sides = [&pair.site, &pair.central].map(|side| connect_observer(side, "t/#"));
        // An echo would be forwarded before the message of a later iteration.
        for iteration in 0..14 {
            let mut sent = Message::new("t/a", iteration.to_string()).qos(2 - iteration % 3);
            sent.retain = sent.qos > 0 && iteration > 6;
            let from = usize::from(iteration % 2);
            [&pair.site, &pair.central][from]
                .connect_v5("")
                .publish(&sent);
            sides
                .iter_mut()
                .for_each(|side| assert_eq!(side.receive_message(), sent));
        }
    }
}

#[test]
fn prefixes_are_replaced_in_each_direction_and_properties_pass() {
    let pair = BrokerPair::start_connected(&["topics = [
        { filter = '#', direction = 'both', local_prefix = 'site/', remote_prefix = 'sites/7/' },
    ]"]);
    pair.wait_for_import("sites/7/probe", "site/probe");
    let sent = |topic| build_message(topic, "21.5").with(Property::end_to_end());
    let (local, remote) = (
        (&pair.site, "site/boiler"),
        (&pair.central, "sites/7/boiler"),
    );
    for ((from, name), (to, new_name)) in [(local, remote), (remote, local)] {
        let mut subscriber = connect_observer(to, "#");
        from.connect_v5("")
            .publish_all([sent("elsewhere"), sent(name)]);
        assert_eq!(subscriber.receive_message(), sent(new_name));
    }
}

#[test]
fn a_filter_forwards_only_in_its_direction_and_at_most_at_its_qos() {
    let pair = BrokerPair::start_connected(&["topics = [
        { filter = 'up/#', direction = 'out', qos = 0 },
        { filter = 'down/#', direction = 'in' },
    ]"]);
    pair.wait_for_import("down/probe", "down/probe");
    let sent = |topic| build_message(topic, "").qos(2);
    for (from, to, topics, qos) in [
        (&pair.site, &pair.central, ["down/a", "up/a"], 0),
        (&pair.central, &pair.site, ["up/a", "down/a"], 1),
    ] {
        let mut subscriber = connect_observer(to, "#");
        from.connect_v5("").publish_all(topics.map(sent));
        assert_eq!(subscriber.receive_message(), sent(topics[1]).qos(qos));
    }
}

#[test]
fn a_topic_that_several_entries_cover_goes_out_once_under_the_first_name() {
    let pair = BrokerPair::start_connected(&["topics = [
        { filter = 't/a', direction = 'out', remote_prefix = 'first/' },
        { filter = 't/#', direction = 'out', remote_prefix = 'second/' },
    ]"]);
    let mut subscriber = connect_observer(&pair.central, "#");
    pair.site
        .connect_v5("")
        .publish_all(["t/a", "t/b", "t/a"].map(|topic| build_message(topic, "")));
    let expected = ["first/t/a", "second/t/b", "first/t/a"].map(|topic| build_message(topic, ""));
    assert_eq!(subscriber.receive_messages(3), expected);
}

#[test]
fn a_message_that_expires_during_an_outage_is_not_forwarded() {
    let pair = BrokerPair::start_disconnected(&[BOTH], "");
    let stale = build_message("t/a", "stale").with([Property::MessageExpiry(1)]);
    pair.site
        .connect_v5("")
        .publish_all([stale, build_message("t/a", "lasting")]);
    pair.site.wait_broker_seconds(2);
    let mut subscriber = connect_observer(&pair.central, "t/#");
    pair.connect_bridge();
    assert_eq!(
        subscriber.receive_message(),
        build_message("t/a", "lasting")
    );
}
