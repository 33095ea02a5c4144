//! The ACL on shared subscriptions, whose members may have different permissions.

use super::{
    build_device_connect, build_message, connect_root, connect_user, drain_topics, publish_as_root,
    set_acl, start_broker,
};
use crate::passwords::build_login;
use crate::support::Property::ReceiveMaximum;
use crate::support::{Connect, Stop, Stream, Version};

const GROUP: &str = "$share/g/#";
const RULES: &str = "user ann\ntopic read a\nuser bob\ntopic read b";

#[test]
fn each_message_goes_to_a_member_that_may_read_it() {
    let broker = start_broker(RULES);
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription(GROUP, 1);
    let mut bob = connect_user(&broker, "bob", Version::V3_1_1).with_subscription(GROUP, 1);
    let topics = ["a", "a", "b", "nobody's", "b", "a", "b"];
    publish_as_root(&broker, &topics.repeat(20));
    for (member, topic) in [(&mut ann, "a"), (&mut bob, "b")] {
        assert_eq!(member.receive_messages(60), vec![build_message(topic); 60]);
    }
    assert_eq!([ann.drain(), bob.drain()], [[], []]);
}

#[test]
fn a_message_waits_for_the_offline_member_that_may_read_it_and_blocks_no_other() {
    let broker = start_broker(RULES);
    let ann = broker.connect(build_device_connect("ann"));
    ann.with_subscription(GROUP, 1).disconnect();
    let mut bob = connect_user(&broker, "bob", Version::V5).with_subscription(GROUP, 1);
    publish_as_root(&broker, &["a", "b"]);
    assert_eq!(bob.receive_message(), build_message("b"));
    assert_eq!(
        broker
            .resume_with(build_device_connect("ann"))
            .receive_message(),
        build_message("a")
    );
}

#[test]
fn joining_a_group_gives_no_access_to_its_stored_backlog() {
    let broker = start_broker(RULES);
    let ann = broker.connect(build_device_connect("ann"));
    ann.with_subscription(GROUP, 1).disconnect();
    publish_as_root(&broker, &["a"]);
    let broker = broker.restart(Stop::Terminate);
    let mut bob = connect_user(&broker, "bob", Version::V5).with_subscription(GROUP, 1);
    assert_eq!(bob.drain(), []);
    assert_eq!(
        broker
            .resume_with(build_device_connect("ann"))
            .receive_message(),
        build_message("a")
    );
}

#[test]
fn a_member_that_loses_its_permissions_is_skipped_in_the_rotation() {
    let broker = start_broker(RULES);
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("$share/g/a", 1);
    let mut other = connect_root(&broker).with_subscription("$share/g/a", 1);
    set_acl(&broker, "");
    (0..10).for_each(|_| publish_as_root(&broker, &["a"]));
    assert_eq!(other.receive_messages(10), vec![build_message("a"); 10]);
    assert_eq!(drain_topics(&mut ann), [""; 0]);
}

#[test]
fn a_member_that_may_not_read_a_stream_does_not_reorder_it_for_one_that_may() {
    let broker = start_broker(RULES);
    let ann = connect_user(&broker, "ann", Version::V3_1_1).with_subscription(GROUP, 1);
    let _bob = connect_user(&broker, "bob", Version::V3_1_1).with_subscription(GROUP, 1);
    Stream::new("a", 1, 5000).publish_and_expect(&mut connect_root(&broker), &mut [ann]);
}

#[test]
fn a_member_that_may_not_read_does_not_push_messages_onto_a_stalled_one() {
    let broker = start_broker(RULES);
    let narrow = build_login(Connect::v5("stalled"), "ann").with(ReceiveMaximum(1));
    let _stalled = broker.connect(narrow).with_subscription(GROUP, 1);
    let _bob = connect_user(&broker, "bob", Version::V5).with_subscription(GROUP, 1);
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription(GROUP, 1);
    publish_as_root(&broker, &["a"; 100]);
    assert_eq!(ann.receive_messages(99), vec![build_message("a"); 99]);
}

#[test]
fn a_line_for_share_itself_is_accepted_with_a_warning_and_grants_nothing() {
    let broker = start_broker("user ann\ntopic $share/#\ntopic $share/+/a\ntopic $share/g/a");
    let warning = "an ACL line for $share has no effect; name the filter inside it";
    assert_eq!(broker.wait_for_event(warning)["line"], 2);
    let mut ann = connect_user(&broker, "ann", Version::V3_1_1);
    assert_eq!(
        ann.request_subscriptions(&[("$share/g/a", 0), ("a", 0)]),
        [0x80, 0x80]
    );
}
