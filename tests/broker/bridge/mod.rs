//! Bridges from a `site` to a `central` weirmq through a relay, or to a scripted remote.

mod connecting;
mod incoming;
mod limits;
mod mock_remote;
mod outages;
mod relay;
mod reload;
mod retained;
mod secure;
mod topics;

use std::net::SocketAddr;

use self::relay::Relay;
use crate::support::{Broker, CONFIG_FILE, Client, Message, RETAIN_AS_PUBLISHED, Stop};

/// The bridge's session at the site.
const SESSION: &str = "$bridge/up";

const OUT: &str = "topics = [{ filter = 't/#', direction = 'out', qos = 2 }]";
const IN: &str = "topics = [{ filter = 't/#', direction = 'in', qos = 2 }]";
const BOTH: &str = "topics = [{ filter = 't/#', direction = 'both', qos = 2 }]";

const V5: &str = "mqtt = '5'";
const V3: &str = "mqtt = '3.1.1'";

/// Builds the table of the bridge `up` with the additional `keys`, which other tables may follow.
fn build_config(address: SocketAddr, keys: &[&str]) -> String {
    let keys = keys.join("\n");
    format!("[[bridge]]\nname = 'up'\naddress = '{address}'\nmax_backoff = '50ms'\n{keys}\n")
}

fn build_message(topic: &str, payload: &str) -> Message {
    Message::new(topic, payload).qos(1)
}

/// Connects a client that receives each message as published, after the retained ones.
fn connect_observer(broker: &Broker, filter: &str) -> Client {
    broker
        .connect_v5("")
        .with_subscription(filter, 2 | RETAIN_AS_PUBLISHED)
}

#[track_caller]
fn reconfigure(broker: &Broker, config: &str) {
    broker.directory().write(CONFIG_FILE, config);
    broker.reload().unwrap();
}

struct BrokerPair {
    site: Broker,
    central: Broker,
    relay: Relay,
}

impl BrokerPair {
    /// The bridge is disconnected, and has never connected.
    fn start_disconnected(keys: &[&str], central: &str) -> Self {
        let relay = Relay::new();
        Self {
            site: Broker::with_config(&build_config(relay.address(), keys)),
            central: Broker::with_config(central),
            relay,
        }
    }

    fn start_connected(keys: &[&str]) -> Self {
        let (relay, central) = (Relay::new(), Broker::start());
        relay.set_target(central.address());
        let site = Broker::with_config(&build_config(relay.address(), keys));
        site.wait_for_event("bridge connected");
        Self {
            site,
            central,
            relay,
        }
    }

    fn connect_bridge(&self) {
        self.relay.set_target(self.central.address());
    }

    /// Closes the bridge connection for the first time, and waits until the site detects it.
    fn disconnect_bridge(&self) {
        self.relay.close();
        self.site.wait_for_event("bridge disconnected");
    }

    /// Waits until the bridge has subscribed. The retained topic `remote` is imported as `local`.
    #[track_caller]
    fn wait_for_import(&self, remote: &str, local: &str) {
        let (mut observer, mut publisher) = (
            connect_observer(&self.site, local),
            self.central.connect_v5(""),
        );
        for payload in ["probe", ""] {
            publisher.publish(&build_message(remote, payload).retained());
            while observer.receive_message().payload != payload.as_bytes() {}
        }
    }

    fn restart_site(self, stop: Stop) -> Self {
        let site = self.site.restart(stop);
        Self { site, ..self }
    }

    /// The bridge is disconnected afterwards.
    fn restart_central(self, stop: Stop) -> Self {
        let directory = self.central.stop(stop);
        self.relay.close();
        let central = directory.start();
        Self { central, ..self }
    }

    /// Replaces the central broker with an empty one. The bridge is disconnected afterwards.
    fn replace_central(self) -> Self {
        self.relay.close();
        let central = Broker::start();
        Self { central, ..self }
    }
}
