//! Writes an [`Output`] to a stream with vectored writes, and caches one buffer per thread.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::mqtt::codec::Output;

/// Slices in one vectored write.
const MAX_SLICES: usize = 256;

/// An output buffer with a larger capacity is not cached.
const MAX_CACHED_BYTES: usize = 2 * 1024 * 1024;

/// The time that a closing connection has to send its remaining bytes.
pub const LINGER_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    static THREAD_OUTPUT: Cell<Option<Box<Output>>> = const { Cell::new(None) };
}

/// The thread's output buffer, or a new one.
pub fn take_buffer() -> Box<Output> {
    THREAD_OUTPUT.take().unwrap_or_default()
}

/// Caches `output` for the thread if it is empty. Otherwise shrinks it and returns it.
pub fn recycle_buffer(mut output: Box<Output>) -> Option<Box<Output>> {
    if !output.is_empty() {
        output.shrink();
        return Some(output);
    }
    if output.capacity() <= MAX_CACHED_BYTES {
        THREAD_OUTPUT.set(Some(output));
    }
    None
}

/// Writes until `output` is empty, the stream would block or an error occurs.
pub fn poll_write(
    stream: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    output: &mut Output,
) -> Poll<io::Result<()>> {
    let mut stream = Pin::new(stream);
    while !output.is_empty() {
        let slices: SmallVec<IoSlice<'_>, 16> = output.slices().take(MAX_SLICES).collect();
        let written = ready!(match &slices[..] {
            [slice] => stream.as_mut().poll_write(cx, slice),
            slices => stream.as_mut().poll_write_vectored(cx, slices),
        })?;
        drop(slices);
        output.advance(written);
    }
    stream.poll_flush(cx)
}

/// Writes `output` and shuts the stream down; the caller sets the timeout. Closing a socket with
/// unread input sends a reset, which could discard the written bytes, so the input is read to EOF
/// first.
pub async fn close(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    output: &mut Output,
) -> io::Result<()> {
    poll_fn(|cx| poll_write(&mut stream, cx, output)).await?;
    *output = Output::default();
    stream.shutdown().await?;
    while stream.read(&mut [0; 1024]).await? > 0 {}
    Ok(())
}
