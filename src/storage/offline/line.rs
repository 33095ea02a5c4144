//! The lines of an export: one JSON object each, whose only member names its kind.
//!
//! Later releases must read this format. An export starts with `store`, ends with `end`, and
//! defines each payload and session before any line that refers to it. Keys and payload ids only
//! link lines. Times are milliseconds since 1970, and frames are MQTT PUBLISH packets in base64.

use serde::{Deserialize, Serialize};

use crate::storage::format::{Frames, Inflight, Messages, Millis, Options, Session, Will};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Line<'a> {
    Store {
        format: u32,
    },
    Payload {
        id: u64,
        #[serde(borrow)]
        frames: Frames<'a>,
    },
    Session {
        key: u64,
        record: Session,
    },
    Subscription {
        key: u64,
        filter: String,
        options: Options,
    },
    /// Messages of a queue, numbered from `seq`.
    Queued {
        key: u64,
        seq: u64,
        messages: Messages<'a>,
    },
    /// Follows a queue's messages. Those with a sequence number below `first` are trimmed.
    Queue {
        key: u64,
        first: u64,
    },
    /// With the messages of `record.sent`, in the same order.
    #[serde(rename = "flight")]
    Inflight {
        key: u64,
        record: Inflight,
        messages: Vec<Messages<'a>>,
    },
    Will {
        key: u64,
        record: Will<'a>,
    },
    Retained {
        topic: String,
        message: Messages<'a>,
    },
    /// Marks the export as complete.
    End {},
}

impl Line<'_> {
    /// Replaces each time in the line with the result of `convert`.
    pub fn convert_times(&mut self, convert: impl Fn(Millis) -> Millis) {
        let update = |time: &mut Millis| *time = convert(*time);
        match self {
            Self::Session { record, .. } => {
                let since = record
                    .suspension
                    .as_mut()
                    .map(|suspension| &mut suspension.since);
                record
                    .disconnected_at
                    .iter_mut()
                    .chain(since)
                    .for_each(update);
            }
            Self::Queued { messages, .. } => update(&mut messages.received_at),
            Self::Inflight { messages, .. } => {
                messages
                    .iter_mut()
                    .for_each(|message| update(&mut message.received_at));
            }
            Self::Will { record, .. } => update(&mut record.message.received_at),
            Self::Retained { message, .. } => update(&mut message.received_at),
            Self::Store { .. }
            | Self::Payload { .. }
            | Self::Subscription { .. }
            | Self::Queue { .. }
            | Self::End {} => {}
        }
    }
}
