//! Shared test support: a broker process, and a client that is independent of the library under
//! test.

mod broker;
mod client;
mod connect;
mod decode;
mod directory;
mod layers;
mod message;
mod packet;
mod pki;
mod process;
mod property;
pub mod reason;
mod stream;
mod version;
pub mod wire;

use std::time::Duration;

pub use broker::{Broker, Stop};
pub use client::{Client, connect_socket};
pub use connect::Connect;
pub use directory::{BrokerDirectory, CONFIG_FILE};
pub use layers::{Duplex, Tls, WebSocketStream};
pub use message::Message;
pub use packet::{Packet, Publish};
pub use pki::{Authority, IssuedCertificate};
pub use process::{Process, build_command, expect_failure, parse_json};
pub use property::Property;
pub use stream::Stream;
pub use version::Version;

/// How long a test waits for an event before it fails.
pub const EVENT_TIMEOUT: Duration = Duration::from_secs(30);

/// The log message for an offline session or group that ends with undelivered messages.
pub const ENDED_UNDELIVERED: &str = "offline session ended with messages undelivered";

pub const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];

/// Subscription options of MQTT 5, to combine with a QoS.
pub const NO_LOCAL: u8 = 0x04;
pub const RETAIN_AS_PUBLISHED: u8 = 0x08;
pub const REPLAY_IF_NEW: u8 = 0x10;
pub const REPLAY_NEVER: u8 = 0x20;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
