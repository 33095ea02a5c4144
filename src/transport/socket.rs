//! A listening socket: a TCP port, or a Unix socket with its file.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Type};
use tokio::net::{TcpListener, UnixListener};

use super::stream::Stream;
use super::tcp::TcpSocket;
use crate::auth::Peer;
use crate::config::{self, Bind};

/// Requests the longest accept queue that the system allows, for mass reconnects.
const BACKLOG: i32 = 65_535;

#[derive(Debug)]
pub enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

/// The file of a Unix socket. It is removed on drop, unless another has replaced it.
#[derive(Debug)]
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Socket {
    pub fn bind(config: &config::Listener) -> io::Result<Self> {
        match &config.bind {
            Bind::Tcp(address) => Self::bind_tcp(*address),
            Bind::Unix(path) => Self::bind_unix(path, config.socket_mode),
        }
    }

    fn bind_tcp(address: SocketAddr) -> io::Result<Self> {
        let socket = create_nonblocking_socket(Domain::for_address(address))?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit this option. It detects dead peers that have disabled Keep
        // Alive.
        socket.set_keepalive(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into()).map(Self::Tcp)
    }

    fn bind_unix(path: &Path, mode: Option<u32>) -> io::Result<Self> {
        let address = SockAddr::unix(path)?;
        if let Ok(file) = fs::symlink_metadata(path)
            && is_stale(&file, &address)?
        {
            fs::remove_file(path)?;
        }
        let socket = create_nonblocking_socket(Domain::UNIX)?;
        socket.bind(&address)?;
        let file = SocketFile {
            path: path.into(),
            inode: fs::symlink_metadata(path)?.ino(),
        };
        // Connections are only possible after `listen`, so the umask's mode never applies to one.
        if let Some(mode) = mode {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        socket.listen(BACKLOG)?;
        Ok(Self::Unix(UnixListener::from_std(socket.into())?, file))
    }

    pub fn address(&self) -> io::Result<Bind> {
        match self {
            Self::Tcp(socket) => socket.local_addr().map(Bind::Tcp),
            Self::Unix(_, file) => Ok(Bind::Unix(file.path.clone())),
        }
    }

    pub async fn accept(&self) -> io::Result<(Stream, Peer)> {
        Ok(match self {
            Self::Tcp(socket) => {
                let (stream, peer) = socket.accept().await?;
                (Box::new(TcpSocket::new(stream)), Peer::Ip(peer))
            }
            Self::Unix(socket, _) => (Box::new(socket.accept().await?.0), Peer::Unix),
        })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn create_nonblocking_socket(domain: Domain) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Whether `file` is a socket on which no process listens.
fn is_stale(file: &Metadata, address: &SockAddr) -> io::Result<bool> {
    if !file.file_type().is_socket() {
        let message = "the path exists and is not a socket";
        return Err(io::Error::new(ErrorKind::AlreadyExists, message));
    }
    let result = create_nonblocking_socket(Domain::UNIX)?.connect(address);
    Ok(result.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused))
}
