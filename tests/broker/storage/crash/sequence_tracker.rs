//! Counts the deliveries of each message of one stream to one subscriber's application.

use crate::support::{Message, Stream};

pub struct SequenceTracker {
    /// The stream as delivered, with its QoS capped at the granted QoS.
    stream: Stream,
    copies: Vec<usize>,
}

impl SequenceTracker {
    pub fn new(published: &Stream, granted_qos: u8) -> Self {
        let mut stream = published.clone();
        stream.qos = stream.qos.min(granted_qos);
        Self {
            stream,
            copies: Vec::new(),
        }
    }

    /// Records an intact message, and returns the number of sequence numbers skipped before it.
    pub fn record_message(&mut self, message: &Message) -> usize {
        let number = self.stream.parse_sequence_number(message);
        let skipped = number.saturating_sub(self.copies.len());
        self.copies.resize(self.copies.len().max(number + 1), 0);
        self.copies[number] += 1;
        assert!(
            self.copies[number] == 1 || self.allows_duplicates(),
            "duplicate delivery of {message:?}"
        );
        skipped
    }

    pub fn qos(&self) -> u8 {
        self.stream.qos
    }

    pub fn allows_duplicates(&self) -> bool {
        self.qos() < 2
    }

    pub fn copy_count(&self, number: usize) -> usize {
        self.copies.get(number).copied().unwrap_or(0)
    }

    pub fn count_distinct(&self) -> usize {
        self.copies.iter().filter(|&&copies| copies > 0).count()
    }

    pub fn count_duplicates(&self) -> usize {
        self.copies.iter().sum::<usize>() - self.count_distinct()
    }
}
