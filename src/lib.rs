//! An MQTT broker that never loses a message silently.
//!
//! This crate is the `weirmq` command, and a library that runs the same broker inside an
//! application. Start with [`Server::builder`].
//!
//! ```
//! use weirmq::{Config, Message, Server};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config: Config = r#"
//!     listener = [{ bind = "127.0.0.1:0" }]
//!     storage.enabled = false
//! "#
//! .parse()?;
//! let server = Server::builder(config).start().await?;
//! println!("listening on {}", server.addresses()[0]);
//!
//! let mut subscription = server.subscribe("sensors/#")?;
//! server.publish(&Message::new("sensors/boiler", "71.5")).await?;
//! assert_eq!(subscription.recv().await?.payload, "71.5");
//!
//! server.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! The broker logs through [`tracing`], and installs no subscriber or signal handler.
//!
//! # Cargo features
//!
//! All features are enabled by default. An application usually sets `default-features = false`.
//!
//! - `cli`: the `weirmq` command.
//! - `dashboard`: the web dashboard on the admin listener.
//! - `jemalloc`: jemalloc as the allocator of the `weirmq` command on Linux.

#![warn(missing_docs)]
// Some internal items serve only an optional feature. The default build reports unused ones.
#![cfg_attr(
    not(all(feature = "cli", feature = "dashboard")),
    allow(dead_code, unused_imports)
)]

pub use auth::{Authenticator, Credentials, Decision, User};
pub use config::Config;
pub use server::{
    Builder, DEFAULT_PORT, Error, Message, PublishError, Publisher, QoS, Sender, Server,
    Subscription, SubscriptionError, check_files,
};

// The modules are listed from the outermost layer inward, and each imports only from those after
// it. `docs/architecture.md` follows a message through them.

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod testing;

#[cfg(feature = "cli")]
pub mod cli;

mod server;

mod admin;

mod connector;

mod transport;

mod protocol;

mod broker;

mod session;

mod routing;

mod flow;

mod storage;

mod settings;

mod auth;

mod telemetry;

pub mod config;

mod mqtt;

mod clock;
mod memory;
