//! `weirmq health`: checks the health of the broker that the configuration describes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Ipv4Addr;

use socket2::{SockAddr, Socket, Type};

use super::http::{AdminClient, ApiRequest, CONNECT_TIMEOUT};
use super::{Error, target};
use crate::DEFAULT_PORT;
use crate::config::{Bind, Source};
use crate::transport::health_probe;

/// Limits how much is read if the peer is not weirmq.
const MAX_RESPONSE_BYTES: u64 = 64;

/// Requests `/healthz`. Without `[admin]`, sends a health probe to the first listener.
pub fn check(source: Source) -> Result<(), Error> {
    let config = target::load_config(source)?;
    if let Some(admin) = &config.admin {
        let api = AdminClient::new(target::build_local_endpoint(admin)?, None)?;
        return api.send(ApiRequest::health()).map(drop);
    }
    let default = Bind::Tcp((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
    let bind = config
        .listeners
        .first()
        .map_or(&default, |first| &first.bind);
    let address = match bind {
        Bind::Unix(path) => SockAddr::unix(path),
        Bind::Tcp(address) => Ok(target::to_connect_address(*address, "--listen")?.into()),
    };
    let socket = address.and_then(|address| connect_socket(&address));
    let socket = socket.map_err(|source| Error::Unreachable {
        address: bind.to_string(),
        source,
    })?;
    let address = bind.to_string();
    match send_probe(socket).as_deref() {
        Ok(health_probe::HEALTHY) => Ok(()),
        Ok(health_probe::STORE_FAILING) => Err(Error::StoreFailing),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Error::ProbeTimeout {
            timeout: CONNECT_TIMEOUT,
            address,
        }),
        _ => Err(Error::ProbeRejected { address }),
    }
}

fn connect_socket(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect_timeout(address, CONNECT_TIMEOUT)?;
    socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    Ok(socket)
}

/// Returns the response. The kernel accepts connections even for a suspended process,
/// so only a response shows that the broker runs.
fn send_probe(mut socket: Socket) -> io::Result<Vec<u8>> {
    socket.write_all(health_probe::REQUEST)?;
    let mut response = Vec::new();
    socket.take(MAX_RESPONSE_BYTES).read_to_end(&mut response)?;
    Ok(response)
}
