//! `[[bridge]]`: an outbound connection to another broker.

use std::path::PathBuf;
use std::time::Duration;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Deserializer};

use super::rule::Rule;
use super::value::{self, InvalidValue};
use super::{BridgeTopic, Problem, Secret, Strategy, limits};

/// The prefix of the client id of a bridge's local session.
const SESSION_PREFIX: &str = "$bridge/";

/// One `[[bridge]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[bridge]] table")]
pub struct Bridge {
    /// The unique name of the bridge. Its backlog is stored under this name.
    #[serde(deserialize_with = "deserialize_name")]
    pub name: String,
    /// The address of the remote broker.
    #[serde(deserialize_with = "deserialize_address")]
    pub address: Address,
    /// The topics to forward. There is at least one.
    #[serde(deserialize_with = "value::deserialize_tables")]
    pub topics: Vec<BridgeTopic>,
    /// The MQTT version to connect with.
    #[serde(default, deserialize_with = "deserialize_mqtt")]
    pub mqtt: BridgeMqttVersion,
    /// The client id at the remote broker. By default, it is `name` with a random suffix.
    pub client_id: Option<String>,
    /// The user name at the remote broker.
    pub username: Option<String>,
    /// The password of `username`.
    pub password: Option<Secret>,
    /// A file that contains the password of `username`. It conflicts with `password`.
    pub secret_file: Option<PathBuf>,
    /// Enables TLS.
    pub tls: Option<BridgeTls>,
    /// The Keep Alive interval in seconds.
    #[serde(
        default = "default_keep_alive",
        deserialize_with = "limits::deserialize_keep_alive"
    )]
    pub keep_alive: u16,
    /// The maximum delay between connection attempts.
    #[serde(
        default = "default_max_backoff",
        deserialize_with = "value::deserialize_duration"
    )]
    pub max_backoff: Duration,
    /// The remote broker's limit on unacknowledged messages, which MQTT 3.1.1 cannot announce.
    #[serde(default, deserialize_with = "limits::deserialize_max_inflight")]
    pub max_inflight: Option<u16>,
    /// The remote broker's maximum packet size in bytes, which MQTT 3.1.1 cannot announce.
    #[serde(default, deserialize_with = "limits::deserialize_packet_size")]
    pub max_packet_size: Option<usize>,
    /// How many times the remote broker may close the connection in response to one message before
    /// that message is dropped. By default, it is never dropped.
    #[serde(default, deserialize_with = "value::deserialize_count")]
    pub max_attempts: Option<usize>,
    #[serde(default)]
    strategy: Strategy,
    #[serde(default, deserialize_with = "value::deserialize_size")]
    max_bytes: Option<usize>,
    #[serde(default, deserialize_with = "value::deserialize_count")]
    max_messages: Option<usize>,
    #[serde(default, deserialize_with = "value::deserialize_size")]
    max_backlog: Option<usize>,
}

/// The host and port of a remote broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

/// The MQTT version of a bridge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BridgeMqttVersion {
    /// Tries MQTT 5, and falls back to MQTT 3.1.1.
    #[default]
    Auto,
    /// MQTT 3.1.1 only.
    V3_1_1,
    /// MQTT 5 only.
    V5,
}

/// The TLS client configuration of a bridge. All files are PEM.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table, which is `{}` for the system's roots"
)]
pub struct BridgeTls {
    /// The CA certificates to trust instead of the system's root certificates.
    pub ca: Option<PathBuf>,
    /// The client certificate chain. It requires `key`.
    pub cert: Option<PathBuf>,
    /// The private key of `cert`.
    pub key: Option<PathBuf>,
    /// The name to verify in the remote broker's certificate. By default, it is the host of
    /// `address`.
    pub server_name: Option<String>,
    /// The ALPN protocol names to offer.
    #[serde(default, deserialize_with = "deserialize_alpn")]
    pub alpn: Vec<String>,
}

impl Bridge {
    /// Returns the client id of the bridge's local session.
    pub fn session_id(&self) -> String {
        format!("{SESSION_PREFIX}{}", self.name)
    }

    /// Returns the bridge name in `session_id`, or `None` if that is not the client id of a bridge.
    pub fn parse_session_id(session_id: &str) -> Option<&str> {
        session_id.strip_prefix(SESSION_PREFIX)
    }

    /// Returns the name to verify in the remote broker's certificate.
    pub fn server_name(&self) -> &str {
        let configured = self.tls.as_ref().and_then(|tls| tls.server_name.as_ref());
        configured.unwrap_or(&self.address.host)
    }

