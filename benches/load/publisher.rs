//! A publishing client with closed-loop flow control.
//!
//! A publisher may have `window` messages undelivered or unacknowledged, and refills the window in
//! one write when half of it is free. Packets are encoded once; sending one only patches its tag,
//! its packet identifier, and its topic if topics must be unique.

use std::time::{Duration, Instant};

use crate::connection::Connection;
use crate::error::LoadError;
use crate::message::{Layout, Template};
use crate::packet::{self, PUBACK, PUBCOMP, PUBREC, PUBREL, Qos};
use crate::sequence::{SequenceTag, SequenceTracker};
use crate::topics::{self, SERIAL_LEN};
use crate::workload::{Metric, Topics, Workload};

pub struct Publisher {
    pub connection: Connection,
    pub tracker: SequenceTracker,
    index: usize,
    qos: Qos,
    window: u64,
    packets: Packets,
    sent: u64,
    /// Messages for which the broker has sent a PUBREC.
    received: u64,
    /// Messages for which the broker has sent a PUBACK or PUBCOMP.
    acknowledged: u64,
    latency_recorder: Option<LatencyRecorder>,
}

impl Publisher {
    pub fn new(
        connection: Connection,
        tracker: SequenceTracker,
        index: usize,
        workload: &Workload,
    ) -> Self {
        Self {
            connection,
            tracker,
            index,
            qos: workload.qos,
            window: workload.window as u64,
            packets: Packets::new(index, workload),
            sent: 0,
            received: 0,
            acknowledged: 0,
            latency_recorder: (workload.metric == Metric::Latency).then(LatencyRecorder::default),
        }
    }

    /// How many messages are undelivered or unacknowledged.
    pub fn outstanding(&mut self) -> u64 {
        let delivered = self.tracker.count_completed();
        let settled = match self.qos {
            Qos::AtMostOnce => delivered,
            Qos::AtLeastOnce | Qos::ExactlyOnce => delivered.min(self.acknowledged),
        };
        self.sent.saturating_sub(settled)
    }

    /// Fills the window if half of it is free.
    pub fn fill_window(&mut self) -> Result<(), LoadError> {
        if let Some(latency_recorder) = &mut self.latency_recorder {
            latency_recorder.stop_if_delivered(self.tracker.count_completed());
        }
        let free = self.window - self.outstanding();
        if free < self.window.div_ceil(2) {
            return Ok(());
        }
        let batch = self
            .packets
            .prepare_batch(self.index, self.sent, free as usize);
        if let Some(latency_recorder) = &mut self.latency_recorder {
            latency_recorder.start_if_idle(self.sent);
        }
        self.sent += free;
        self.tracker.set_sent_count(self.sent);
        self.connection.send(batch)
    }

    /// Reads acknowledgements, and appends the response packets to `replies`.
    pub fn receive(&mut self, buffer: &mut [u8], replies: &mut Vec<u8>) -> Result<(), LoadError> {
        self.connection.receive(buffer, |packet| {
            let count = match (self.qos, packet.header) {
                (Qos::ExactlyOnce, PUBREC) => &mut self.received,
                (Qos::AtLeastOnce, PUBACK) | (Qos::ExactlyOnce, PUBCOMP) => &mut self.acknowledged,
                (_, header) => return Err(LoadError::Unexpected(header)),
            };
            let id = packet.check_ack(*count)?;
            *count += 1;
            if packet.header == PUBREC {
                replies.extend_from_slice(&packet::encode_ack(PUBREL, id));
            }
            Ok(())
        })
    }

    /// The times from publish to delivery since the last call, if the workload takes them.
    pub fn take_latencies(&mut self) -> Vec<Duration> {
        let latency_recorder = self.latency_recorder.as_mut().map(std::mem::take);
        latency_recorder.unwrap_or_default().latencies
    }
}

/// One packet for each topic and then a window more, so that a batch never wraps around.
struct Packets {
    bytes: Vec<u8>,
    topics: u64,
    packet_len: usize,
    layout: Layout,
    /// The offset of the sequence number in the topic, if topics must be unique.
    serial_offset: Option<usize>,
}

impl Packets {
    fn new(publisher: usize, workload: &Workload) -> Self {
        let (template, version) = (
            Template::new(workload),
            workload.versions.get_publisher_version(),
        );
        let publish_templates: Vec<_> = topics::list_publisher_topics(workload, publisher)
            .iter()
            .map(|topic| template.encode(version, topic, workload.qos, workload.retain))
            .collect();
        let count = publish_templates.len() - 1 + workload.window;
        let mut bytes = Vec::new();
        for publish_template in publish_templates.iter().cycle().take(count) {
            bytes.extend_from_slice(&publish_template.bytes);
        }
        let layout = publish_templates[0].layout;
        Self {
            packet_len: bytes.len() / count,
            bytes,
            topics: publish_templates.len() as u64,
            layout,
            serial_offset: matches!(workload.topics, Topics::Unique)
                .then(|| layout.topic_offset + topics::get_sensor_offset(publisher)),
        }
    }

    /// The `count` packets whose numbers start at `first`.
    fn prepare_batch(&mut self, publisher: usize, first: u64, count: usize) -> &[u8] {
        let start = (first % self.topics) as usize * self.packet_len;
        let batch = &mut self.bytes[start..][..count * self.packet_len];
        for (number, packet) in (first..).zip(batch.chunks_exact_mut(self.packet_len)) {
            self.layout
                .write_tag(packet, SequenceTag { publisher, number });
            if let Some(offset) = self.serial_offset {
                for (digit_index, digit) in
                    packet[offset..][..SERIAL_LEN].iter_mut().rev().enumerate()
                {
                    *digit = b"0123456789abcdef"[(number >> (4 * digit_index)) as usize % 16];
                }
            }
        }
        batch
    }
}

/// Times one message at a time, which with a window of one is every message.
#[derive(Default)]
struct LatencyRecorder {
    running: Option<(u64, Instant)>,
    latencies: Vec<Duration>,
}

impl LatencyRecorder {
    fn start_if_idle(&mut self, number: u64) {
        self.running.get_or_insert_with(|| (number, Instant::now()));
    }

    fn stop_if_delivered(&mut self, completed: u64) {
        let delivered = self.running.take_if(|(number, _)| *number < completed);
        self.latencies
            .extend(delivered.map(|(_, start)| start.elapsed()));
    }
}
