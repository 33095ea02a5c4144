//! Shared subscriptions, `$share/GROUP/FILTER`. Statements are those of MQTT 5.

mod demand;
mod matching;
mod overflow;
mod packet_size;
mod sessions;

use crate::support::{Broker, Client, Connect, Property};

/// The group that most tests use, which gets the topic `a`.
const GROUP: &str = "$share/g/a";

fn join_group(broker: &Broker, connect: Connect) -> Client {
    broker.connect(connect).with_subscription(GROUP, 1)
}

/// Builds an MQTT 5 CONNECT with the given Receive Maximum, which limits its demand.
fn build_connect_with_window(client_id: &str, messages: u16) -> Connect {
    Connect::v5(client_id).with(Property::ReceiveMaximum(messages))
}
