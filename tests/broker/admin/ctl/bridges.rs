//! A bridge's state, backlog and last error in `$SYS`, the API and `weirmq ctl`.

use std::collections::BTreeMap;

use super::{run_ctl_json, run_ctl_lines, start_broker, wait_until};
use crate::support::{Broker, CONFIG_FILE, Message};

const SESSION: &str = "$bridge/up";

fn read_bridge_sys_values(broker: &Broker) -> BTreeMap<String, String> {
    let (prefix, mut values) = ("$SYS/broker/connection/up/", BTreeMap::new());
    let mut subscriber = broker.connect_subscriber("", &format!("{prefix}#"), 0);
    while !values.contains_key("last_error") {
        let Message { topic, payload, .. } = subscriber.receive_message();
        values.insert(
            topic.replace(prefix, ""),
            String::from_utf8(payload).unwrap(),
        );
    }
    values
}

#[test]
fn a_bridge_that_is_refused_shows_its_error_and_backlog_until_it_connects() {
    let remote = Broker::with_config("auth = { username = 'ann', password = 'secret' }");
    let (broker, api) = start_broker(&format!(
        "[[bridge]]\nname = 'up'\naddress = '{}'\nmax_backoff = '50ms'
         topics = [{{ filter = 'a', direction = 'out' }}]",
        remote.address()
    ));
    let refusal = broker.wait_for_event("bridge cannot connect")["reason"].clone();
    let reason = refusal.as_str().unwrap();
    (broker.connect_client("")).publish_all([1, 1, 1, 0].map(|qos| Message::new("a", "").qos(qos)));

    let read_values = || {
        ["state", "backlog/messages", "dropped"]
            .map(|name| read_bridge_sys_values(&broker)[name].clone())
    };
    wait_until(["0", "3", "1"], read_values);
    assert_eq!(read_bridge_sys_values(&broker)["last_error"], reason);
    assert_eq!(api.get_client(SESSION)["last_disconnect"]["text"], reason);
    let listed = run_ctl_json(&broker, &["clients", "--kind", "bridge"]);
    assert_eq!(listed[0]["backlog"]["messages"], 3);
    assert!(
        run_ctl_lines(&broker, &["client", SESSION])
            .concat()
            .contains(reason)
    );
    assert!(
        run_ctl_lines(&broker, &["status"])
            .concat()
            .contains("$bridge/up: offline; 3")
    );

    remote
        .directory()
        .write(CONFIG_FILE, "auth.allow_anonymous = true");
    remote.reload().unwrap();
    wait_until(["1", "0", "1"], read_values);
    let bridge = api.get_client(SESSION);
    assert_eq!(bridge["address"], remote.address().to_string());
    remote.wait_for_client_event(bridge["username"].as_str().unwrap(), "client connected");
}
