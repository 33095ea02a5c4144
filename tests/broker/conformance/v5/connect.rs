//! CONNECT and CONNACK: the properties sent to an accepted client, and which clients are refused.

use crate::support::Property::{
    AssignedClientId, AuthenticationMethod, MaximumPacketSize, ReceiveMaximum,
    RequestResponseInformation, ServerKeepAlive, TopicAliasMaximum,
};
use crate::support::reason::{BAD_AUTHENTICATION_METHOD, KEEP_ALIVE_TIMEOUT, QUOTA_EXCEEDED};
use crate::support::{Broker, Client, Connect, Message, Packet, Property};

fn get_assigned_id(client: &Client) -> Option<String> {
    client
        .connack_properties()
        .iter()
        .find_map(|property| match property {
            AssignedClientId(id) => Some(id.clone()),
            _ => None,
        })
}

fn get_server_keep_alive(broker: &Broker, requested: u16) -> Option<u16> {
    let client = broker.connect(Connect::v5("").keep_alive(requested));
    client
        .connack_properties()
        .iter()
        .find_map(|property| match property {
            ServerKeepAlive(seconds) => Some(*seconds),
            _ => None,
        })
}

/// Also [MQTT-3.2.0-1] [MQTT-3.1.2-28] [MQTT-4.12.0-6].
#[test]
fn mqtt_3_1_4_5_connack_states_the_limits_and_withholds_no_feature() {
    let broker = Broker::with_config(
        "limits = { max_inflight = 7, max_topic_aliases = 9, max_packet_size = 2000 }",
    );
    for request_flag in [0, 1] {
        let client =
            broker.connect(Connect::v5("a").with(RequestResponseInformation(request_flag)));
        let mut stated = client.connack_properties().to_vec();
        stated.sort();
        let expected = [
            ReceiveMaximum(7),
            TopicAliasMaximum(9),
            MaximumPacketSize(2000),
        ];
        assert_eq!(stated, expected);
    }
}

#[test]
fn mqtt_3_1_3_1_every_field_is_read_in_its_order() {
    let broker = Broker::start();
    let mut observer = broker.connect_v5("watcher").with_subscription("#", 0);
    let will = Message::new("will", "gone").with([Property::user("of", "will")]);
    let connect = Connect::v5("id").with(Property::user("of", "connect"));
    drop(broker.connect(connect.will(&will).username("user").password(b"\0\xff")));
    assert_eq!(observer.receive_message(), will);
    broker.wait_for_client_event("id", "client connected");
}

#[test]
fn a_password_needs_no_username() {
    let broker = Broker::start();
    broker.connect(Connect::v5("a").password(b"token")).ping();
}

/// Also [MQTT-3.1.3-6].
#[test]
fn mqtt_3_2_2_16_each_client_without_an_id_is_sent_a_new_one() {
    let broker = Broker::start();
    let clients = ["", "", "named"].map(|id| broker.connect_v5(id));
    let [first, second, named] = clients.each_ref().map(get_assigned_id);
    assert_ne!(first.unwrap(), second.unwrap());
    assert_eq!(named, None);
}

/// Also [MQTT-3.1.3-2].
#[test]
fn mqtt_3_1_3_7_an_assigned_id_names_a_session_like_any_other() {
    let broker = Broker::start();
    let client = broker.connect(Connect::v5("").session_expiry(600));
    let id = get_assigned_id(&client).unwrap();
    client.with_subscription("a", 1).disconnect();
    let message = Message::new("a", "").qos(1);
    broker.connect_v5("publisher").publish(&message);
    let mut client = broker.resume_with(Connect::v5(&id).session_expiry(600));
    assert_eq!(client.drain(), [message]);
}

#[test]
fn mqtt_3_2_2_22_a_keep_alive_stands_unless_it_is_over_the_maximum() {
    let broker = Broker::with_config("limits.max_keep_alive = '10min'");
    for (requested, server_keep_alive) in
        [(599, None), (600, None), (601, Some(600)), (0, Some(600))]
    {
        assert_eq!(
            get_server_keep_alive(&broker, requested),
            server_keep_alive,
            "{requested}"
        );
    }
    let unlimited = Broker::start();
    for requested in [0, u16::MAX] {
        assert_eq!(get_server_keep_alive(&unlimited, requested), None);
    }
}

#[test]
fn mqtt_3_2_2_21_the_server_keep_alive_applies_only_to_mqtt_5_clients() {
    let broker = Broker::with_config("limits.max_keep_alive = '1s'");
    let mut older = broker.connect_client("older");
    broker
        .connect_v5("silent")
        .expect_disconnect(KEEP_ALIVE_TIMEOUT);
    older.ping();
}

/// Also [MQTT-3.1.4-2] [MQTT-3.2.2-6].
#[test]
fn mqtt_4_12_0_1_an_authentication_method_is_refused_and_takes_nothing_over() {
    let broker = Broker::start();
    let mut holder = broker.connect(Connect::persistent("a"));
    let method = AuthenticationMethod("SCRAM-SHA-1".into());
    let mut client = broker.open_connection();
    client.send(Packet::Connect(
        Connect::v5("a").session_expiry(600).with(method),
    ));
    client.expect_refusal(BAD_AUTHENTICATION_METHOD);
    broker.expect_reason("a", "connection refused", "authentication method");
    holder.ping();
}

#[test]
fn mqtt_3_2_2_8_a_client_past_a_limit_is_refused_with_quota_exceeded() {
    for limit in ["max_connections", "max_sessions"] {
        let broker = Broker::with_config(&format!("limits.{limit} = 1"));
        let _first = broker.connect_v5("first");
        let mut second = broker.open_connection();
        second.send(Packet::Connect(Connect::v5("second")));
        second.expect_refusal(QUOTA_EXCEEDED);
    }
}
