//! Clients that publish to themselves or to each other.
//!
//! Such a client is paced by a flow that can drain only when acknowledgements are read, and those
//! follow its publishes in the byte stream. It must not deadlock.

use std::thread;

use crate::support::{Broker, Client, KIB, Packet, Stream};

/// The number of unacknowledged publishes per client: many times the flow's capacity.
const MAX_UNACKNOWLEDGED: usize = 500;

fn start_small_queue_broker() -> Broker {
    Broker::with_config(
        "backpressure = { max_bytes = '64KiB', max_stall = '1m' }
         limits.max_inflight = 8",
    )
}

fn build_stream(topic: &str, qos: u8) -> Stream {
    Stream::new(topic, qos, 3000).size(KIB)
}

/// Publishes `outgoing` and receives `incoming` at once, as an event loop does.
fn publish_and_receive(client: &mut Client, outgoing: &Stream, incoming: &Stream) {
    let mut unsent = outgoing.messages().zip(1..).map(|(m, id)| m.packet(id));
    client.send_all(unsent.by_ref().take(MAX_UNACKNOWLEDGED));
    let (mut completed, mut received) = (0, 0);
    while completed < outgoing.count || received < incoming.count {
        match client.receive() {
            Packet::Publish(publish) => {
                assert_eq!(publish.message, incoming.build_message(received));
                client.acknowledge(&publish);
                received += 1;
            }
            Packet::PubRec(id) => client.send(Packet::PubRel(id)),
            Packet::PubRel(id) => client.send(Packet::PubComp(id)),
            Packet::PubAck(_) | Packet::PubComp(_) => {
                completed += 1;
                client.send_all(unsent.next());
            }
            other => panic!("unexpected {other:?}"),
        }
    }
    client.ping();
}

#[test]
fn a_client_that_publishes_to_itself_receives_every_message() {
    for qos in [1, 2] {
        let broker = start_small_queue_broker();
        let own = build_stream("own", qos);
        publish_and_receive(&mut broker.connect_subscriber("a", "own", qos), &own, &own);
    }
}

#[test]
fn clients_that_publish_to_each_other_receive_every_message() {
    for qos in [1, 2] {
        let broker = start_small_queue_broker();
        let [mut a, mut b] = ["a", "b"].map(|id| broker.connect_subscriber(id, id, qos));
        let [to_a, to_b] = ["a", "b"].map(|topic| build_stream(topic, qos));
        thread::scope(|scope| {
            scope.spawn(|| publish_and_receive(&mut a, &to_b, &to_a));
            publish_and_receive(&mut b, &to_a, &to_b);
        });
    }
}
