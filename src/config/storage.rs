//! `[storage]`: persistence of sessions, queued messages, wills and retained messages.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::value::{self, InvalidValue, MIB};

/// The `[storage]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [storage] section")]
pub struct Storage {
    /// Whether the broker persists its state on disk.
    pub enabled: bool,
    /// The data directory. A relative path is resolved against the configuration file's directory.
    #[serde(deserialize_with = "deserialize_path")]
    pub path: PathBuf,
    /// The store is full when its live data reaches this many bytes.
    #[serde(deserialize_with = "deserialize_max_bytes")]
    pub max_bytes: Option<usize>,
    /// The store is full when the disk has fewer free bytes than this.
    #[serde(deserialize_with = "value::deserialize_size")]
    pub min_free_disk: usize,
    /// The maximum delay before committing a change that no acknowledgement waits for.
    #[serde(deserialize_with = "value::deserialize_duration")]
    pub flush_interval: Duration,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            enabled: true,
            path: "weirmq-data".into(),
            max_bytes: None,
            // Space for the writes in progress when the store fills, and for the commits that
            // delete data.
            min_free_disk: 128 * MIB,
            // The same as the journal commit interval of ext4.
            flush_interval: Duration::from_secs(5),
        }
    }
}

fn deserialize_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    value::deserialize_with(deserializer, |value| match value.as_str() {
        Some(path) if !path.is_empty() => Ok(path.into()),
        _ => Err(InvalidValue::new("the path of a directory", value)),
    })
}

fn deserialize_max_bytes<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<usize>, D::Error> {
    value::deserialize_size_in(deserializer, MIB..=usize::MAX)
}
