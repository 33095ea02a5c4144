//! Members with different Maximum Packet Sizes.

use super::{GROUP, join_group};
use crate::support::{Broker, Client, Connect, Message, Property, Stop, Stream};

fn join_with_limit(broker: &Broker, client_id: &str) -> Client {
    let connect = Connect::v5(client_id).with(Property::MaximumPacketSize(200));
    join_group(broker, connect)
}

#[test]
fn a_message_goes_to_a_member_whose_maximum_packet_size_allows_it() {
    let broker = Broker::start();
    let mut limited = join_with_limit(&broker, "limited");
    let mut capable = join_group(&broker, Connect::clean("capable"));
    let (stream, mut publisher) = (
        Stream::new("a", 1, 20).size(1000),
        broker.connect_client(""),
    );
    for message in stream.messages() {
        publisher.publish(&message);
    }
    stream.expect_all(&mut capable);
    limited.expect_no_delivery();
}

#[test]
fn a_large_message_waits_for_an_offline_member_and_blocks_no_small_one() {
    let broker = Broker::start();
    join_group(&broker, Connect::persistent("capable")).disconnect();
    let mut limited = join_with_limit(&broker, "limited");
    let (stream, small) = (Stream::new("a", 1, 20).size(1000), Message::new("a", ""));
    let small = small.qos(1);
    (broker.connect_client("")).publish_all(stream.messages().chain([small.clone()]));
    assert_eq!(limited.receive_message(), small);
    stream.expect_all(&mut broker.resume("capable"));
}

#[test]
fn a_message_that_is_too_large_for_every_member_is_counted_and_logged() {
    let broker = Broker::start();
    let mut limited = join_with_limit(&broker, "limited");
    let messages = [1000, 0].map(|size| Message::new("a", vec![0; size]).qos(1));
    broker.connect_client("").publish_all(messages.clone());
    assert_eq!(limited.receive_message(), messages[1]);
    let logged = broker.wait_for_client_event(GROUP, "messages dropped");
    assert_eq!(logged["reason"], "too_large");
    assert_eq!(logged["count"], 1);
}

#[test]
fn a_large_message_goes_to_the_first_capable_member_that_returns_even_after_a_restart() {
    for returning in ["first", "second"] {
        let broker = Broker::start();
        let limited = Connect::v5("limited, offline").session_expiry(600);
        join_group(&broker, limited.with(Property::MaximumPacketSize(200))).disconnect();
        for client_id in ["first", "second"] {
            join_group(&broker, Connect::persistent(client_id)).disconnect();
        }
        let broker = broker.restart(Stop::Terminate);
        let mut limited = join_with_limit(&broker, "limited");
        let stream = Stream::new("a", 1, 10).size(1000);
        broker.connect_client("").publish_all(stream.messages());
        limited.expect_no_delivery();
        stream.expect_all(&mut broker.resume(returning));
    }
}
