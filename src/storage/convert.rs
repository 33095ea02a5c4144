//! Conversions between the records of the format and the broker's in-memory types.
//!
//! Every value from a record is validated. One that the broker could not have written is reported
//! as corruption, and never causes a panic.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;

use super::change::{self, SessionRecord, WillRecord};
use super::clock::Clock;
use super::error::{EngineError, Result};
use super::format::{
    AuthMethod, Body, Delivery, Frames, Identity, Inflight, Messages, Options, Published, Session,
    Strategy, Suspension, Will, count_packets,
};
use crate::auth::{self, SessionKind};
use crate::config;
use crate::memory::Block;
use crate::mqtt::codec::{
    Layout, PacketFormat, PacketId, QoS, RetainHandling, SessionExpiry, SubscriptionOptions,
};
use crate::mqtt::message::{DeliveryOptions, MessageChunk, SubscriptionIds};
use crate::mqtt::topic::TopicFilter;

impl Identity {
    fn new(identity: &auth::Identity) -> Self {
        Self {
            username: identity.username.as_deref().map(String::from),
            auth_method: match identity.auth_method {
                auth::AuthMethod::None => AuthMethod::None,
                auth::AuthMethod::Password => AuthMethod::Password,
                auth::AuthMethod::Certificate => AuthMethod::Certificate,
                auth::AuthMethod::Custom => AuthMethod::Custom,
            },
        }
    }

    fn restore(&self) -> auth::Identity {
        auth::Identity {
            username: self.username.as_deref().map(Arc::from),
            auth_method: match self.auth_method {
                AuthMethod::None | AuthMethod::Bridge => auth::AuthMethod::None,
                AuthMethod::Password => auth::AuthMethod::Password,
                AuthMethod::Certificate => auth::AuthMethod::Certificate,
                AuthMethod::Custom => auth::AuthMethod::Custom,
            },
        }
    }
}

impl Session {
    pub fn new(record: &SessionRecord, clock: &Clock) -> Self {
        let Identity {
            username,
            auth_method,
        } = Identity::new(&record.identity);
        Self {
            client: record.client.as_str().into(),
            is_group: record.kind == SessionKind::SharedGroup,
            username,
            strategy: record.strategy.map(|strategy| match strategy {
                config::Strategy::Buffer => Strategy::Buffer,
                config::Strategy::Drop => Strategy::Drop,
                config::Strategy::Latest => Strategy::Latest,
                config::Strategy::Error => Strategy::Error,
            }),
            expiry: record.expiry.0,
            disconnected_at: record
                .disconnected_at
                .map(|instant| clock.to_store_time(instant)),
            auth_method: match record.kind {
                SessionKind::Bridge => AuthMethod::Bridge,
                SessionKind::Client | SessionKind::SharedGroup => auth_method,
                SessionKind::Local => unreachable!("a local subscriber is never stored"),
            },
            password_fingerprint: record.password_fingerprint,
            suspension: record.suspension.as_ref().map(|suspension| Suspension {
                since: clock.to_store_time(suspension.since),
                password_hash: suspension.password_hash.clone(),
                has_skipped: suspension.has_skipped,
            }),
        }
    }

    pub fn restore(self, clock: &Clock) -> SessionRecord {
        let (username, auth_method) = (self.username, self.auth_method);
        SessionRecord {
            client: self.client.as_str().into(),
            kind: match auth_method {
                _ if self.is_group => SessionKind::SharedGroup,
                AuthMethod::Bridge => SessionKind::Bridge,
                _ => SessionKind::Client,
            },
            identity: Identity {
                username,
                auth_method,
            }
            .restore(),
            strategy: self.strategy.map(|strategy| match strategy {
                Strategy::Buffer => config::Strategy::Buffer,
                Strategy::Drop => config::Strategy::Drop,
                Strategy::Latest => config::Strategy::Latest,
                Strategy::Error => config::Strategy::Error,
            }),
            expiry: SessionExpiry(self.expiry),
            disconnected_at: self.disconnected_at.map(|time| clock.to_past_instant(time)),
            password_fingerprint: self.password_fingerprint,
            suspension: self.suspension.map(|suspension| change::Suspension {
                since: clock.to_past_instant(suspension.since),
                password_hash: suspension.password_hash,
                has_skipped: suspension.has_skipped,
            }),
        }
    }
}

impl Options {
    pub fn new(options: &SubscriptionOptions) -> Self {
        Self {
            qos: options.qos as u8,
            no_local: options.no_local,
            retain_as_published: options.retain_as_published,
            retain_handling: match options.retain_handling {
                RetainHandling::Always => 0,
                RetainHandling::IfNew => 1,
                RetainHandling::Never => 2,
            },
            id: options.id,
        }
    }

    pub fn restore(&self) -> Result<SubscriptionOptions> {
        Ok(SubscriptionOptions {
            qos: parse_qos(self.qos)?,
            no_local: self.no_local,
            retain_as_published: self.retain_as_published,
            retain_handling: match self.retain_handling {
                0 => RetainHandling::Always,
                1 => RetainHandling::IfNew,
                2 => RetainHandling::Never,
                other => {
                    return Err(EngineError::corrupt(format_args!(
                        "Retain Handling {other} exceeds 2"
                    )));
                }
            },
            id: self.id.map(check_subscription_id).transpose()?,
        })
    }
}

