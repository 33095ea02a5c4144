//! The statements that MQTT 5 makes of a server, under its own numbers.
//!
//! A rule that has no number is tested under a plain name, or in a table under
//! [MQTT-4.13.1-1]. Shared subscriptions (section 4.8.2) are in `crate::shared`.
//! What MQTT 5 repeats from 3.1.1, such as matching and the QoS exchanges, is shown
//! for every version in `crate::versions`.
//!
//! The other statements bind clients alone, or concern what weirmq doesn't do:
//! limiting QoS or retention [MQTT-3.2.2-9] to [MQTT-3.2.2-13], AUTH exchanges
//! [MQTT-4.12.0-2] to [MQTT-4.12.1-2], and WebSocket [MQTT-6.0.0-1] to [MQTT-6.0.0-4].

mod acknowledgements;
mod aliases;
mod connect;
mod disconnect;
mod malformed;
mod malformed_connect;
mod message_expiry;
mod packet_size;
mod receive_maximum;
mod sessions;
mod subscribe;
mod wills;
