//! QoS 1 and 2 exchanges that a restart interrupts.

use super::{close_and_wait_for_commit, for_each_stop};
use crate::support::{Broker, Connect, Message, Packet, Stop, Stream};

#[test]
fn after_a_clean_stop_messages_in_flight_are_resent_with_their_ids_and_dup() {
    for is_connected in [false, true] {
        let broker = Broker::with_config("limits.max_inflight = 4");
        let mut client = broker
            .connect(Connect::persistent("a"))
            .with_subscription("a", 1);
        let stream = Stream::new("a", 1, 10);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        let mut in_flight: Vec<_> = (0..4).map(|_| client.receive_publish()).collect();
        client.acknowledge(&in_flight.remove(1));
        in_flight.push(client.receive_publish());
        let _connection = is_connected.then_some(client);

        let broker = broker.restart(Stop::Terminate);
        let mut client = broker.resume("a");
        for publish in &in_flight {
            assert_eq!(client.receive(), publish.message.duplicate(publish.id));
            client.acknowledge(publish);
        }
        assert!(client.drain().into_iter().eq(stream.messages().skip(5)));
    }
}

#[test]
fn after_a_crash_qos_1_resumes_no_later_than_the_first_unacknowledged_message() {
    let broker = Broker::start();
    let mut client = broker
        .connect(Connect::persistent("a"))
        .with_subscription("a", 1);
    let stream = Stream::new("a", 1, 100);
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    client.receive_messages(40);
    client.ping();

    let broker = broker.restart(Stop::Kill);
    let received = broker.resume("a").drain();
    let first = stream.parse_sequence_number(&received[0]);
    assert!(first <= 40, "{first}");
    assert!(received.into_iter().eq(stream.messages().skip(first)));
}

#[test]
fn what_was_delivered_and_flushed_is_not_sent_again() {
    for_each_stop("", |broker, stop| {
        broker.create_offline_session("a", "a", 1);
        let stream = Stream::new("a", 1, 100);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        let mut client = broker.resume("a");
        stream.expect_all(&mut client);
        client.ping();
        close_and_wait_for_commit(&broker, client);
        assert_eq!(broker.restart(stop).resume("a").drain(), []);
    });
}

#[test]
fn qos_2_to_a_client_continues_from_the_step_that_it_had_reached() {
    for_each_stop("", |broker, stop| {
        let mut client = broker
            .connect(Connect::persistent("a"))
            .with_subscription("a", 2);
        let stream = Stream::new("a", 2, 3);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        let [completed, released, sent] = [(); 3].map(|()| client.receive_publish());
        client.send(Packet::PubRec(completed.id));
        assert_eq!(client.receive(), Packet::PubRel(completed.id));
        client.send_all([Packet::PubComp(completed.id), Packet::PubRec(released.id)]);
        assert_eq!(client.receive(), Packet::PubRel(released.id));
        let _connection = (stop == Stop::Kill).then_some(client);

        let broker = broker.restart(stop);
        let mut client = broker.resume("a");
        assert_eq!(client.receive(), Packet::PubRel(released.id));
        assert_eq!(client.receive(), sent.message.duplicate(sent.id));
        client.expect_no_delivery();
    });
}

#[test]
fn a_qos_2_id_from_a_client_marks_a_repeat_until_it_is_released() {
    for_each_stop("", |broker, stop| {
        broker.create_offline_session("subscriber", "a", 1);
        let [first, second] = ["first", "second"].map(|text| Message::new("a", text).qos(2));
        let mut publisher = broker.connect(Connect::persistent("publisher"));
        publisher.send(first.packet(7));
        assert_eq!(publisher.receive(), Packet::PubRec(7));
        drop(publisher);

        let broker = broker.restart(stop);
        let mut publisher = broker.resume("publisher");
        publisher.send_all([first.duplicate(7), Packet::PubRel(7)]);
        assert_eq!(publisher.receive(), Packet::PubRec(7));
        assert_eq!(publisher.receive(), Packet::PubComp(7));
        drop(publisher);

        let broker = broker.restart(stop);
        let mut publisher = broker.resume("publisher");
        publisher.send(second.packet(7));
        assert_eq!(publisher.receive(), Packet::PubRec(7));
        assert_eq!(
            broker.resume("subscriber").drain(),
            [first.qos(1), second.qos(1)]
        );
    });
}
