//! A subscribing client, which validates each delivery, records it in its publisher's tracker, and
//! acknowledges it. This is the tool's hot path.

use std::ops::Range;

use crate::connection::Connection;
use crate::error::LoadError;
use crate::message::Template;
use crate::packet::{self, PUBACK, PUBCOMP, PUBREC, PUBREL, Qos, Retain, Version};
use crate::publisher::Publisher;
use crate::topics;

pub struct Subscriber {
    pub connection: Connection,
    /// The publishers whose messages it should get. A message from any other fails the run.
    pub sources: Range<usize>,
    /// This subscriber's slot in each of those publishers' trackers.
    pub slot: usize,
    pub version: Version,
    pub qos: Qos,
}

impl Subscriber {
    /// Reads deliveries, and appends the response packets to `replies`.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        replies: &mut Vec<u8>,
        publishers: &mut [Publisher],
        template: &Template,
    ) -> Result<(), LoadError> {
        let (version, qos) = (self.version, self.qos);
        let (slot, first_source) = (self.slot, self.sources.start);
        let sources = &mut publishers[self.sources.clone()];

        self.connection.receive(buffer, |packet| {
            if packet.header != qos.publish_header(Retain::No) {
                if packet.header != PUBREL || qos != Qos::ExactlyOnce {
                    return Err(LoadError::Unexpected(packet.header));
                }
                replies.extend_from_slice(&packet::encode_ack(PUBCOMP, packet.parse_ack_id()?));
                return Ok(());
            }

            let message = packet.parse_publish(version, qos)?;
            let tag = template.check(&message, version)?;
            let publisher = match tag {
                Some(tag) => tag.publisher,
                None => topics::parse_unit(message.topic).ok_or(LoadError::Corrupted)?,
            };
            let Some(source) = sources.get_mut(publisher.wrapping_sub(first_source)) else {
                return Err(LoadError::Misrouted(publisher));
            };
            match tag {
                Some(tag) => source.tracker.record(slot, tag.number)?,
                None => source.tracker.record_untagged(slot)?,
            }

            match qos {
                Qos::AtMostOnce => {}
                Qos::AtLeastOnce => {
                    replies.extend_from_slice(&packet::encode_ack(PUBACK, message.id))
                }
                Qos::ExactlyOnce => {
                    replies.extend_from_slice(&packet::encode_ack(PUBREC, message.id))
                }
            }
            Ok(())
        })
    }
}
