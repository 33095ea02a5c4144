//! Authenticates MQTT clients with the application's own API keys.
//!
//! Run it with `cargo run --example authenticator`.

use std::error::Error;
use std::net::SocketAddr;

use rumqttc::{AsyncClient, ConnectionError, MqttOptions};
use subtle::ConstantTimeEq;
use weirmq::{Authenticator, Config, Credentials, Decision, Server, User};

/// Takes the password as an API key, and admits the client as the key's owner.
struct ApiKeyAuthenticator {
    /// Each key with the name of its owner. An application would query its database instead.
    keys: Vec<(&'static str, &'static str)>,
}

impl Authenticator for ApiKeyAuthenticator {
    async fn authenticate(&self, credentials: &Credentials) -> Decision {
        let Some(password) = credentials.password() else {
            return Decision::Skip;
        };
        let mut keys = self.keys.iter();
        match keys.find(|(key, _)| key.as_bytes().ct_eq(password).into()) {
            Some(&(_, owner)) => Decision::Allow(User::new(owner)),
            None => Decision::Deny,
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let config: Config = r#"
        listener = [{ bind = "127.0.0.1:0" }]
        storage.enabled = false
    "#
    .parse()?;
    let authenticator = ApiKeyAuthenticator {
        keys: vec![("example-key", "boiler")],
    };
    let server = Server::builder(config)
        .authenticator(authenticator)
        .start()
        .await?;
    let address = server
        .local_addr()
        .ok_or("the broker has no TCP listener")?;

    assert!(is_accepted(address, "example-key").await?);
    println!("the valid key was accepted");
    assert!(!is_accepted(address, "unknown-key").await?);
    println!("the unknown key was refused");

    server.shutdown().await?;
    Ok(())
}

/// Connects with `api_key` as the password, and returns whether CONNACK accepts the connection.
async fn is_accepted(address: SocketAddr, api_key: &str) -> Result<bool, Box<dyn Error>> {
    let mut options = MqttOptions::new("boiler-1", address.ip().to_string(), address.port());
    options.set_credentials("api-key", api_key);
    let (_client, mut event_loop) = AsyncClient::new(options, 1);
    match event_loop.poll().await {
        Ok(_) => Ok(true),
        Err(ConnectionError::ConnectionRefused(_)) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
