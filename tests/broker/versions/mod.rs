//! MQTT 3.1, 3.1.1 and 5 on one port: delivery between versions, and behavior specific to MQTT 3.

mod bridge;
mod delivery;
mod v3;
