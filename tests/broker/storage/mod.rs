//! What the store persists across SIGTERM and `kill -9`, and what it refuses.

mod backlogs;
mod commands;
mod crash;
mod exchanges;
mod expiry;
mod file;
mod full;
mod groups;
mod retained;
mod rules;
mod sessions;
mod wills;

use crate::support::{Broker, Client, Connect, Message, Property, Stop, Version};

const HOUR: u32 = 3600;

/// An MQTT 5 client whose session never expires.
fn build_persistent_v5(client_id: &str) -> Connect {
    Connect::persistent(client_id).version(Version::V5)
}

/// Waits until deferred writes are on disk, by forcing a later commit.
fn flush_store(broker: &Broker) {
    let message = Message::new("$flush", "now").qos(1).retained();
    broker.connect_client("").publish(&message);
}

/// Closes the socket, and waits until the disconnect is persisted.
fn close_and_wait_for_commit(broker: &Broker, client: Client) {
    let peer = client.local_address();
    drop(client);
    broker.wait_for_peer_event(peer, "client disconnected");
    flush_store(broker);
}

/// Waits for 1.5 s of the broker's time, with a client that modifies no stored state.
fn wait_idle(broker: &Broker) {
    let clock = Connect::clean("clock").keep_alive(1);
    broker.connect(clock).expect_closed();
}

/// The retained messages that match `filter`, sorted.
fn receive_retained(broker: &Broker, filter: &str) -> Vec<Message> {
    let mut messages = broker.connect_v5("").with_subscription(filter, 2).drain();
    messages.sort();
    messages
}

/// Runs `test` on a new broker for each way to stop it.
fn for_each_stop(config: &str, test: impl Fn(Broker, Stop)) {
    for stop in Stop::BOTH {
        println!("stopping with {stop:?}");
        test(Broker::with_config(config), stop);
    }
}

/// Builds a QoS 1 message with the given Message Expiry Interval in seconds.
fn build_expiring_message(topic: &str, seconds: u32) -> Message {
    let message = Message::new(topic, "value").qos(1);
    message.with([Property::MessageExpiry(seconds)])
}