impl<'a> Will<'a> {
    pub fn new(will: &'a WillRecord, clock: &Clock) -> Self {
        Self {
            client: will.client.as_str().into(),
            delay: will.delay,
            message: Messages::new(&will.message, None, clock),
            identity: Identity::new(&will.identity),
        }
    }

    pub fn restore(&self, message: MessageChunk) -> WillRecord {
        WillRecord {
            client: self.client.as_str().into(),
            identity: self.identity.restore(),
            message,
            delay: self.delay,
        }
    }
}

impl Inflight {
    /// `load_message` is called with the serial of each sent message, in order.
    pub fn restore(
        &self,
        mut load_message: impl FnMut(u64) -> Result<MessageChunk>,
    ) -> Result<change::InflightState> {
        let sent = self.sent.iter().map(|entry| {
            Ok(change::InflightMessage {
                serial: entry.serial,
                id: Some(to_packet_id(&entry.id)),
                message: load_message(entry.serial)?,
                group: entry.group.map(change::Key),
            })
        });
        Ok(change::InflightState {
            sent: sent.collect::<Result<_>>()?,
            released: self.released.iter().map(to_packet_id).collect(),
            received: self.received.iter().map(to_packet_id).collect(),
        })
    }
}

impl<'a> Messages<'a> {
    /// The record refers to the shared `payload` if there is one, and otherwise has the frames
    /// inline.
    pub fn new(chunk: &'a MessageChunk, payload: Option<u64>, clock: &Clock) -> Self {
        let (layout, options) = (chunk.layout(), chunk.options());
        Self {
            count: chunk.message_count() as u32,
            bytes: chunk.byte_count() as u32, // A block is smaller than 4 GiB.
            received_at: clock.to_store_time(chunk.received()),
            published: Published {
                qos: layout.qos as u8,
                retain: layout.retain,
                mqtt5: layout.format == PacketFormat::V5,
                padded: layout.padded,
                expiry: layout.expiry,
            },
            delivery: Delivery {
                qos: options.qos as u8,
                retain: options.retain,
                subscription_ids: options.ids.as_slice().into(),
            },
            body: match payload {
                Some(id) => Body::Shared(id),
                None => Body::Inline(Frames((**chunk.frames()).into())),
            },
        }
    }

    /// A copy that outlives the row it was read from.
    pub fn into_owned(self) -> Messages<'static> {
        Messages {
            count: self.count,
            bytes: self.bytes,
            received_at: self.received_at,
            published: self.published,
            delivery: Delivery {
                qos: self.delivery.qos,
                retain: self.delivery.retain,
                subscription_ids: self.delivery.subscription_ids.into_owned().into(),
            },
            body: match self.body {
                Body::Inline(frames) => Body::Inline(Frames(frames.0.into_owned().into())),
                Body::Shared(id) => Body::Shared(id),
            },
        }
    }

    /// Builds the chunk from `frames`, which are the inline frames or the shared payload of the
    /// body.
    pub fn restore(&self, frames: Block, clock: &Clock) -> Result<MessageChunk> {
        let (published, delivery) = (&self.published, &self.delivery);
        let layout = Layout {
            qos: parse_qos(published.qos)?,
            retain: published.retain,
            format: if published.mqtt5 {
                PacketFormat::V5
            } else {
                PacketFormat::V3
            },
            padded: published.padded,
            expiry: published.expiry,
        };
        for &id in &*delivery.subscription_ids {
            check_subscription_id(id)?;
        }
        let options = DeliveryOptions {
            qos: parse_qos(delivery.qos)?,
            retain: delivery.retain,
            ids: match &*delivery.subscription_ids {
                ids @ ([] | [_]) => SubscriptionIds::AtMostOne(ids.first().copied()),
                ids => SubscriptionIds::Several(Arc::new(ids.to_vec())),
            },
            is_transient: false,
        };
        let count = count_packets(&frames, layout).filter(|&count| count > 0);
        if count != Some(self.count) || frames.len() != self.bytes as usize {
            return Err(EngineError::corrupt(format_args!(
                "the stored packets do not match their record: count={} bytes={}",
                self.count, self.bytes
            )));
        }
        let received = clock.to_past_instant(self.received_at);
        Ok(MessageChunk::new(frames, self.count as usize, layout, received).with_options(options))
    }
}

/// Accepts any level count, because the limit may have been higher when the filter was stored.
pub fn parse_filter(bytes: &[u8]) -> Result<TopicFilter> {
    TopicFilter::parse(bytes, usize::MAX)
        .map_err(|_| EngineError::corrupt("a topic filter is invalid"))
}

pub fn to_row_id(id: PacketId) -> NonZeroU16 {
    NonZeroU16::new(id.get()).expect("a packet id is never 0")
}

fn to_packet_id(id: &NonZeroU16) -> PacketId {
    PacketId::new(id.get()).expect("the id is not 0")
}

fn check_subscription_id(id: NonZeroU32) -> Result<NonZeroU32> {
    match id.get() {
        ..=0x0fff_ffff => Ok(id),
        _ => Err(EngineError::corrupt(format_args!(
            "subscription identifier {id} exceeds 268435455"
        ))),
    }
}

fn parse_qos(number: u8) -> Result<QoS> {
    match number {
        0 => Ok(QoS::AtMostOnce),
        1 => Ok(QoS::AtLeastOnce),
        2 => Ok(QoS::ExactlyOnce),
        _ => Err(EngineError::corrupt(format_args!("QoS {number} exceeds 2"))),
    }
}
