//! Subscription options and identifiers, and the codes in SUBACK and UNSUBACK.

use crate::support::Property::SubscriptionId;
use crate::support::reason::{NO_SUBSCRIPTION_EXISTED, QUOTA_EXCEEDED, SUCCESS};
use crate::support::{
    Broker, Connect, Message, NO_LOCAL, Packet, REPLAY_IF_NEW, REPLAY_NEVER, RETAIN_AS_PUBLISHED,
    Version,
};

const LARGEST_ID: u32 = 268_435_455;

/// Also [MQTT-3.8.4-1] [MQTT-3.8.4-2] [MQTT-3.8.4-5] to [MQTT-3.8.4-7], and [MQTT-3.9.3-2].
#[test]
fn mqtt_3_9_3_1_suback_has_a_code_for_each_filter_in_order() {
    let broker =
        Broker::with_config("limits = { max_subscriptions_per_client = 3, max_topic_levels = 2 }");
    let requests = [
        ("a", 2),
        ("too/many/levels", 0),
        ("b", NO_LOCAL),
        ("c", 1),
        ("d", 1),
    ];
    let codes = broker.connect_v5("a").request_subscriptions(&requests);
    assert_eq!(codes, [2, QUOTA_EXCEEDED, 0, 1, QUOTA_EXCEEDED]);
}

/// Also [MQTT-3.10.4-1] [MQTT-3.10.4-2] [MQTT-3.10.4-4] to [MQTT-3.10.4-6], and [MQTT-3.11.3-2].
#[test]
fn mqtt_3_11_3_1_unsuback_says_of_each_filter_whether_it_existed() {
    let broker = Broker::start();
    let mut client = broker.connect_v5("a").with_subscription("a/+", 0);
    let codes = client.unsubscribe(&["a/b", "a/+", "a/+"]);
    assert_eq!(
        codes,
        [NO_SUBSCRIPTION_EXISTED, SUCCESS, NO_SUBSCRIPTION_EXISTED]
    );
    client.publish(&Message::new("a/b", ""));
    assert_eq!(client.drain(), []);
}

#[test]
fn mqtt_3_10_4_3_a_delivery_that_has_begun_is_completed_after_unsubscribe() {
    let broker = Broker::start();
    let mut client = broker.connect_v5("a").with_subscription("a", 2);
    client.publish(&Message::new("a", "").qos(2));
    let id = client.receive_publish().id;
    client.unsubscribe(&["a"]);
    client.send(Packet::PubRec(id));
    assert_eq!(client.receive(), Packet::PubRel(id));
}

#[test]
fn mqtt_3_8_3_3_no_local_withholds_only_the_clients_own_messages() {
    let broker = Broker::start();
    let connect = Connect::v5("a").session_expiry(600);
    broker
        .connect(connect.clone())
        .with_subscription("a", NO_LOCAL)
        .disconnect();
    let mut client = broker.resume_with(connect);
    let mut other = broker.connect_v5("other").with_subscription("a", NO_LOCAL);
    let [own, foreign] = ["own", "foreign"].map(|payload| Message::new("a", payload));
    client.publish(&own);
    other.publish(&foreign);
    assert_eq!(client.drain(), [foreign]);
    assert_eq!(other.drain(), [own]);
}

#[test]
fn mqtt_3_8_3_3_no_local_leaves_an_overlapping_subscription_alone() {
    let broker = Broker::start();
    let mut client = broker
        .connect_v5("a")
        .with_subscription("#", 2 | NO_LOCAL)
        .with_subscription("a", 0);
    client.publish(&Message::new("a", "").qos(2));
    assert_eq!(client.drain(), [Message::new("a", "")]);
}

/// Also [MQTT-3.3.1-12].
#[test]
fn mqtt_3_3_1_13_only_retain_as_published_keeps_the_flag() {
    for sender in Version::ALL {
        let broker = Broker::start();
        let mut keeping = broker
            .connect_v5("")
            .with_subscription("a", RETAIN_AS_PUBLISHED);
        let mut clearing = broker.connect_v5("").with_subscription("a", 0);
        let plain = Message::new("a", "x");
        let sent = [plain.clone().retained(), plain.clone()];
        broker
            .connect(Connect::clean("p").version(sender))
            .publish_all(sent.clone());
        assert_eq!(keeping.drain(), sent);
        assert_eq!(clearing.drain(), [plain.clone(), plain]);
    }
}

