//! Backlogs that exceed a flow's capacity, which are stored on disk and paged in.

use std::thread;

use super::{HOUR, build_expiring_message, close_and_wait_for_commit, for_each_stop};
use crate::backpressure::LAGGING;
use crate::support::{Broker, Client, Connect, KIB, Message, Packet, Stream};

/// A flood is 16 times the flow's capacity, and twice the memory limit for flows.
const SMALL: &str = "backpressure = { max_bytes = '1MiB', max_stall = '50ms' }
                     limits.max_memory = '8MiB'";

/// `subscriber` must receive `backlog`, and then the messages published while it reads that.
fn expect_backlog_then_live_messages(broker: &Broker, subscriber: &mut Client, backlog: &Stream) {
    let live = Stream::new(&backlog.topic, backlog.qos, 2000);
    thread::scope(|scope| {
        scope.spawn(|| broker.connect_client("live").publish_all(live.messages()));
        backlog.expect_all(subscriber);
        live.expect_all(subscriber);
    });
    assert_eq!(subscriber.drain(), []);
}

#[test]
fn an_offline_backlog_arrives_in_order_with_live_messages_behind_it() {
    let broker = Broker::with_config(SMALL);
    for qos in [1, 2] {
        let id = format!("offline-{qos}");
        broker.create_offline_session(&id, &id, qos);
        let backlog = Stream::flood(&id, qos);
        broker
            .connect_client("publisher")
            .publish_all(backlog.messages());
        expect_backlog_then_live_messages(&broker, &mut broker.resume(&id), &backlog);
    }
}

#[test]
fn a_backlog_survives_a_restart() {
    for_each_stop(SMALL, |broker, stop| {
        broker.create_offline_session("offline", "a", 1);
        let backlog = Stream::flood("a", 1);
        broker
            .connect_client("publisher")
            .publish_all(backlog.messages());
        let broker = broker.restart(stop);
        expect_backlog_then_live_messages(&broker, &mut broker.resume("offline"), &backlog);
    });
}

#[test]
fn neither_a_page_nor_a_full_window_exceeds_the_minimum_memory_limit() {
    let broker = Broker::with_config("limits.max_memory = '1MiB'");
    broker.create_offline_session("offline", "a", 1);
    let backlog = Stream::new("a", 1, 1500).size(KIB);
    let mut publisher = broker.connect_client("publisher");
    for batch in backlog.messages().collect::<Vec<_>>().chunks(50) {
        publisher.publish_all(batch.to_vec());
    }
    let mut subscriber = broker.resume("offline");
    broker.wait_broker_seconds(1); // The window fills.
    backlog.expect_all(&mut subscriber);
}

#[test]
fn a_stalled_persistent_subscriber_stays_connected_and_gets_everything() {
    let broker = Broker::with_config(SMALL);
    for qos in [1, 2] {
        let id = format!("stalled-{qos}");
        let mut stalled = broker
            .connect(Connect::persistent(&id))
            .with_subscription(&id, qos);
        let backlog = Stream::flood(&id, qos);
        broker
            .connect_client("publisher")
            .publish_all(backlog.messages());
        broker.wait_for_client_event(&id, LAGGING);
        expect_backlog_then_live_messages(&broker, &mut stalled, &backlog);
    }
}

#[test]
fn a_persistent_subscriber_that_overflows_with_qos_0_is_closed_and_keeps_its_backlog() {
    let broker = Broker::with_config(SMALL);
    let stalled = broker.connect(Connect::persistent("stalled"));
    let _stalled = stalled.with_subscription("#", 1);
    let (kept, volatile) = (
        Stream::new("kept", 1, 2000).size(KIB),
        Stream::flood("volatile", 0),
    );
    let mut publisher = broker.connect_client("publisher");
    publisher.publish_all(kept.messages().chain(volatile.messages()));
    broker.expect_disconnected("stalled", "slow consumer");
    kept.expect_all(&mut broker.resume("stalled"));
}

#[test]
fn what_is_in_flight_to_offline_sessions_need_not_fit_in_memory() {
    for_each_stop("limits.max_memory = '4MiB'", |broker, stop| {
        let ids: Vec<_> = (0..24).map(|number| format!("away-{number}")).collect();
        ids.iter()
            .for_each(|id| broker.create_offline_session(id, "a", 1));
        let backlog = Stream::new("a", 1, 8).size(64 * KIB);
        broker
            .connect_client("publisher")
            .publish_all(backlog.messages());
        for id in &ids {
            let mut client = broker.resume(id);
            backlog
                .messages()
                .for_each(|_| drop(client.receive_publish()));
            close_and_wait_for_commit(&broker, client);
        }
        let expect_resends = |broker: &Broker, ids: &[String]| {
            let bystander = broker.connect_subscriber("bystander", "b", 1);
            let stream = Stream::new("b", 1, 16).size(64 * KIB);
            stream.publish_and_expect(&mut broker.connect_client("publisher"), &mut [bystander]);
            for id in ids {
                let mut client = broker.resume(id);
                for (packet_id, message) in (1..).zip(backlog.messages()) {
                    assert_eq!(client.receive(), message.duplicate(packet_id));
                    client.send(Packet::PubAck(packet_id));
                }
                client.expect_no_delivery();
            }
        };
        expect_resends(&broker, &ids[18..]);
        expect_resends(&broker.restart(stop), &ids[..18]);
    });
}

#[test]
fn a_backlog_of_mixed_expiries_takes_no_memory_for_each_message() {
    let broker = Broker::with_config("limits.max_memory = '2MiB'");
    broker.create_offline_session("offline", "a", 1);
    let messages = [
        build_expiring_message("a", HOUR),
        Message::new("a", "value").qos(1),
    ];
    let mut publisher = broker.connect_v5("publisher");
    for _ in 0..200 {
        publisher.publish_all(messages.iter().cycle().take(200).cloned());
    }
    let mut subscriber = broker.resume("offline");
    assert_eq!(subscriber.drain().len(), 40_000);
}
