//! `[runtime]` and `[log]`: the settings that apply to the whole process.

use serde::{Deserialize, Deserializer};
use tracing::Level;

use super::{machine, value};

/// A larger value is almost certainly a typo.
const MAX_THREADS: usize = 1024;

/// The `[runtime]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [runtime] section")]
pub struct Runtime {
    /// The number of worker threads. By default, it is the number of available cores.
    #[serde(deserialize_with = "deserialize_threads")]
    pub threads: usize,
}

impl Default for Runtime {
    fn default() -> Self {
        Self {
            threads: machine::get_core_count(),
        }
    }
}

/// The `[log]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [log] section")]
pub struct Log {
    /// The minimum severity that is logged.
    #[serde(deserialize_with = "deserialize_level")]
    pub level: Level,
    /// The output format.
    #[serde(deserialize_with = "deserialize_format")]
    pub format: LogFormat,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            level: Level::INFO,
            format: LogFormat::Text,
        }
    }
}

/// The output format of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// Human-readable: the message, followed by `field=value` pairs.
    Text,
    /// One flat JSON object per line.
    Json,
}

fn deserialize_threads<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    value::deserialize_count_up_to(deserializer, MAX_THREADS)
}

fn deserialize_level<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Level, D::Error> {
    let levels = [
        ("error", Level::ERROR),
        ("warn", Level::WARN),
        ("info", Level::INFO),
        ("debug", Level::DEBUG),
        ("trace", Level::TRACE),
    ];
    value::deserialize_keyword(deserializer, &levels)
}

fn deserialize_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<LogFormat, D::Error> {
    let formats = [("text", LogFormat::Text), ("json", LogFormat::Json)];
    value::deserialize_keyword(deserializer, &formats)
}
