//! `limits.max_memory`: only the client that uses the most memory is disconnected.

use crate::support::wire::{encode_field, encode_header};
use crate::support::{Broker, Connect, KIB, MIB, Message, Packet, Stream};

#[test]
fn the_largest_flow_is_closed_while_a_healthy_client_loses_nothing() {
    let broker = Broker::with_config(
        "limits.max_memory = '16MiB'
         backpressure.max_stall = '1m'
         [[backpressure.rule]]
         client_id = 'hog'
         max_stall = '10ms'",
    );
    let mut publisher = broker.connect_client("publisher");
    let mut large_consumer = broker.connect_subscriber("hog", "big", 0);
    let mut healthy = [broker.connect_subscriber("healthy", "big", 0)];
    let mut small_consumer = broker.connect_subscriber("modest", "small", 1);
    let small = Stream::new("small", 1, 2000).size(100);
    publisher.publish_all(small.messages());

    let big = Stream::new("big", 0, 5000).size(8 * KIB);
    big.publish_and_expect(&mut publisher, &mut healthy);

    broker.expect_disconnected("hog", "limits.max_memory");
    big.expect_strict_prefix(&large_consumer.receive_until_closed());
    small.expect_all(&mut small_consumer);
}

#[test]
fn without_storage_the_offline_session_that_uses_the_most_memory_is_ended() {
    let broker = Broker::without_storage("limits.max_memory = '8MiB'");
    let large_consumer = broker.connect(Connect::persistent("hog"));
    large_consumer.with_subscription("a", 1).disconnect();
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(Stream::flood("a", 1).messages());

    let event = broker.wait_for_event("limits.max_memory is reached: ending the largest holder");
    assert_eq!(event["client"], "hog");
    broker.wait_for_client_event("hog", "offline session ended with messages undelivered");
    assert_eq!(broker.connect(Connect::persistent("hog")).drain(), []);
    publisher.ping();
}

#[test]
fn a_partial_packet_counts() {
    let broker = Broker::with_config("limits.max_memory = '2MiB'");
    let mut bystander = broker.connect_client("bystander");
    let mut large_consumer = broker.connect_client("hog");
    large_consumer.send_bytes(
        &[
            encode_header(0x30, 15 * MIB),
            encode_field("a"),
            vec![0; 4 * MIB],
        ]
        .concat(),
    );
    large_consumer.expect_closed();
    broker.expect_disconnected("hog", "limits.max_memory");
    bystander.ping();
}

#[test]
fn a_declared_length_reserves_nothing_before_its_bytes_arrive() {
    let broker = Broker::with_config("limits.max_memory = '8MiB'");
    let packet = Message::new("a", vec![0; MIB]).qos(1).packet(1).encode();
    let (start, rest) = packet.split_at(16);
    let mut clients: Vec<_> = (0..20).map(|_| broker.connect_client("")).collect();
    for client in &mut clients {
        client.send_bytes(&[&Packet::PingReq.encode(), start].concat());
        assert_eq!(client.receive(), Packet::PingResp);
    }
    for client in &mut clients {
        client.send_bytes(rest);
        assert_eq!(client.receive(), Packet::PubAck(1));
    }
}
