//! The statements that MQTT 3.1.1 makes of a server. Those of MQTT 5 are in [`v5`].
//!
//! A test is named after its statement: `mqtt_3_1_2_24_…` is [MQTT-3.1.2-24].
//! Further statements that it shows are cited above it. Those on the form of the
//! server's packets are checked in every test, by the test client's decoder.
//!
//! The other statements bind clients alone, or concern what weirmq doesn't do:
//! authorization [MQTT-3.3.5-2], WebSocket [MQTT-6.0.0-1] to [MQTT-6.0.0-4], and
//! refusing wildcard subscriptions [MQTT-3.8.3-2].

mod connect;
mod keep_alive;
mod malformed;
mod malformed_connect;
mod publish;
mod retained;
mod sessions;
mod subscribe;
mod topics;
mod v5;
mod wills;

/// Generates a test for each row, which passes the row's bytes, and any reason code, to `$check`.
macro_rules! table {
    ($check:ident; $($name:ident: $bytes:expr $(=> $code:expr)?,)*) => {
        $(
            #[test]
            fn $name() {
                $check(&$bytes[..] $(, $code)?);
            }
        )*
    };
}
use table;
