//! The workloads that need no event loop: each sends a window of requests, and waits for the
//! responses before it sends the next.

use std::time::{Duration, Instant};

use crate::client::{self, Client};
use crate::connection::READ_SIZE;
use crate::connector::Endpoint;
use crate::error::LoadError;
use crate::message::Template;
use crate::packet::{PUBACK, Qos, Retain, SUBACK, Session};
use crate::sequence::{ReceivedSet, SequenceTag};
use crate::topics;
use crate::workload::Workload;

/// Publishes a retained message to each of `items` topics, at QoS 1 so that each is acknowledged.
pub fn publish_retained(broker: Endpoint, workload: &Workload) -> Result<(), LoadError> {
    if workload.payload == 0 {
        return Err(LoadError::EmptyRetained);
    }
    let (version, template) = (
        workload.versions.get_publisher_version(),
        Template::new(workload),
    );
    let mut client = Client::connect(broker, version, "keeper", Session::Clean)?;
    for indices in client::split_range(0..workload.items, workload.window) {
        let mut batch = Vec::new();
        for index in indices.clone() {
            let topic = topics::format_item_topic(workload, index);
            let mut packet = template.encode(version, &topic, Qos::AtLeastOnce, Retain::Yes);
            let (publisher, number) = (0, index as u64);
            packet
                .layout
                .write_tag(&mut packet.bytes, SequenceTag { publisher, number });
            batch.extend(packet.bytes);
        }
        client.connection.send(&batch)?;
        client.await_replies("PUBLISH", PUBACK, indices.len(), |ack| {
            ack.parse_ack_id().map(drop)
        })?;
    }
    Ok(())
}

/// Reads every retained message at QoS 0 with one new client after another, for `duration`. Returns
/// the number of messages read.
pub fn replay_retained(
    broker: Endpoint,
    workload: &Workload,
    duration: Duration,
) -> Result<u64, LoadError> {
    let (template, qos) = (Template::new(workload), Qos::AtMostOnce);
    let items = workload.items as u64;
    let mut buffer = vec![0; READ_SIZE];
    let passes = repeat_for(duration, |pass| {
        let version = workload.versions.get_subscriber_version(pass);
        let mut client = Client::connect(broker, version, &format!("sub{pass}"), Session::Clean)?;
        client.send_subscribe(&[topics::ALL_TOPICS_FILTER.into()], qos)?;

        let mut received_set = ReceivedSet::default();
        received_set.set_sent_count(items);
        client.read_until("SUBSCRIBE with every message", &mut buffer, |packet| {
            match packet.header {
                SUBACK => _ = packet.check_suback(version, qos)?,
                header if header == qos.publish_header(Retain::Yes) => {
                    let tag = template.check(&packet.parse_publish(version, qos)?, version)?;
                    received_set.insert(tag.map_or(received_set.count(), |tag| tag.number))?;
                }
                header => return Err(LoadError::Unexpected(header)),
            }
            Ok(received_set.count() == items)
        })
    })?;
    Ok(passes * items)
}

/// Creates `items` offline persistent sessions, each with one subscription.
pub fn create_offline_sessions(broker: Endpoint, workload: &Workload) -> Result<(), LoadError> {
    for numbers in client::split_range(0..workload.items, workload.window) {
        let mut clients =
            Client::connect_all(broker, workload, numbers.clone(), Session::Persistent)?;
        for (number, client) in numbers.zip(&mut clients) {
            client.send_subscribe(
                &[topics::format_item_topic(workload, number)],
                Qos::AtLeastOnce,
            )?;
        }
        for client in &mut clients {
            client.await_subacks(1, Qos::AtLeastOnce)?;
        }
        Client::disconnect_all(clients)?;
    }
    // A broker that evicted sessions would appear to use less memory.
    for number in [0, workload.items - 1] {
        let (version, id) = (
            workload.versions.get_subscriber_version(number),
            client::device_id(number),
        );
        let mut client = Client::start_connect(broker, version, &id, Session::Persistent)?;
        if !client.await_connack()? {
            return Err(LoadError::SessionLost);
        }
        Client::disconnect_all(vec![client])?;
    }
    Ok(())
}

/// Connects and disconnects batches of `clients` new clients. Returns the connection count.
pub fn run_connect_storm(
    broker: Endpoint,
    workload: &Workload,
    duration: Duration,
) -> Result<u64, LoadError> {
    let clients = workload.clients;
    let batch_count = repeat_for(duration, |batch| {
        client::split_range(batch * clients..(batch + 1) * clients, workload.window)
            .map(|numbers| Client::connect_all(broker, workload, numbers, workload.session))
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .try_for_each(Client::disconnect_all)
    })?;
    Ok(batch_count * clients as u64)
}

/// Runs `operation` at least once, and until `duration` has passed. Returns the iteration count.
fn repeat_for(
    duration: Duration,
    mut operation: impl FnMut(usize) -> Result<(), LoadError>,
) -> Result<u64, LoadError> {
    let deadline = Instant::now() + duration;
    let mut count = 0;
    while count == 0 || Instant::now() < deadline {
        operation(count)?;
        count += 1;
    }
    Ok(count as u64)
}
