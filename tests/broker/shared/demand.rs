//! How a group's messages are divided among its members.

use std::sync::mpsc;
use std::thread;

use super::{GROUP, build_connect_with_window, join_group};
use crate::support::{Broker, Connect, EVENT_TIMEOUT, Stream, Version};

#[test]
fn idle_members_of_every_version_receive_round_robin() {
    let broker = Broker::start();
    let member = |version| {
        join_group(
            &broker,
            Connect::clean(&format!("{version:?}")).version(version),
        )
    };
    let mut members = Version::ALL.map(member);
    let mut publisher = broker.connect_client("publisher");
    for (message, iteration) in Stream::new("a", 1, 30).messages().zip((0..3).cycle()) {
        publisher.publish(&message);
        assert_eq!(members[iteration].receive_message(), message);
    }
}

#[test]
fn each_message_reaches_one_member_and_each_members_share_is_in_order() {
    for qos in 0..=2 {
        let broker = Broker::with_config("runtime.threads = 2");
        let stream = &Stream::new("a", qos, 10_000);
        let (seen, all_seen) = mpsc::channel();
        thread::scope(|scope| {
            for (n, version) in Version::ALL.into_iter().cycle().take(8).enumerate() {
                let connect = Connect::clean(&format!("member-{n}")).version(version);
                let (mut member, seen) = (
                    broker.connect(connect).with_subscription(GROUP, qos),
                    seen.clone(),
                );
                scope.spawn(move || {
                    let mut last = None;
                    while let Some(message) = member.try_receive_message() {
                        let number = stream.parse_sequence_number(&message);
                        assert!(
                            last.replace(number) < Some(number),
                            "message {number} is out of order"
                        );
                        seen.send(number).unwrap();
                    }
                });
            }
            broker
                .connect_client("publisher")
                .publish_all(stream.messages());
            let next = |_| all_seen.recv_timeout(EVENT_TIMEOUT).unwrap();
            let mut numbers: Vec<_> = (0..stream.count).map(next).collect();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..stream.count));
            broker.terminate();
        });
        assert_eq!(all_seen.try_iter().count(), 0);
    }
}

#[test]
fn a_member_that_never_acknowledges_gets_only_its_window() {
    let broker = Broker::with_config("backpressure.max_stall = '1m'");
    let mut stalled = join_group(&broker, build_connect_with_window("stalled", 2));
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(Stream::new("a", 1, 2).messages());
    let _held = [(); 2].map(|()| stalled.receive_publish());

    let healthy = join_group(&broker, Connect::clean("healthy"));
    Stream::flood("a", 1).publish_and_expect(&mut publisher, &mut [healthy]);
    stalled.expect_no_delivery();
}

#[test]
fn a_member_that_never_reads_blocks_nothing() {
    let broker = Broker::with_config("backpressure.max_stall = '1m'");
    let [mut stalled, mut healthy] =
        ["stalled", "healthy"].map(|id| broker.connect_subscriber(id, GROUP, 0));
    let stream = Stream::flood("a", 0);
    let (little, mut received) = thread::scope(|scope| {
        let reading = scope.spawn(move || healthy.receive_until_closed());
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        broker.terminate();
        (stalled.receive_until_closed(), reading.join().unwrap())
    });

    assert!(little.len() < received.len());
    received.extend(little);
    received.sort_by_key(|message| stream.parse_sequence_number(message));
    assert!(received.into_iter().eq(stream.messages()));
}

#[test]
fn messages_wait_for_whichever_member_next_has_demand() {
    let broker = Broker::start();
    let mut members =
        ["first", "second"].map(|id| join_group(&broker, build_connect_with_window(id, 1)));
    let stream = Stream::new("a", 1, 10);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    let held = members.each_mut().map(|member| member.receive_publish());

    members[1].acknowledge(&held[1]);
    assert_eq!(
        members[1].receive_messages(8),
        stream.messages().skip(2).collect::<Vec<_>>()
    );
    members[0].acknowledge(&held[0]);
    members[0].expect_no_delivery();
}

#[test]
fn a_member_with_a_backlog_of_its_own_still_gets_its_groups_messages() {
    let broker = Broker::start();
    let mut member =
        join_group(&broker, build_connect_with_window("member", 1)).with_subscription("own", 1);
    let (own, shared) = (Stream::new("own", 1, 1000), Stream::new("a", 1, 10));
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(own.messages().chain(shared.messages()));

    let mut received = member.receive_messages(own.count / 2);
    received.retain(|message| message.topic == shared.topic);
    assert_eq!(received, shared.messages().collect::<Vec<_>>());
}
