//! Sessions, their subscriptions and their queued messages, across a restart.

use super::{build_persistent_v5, close_and_wait_for_commit, flush_store, for_each_stop};
use crate::support::Property::{self, SessionExpiry, SubscriptionId};
use crate::support::reason::SUCCESS;
use crate::support::{Connect, Message, NO_LOCAL, Packet, RETAIN_AS_PUBLISHED, Stream, Version};

#[test]
fn a_message_published_after_a_restart_reaches_a_client_that_left_before_it() {
    for_each_stop("", |broker, stop| {
        let connect = |version| Connect::persistent(&format!("{version:?}")).version(version);
        for version in Version::ALL {
            broker
                .connect(connect(version))
                .with_subscription("a/+", 1)
                .disconnect();
        }
        let broker = broker.restart(stop);
        let message = Message::new("a/b", "hello").qos(1);
        broker.connect_client("publisher").publish(&message);
        for version in Version::ALL {
            let mut client = broker.open_connection();
            // MQTT 3.1 has no Session Present.
            assert_eq!(client.connect(connect(version)), version != Version::V3_1);
            assert_eq!(client.receive_message(), message);
        }
    });
}

#[test]
fn queued_messages_keep_their_order_qos_and_properties_through_several_restarts() {
    for_each_stop("", |mut broker, stop| {
        broker
            .connect(build_persistent_v5("a"))
            .with_subscription("#", 2)
            .disconnect();
        let mut expected = Vec::new();
        for version in Version::ALL {
            let sent = [1, 2, 0, 2, 1].map(|qos| {
                let message = Message::new(format!("{version:?}"), "text").qos(qos);
                message.with(Property::end_to_end()).for_version(version)
            });
            let mut publisher = broker.connect(Connect::clean("publisher").version(version));
            publisher.publish_all(sent.clone());
            publisher.disconnect();
            expected.extend(sent.into_iter().filter(|message| message.qos > 0));
            broker = broker.restart(stop);
        }
        assert_eq!(
            broker.resume_with(build_persistent_v5("a")).drain(),
            expected
        );
    });
}

#[test]
fn subscriptions_keep_their_qos_options_and_identifiers() {
    for_each_stop("", |broker, stop| {
        let mut client = broker.connect(build_persistent_v5("a"));
        client.subscribe("lowered", 2);
        client.subscribe("lowered", 0);
        client.subscribe("not-mine", 1 | NO_LOCAL);
        client.subscribe("as-published", 1 | RETAIN_AS_PUBLISHED);
        client.subscribe_with_identifier(7, &["numbered/#"], 2);
        client.subscribe("given-up", 1);
        client.unsubscribe(&["given-up"]);
        drop(client);

        let broker = broker.restart(stop);
        let mut client = broker.resume_with(build_persistent_v5("a"));
        let on = |topic| Message::new(topic, "value").qos(2).retained();
        let topics = [
            "lowered",
            "not-mine",
            "as-published",
            "numbered/1",
            "given-up",
        ];
        client.publish_all(topics.map(on));
        let expected = [
            Message::new("lowered", "value"),
            on("as-published").qos(1),
            Message::new("numbered/1", "value")
                .qos(2)
                .with([SubscriptionId(7)]),
        ];
        assert_eq!(client.drain(), expected);
    });
}

#[test]
fn a_queued_message_keeps_the_delivery_options_that_it_was_queued_on() {
    for_each_stop("", |broker, stop| {
        let mut client = broker.connect(build_persistent_v5("a"));
        client.subscribe_with_identifier(7, &["a"], 1);
        client.subscribe("b", 2 | RETAIN_AS_PUBLISHED);
        client.disconnect();
        let [a, b] = ["a", "b"].map(|topic| Message::new(topic, "value").qos(2));
        let sent = [a.clone().retained(), b.clone().retained()];
        broker.connect_client("publisher").publish_all(sent);

        let broker = broker.restart(stop);
        let expected = [a.qos(1).with([SubscriptionId(7)]), b.retained()];
        assert_eq!(
            broker.resume_with(build_persistent_v5("a")).drain(),
            expected
        );
    });
}

#[test]
fn a_clean_start_deletes_the_stored_session() {
    for_each_stop("", |broker, stop| {
        let stream = Stream::new("a", 1, 10);
        for id in ["ended", "replaced"] {
            broker.create_offline_session(id, "a", 1);
        }
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        broker.connect_client("ended");
        broker.connect(Connect::v5("replaced").with(SessionExpiry(u32::MAX)));

        let broker = broker.restart(stop);
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        assert_eq!(broker.connect(Connect::persistent("ended")).drain(), []);
        assert_eq!(broker.resume("replaced").drain(), []);
    });
}

#[test]
fn a_session_that_ends_with_its_connection_is_not_kept() {
    for_each_stop("", |broker, stop| {
        broker.connect_subscriber("clean", "a", 1);
        let mut client = broker.connect(build_persistent_v5("shortened"));
        client.send(Packet::DisconnectWith(SUCCESS, vec![SessionExpiry(0)]));
        client.expect_closed();
        close_and_wait_for_commit(&broker, client);

        let broker = broker.restart(stop);
        for id in ["clean", "shortened"] {
            broker.connect(Connect::persistent(id));
        }
    });
}

#[test]
fn a_lossy_session_comes_back_with_what_its_strategy_kept() {
    let config = "[[backpressure.rule]]
                  client_id = 'drop'
                  strategy = 'drop'
                  max_messages = 10
                  [[backpressure.rule]]
                  client_id = 'latest'
                  strategy = 'latest'
                  max_messages = 10";
    for_each_stop(config, |broker, stop| {
        for id in ["drop", "latest"] {
            broker.create_offline_session(id, "#", 1);
        }
        let (rare, frequent) = (Stream::new("rare", 1, 1), Stream::new("frequent", 1, 1000));
        let sent: Vec<_> = rare.messages().chain(frequent.messages()).collect();
        broker.connect_client("publisher").publish_all(sent.clone());

        let broker = broker.restart(stop);
        assert_eq!(broker.resume("drop").drain(), sent[..10]);
        let latest = broker.resume("latest").drain();
        assert!(latest.len() <= 10, "{latest:?}");
        assert_eq!((latest.first(), latest.last()), (sent.first(), sent.last()));
    });
}

#[test]
fn a_value_that_qos_0_has_superseded_does_not_come_back_after_a_restart() {
    let config = "backpressure = { strategy = 'latest', max_messages = 1 }";
    for_each_stop(config, |broker, stop| {
        let connect = build_persistent_v5("display").with(Property::ReceiveMaximum(1));
        let mut display = broker.connect(connect.clone()).with_subscription("a", 1);
        let mut publisher = broker.connect_client("publisher");
        publisher.publish(&Message::new("a", "first").qos(1));
        let fills_the_window = display.receive_publish();
        publisher.publish(&Message::new("a", "stale").qos(1));
        display.ping();
        let newest = Message::new("a", "newest");
        publisher.publish(&newest);
        publisher.ping();
        display.acknowledge(&fills_the_window);
        assert_eq!(display.receive_message(), newest);
        display.ping();
        flush_store(&broker);

        let broker = broker.restart(stop);
        assert_eq!(broker.resume_with(connect).drain(), []);
    });
}
