//! `[[listener]]`: the address, transport and TLS settings of each MQTT listener.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer};

use super::value::{self, InvalidValue};

pub(super) const EXPECTED_ADDRESS: &str =
    r#"an IP address and a port, such as "127.0.0.1:1883" or "[::1]:1883""#;

/// One `[[listener]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[listener]] table")]
pub struct Listener {
    /// The address to listen on.
    #[serde(deserialize_with = "deserialize_bind")]
    pub bind: Bind,
    /// The transport protocol.
    #[serde(default, deserialize_with = "deserialize_protocol")]
    pub protocol: Protocol,
    /// Overrides `auth.allow_anonymous` for this listener.
    pub allow_anonymous: Option<bool>,
    /// The origins that may open a WebSocket, in addition to loopback origins.
    #[serde(default, deserialize_with = "deserialize_origins")]
    pub allowed_origins: Vec<String>,
    /// The trusted proxies. If not empty, each connection must come from one of these networks and
    /// start with a PROXY protocol header.
    #[serde(default, deserialize_with = "deserialize_networks")]
    pub proxy_from: Vec<IpNet>,
    /// The permission bits of a Unix socket.
    #[serde(default, deserialize_with = "deserialize_mode")]
    pub socket_mode: Option<u32>,
    /// Enables TLS.
    pub tls: Option<Tls>,
}

/// The address of a listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bind {
    /// A TCP address. With port 0, the operating system selects the port.
    Tcp(SocketAddr),
    /// The path of a Unix domain socket.
    Unix(PathBuf),
}

/// The transport protocol of a listener.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// MQTT directly on the stream.
    #[default]
    Mqtt,
    /// MQTT in the binary frames of a WebSocket.
    WebSocket,
}

/// The TLS server configuration of a listener. All files are PEM.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `cert` and `key`")]
pub struct Tls {
    /// The certificate chain: the server certificate, followed by its intermediates.
    pub cert: PathBuf,
    /// The private key of `cert`.
    pub key: PathBuf,
    /// CA certificates. If set, each client must present a certificate that one of them has signed.
    pub client_ca: Option<PathBuf>,
    /// Revocation lists for client certificates.
    pub crl: Option<PathBuf>,
    /// Whether the common name of a client's certificate is its user name.
    #[serde(default)]
    pub certificate_as_username: bool,
    /// The maximum plaintext size of a TLS record in bytes, for clients with small buffers.
    #[serde(default, deserialize_with = "deserialize_record_size")]
    pub max_record_size: Option<usize>,
}

impl Listener {
    /// Creates a listener for MQTT without TLS, with defaults for all other keys.
    pub fn plain(bind: Bind) -> Self {
        Self {
            bind,
            protocol: Protocol::Mqtt,
            allow_anonymous: None,
            allowed_origins: Vec::new(),
            proxy_from: Vec::new(),
            socket_mode: None,
            tls: None,
        }
    }

    /// Whether only clients on this host can connect. A proxy can forward clients from any host.
    pub fn is_local(&self) -> bool {
        self.proxy_from.is_empty()
            && match &self.bind {
                Bind::Tcp(address) => address.ip().to_canonical().is_loopback(),
                Bind::Unix(_) => true,
            }
    }

    /// Whether every client must present a certificate.
    pub fn requires_client_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
    }

    /// Finds a key that is set but has no effect, and returns it with the setting that it requires.
    pub(super) fn find_unmet_dependency(&self) -> Option<(&'static str, &'static str)> {
        let is_unix = matches!(self.bind, Bind::Unix(_));
        if !self.allowed_origins.is_empty() && self.protocol != Protocol::WebSocket {
            Some(("allowed_origins", r#"`protocol = "websocket"`"#))
        } else if self.socket_mode.is_some() && !is_unix {
            Some(("socket_mode", r#"`bind = "unix:PATH"`"#))
        } else if !self.proxy_from.is_empty() && is_unix {
            Some(("proxy_from", "an IP address in `bind`"))
        } else {
            self.tls.as_ref()?.find_unmet_dependency()
        }
    }
}

impl Tls {
    pub(super) fn find_unmet_dependency(&self) -> Option<(&'static str, &'static str)> {
        let key = match (&self.crl, self.certificate_as_username) {
            (Some(_), _) => "crl",
            (None, true) => "certificate_as_username",
            (None, false) => return None,
        };
        self.client_ca.is_none().then_some((key, "`client_ca`"))
    }

    pub(crate) fn iter_paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let optional = self.client_ca.iter_mut().chain(&mut self.crl);
        [&mut self.cert, &mut self.key].into_iter().chain(optional)
    }
}

/// Parses `IP:PORT` or `unix:PATH`.
impl FromStr for Bind {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.trim().strip_prefix("unix:") {
            Some(path) if !path.is_empty() => Ok(Self::Unix(path.into())),
            _ => parse_address(text).map(Self::Tcp).map_err(|_| {
                InvalidValue::new(format_args!(r#"{EXPECTED_ADDRESS}, or "unix:PATH""#), text)
            }),
        }
    }
}

impl fmt::Display for Bind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Rejects host names, because a name can resolve to several addresses that change over time.
pub(super) fn parse_address(text: &str) -> Result<SocketAddr, InvalidValue> {
    let address = text.trim().parse();
    address.map_err(|_| InvalidValue::new(EXPECTED_ADDRESS, text))
}

fn deserialize_bind<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bind, D::Error> {
    value::deserialize_with(deserializer, |value| {
        value::parse_string(value, EXPECTED_ADDRESS, str::parse)
    })
}

fn deserialize_protocol<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Protocol, D::Error> {
    let protocols = [("mqtt", Protocol::Mqtt), ("websocket", Protocol::WebSocket)];
    value::deserialize_keyword(deserializer, &protocols)
}

/// Normalizes each origin to the form that browsers send: lowercase, with no path or default port.
fn deserialize_origins<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    let expected = r#"an origin such as "https://app.example.com", or "*""#;
    value::deserialize_with(deserializer, |value| {
        value::parse_list(value, expected, |text| {
            let origin = text.trim_end_matches('/').to_lowercase();
            let default_port = match origin.split_once("://") {
                None if origin == "*" => "",
                Some((_, host)) if host.is_empty() || host.contains(['/', '*']) => return None,
                Some(("http", _)) => ":80",
                Some(("https", _)) => ":443",
                Some(_) => "",
                None => return None,
            };
            Some(origin.strip_suffix(default_port).unwrap_or(&origin).into())
        })
    })
}

fn deserialize_networks<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<IpNet>, D::Error> {
    let expected = r#"an address or a network, such as "10.0.0.5" or "10.0.0.0/8""#;
    let parse_network = |text: &str| {
        let address = text.parse::<IpAddr>().map(IpNet::from);
        address.or_else(|_| text.parse()).ok()
    };
    value::deserialize_with(deserializer, |value| {
        value::parse_list(value, expected, parse_network)
    })
}

fn deserialize_mode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    value::deserialize_with(deserializer, |value| {
        let mode = value
            .as_str()
            .and_then(|text| u32::from_str_radix(text, 8).ok());
        mode.filter(|&mode| mode <= 0o777).map(Some).ok_or_else(|| {
            InvalidValue::new(r#"octal permissions in quotes, such as "660""#, value)
        })
    })
}

fn deserialize_record_size<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<usize>, D::Error> {
    value::deserialize_size_in(deserializer, 512..=16_384)
}
