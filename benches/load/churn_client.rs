//! A client that keeps subscribing and unsubscribing while the others exchange messages.
//!
//! Its rate is proportional to deliveries and not to time, so every broker gets the same mix.

use crate::client::Client;
use crate::connection::Connection;
use crate::connector::Endpoint;
use crate::error::LoadError;
use crate::packet::{self, Qos, SUBACK, Session, UNSUBACK, Version};
use crate::topics;
use crate::workload::Workload;

/// The number of filters that the client cycles through, and the number subscribed at a time.
const FILTER_COUNT: u16 = 10_000;
const ACTIVE_FILTER_COUNT: u16 = 1000;

/// The maximum of unacknowledged steps, which keeps their packet identifiers distinct.
const WINDOW: u64 = 500;

pub struct ChurnClient {
    pub connection: Connection,
    version: Version,
    qos: Qos,
    /// Each is a SUBSCRIBE for a new filter and an UNSUBSCRIBE for the oldest.
    steps: Vec<Vec<u8>>,
    /// Deliveries for each step.
    interval: u64,
    due: u64,
    sent: u64,
    acknowledged: u64,
}

impl ChurnClient {
    pub fn connect(
        broker: Endpoint,
        workload: &Workload,
        interval: u64,
    ) -> Result<Self, LoadError> {
        let (version, qos) = (workload.versions.get_publisher_version(), workload.qos);
        let filter =
            |index: u16| topics::format_unmatched_filter(workload, (index % FILTER_COUNT).into());
        let step = |index: u16| {
            let subscribe = packet::encode_subscribe(
                version,
                2 * index + 1,
                &[filter(index + ACTIVE_FILTER_COUNT)],
                qos,
            );
            let unsubscribe = packet::encode_unsubscribe(version, 2 * index + 2, &filter(index));
            [subscribe, unsubscribe].concat()
        };
        let mut client = Client::connect(broker, version, "churner", Session::Clean)?;
        client.subscribe(
            &(0..ACTIVE_FILTER_COUNT).map(filter).collect::<Vec<_>>(),
            qos,
        )?;
        Ok(Self {
            connection: client.connection,
            version,
            qos,
            steps: (0..FILTER_COUNT).map(step).collect(),
            interval,
            due: 0,
            sent: 0,
            acknowledged: 0,
        })
    }

    /// The number of steps that are due or unacknowledged.
    pub fn outstanding(&self) -> u64 {
        self.due.saturating_sub(self.acknowledged)
    }

    /// Sends the steps that are due after `deliveries` deliveries, up to the window.
    pub fn send_due_steps(&mut self, deliveries: u64) -> Result<(), LoadError> {
        self.due = deliveries / self.interval;
        let mut batch = Vec::new();
        while self.sent < self.due.min(self.acknowledged + WINDOW) {
            batch.extend_from_slice(&self.steps[self.sent as usize % self.steps.len()]);
            self.sent += 1;
        }
        self.connection.send(&batch)
    }

    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<(), LoadError> {
        self.connection.receive(buffer, |packet| {
            match packet.header {
                SUBACK => _ = packet.check_suback(self.version, self.qos)?,
                UNSUBACK => self.acknowledged += 1,
                header => return Err(LoadError::Unexpected(header)),
            }
            Ok(())
        })
    }
}
