//! PINGREQ and the Keep Alive timeout.

use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Broker, Connect, Message, Packet};

#[test]
fn mqtt_3_12_4_1_each_pingreq_gets_a_pingresp() {
    let broker = Broker::start();
    let mut client = broker.connect_client("a");
    client.send_all([Packet::PingReq, Packet::PingReq]);
    assert_eq!(client.receive(), Packet::PingResp);
    assert_eq!(client.receive(), Packet::PingResp);
}

#[test]
fn mqtt_3_1_2_24_silence_for_one_and_a_half_keep_alives_fails_the_connection() {
    let broker = Broker::start();
    let mut observer = broker.connect(Connect::clean("no keep-alive").keep_alive(0));
    observer.subscribe("will", 0);
    let will = Message::new("will", "");
    let start = Instant::now();
    let mut silent = broker.connect(Connect::clean("silent").keep_alive(1).will(&will));

    silent.expect_closed();
    assert!(start.elapsed() >= Duration::from_millis(1500));
    broker.expect_disconnected("silent", "keep-alive");
    assert_eq!(observer.receive_message(), will);
}

#[test]
fn mqtt_3_1_2_24_any_packet_that_is_received_counts_and_none_that_is_sent() {
    let broker = Broker::start();
    let mut pinger = broker.connect(Connect::clean("pinger").keep_alive(2));
    let mut publisher = broker.connect(Connect::clean("publisher").keep_alive(2));
    let listener = broker.connect(Connect::clean("listener").keep_alive(3));
    let mut listener = listener.with_subscription("tick", 0);

    // The others must outlive the listener, whose keep-alive is longer.
    let tick = Message::new("tick", "").qos(1);
    for _ in 0..300 {
        pinger.ping();
        publisher.send(tick.packet(1));
        assert_eq!(publisher.receive(), Packet::PubAck(1));
        if listener.try_receive_message().is_none() {
            return broker.expect_disconnected("listener", "keep-alive");
        }
        thread::sleep(Duration::from_millis(100));
    }
    panic!("a client that sent no packet was not disconnected");
}
