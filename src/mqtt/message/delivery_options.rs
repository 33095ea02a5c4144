//! The QoS, RETAIN flag and Subscription Identifiers with which a message is delivered.

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::mqtt::codec::{EncoderConfig, Layout, PacketId, Publish, QoS, SubscriptionOptions};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeliveryOptions {
    pub qos: QoS,
    pub retain: bool,
    pub ids: SubscriptionIds,
    /// Set for messages that are republished periodically, like the broker's statistics. They are
    /// never stored, and a subscriber that is offline has not lost them.
    pub is_transient: bool,
}

/// The identifiers of the subscriptions that a message matched.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubscriptionIds {
    AtMostOne(Option<NonZeroU32>),
    Several(Arc<Vec<NonZeroU32>>),
}

impl DeliveryOptions {
    pub fn as_published(layout: Layout) -> Self {
        Self {
            qos: layout.qos,
            retain: layout.retain,
            ids: SubscriptionIds::AtMostOne(None),
            is_transient: false,
        }
    }

    /// For a message that is published while the subscription exists.
    pub fn for_live_message(layout: Layout, options: &SubscriptionOptions) -> Self {
        Self {
            qos: layout.qos.min(options.qos),
            retain: layout.retain && options.retain_as_published, // [MQTT-3.3.1-9]
            ids: SubscriptionIds::AtMostOne(options.id),
            is_transient: false,
        }
    }

    /// For a retained message that is sent to a new subscription [MQTT-3.3.1-8].
    pub fn for_retained_message(layout: Layout, options: &SubscriptionOptions) -> Self {
        Self {
            retain: true,
            ..Self::for_live_message(layout, options)
        }
    }

    /// The size of the PUBLISH packet that delivers `message` with these options and `config`.
    pub fn get_packet_size(&self, message: &Publish<'_>, config: EncoderConfig) -> usize {
        let layout = Layout {
            qos: self.qos,
            format: config.version.packet_format(),
            ..message.layout
        };
        let packet = Publish {
            layout,
            id: self.qos.is_acknowledged().then_some(PacketId::FIRST),
            subscription_ids: self.ids.as_slice(),
            ..*message
        };
        packet.size()
    }

    /// Merges the options of an overlapping subscription: the highest QoS [MQTT-3.3.5-1] and every
    /// identifier [MQTT-3.3.4-4].
    pub fn merge(&mut self, other: &Self) {
        self.qos = self.qos.max(other.qos);
        self.retain |= other.retain;
        for &id in other.ids.as_slice() {
            match &mut self.ids {
                SubscriptionIds::AtMostOne(none @ None) => *none = Some(id),
                SubscriptionIds::AtMostOne(Some(first)) => {
                    self.ids = SubscriptionIds::Several(Arc::new(vec![*first, id]));
                }
                SubscriptionIds::Several(ids) => Arc::make_mut(ids).push(id),
            }
        }
    }
}

impl SubscriptionIds {
    pub fn as_slice(&self) -> &[NonZeroU32] {
        match self {
            Self::AtMostOne(id) => id.as_slice(),
            Self::Several(ids) => ids,
        }
    }
}
