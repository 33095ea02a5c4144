//! The admin listener, `weirmq ctl`, and the statistics that they share with `$SYS`.

mod actions;
mod backup;
mod clients;
mod consistency;
mod ctl;
mod drops;
mod health;
mod http;
mod lag;
mod listener;
mod metrics;
mod openapi;
mod public_names;
mod request_bodies;
mod retained;
mod sys;
mod watch;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use self::http::Api;
use crate::support::{Broker, BrokerDirectory, EVENT_TIMEOUT, Message};

const TOKEN: &str = "open-sesame-please";

/// Returns a configuration with an admin listener, followed by `extra_config`.
fn build_config(extra_config: &str) -> String {
    format!("admin.bind = '127.0.0.1:0'\nadmin.token = '{TOKEN}'\n{extra_config}")
}

fn start_broker(extra_config: &str) -> (Broker, Api) {
    attach_api(BrokerDirectory::new(&build_config(extra_config)).start())
}

fn attach_api(broker: Broker) -> (Broker, Api) {
    let api = Api::new(broker.listener_address(1), TOKEN);
    (broker, api)
}

/// Polls `get_actual` until it returns `expected`, for values that no log event announces.
#[track_caller]
fn wait_until<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut get_actual: impl FnMut() -> T) {
    let deadline = Instant::now() + EVENT_TIMEOUT;
    loop {
        let actual = get_actual();
        if actual == expected || Instant::now() > deadline {
            return assert_eq!(actual, expected);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Returns the string `field` of each of `items`.
fn collect_strings<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<String> {
    let text = |item: &Value| item[field].as_str().unwrap().to_owned();
    items.into_iter().map(text).collect()
}

fn build_retained(topic: &str, payload: impl Into<Vec<u8>>) -> Message {
    Message::new(topic, payload).qos(1).retained()
}
