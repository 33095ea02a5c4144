//! `[admin]`: the HTTP listener for health checks, metrics, the API and the dashboard.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use super::listener::{EXPECTED_ADDRESS, parse_address};
use super::{Problem, Secret, Tls, value};

/// The `[admin]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [admin] section")]
pub struct Admin {
    /// The address of the HTTP listener.
    #[serde(deserialize_with = "deserialize_bind")]
    pub bind: SocketAddr,
    /// The API's bearer token. If neither this nor `token_file` is set, the broker generates a
    /// token and saves it in the data directory.
    pub token: Option<Secret>,
    /// A file that contains the token. It conflicts with `token`.
    pub token_file: Option<PathBuf>,
    /// Enables HTTPS. Only `cert` and `key` are configurable.
    #[serde(deserialize_with = "deserialize_tls")]
    pub tls: Option<Tls>,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            bind: (Ipv4Addr::LOCALHOST, 18083).into(),
            token: None,
            token_file: None,
            tls: None,
        }
    }
}

impl Admin {
    /// Validates `token`.
    pub(super) fn find_problem(&self) -> Option<Problem> {
        let token = self.token.as_ref()?;
        match self.token_file {
            Some(_) => Some(Problem::ConflictingKeys("token", "token_file")),
            None => (token.as_token().err()).map(|message| Problem::Malformed(message.into())),
        }
    }

    pub(super) fn iter_paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let certificates = self.tls.iter_mut().flat_map(Tls::iter_paths_mut);
        certificates.chain(&mut self.token_file)
    }
}

fn deserialize_bind<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    value::deserialize_with(deserializer, |value| {
        value::parse_string(value, EXPECTED_ADDRESS, parse_address)
    })
}

/// The token authenticates requests, so the keys for client certificates are not accepted.
fn deserialize_tls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Tls>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a table with `cert` and `key`")]
    struct CertificateFiles {
        cert: PathBuf,
        key: PathBuf,
    }
    let CertificateFiles { cert, key } = CertificateFiles::deserialize(deserializer)?;
    Ok(Some(Tls {
        cert,
        key,
        client_ca: None,
        crl: None,
        certificate_as_username: false,
        max_record_size: None,
    }))
}
