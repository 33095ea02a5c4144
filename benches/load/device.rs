//! One client of the soak test. It has a persistent session, publishes numbered messages at QoS 1,
//! and subscribes to those of the next device.
//!
//! After a reconnect, both sides retransmit unacknowledged messages. Duplicates are therefore
//! counted and allowed; gaps are errors.

use std::cmp::Ordering;

use mio::{Registry, Token};

use crate::client::{self, Client};
use crate::connection::Connection;
use crate::connector::Endpoint;
use crate::error::LoadError;
use crate::message::{PublishTemplate, Template};
use crate::packet::{self, CONNACK, DISCONNECT, DUP, PUBACK, Qos, Retain, Session, Version};
use crate::sequence::SequenceTag;
use crate::topics;
use crate::workload::Workload;

const QOS: Qos = Qos::AtLeastOnce;

pub struct Device {
    index: usize,
    /// The device whose messages it gets.
    source: usize,
    version: Version,
    publish_template: PublishTemplate,
    window: u64,
    current: Option<DeviceConnection>,
    pub stats: DeviceStats,
    /// Of the messages published, those that have been sent on this connection or acknowledged.
    sent: u64,
    acknowledged: u64,
}

struct DeviceConnection {
    connection: Connection,
    accepted: bool,
    /// The connection that this one takes over. It stays open until CONNACK arrives.
    previous: Option<Connection>,
}

#[derive(Clone, Copy, Default)]
pub struct DeviceStats {
    pub published: u64,
    pub received: u64,
    pub duplicates: u64,
    pub reconnects: u64,
}

impl Device {
    pub fn connect(
        broker: Endpoint,
        workload: &Workload,
        index: usize,
        registry: &Registry,
    ) -> Result<Self, LoadError> {
        let source = (index + 1) % workload.clients;
        let version = workload.versions.get_subscriber_version(index);
        let id = client::device_id(index);
        let mut client = Client::connect(broker, version, &id, Session::Persistent)?;
        client.subscribe(&[topics::format_subtree_filter(source)], QOS)?;
        client.connection.register(registry, Token(index))?;
        let topic = topics::format_topic(workload, index, "sensor0");
        Ok(Self {
            index,
            source,
            version,
            publish_template: Template::new(workload).encode(version, &topic, QOS, Retain::No),
            window: workload.window as u64,
            current: Some(DeviceConnection {
                connection: client.connection,
                accepted: true,
                previous: None,
            }),
            stats: DeviceStats::default(),
            sent: 0,
            acknowledged: 0,
        })
    }

    pub fn is_connected(&self) -> bool {
        self.current.is_some()
    }

    /// Whether the device is waiting for CONNACK.
    pub fn is_connecting(&self) -> bool {
        self.current
            .as_ref()
            .is_some_and(|current| !current.accepted)
    }

    pub fn unacknowledged(&self) -> u64 {
        self.stats.published - self.acknowledged
    }

    /// Publishes up to `count` messages, as far as the window allows.
    pub fn publish(&mut self, count: u64) -> Result<(), LoadError> {
        self.stats.published += count.min(self.window - self.unacknowledged());
        self.send(Vec::new())
    }

    /// Opens a new connection. If the old one is still open, this is a session takeover.
    pub fn reconnect(&mut self, broker: Endpoint, registry: &Registry) -> Result<(), LoadError> {
        let id = client::device_id(self.index);
        let mut connection = broker.open_connection(self.version, &id, Session::Persistent)?;
        connection.register(registry, Token(self.index))?;
        self.current = Some(DeviceConnection {
            connection,
            accepted: false,
            previous: self.current.take().map(|current| current.connection),
        });
        self.sent = self.acknowledged;
        self.stats.reconnects += 1;
        Ok(())
    }

    /// Closes the connection with a TCP reset, discarding data in flight.
    pub fn reset_connection(&mut self) {
        self.current = None;
    }

    pub fn disconnect(&mut self) -> Result<(), LoadError> {
        let current = self.current.take();
        current.map_or(Ok(()), |mut current| current.connection.send(&DISCONNECT))
    }

    /// Reads and acknowledges all available packets.
    pub fn process_input(
        &mut self,
        buffer: &mut [u8],
        template: &Template,
    ) -> Result<(), LoadError> {
        let Some(current) = &mut self.current else {
            return Ok(());
        };
        let mut replies = Vec::new();
        current.connection.receive(buffer, |packet| {
            match packet.header {
                CONNACK if !packet.parse_session_present()? => return Err(LoadError::SessionLost),
                CONNACK => (current.accepted, current.previous) = (true, None),
                PUBACK => {
                    packet.check_ack(self.acknowledged)?;
                    self.acknowledged += 1;
                }
                header if header & !DUP == QOS.publish_header(Retain::No) => {
                    let message = packet.parse_publish(self.version, QOS)?;
                    let tag = template.check(&message, self.version)?;
                    self.stats
                        .record(tag.ok_or(LoadError::PayloadTooShort)?, self.source)?;
                    replies.extend(packet::encode_ack(PUBACK, message.id));
                }
                header => return Err(LoadError::Unexpected(header)),
            }
            Ok(())
        })?;
        current.connection.flush()?;
        self.send(replies)
    }

    /// Sends `batch`, and after it the messages that this connection has not carried yet.
    fn send(&mut self, mut batch: Vec<u8>) -> Result<(), LoadError> {
        let Some(current) = self.current.as_mut().filter(|current| current.accepted) else {
            return Ok(());
        };
        let (publisher, PublishTemplate { bytes, layout }) =
            (self.index, &mut self.publish_template);
        for number in self.sent..self.stats.published {
            layout.write_tag(bytes, SequenceTag { publisher, number });
            batch.extend_from_slice(bytes);
        }
        self.sent = self.stats.published;
        current.connection.send(&batch)
    }
}

impl DeviceStats {
    fn record(&mut self, tag: SequenceTag, source: usize) -> Result<(), LoadError> {
        if tag.publisher != source {
            return Err(LoadError::Misrouted(tag.publisher));
        }
        let (expected, actual) = (self.received, tag.number);
        match actual.cmp(&expected) {
            Ordering::Less => self.duplicates += 1,
            Ordering::Equal => self.received += 1,
            Ordering::Greater => return Err(LoadError::Skipped { expected, actual }),
        }
        Ok(())
    }
}
