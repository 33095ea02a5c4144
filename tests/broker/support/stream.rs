//! Numbered messages on one topic, for detecting gaps, duplicates and reordering.

use std::thread;

use super::{Client, KIB, Message};

#[derive(Debug, Clone)]
pub struct Stream {
    pub topic: String,
    pub qos: u8,
    pub count: usize,
    /// The minimum payload size in bytes.
    size: usize,
}

impl Stream {
    pub fn new(topic: impl Into<String>, qos: u8, count: usize) -> Self {
        Self {
            topic: topic.into(),
            qos,
            count,
            size: 0,
        }
    }

    /// 16 MiB, which is several times what the kernel buffers for an unread socket.
    pub fn flood(topic: &str, qos: u8) -> Self {
        Self::new(topic, qos, 4096).size(4 * KIB)
    }

    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub fn build_message(&self, number: usize) -> Message {
        let label = format!("{number} ");
        let mut payload = vec![number as u8; self.size.max(label.len())];
        payload[..label.len()].copy_from_slice(label.as_bytes());
        Message::new(&self.topic, payload).qos(self.qos)
    }

    pub fn messages(&self) -> impl Iterator<Item = Message> {
        (0..self.count).map(|number| self.build_message(number))
    }

    /// Returns the sequence number of `message`, which must be an intact message of this stream.
    #[track_caller]
    pub fn parse_sequence_number(&self, message: &Message) -> usize {
        let label = message.payload.split(|&byte| byte == b' ').next().unwrap();
        let number = str::from_utf8(label).unwrap().parse().unwrap();
        assert_eq!(*message, self.build_message(number));
        number
    }

    /// The subscriber's next messages must be the whole stream.
    #[track_caller]
    pub fn expect_all(&self, subscriber: &mut Client) {
        for message in self.messages() {
            assert_eq!(subscriber.receive_message(), message);
        }
    }

    /// `received` must be a strict prefix of the stream.
    #[track_caller]
    pub fn expect_strict_prefix(&self, received: &[Message]) {
        assert!(received.len() < self.count);
        for (received, sent) in received.iter().zip(self.messages()) {
            assert_eq!(*received, sent);
        }
    }

    /// Publishes the stream while each subscriber reads all of it.
    pub fn publish_and_expect(&self, publisher: &mut Client, subscribers: &mut [Client]) {
        thread::scope(|scope| {
            for subscriber in subscribers {
                scope.spawn(|| self.expect_all(subscriber));
            }
            publisher.publish_all(self.messages());
        });
    }
}
