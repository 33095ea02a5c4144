//! Binds the configured listeners, or else the default ones. If one fails, none stays bound.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tracing::debug;

use super::error::Error;
use crate::admin;
use crate::config::{self, Bind};
use crate::transport::Listener;
use crate::transport::tls::Acceptor;

/// MQTT's registered port, on which a broker with no configured listener listens.
pub const DEFAULT_PORT: u16 = 1883;

/// Binds every listener. Must be called inside the runtime.
pub(super) fn bind_all(configured: &[config::Listener]) -> Result<Vec<Listener>, Error> {
    if configured.is_empty() {
        return bind_loopback(DEFAULT_PORT);
    }
    configured.iter().cloned().map(bind_listener).collect()
}

/// Clients resolve `localhost` to either address, so both are served. A machine may lack IPv6, but
/// a port in use there is an error: some clients would reach the other program.
fn bind_loopback(port: u16) -> Result<Vec<Listener>, Error> {
    let create_config = |ip: IpAddr| config::Listener::plain(Bind::Tcp((ip, port).into()));
    let v4 = bind_listener(create_config(Ipv4Addr::LOCALHOST.into()))?;
    match bind_listener(create_config(Ipv6Addr::LOCALHOST.into())) {
        Err(Error::Listen { source, .. }) if source.kind() != ErrorKind::AddrInUse => {
            debug!(error = %source, "no IPv6 loopback");
            Ok(vec![v4])
        }
        v6 => Ok(vec![v4, v6?]),
    }
}

fn bind_listener(config: config::Listener) -> Result<Listener, Error> {
    let tls = config.tls.as_ref().map(Acceptor::load).transpose()?;
    let address = config.bind.clone();
    Listener::bind(config, tls).map_err(|source| Error::Listen { address, source })
}

pub(super) async fn bind_admin(
    config: Option<&config::Admin>,
) -> Result<Option<admin::Listener>, Error> {
    let Some(config) = config else {
        return Ok(None);
    };
    let tls = config.tls.as_ref().map(Acceptor::load).transpose()?;
    let address = config.bind;
    let bound = admin::Listener::bind(address, tls).await;
    (bound.map(Some)).map_err(|source| Error::ListenAdmin { address, source })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn the_default_serves_each_loopback_that_the_machine_has() {
        let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        assert_eq!(bind_loopback(0).unwrap().len(), 1 + usize::from(has_ipv6));
    }

    #[tokio::test]
    async fn a_port_in_use_on_either_loopback_is_an_error() {
        let occupied = ["127.0.0.1:0", "[::1]:0"].map(TcpListener::bind);
        for socket in occupied.iter().flatten() {
            assert!(bind_loopback(socket.local_addr().unwrap().port()).is_err());
        }
    }
}
