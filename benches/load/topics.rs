//! The names of topics and filters.
//!
//! Publisher 7 publishes to `plant/unit7/sensor0/value`, and to further sensors if it has more
//! than one topic. A deep topic has more levels before `value`.

use std::fmt::Display;

use crate::workload::{Topics, Workload};

/// The levels of a topic that is not deep.
pub const LEVELS: usize = 4;

/// The hexadecimal digits in the sensor of a topic that never repeats.
pub const SERIAL_LEN: usize = 10;

/// The unmatched filters that share a unit.
const DEVICES_PER_UNIT: usize = 1000;

const UNIT: &str = "plant/unit";

pub const ALL_TOPICS_FILTER: &str = "plant/#";

/// Matches no workload's filter, but crosses a bridge for [`ALL_TOPICS_FILTER`].
pub const PROBE: &str = "plant/probe";

/// The topics of one publisher, all of one length.
pub fn list_publisher_topics(workload: &Workload, unit: usize) -> Vec<String> {
    match workload.topics {
        Topics::Cycle(count) => (0..count)
            .map(|number| format_topic(workload, unit, format_sensor(workload, number)))
            .collect(),
        Topics::Unique => vec![format_topic(workload, unit, "0".repeat(SERIAL_LEN))],
    }
}

pub fn format_topic(workload: &Workload, unit: usize, sensor: impl Display) -> String {
    format!("{UNIT}{unit}/{sensor}/{}", format_suffix(workload))
}

/// Where the sensor's level starts in the topics of `unit`.
pub fn get_sensor_offset(unit: usize) -> usize {
    format!("{UNIT}{unit}/").len()
}

/// The publisher whose topic this is.
pub fn parse_unit(topic: &[u8]) -> Option<usize> {
    let digits = topic.strip_prefix(UNIT.as_bytes())?.iter();
    digits
        .take_while(|digit| digit.is_ascii_digit())
        .try_fold(0_usize, |unit, digit| {
            unit.checked_mul(10)?.checked_add((digit - b'0').into())
        })
}

/// The narrowest filter that matches all of one publisher's topics.
pub fn format_unit_filter(workload: &Workload, unit: usize) -> String {
    match workload.topics {
        Topics::Cycle(1) => format_topic(workload, unit, format_sensor(workload, 0)),
        Topics::Cycle(_) | Topics::Unique => format_topic(workload, unit, "+"),
    }
}

pub fn format_subtree_filter(unit: usize) -> String {
    format!("{UNIT}{unit}/#")
}

pub fn format_all_units_filter(workload: &Workload) -> String {
    format!("plant/+/+/{}", format_suffix(workload))
}

/// All distinct, and a fifth with wildcards. They share their first levels with the published
/// topics, so that a broker cannot rule them out at the root.
pub fn format_unmatched_filter(workload: &Workload, index: usize) -> String {
    let (unit, device) = (index / DEVICES_PER_UNIT, index % DEVICES_PER_UNIT);
    match index % 10 {
        0 => format!("plant/+/{}/alarm", format_sensor(workload, index / 10)),
        5 => format!("{UNIT}{unit}/motor{device}/#"),
        _ => format!("{UNIT}{unit}/{}/status", format_sensor(workload, device)),
    }
}

/// All distinct, for retained messages and offline sessions.
pub fn format_item_topic(workload: &Workload, index: usize) -> String {
    let (unit, device) = (index / DEVICES_PER_UNIT, index % DEVICES_PER_UNIT);
    format_topic(workload, unit, format_sensor(workload, device))
}

/// Padded with zeros, so that all of a publisher's packets have one length.
fn format_sensor(workload: &Workload, number: usize) -> String {
    let width = match workload.topics {
        Topics::Cycle(count) => (count - 1).checked_ilog10().unwrap_or(0) as usize + 1,
        Topics::Unique => 1,
    };
    format!("sensor{number:0width$}")
}

fn format_suffix(workload: &Workload) -> String {
    let parts = (LEVELS..workload.levels).map(|level| format!("part{level}/"));
    parts.chain(["value".into()]).collect()
}
