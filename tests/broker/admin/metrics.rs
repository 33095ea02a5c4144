//! The metrics other than traffic counters.

use super::{attach_api, build_config, build_retained, start_broker, wait_until};
use crate::passwords::{self, build_login, build_password_file};
use crate::support::{Broker, BrokerDirectory, Connect, Packet, Stop};

#[test]
fn every_metric_is_documented_and_every_reason_is_present_from_startup() {
    let (_broker, api) = start_broker("");
    let (metrics, reference) = (
        api.get_metrics(),
        include_str!("../../../docs/monitoring.md"),
    );
    for series in metrics.keys() {
        let name = series.split('{').next().unwrap();
        let name = ["_bucket", "_sum", "_count"]
            .iter()
            .fold(name, |name, suffix| name.trim_end_matches(suffix));
        let reason = series
            .split_once("reason=\"")
            .map(|(_, rest)| &rest[..rest.len() - 2]);
        for word in reason.into_iter().chain([name]) {
            assert!(reference.contains(&format!("`{word}`")), "{word}");
        }
    }
    for series in [
        r#"weirmq_messages_dropped_total{reason="full"}"#,
        r#"weirmq_disconnects_total{reason="slow_consumer"}"#,
        r#"weirmq_logins_refused_total{reason="credentials"}"#,
    ] {
        assert_eq!(metrics[series], 0.0);
    }
}

#[test]
fn refused_logins_are_counted_by_reason_and_a_probe_is_not() {
    let home = BrokerDirectory::new(&build_config(passwords::CONFIG))
        .with_file("passwords", &build_password_file(&["ann"]));
    let (broker, api) = attach_api(home.start());
    drop(broker.open_connection());
    broker.connect(build_login(Connect::clean(""), "ann"));
    let wrong = Connect::clean("").username("ann").password(b"wrong");
    for connect in [wrong.clone(), wrong, Connect::clean("")] {
        broker.send_connect(connect).receive();
    }
    let mut invalid_client = broker.open_connection();
    invalid_client.send(Packet::PingReq);
    invalid_client.expect_closed();

    let metrics = api.get_metrics();
    let refused = |(series, &count): (&String, &f64)| {
        let reason = series.strip_prefix("weirmq_logins_refused_total")?;
        (count > 0.0).then(|| format!("{reason} {count}"))
    };
    let expected = [
        r#"{reason="anonymous"} 1"#,
        r#"{reason="credentials"} 2"#,
        r#"{reason="protocol"} 1"#,
    ];
    assert_eq!(Vec::from_iter(metrics.iter().filter_map(refused)), expected);
    assert_eq!(metrics["weirmq_connections_total"], 6.0);
    assert_eq!(metrics["weirmq_logins_total"], 1.0);
}

#[test]
fn the_buckets_of_the_sync_time_add_up() {
    let (broker, api) = start_broker("");
    let mut publisher = broker.connect_client("publisher");
    (0..5).for_each(|_| publisher.publish(&build_retained("a", "value")));
    let metrics = api.get_metrics();
    let count = metrics["weirmq_store_sync_seconds_count"];
    assert!(count >= 5.0 && metrics["weirmq_store_sync_seconds_sum"] > 0.0);
    assert_eq!(
        metrics[r#"weirmq_store_sync_seconds_bucket{le="+Inf"}"#],
        count
    );
}

#[test]
fn a_bridge_has_series_under_its_name() {
    let remote = Broker::start();
    let (broker, api) = start_broker(&format!(
        "[[bridge]]\nname = 'central'\naddress = '{}'
         topics = [{{ filter = 'a', direction = 'out', qos = 1 }}]",
        remote.address()
    ));
    let series = |name| api.get_metrics()[&format!(r#"weirmq_bridge_{name}{{bridge="central"}}"#)];
    wait_until(1.0, || series("connected"));
    remote.stop(Stop::Kill);
    wait_until(0.0, || series("connected"));
    broker
        .connect_client("")
        .publish(&build_retained("a", "value"));
    wait_until(1.0, || series("backlog_messages"));

    let id = "id=$bridge/central";
    (api.send(&format!("DELETE client?{id}"), "")).expect_error(409, "needs its session");
    assert_eq!(
        api.request_json(&format!("DELETE client/backlog?{id}"))["deleted"],
        1
    );
    wait_until(1.0, || series("messages_dropped_total"));
}
