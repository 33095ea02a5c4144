//! Lag and loss include the messages that have left a flow and not reached the client.

use std::net::TcpStream;

use serde_json::json;

use super::{Api, build_config, start_broker, wait_until};
use crate::support::{Authority, Broker, BrokerDirectory, Client, Connect, Message, Stream, Tls};

const LAGGING: &str = "client is lagging";

/// Waits until `client_id` is the only lagging client in the log, the API and the metrics.
#[track_caller]
fn expect_lagging(broker: &Broker, api: &Api, client_id: &str) {
    assert_eq!(
        broker.wait_for_client_event(client_id, LAGGING)["level"],
        "WARN"
    );
    let client = api.get_client(client_id);
    assert_eq!(client["state"], "lagging");
    assert!(client["backlog"]["oldest_seconds"].as_f64().unwrap() >= 5.0);
    wait_until(1.0, || api.get_metrics()["weirmq_clients_lagging"]);
    assert!(api.get_metrics()["weirmq_backlog_oldest_seconds"] >= 5.0);
}

/// 1 MB in 1,000 messages: more than the client's receive buffer takes, and less than the
/// broker's send buffer.
fn build_socket_stream() -> Stream {
    Stream::new("a", 0, 1000).size(1000)
}

#[test]
fn a_client_that_never_acknowledges_is_lagging_until_it_does() {
    let (broker, api) = start_broker("");
    let mut stalled = broker.connect_subscriber("stalled", "a", 1);
    let healthy = broker.connect_subscriber("healthy", "a", 1);
    let (stream, mut healthy) = (Stream::new("a", 1, 20), [healthy]);
    stream.publish_and_expect(&mut broker.connect_client("publisher"), &mut healthy);
    healthy[0].ping();
    stalled.ping();
    expect_lagging(&broker, &api, "stalled");

    stream.expect_all(&mut stalled);
    stalled.ping();
    broker.wait_for_client_event("stalled", "client has caught up");
    let client = api.get_client("stalled");
    assert_eq!(client["state"], "healthy");
    assert_eq!(client["backlog"]["oldest_seconds"], 0.0);
}

#[test]
fn the_lag_of_a_replayed_message_does_not_include_its_time_as_a_retained_message() {
    let (broker, api) = start_broker("");
    (broker.connect_client("publisher")).publish(&Message::new("a", "value").qos(1).retained());
    broker.wait_broker_seconds(2);
    let mut subscriber = broker.connect_subscriber("subscriber", "a", 1);
    subscriber.receive_publish();
    let lag = api.get_client("subscriber")["backlog"]["oldest_seconds"].clone();
    let uptime = api.get("status")["uptime_seconds"].as_f64().unwrap();
    assert!(lag.as_f64().unwrap() <= uptime - 2.0, "{lag} {uptime}");
}

#[test]
fn messages_in_flight_to_an_offline_session_show_with_their_age() {
    let (broker, api) = start_broker("");
    let member = broker.connect(Connect::persistent("member"));
    let mut member = member.with_subscription("$share/g/a", 1);
    (broker.connect_client("publisher")).publish(&Message::new("a", "").qos(1));
    member.receive_publish();
    drop(member);
    broker.wait_broker_seconds(1);
    let backlog = &api.get_client("member")["backlog"];
    assert_eq!(backlog["in_flight"], 1);
    assert!(backlog["oldest_seconds"].as_f64().unwrap() >= 1.0);
    assert!(api.get_metrics()["weirmq_backlog_oldest_seconds"] >= 1.0);
}

#[test]
#[cfg(target_os = "linux")]
fn qos_0_messages_in_the_socket_are_lag_until_the_client_reads_them() {
    let (broker, api) = start_broker("");
    let mut stalled = broker.connect_subscriber("stalled", "a", 0);
    let stream = build_socket_stream();
    broker
        .connect_client("publisher")
        .publish_all(stream.messages());
    expect_lagging(&broker, &api, "stalled");

    stream.expect_all(&mut stalled);
    broker.wait_for_client_event("stalled", "client has caught up");
    stalled.disconnect();
    broker.wait_for_client_event("stalled", "client disconnected");
    broker.wait_broker_seconds(1);
    assert_eq!(api.get("status")["dropped"]["connection_closed"], 0);
}

#[test]
#[cfg(target_os = "linux")]
fn qos_0_messages_in_the_socket_are_counted_and_logged_when_the_connection_ends() {
    let authority = Authority::new("authority");
    let server = authority.issue("localhost");
    let listeners = "[[listener]]\nbind = '127.0.0.1:0'\n\
                     [[listener]]\nbind = '127.0.0.1:0'\ntls = { cert = 'cert', key = 'key' }";
    let home = BrokerDirectory::new(&build_config(listeners)).with_file("cert", &server.cert);
    let broker = home.with_file("key", &server.key).start();
    let api = Api::new(broker.listener_address(2), super::TOKEN);
    for (listener, client_id) in [(0, "tcp"), (1, "tls")] {
        let mut socket: Option<TcpStream> = None;
        let mut keep_socket = |tcp: &TcpStream| socket = tcp.try_clone().ok();
        let mut stalled = match listener {
            0 => Client::open_with_layers(broker.listener_address(0), |tcp| {
                keep_socket(&tcp);
                tcp
            }),
            _ => Client::open_with_layers(broker.listener_address(1), |tcp| {
                keep_socket(&tcp);
                Tls::new(&authority, None).wrap_stream(tcp)
            }),
        };
        stalled.connect(Connect::clean(client_id));
        stalled.subscribe("a", 0);
        let stream = build_socket_stream();
        broker
            .connect_client("publisher")
            .publish_all(stream.messages());
        wait_until(0, || {
            api.get_client(client_id)["backlog"]["messages"].clone()
        });
        api.request_json(&format!("POST client/disconnect?id={client_id}"));

        let logged = broker.wait_for_client_event(client_id, "messages dropped");
        assert_eq!(logged["reason"], "connection_closed");
        let lost = logged["count"].as_u64().unwrap();
        let expected_drops = json!({"connection_closed": lost});
        assert_eq!(
            api.get_client(client_id)["dropped_by_reason"],
            expected_drops
        );
        // The rest is in the client's own receive buffer, in 1,006 bytes for each message.
        let received_bytes = socket.unwrap().peek(&mut vec![0; 1 << 20]).unwrap() as u64;
        let accounted = lost + received_bytes / 1006;
        assert!((995..=1005).contains(&accounted), "{lost} {received_bytes}");
    }
}
