//! The metrics, `$SYS` and the API are consistent with the bytes that the clients sent and
//! received.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::sys::read_sys_values;
use super::{Api, start_broker, wait_until};
use crate::support::wire::{encode_header, read_frame};
use crate::support::{Broker, Client, Connect, KIB, Message, Packet};

const MESSAGES: usize = 2500;

const CONFIG: &str = "
    limits.max_inflight = 16
    backpressure.rule = [
        { client_id = 'reader', max_stall = '1h' },
        { client_id = 'buffer*', max_stall = '10ms' },
        { client_id = 'drop*', strategy = 'drop' },
        { client_id = 'latest*', strategy = 'latest' },
        { client_id = 'error', strategy = 'error' },
    ]";

/// The bytes that one connection wrote, and the bytes that it read.
type Recording = Arc<Mutex<[Vec<u8>; 2]>>;

struct RecordingStream(TcpStream, Recording);

#[derive(Default)]
struct TrafficRecorder(Vec<Recording>);

impl TrafficRecorder {
    fn connect(&mut self, broker: &Broker, connect: Connect) -> Client {
        let recording = self.0.push_mut(Recording::default()).clone();
        let mut client = Client::open_with_layers(broker.address(), |socket| {
            RecordingStream(socket, recording)
        });
        client.connect(connect);
        client
    }

    /// Returns the expected `received` and `sent` fields of the status.
    fn count_traffic(&self) -> [Value; 2] {
        [0, 1].map(|direction| {
            let (mut all, mut publishes) = ((0, 0), (0, 0));
            for recording in &self.0 {
                let mut rest = &recording.lock()[direction][..];
                while let Ok((first_byte, body)) = read_frame(&mut rest) {
                    let size = encode_header(first_byte, body.len()).len() + body.len();
                    all = (all.0 + 1, all.1 + size);
                    if first_byte >> 4 == 3 {
                        publishes = (publishes.0 + 1, publishes.1 + size);
                    }
                }
            }
            json!({"packets": all.0, "bytes": all.1, "messages": publishes.0, "message_bytes": publishes.1})
        })
    }
}

impl Read for RecordingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.0.read(buffer)).inspect(|&len| self.1.lock()[1].extend_from_slice(&buffer[..len]))
    }
}

