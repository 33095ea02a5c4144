//! Resolves the admin endpoint and the token for a command.
//!
//! A token from the configuration is sent only to the configured address, never to a `--url`.

use std::env;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use hyper::Uri;

use super::http::{AdminClient, Endpoint};
use super::{Ctl, Error};
use crate::admin::Token;
use crate::config::{Admin, Config, Secret, Source};
use crate::transport::tls::Connector;

pub fn create_client(ctl: &Ctl, source: Source) -> Result<AdminClient, Error> {
    let file_token = ctl.token_file.as_deref().map(Token::read).transpose()?;
    let (endpoint, token) = match &ctl.url {
        Some(url) => (
            parse_endpoint_url(url, ctl.ca.as_deref())?,
            file_token.map_or_else(read_environment_token, Ok)?,
        ),
        None => {
            let config = load_config(source)?;
            let admin = config.admin.as_ref().ok_or(Error::AdminDisabled)?;
            let token = file_token.map_or_else(|| load_configured_token(admin, &config), Ok)?;
            (build_local_endpoint(admin)?, token)
        }
    };
    AdminClient::new(endpoint, Some(token))
}

/// Loads the configuration with `--allow-anonymous`, because the broker may have been started with
/// that flag, and validation would then fail without it.
pub fn load_config(mut source: Source) -> Result<Config, Error> {
    source.overrides.allow_anonymous = true;
    Ok(source.load()?)
}

/// Returns the endpoint of the admin listener on this host.
pub fn build_local_endpoint(admin: &Admin) -> Result<Endpoint, Error> {
    let address = to_connect_address(admin.bind, "WEIRMQ_ADMIN__BIND")?;
    let tls = admin
        .tls
        .as_ref()
        .map(|tls| Connector::with_pinned_key(&tls.cert));
    Ok(Endpoint {
        host: address.ip().to_string(),
        port: address.port(),
        authority: address.to_string(),
        prefix: String::new(),
        tls: tls.transpose()?,
    })
}

/// Returns the address at which a local client reaches `bind`. The error for port 0 names
/// `variable` as the way to set the address.
pub fn to_connect_address(bind: SocketAddr, variable: &'static str) -> Result<SocketAddr, Error> {
    match (bind.ip(), bind.port()) {
        (_, 0) => Err(Error::UnknownPort(variable)),
        (IpAddr::V4(Ipv4Addr::UNSPECIFIED), port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        (IpAddr::V6(Ipv6Addr::UNSPECIFIED), port) => Ok((Ipv6Addr::LOCALHOST, port).into()),
        _ => Ok(bind),
    }
}

fn parse_endpoint_url(url: &str, ca: Option<&Path>) -> Result<Endpoint, Error> {
    let url: Uri = url.trim().parse().or(Err(Error::InvalidUrl))?;
    let (tls, default_port) = match url.scheme_str() {
        Some("http") if ca.is_none() => (None, 80),
        Some("https") => (Some(Connector::load(ca, None, &[])?), 443),
        _ => return Err(Error::InvalidUrl),
    };
    let authority = url.authority().ok_or(Error::InvalidUrl)?;
    // Userinfo would appear in error messages, and `Uri` ignores an invalid port.
    let has_port = authority.as_str() != authority.host();
    if authority.as_str().contains('@') || has_port != authority.port().is_some() {
        return Err(Error::InvalidUrl);
    }
    Ok(Endpoint {
        host: authority.host().trim_matches(['[', ']']).into(),
        port: authority.port_u16().unwrap_or(default_port),
        authority: authority.to_string(),
        prefix: url.path().trim_end_matches('/').into(),
        tls,
    })
}

fn read_environment_token() -> Result<Token, Error> {
    let text = env::var("WEIRMQ_ADMIN__TOKEN").unwrap_or_default();
    Token::new(&Secret::from_file_text(&text).ok_or(Error::MissingToken)?)
        .map_err(Error::InvalidToken)
}

fn load_configured_token(admin: &Admin, config: &Config) -> Result<Token, Error> {
    if let Some(token) = Token::load_configured(admin)? {
        return Ok(token);
    }
    let path = Token::get_generated_path(&config.storage).ok_or(Error::ApiLocked)?;
    match path.try_exists() {
        Ok(false) => Err(Error::MissingTokenFile(path)),
        _ => Ok(Token::read(&path)?),
    }
}
