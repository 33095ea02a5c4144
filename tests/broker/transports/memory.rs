//! The memory that a connection is charged against `limits.max_state_memory`.

use super::{ANY_PORT, TLS, connect_client, create_directory, expect_no_connack};
use crate::support::{Authority, Broker, Connect, Tls};

const SETTING: &str = "limits.max_state_memory";

#[test]
fn tls_connections_are_refused_once_their_state_fills_the_budget() {
    let authority = Authority::new("ca");
    let limit = "[limits]\nmax_state_memory = '128KiB'";
    let broker = create_directory(&authority, &[ANY_PORT, TLS, limit]).start();
    let tls = Tls::new(&authority, None);
    let clients =
        ["a", "b", "c"].map(|id| connect_client(&broker, id, |socket| tls.wrap_stream(socket)));
    expect_no_connack(&broker, |socket| tls.wrap_stream(socket), SETTING);
    broker.connect_client("plain").ping();
    for mut client in clients {
        client.ping();
    }
}

#[test]
fn a_session_can_resume_though_another_client_has_filled_the_budget() {
    let broker = Broker::with_config(&format!("{SETTING} = '64KiB'"));
    broker.connect(Connect::persistent("away")).disconnect();
    let requests: Vec<_> = (0..1000).map(|n| (n.to_string(), 0)).collect();
    let mut large_consumer = broker.connect_client("hog");
    large_consumer.request_subscriptions(&requests);
    broker.expect_reason("hog", "subscription refused", SETTING);
    broker.resume("away").ping();
}
