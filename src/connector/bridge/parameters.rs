//! The parameters of one bridge connection, from the configuration and the remote's CONNACK.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use super::negotiate::{Connected, ProtocolVariant};
use crate::config::{Bridge, BridgeTopic, Limits};
use crate::mqtt::codec::{EncoderConfig, QoS, SessionExpiry};
use crate::mqtt::topic::Mapping;
use crate::protocol::{BridgeParameters, Import, RemoteSessionState};
use crate::session::Export;

/// MQTT 3.1.1 can't announce how many QoS 2 messages it takes at once, and Mosquitto
/// acknowledges and drops those past its limits. This is its default.
const V3_QOS_2_WINDOW: u16 = 20;

pub fn get_topic_qos(topic: &BridgeTopic) -> QoS {
    QoS::from_bits(topic.qos).expect("the settings allow only 0, 1 and 2")
}

fn get_max_outgoing_qos(config: &Bridge) -> Option<QoS> {
    let outward = config
        .topics
        .iter()
        .filter(|topic| topic.outbound.is_some());
    outward.map(get_topic_qos).max()
}

/// Whether an outgoing filter of `old` has another prefix in `new`.
pub fn has_prefix_changed(old: &Bridge, new: &Bridge) -> bool {
    list_outgoing_mappings(new).any(|new| {
        list_outgoing_mappings(old).any(|old| old.filter() == new.filter() && old != new)
    })
}

fn list_outgoing_mappings(config: &Bridge) -> impl Iterator<Item = &Mapping> {
    config
        .topics
        .iter()
        .filter_map(|topic| topic.outbound.as_ref())
}

/// Also returns why some filters are refused, if any are.
pub fn negotiate_parameters(
    config: &Bridge,
    connected: &Connected,
    limits: &Limits,
    remote_state: Arc<Mutex<RemoteSessionState>>,
) -> (BridgeParameters, Option<String>) {
    let (variant, connack, bridge) = (connected.variant, connected.connack, &*config.name);
    let (mut imports, mut refusal) = (Vec::<Import>::new(), None);
    for (topic, mapping) in config
        .topics
        .iter()
        .filter_map(|topic| Some((topic, topic.inbound.as_ref()?)))
    {
        let is_echoed = |other: &BridgeTopic| {
            other.outbound.is_some() && other.remote.filter().overlaps(mapping.filter())
        };
        let (is_echoed, filter) = (
            config.topics.iter().any(is_echoed),
            mapping.filter().as_str(),
        );
        if is_echoed && variant == ProtocolVariant::V3Plain {
            let reason = "the remote has neither MQTT 5 nor the bridge bit, so it would send back what goes out";
            warn!(
                bridge,
                filter, reason, "filter refused: nothing comes in on it"
            );
            refusal = Some(format!("nothing comes in on {filter}: {reason}"));
        } else if let Some(first) = imports
            .iter_mut()
            .find(|first| first.mapping.filter() == mapping.filter())
        {
            first.qos = first.qos.max(get_topic_qos(topic));
        } else {
            imports.push(Import {
                mapping: mapping.clone(),
                qos: get_topic_qos(topic),
                // MQTT 3.1.1 replays retained messages even to a subscription that exists.
                follows_backlog: is_echoed
                    && variant != ProtocolVariant::V5
                    && !remote_state.lock().is_session_lost,
            });
        }
    }
    warn_about_remote_limits(config, connected, !imports.is_empty());

    let needs_small_window =
        variant != ProtocolVariant::V5 && get_max_outgoing_qos(config) == Some(QoS::ExactlyOnce);
    let window = config.max_inflight.unwrap_or(if needs_small_window {
        V3_QOS_2_WINDOW
    } else {
        limits.max_inflight
    });
    let encoder =
        EncoderConfig::from(variant.version()).with_max_packet_size(connack.max_packet_size);
    let sends_qos_2 =
        get_max_outgoing_qos(config).min(Some(connack.max_qos)) == Some(QoS::ExactlyOnce);
    let releases_orphaned_ids =
        sends_qos_2 && std::mem::take(&mut remote_state.lock().may_have_orphaned_ids);
    let parameters = BridgeParameters {
        peer: connected.connection.peer(),
        encoder: encoder.with_max_packet_size(config.max_packet_size.map(|bytes| bytes as u32)),
        max_inflight: window.min(connack.receive_maximum.unwrap_or(u16::MAX)),
        keep_alive_seconds: connack
            .keep_alive
            .filter(|&seconds| seconds > 0)
            .unwrap_or(config.keep_alive),
        max_attempts: config.max_attempts,
        releases_orphaned_ids,
        export: Export {
            mappings: list_outgoing_mappings(config).cloned().collect(),
            max_qos: connack.max_qos,
            has_retain: connack.has_retain,
        },
        imports,
        remote_state,
    };
    (parameters, refusal)
}

/// Logs each configured guarantee that the remote does not support.
fn warn_about_remote_limits(config: &Bridge, connected: &Connected, has_imports: bool) {
    let (connack, bridge) = (connected.connack, &*config.name);
    if get_max_outgoing_qos(config) > Some(connack.max_qos) {
        warn!(
            bridge,
            qos = connack.max_qos as u8,
            "the remote takes no higher QoS, so messages go out at this one"
        );
    }
    if get_max_outgoing_qos(config).is_some() && !connack.has_retain {
        warn!(
            bridge,
            "the remote retains nothing, so retained messages go out as ordinary ones"
        );
    }
    if has_imports && connected.variant == ProtocolVariant::V3Plain {
        warn!(
            bridge,
            "the remote lacks the bridge bit, so only the messages that it retained before come in as retained"
        );
    }
    if has_imports && connack.session_expiry != SessionExpiry::NEVER {
        warn!(
            bridge,
            seconds = connack.session_expiry.0,
            "the remote keeps messages for the bridge only through an outage this long"
        );
    }
}
