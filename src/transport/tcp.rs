//! A TCP socket that tracks how many bytes were written, and how many the peer has acknowledged.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub struct TcpSocket {
    stream: TcpStream,
    written_bytes: u64,
}

impl TcpSocket {
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            written_bytes: 0,
        }
    }

    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    /// The total bytes that the kernel has accepted on this connection.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Queries how many written bytes the peer has acknowledged. Only Linux reports this.
    pub fn query_acknowledged_bytes(&self) -> Option<u64> {
        cfg_select! {
            target_os = "linux" => tcp_info::query_bytes_acked(&self.stream),
            _ => None,
        }
    }

    fn count_written(&mut self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let byte_count = ready!(result)?;
        self.written_bytes += byte_count as u64;
        Poll::Ready(Ok(byte_count))
    }
}

impl AsyncRead for TcpSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for TcpSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.count_written(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.count_written(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(target_os = "linux")]
mod tcp_info {
    use std::sync::LazyLock;

    use nix::libc;
    use nix::sys::socket::getsockopt;
    use nix::sys::socket::sockopt::GetStruct;
    use tokio::net::TcpStream;

    /// `struct tcp_info` as far as `tcpi_bytes_acked`, which is its last element.
    type TcpInfoPrefix = [u64; 16];

    /// The field was added in Linux 4.1, and nix panics if the kernel returns a shorter struct.
    static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
        let release = rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned();
        let numbers = release
            .split('.')
            .map_while(|part| part.parse::<u32>().ok());
        numbers.ge([4, 1])
    });

    #[derive(Clone, Copy)]
    struct TcpInfo;

    nix::getsockopt_impl!(
        TcpInfo,
        libc::IPPROTO_TCP,
        libc::TCP_INFO,
        TcpInfoPrefix,
        GetStruct<TcpInfoPrefix>
    );

    pub fn query_bytes_acked(stream: &TcpStream) -> Option<u64> {
        let [.., bytes_acked] = IS_SUPPORTED.then(|| getsockopt(stream, TcpInfo))?.ok()?;
        // gVisor leaves the field at 0.
        (bytes_acked > 0).then_some(bytes_acked)
    }
}
