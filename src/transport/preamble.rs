//! Reads the PROXY header or HTTP request that precedes MQTT, up to a size limit.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::error::HandshakeError;
use crate::protocol::CloseReason;

/// The size limit of a PROXY header or HTTP request. A browser's request includes its cookies.
const MAX_PREAMBLE_BYTES: usize = 16 * 1024;

/// Reads until `parse` returns the length and value of a complete preamble. Returns that value, and
/// the bytes that were read after the preamble.
pub async fn read_preamble<T>(
    stream: &mut (impl AsyncRead + Unpin),
    parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>, HandshakeError>,
) -> Result<(T, Vec<u8>), HandshakeError> {
    let mut bytes = Vec::with_capacity(512);
    while bytes.len() < MAX_PREAMBLE_BYTES {
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(CloseReason::ClosedByPeer.into());
        }
        if let Some((len, parsed)) = parse(&bytes)? {
            return Ok((parsed, bytes.split_off(len)));
        }
    }
    Err(CloseReason::Transport("the PROXY header or HTTP request is longer than 16 KiB").into())
}
