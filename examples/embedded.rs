//! Runs a broker inside an application, and exchanges messages with it without a socket.
//!
//! Run it with `cargo run --example embedded`.

use std::error::Error;

use weirmq::{Config, Message, Server};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let data_directory = tempfile::tempdir()?;
    // The keys are those of weirmq.toml. Port 0 selects a free port.
    let mut config: Config = r#"listener = [{ bind = "127.0.0.1:0" }]"#.parse()?;
    config.storage.path = data_directory.path().into();

    let server = Server::builder(config.clone()).start().await?;
    println!("MQTT clients can connect to {}", server.addresses()[0]);

    let mut subscription = server.subscribe("sensors/#")?;
    let reading = Message::new("sensors/boiler", "71.5").with_retain(true);
    // A retained QoS 1 message is on disk when this returns.
    server.publish(&reading).await?;
    let message = subscription.recv().await?;
    println!("received {:?} on {}", message.payload, message.topic);
    server.shutdown().await?;

    let server = Server::builder(config).start().await?;
    let message = server.subscribe("sensors/#")?.recv().await?;
    assert_eq!(message, reading);
    println!(
        "{} is still {:?} after a restart",
        message.topic, message.payload
    );
    server.shutdown().await?;
    Ok(())
}