impl Write for RecordingStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.0.write(bytes)).inspect(|&len| self.1.lock()[0].extend_from_slice(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn generate_messages(seed: u64) -> Vec<Message> {
    let mut rng = StdRng::seed_from_u64(seed);
    let message = |_| {
        let topic = format!(
            "{}/{}",
            ["q0", "q1"][rng.random_range(..2_usize)],
            rng.random_range(0..20)
        );
        let qos = u8::from(topic.starts_with("q1"));
        Message::new(topic, vec![0; rng.random_range(..8 * KIB)]).qos(qos)
    };
    (0..MESSAGES).map(message).collect()
}

/// Receives the remaining messages of a stalled client, and returns its drop count.
fn drain_stalled_client(api: &Api, id: &str, client: &mut Client) -> usize {
    let missed = api.get_client(id)["dropped"].as_u64().unwrap() as usize;
    client.receive_messages(MESSAGES - missed);
    assert_eq!(client.drain(), [], "{id}");
    assert_eq!(missed > 0, !id.starts_with("buffer"), "{id}");
    missed
}

#[test]
fn after_a_run_with_stalled_clients_every_counter_matches_the_recorded_traffic() {
    let ((broker, api), mut recorder) = (start_broker(CONFIG), TrafficRecorder::default());
    let mut connect = |connect| recorder.connect(&broker, connect);
    let sent = generate_messages(6);
    let qos_1_count = sent.iter().filter(|message| message.qos == 1).count();

    // At QoS 0 they stall with a full socket, and at QoS 1 with a full window.
    let mut stalled = ["buffer0", "buffer1", "drop0", "drop1", "latest0", "latest1"].map(|id| {
        let qos = u8::from(id.ends_with('1'));
        (id, connect(Connect::v5(id)).with_subscription("#", qos))
    });
    let mut slow = connect(Connect::persistent("error")).with_subscription("q1/+", 1);
    let mut disconnecting = connect(Connect::clean("buffer-leaver")).with_subscription("q1/+", 1);
    (connect(Connect::persistent("away")).with_subscription("#", 1)).disconnect();
    let mut reader = connect(Connect::clean("reader")).with_subscription("#", 1);
    let mut publisher = connect(Connect::clean("publisher"));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(reader.receive_messages(MESSAGES), sent));
        publisher.publish_all(sent.clone());
    });
    publisher.publish(&Message::new("$nobody", "").qos(2));
    wait_until(3.0, || api.get_metrics()["weirmq_clients_lagging"]);
    wait_until(4.0, || api.get_metrics()["weirmq_clients_dropping"]);

    let missed = (stalled.each_mut()).map(|(id, client)| drain_stalled_client(&api, id, client));
    while slow.try_receive().is_some() {}
    let mut slow = connect(Connect::persistent("error"));
    assert_eq!(slow.drain().len(), qos_1_count);
    disconnecting.send(Packet::Disconnect);
    while disconnecting.try_receive().is_some() {}
    reader.ping();

    let [received, sent] = recorder.count_traffic();
    wait_until(json!([received, sent]), || {
        let status = api.get("status");
        json!([status["received"], status["sent"]])
    });
    wait_until(json!([qos_1_count, 0]), || {
        let backlog = &api.get("status")["backlog"];
        json!([backlog["messages"], backlog["in_flight"]])
    });
    let (status, metrics) = (api.get("status"), api.get_metrics());
    let sys = read_sys_values(broker.connect_subscriber("sys", "$SYS/#", 0));
    let assert_consistent = |expected: Value, pointer: &str, metric: &str, topic: &str| {
        assert_eq!(status.pointer(pointer), Some(&expected), "{pointer}");
        assert_eq!(Some(metrics[metric]), expected.as_f64(), "{metric}");
        // `topic` is empty for the counters that the `$SYS` subscriber itself has changed.
        assert!(
            topic.is_empty() || sys[topic].parse().ok() == expected.as_u64(),
            "{topic}"
        );
    };
    for (direction, recorded) in [("received", received), ("sent", sent)] {
        for (field, metric, topic) in [
            ("messages", "messages_*_total", "publish/messages/*"),
            ("message_bytes", "message_*_bytes_total", "publish/bytes/*"),
            ("packets", "packets_*_total", ""),
            ("bytes", "*_bytes_total", ""),
        ] {
            let (pointer, metric) = (
                format!("/{direction}/{field}"),
                metric.replace('*', direction),
            );
            let metric = format!("weirmq_{metric}");
            assert_consistent(
                recorded[field].clone(),
                &pointer,
                &metric,
                &topic.replace('*', direction),
            );
        }
    }
    let drops = [
        ("full", missed[2] + missed[3]),
        ("superseded", missed[4] + missed[5]),
        ("offline", MESSAGES - qos_1_count),
        ("session_ended", qos_1_count),
    ];
    let disconnects = [("slow_consumer", 1), ("disconnect", 2)];
    for (field, metric, topic, counts) in [
        (
            "dropped",
            "messages_dropped",
            "backpressure/dropped",
            &drops[..],
        ),
        ("disconnects", "disconnects", "disconnects", &disconnects),
    ] {
        for reason in status[field].as_object().unwrap().keys() {
            let count = counts.iter().find(|(name, _)| name == reason);
            assert_consistent(
                json!(count.map_or(0, |&(_, count)| count)),
                &format!("/{field}/{reason}"),
                &format!(r#"weirmq_{metric}_total{{reason="{reason}"}}"#),
                &format!("{topic}/{reason}"),
            );
        }
    }
    let dropped_count: usize = drops.iter().map(|(_, count)| count).sum();
    assert_eq!(sys["publish/messages/dropped"], dropped_count.to_string());
    for (expected, pointer, metric, topic) in [
        (
            qos_1_count,
            "/backlog/messages",
            "backlog_messages",
            "backpressure/waiting/messages",
        ),
        (
            1,
            "/clients/offline",
            "clients_offline",
            "clients/disconnected",
        ),
        (
            0,
            "/clients/lagging",
            "clients_lagging",
            "backpressure/clients/lagging",
        ),
        (1, "/unmatched_messages", "messages_unmatched_total", ""),
        (9, "/clients/connected", "clients_connected", ""),
        (12, "/logins", "logins_total", ""),
    ] {
        assert_consistent(json!(expected), pointer, &format!("weirmq_{metric}"), topic);
    }
}