/// Also [MQTT-3.3.1-10] [MQTT-3.3.1-11] [MQTT-3.8.4-4].
#[test]
fn mqtt_3_3_1_9_retain_handling_decides_which_subscribe_replays() {
    let broker = Broker::start();
    broker
        .connect_v5("publisher")
        .publish(&Message::new("a", "x").retained());
    for (handling, replays) in [
        (0, [1, 1, 1]),
        (REPLAY_IF_NEW, [1, 0, 1]),
        (REPLAY_NEVER, [0; 3]),
    ] {
        let mut client = broker.connect_v5("");
        for (round, expected) in replays.into_iter().enumerate() {
            if round == 2 {
                client.unsubscribe(&["a"]);
            }
            client.subscribe("a", handling);
            assert_eq!(client.drain().len(), expected, "{handling:#04x}, {round}");
        }
    }
}

#[test]
fn mqtt_3_3_4_3_live_and_retained_messages_carry_the_identifier() {
    for sender in Version::ALL {
        for (qos, id) in [(0, 1), (1, 128), (2, LARGEST_ID)] {
            let broker = Broker::start();
            let mut publisher = broker.connect(Connect::clean("p").version(sender));
            let live = Message::new("a", "x").qos(qos);
            let sent = [live.clone().retained(), live];
            publisher.publish(&sent[0]);
            let mut client = broker.connect_v5("a");
            client.subscribe_with_identifier(id, &["a"], qos);
            publisher.publish(&sent[1]);
            assert_eq!(client.drain(), sent.map(|m| m.with([SubscriptionId(id)])));
        }
    }
}

/// Also [MQTT-3.3.4-2].
#[test]
fn mqtt_3_3_4_4_one_copy_has_every_identifier_and_the_highest_qos() {
    let broker = Broker::start();
    let mut client = broker.connect_v5("a").with_subscription("+/b", 0);
    for (id, filter, qos) in [(1, "a/b", 0), (2, "a/+", 1), (3, "#", 0), (4, "a/c", 2)] {
        client.subscribe_with_identifier(id, &[filter], qos);
    }
    let mut neighbour = broker.connect_v5("neighbour");
    neighbour.subscribe_with_identifier(9, &["a/b"], 0);
    let message = Message::new("a/b", "");
    broker
        .connect_v5("publisher")
        .publish(&message.clone().qos(2));

    let mut received = client.drain();
    received.iter_mut().for_each(|copy| copy.properties.sort());
    assert_eq!(
        received,
        [message.clone().qos(1).with([1, 2, 3].map(SubscriptionId))]
    );
    assert_eq!(neighbour.drain(), [message.with([SubscriptionId(9)])]);
}

#[test]
fn mqtt_3_8_4_3_subscribing_again_replaces_the_options_and_the_identifier() {
    let broker = Broker::start();
    let mut client = broker.connect_v5("a").with_subscription("a", NO_LOCAL);
    let message = Message::new("a", "");
    for id in [1, 2] {
        client.subscribe_with_identifier(id, &["a"], 0);
        client.publish(&message);
        assert_eq!(client.drain(), [message.clone().with([SubscriptionId(id)])]);
    }
    client.subscribe("a", 0);
    client.publish(&message);
    assert_eq!(client.drain(), [message]);
}

#[test]
fn mqtt_4_4_0_1_a_resend_keeps_its_identifier() {
    let broker = Broker::start();
    let connect = Connect::v5("a").session_expiry(600);
    let mut client = broker.connect(connect.clone());
    client.subscribe_with_identifier(7, &["a"], 1);
    let message = Message::new("a", "").qos(1);
    client.publish(&message);
    let id = client.receive_publish().id;
    let resend = message.with([SubscriptionId(7)]).duplicate(id);
    assert_eq!(broker.resume_with(connect).receive(), resend);
}