    pub(super) fn to_backpressure_rule(&self) -> Rule {
        let mut rule = Rule::default();
        (rule.strategy, rule.max_backlog) = (Some(self.strategy), self.max_backlog);
        (rule.max_bytes, rule.max_messages) = (self.max_bytes, self.max_messages);
        rule
    }

    pub(super) fn find_problem(&self) -> Option<Problem> {
        let has_cert_and_key =
            (self.tls.as_ref()).map(|tls| (tls.cert.is_some(), tls.key.is_some()));
        let mut strings = [&self.client_id, &self.username].into_iter().flatten();
        let is_valid_mqtt_string =
            |text: &String| (1..=u16::MAX.into()).contains(&text.len()) && !text.contains('\0');
        Some(match (&self.username, &self.password, &self.secret_file) {
            _ if self.topics.is_empty() => {
                Problem::MissingDependency("topics", "at least one filter")
            }
            _ if has_cert_and_key == Some((true, false)) => {
                Problem::MissingDependency("cert", "`key`")
            }
            _ if has_cert_and_key == Some((false, true)) => {
                Problem::MissingDependency("key", "`cert`")
            }
            _ if self.tls.is_some() && ServerName::try_from(self.server_name()).is_err() => {
                Problem::Malformed(
                    "TLS needs a host name or an IP address, in `server_name` or `address`".into(),
                )
            }
            (_, Some(password), _) if password.expose().len() > u16::MAX.into() => {
                Problem::Malformed("the `password` is longer than MQTT's 65,535 bytes".into())
            }
            _ if !strings.all(is_valid_mqtt_string) => Problem::Malformed(
                "a `client_id` or `username` is empty, exceeds 65,535 bytes, or contains a NUL"
                    .into(),
            ),
            (_, Some(_), Some(_)) => Problem::ConflictingKeys("password", "secret_file"),
            (None, Some(_), _) => Problem::MissingDependency("password", "`username`"),
            (None, _, Some(_)) => Problem::MissingDependency("secret_file", "`username`"),
            _ => return None,
        })
    }

    pub(super) fn iter_paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let tls = (self.tls.iter_mut()).flat_map(|tls| [&mut tls.ca, &mut tls.cert, &mut tls.key]);
        tls.chain([&mut self.secret_file]).flatten()
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

fn default_keep_alive() -> u16 {
    30
}

fn default_max_backoff() -> Duration {
    Duration::from_secs(10)
}

/// The character set is restricted because the name is a `$SYS` topic level and a metric label.
fn deserialize_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    value::deserialize_with(deserializer, |value| match value.as_str() {
        Some(name) if (1..=64).contains(&name.len()) && name.chars().all(is_allowed) => {
            Ok(name.into())
        }
        _ => Err(InvalidValue::new(
            "up to 64 letters, digits, `-`, `_` and `.`",
            value,
        )),
    })
}

fn deserialize_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Address, D::Error> {
    let parse = |text: &str| {
        let (host, port) = text.trim().rsplit_once(':')?;
        let bracketed = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        let host = bracketed.or((!host.contains([':', '/', ' '])).then_some(host))?;
        let port = port
            .parse()
            .ok()
            .filter(|&port| port > 0 && !host.is_empty())?;
        Some(Address {
            host: host.into(),
            port,
        })
    };
    let expected = r#"a host and a port with no scheme, such as "central.example:1883""#;
    value::deserialize_with(deserializer, |value| match value.as_str() {
        Some(text) if text.contains('@') => Err(InvalidValue::new(
            format_args!("{expected}, and any credentials in `username` and `password`"),
            "…@…",
        )),
        text => (text.and_then(parse)).ok_or_else(|| InvalidValue::new(expected, value)),
    })
}

fn deserialize_mqtt<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BridgeMqttVersion, D::Error> {
    let versions = [
        ("auto", BridgeMqttVersion::Auto),
        ("5", BridgeMqttVersion::V5),
        ("3.1.1", BridgeMqttVersion::V3_1_1),
    ];
    value::deserialize_with(deserializer, |value| match value.as_integer() {
        Some(5) => Ok(BridgeMqttVersion::V5),
        _ => value::parse_keyword(value, &versions),
    })
}

fn deserialize_alpn<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let protocol = |name: &str| (1..=255).contains(&name.len()).then(|| name.into());
    value::deserialize_with(deserializer, |value| {
        value::parse_list(value, r#"a protocol name, such as "mqtt""#, protocol)
    })
}
