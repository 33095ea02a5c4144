//! Streams an export of the running store at the rate at which the peer reads it.
//!
//! An export that fails midway aborts the connection, so that it cannot be mistaken for complete.

use std::io::{self, BufWriter, ErrorKind, Write};

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::{ApiError, ApiState, MAX_BACKUPS, Peer, try_acquire_permit};
use crate::admin::wire::SIZE_HINT_HEADER;
use crate::storage::offline::Error;

const CHUNK_BYTES: usize = 256 * 1024;

struct ChannelWriter(mpsc::Sender<Result<Vec<u8>, Error>>);

/// Streams the running store, in the format of `weirmq store export`.
#[utoipa::path(
    get, path = "/api/v1/backup", operation_id = "backup",
    responses(
        (status = 200, description = "OK", body = Object, content_type = "application/x-ndjson",
            headers(("Weirmq-Size-Hint" = u64, description = "The approximate size in bytes."))),
        (status = 409, description = "Storage is off."),
        (status = 429, description = "Another backup is running."),
        (status = 503, description = "The store is failing."),
    ),
)]
pub async fn stream_backup(State(api): State<ApiState>, peer: Peer) -> Result<Response, ApiError> {
    let create_no_store_error = || {
        ApiError::new(
            StatusCode::CONFLICT,
            "storage is off, so there is no store to back up",
        )
    };
    let store = api
        .service
        .prepare_backup()
        .await
        .ok_or_else(create_no_store_error)?
        .clone();
    let permit = try_acquire_permit(api.backups, "another backup is running", MAX_BACKUPS)?;
    let (size, by) = (store.export_size_hint().to_string(), peer.address);
    let (sender, mut chunks) = mpsc::channel(1);
    spawn_blocking(move || {
        let outcome = store.export(BufWriter::with_capacity(
            CHUNK_BYTES,
            ChannelWriter(sender.clone()),
        ));
        drop(permit);
        match outcome {
            Ok(()) => info!(%by, "admin backup"),
            Err(error) => {
                warn!(%by, %error, "admin backup failed");
                let _ = sender.blocking_send(Err(error));
            }
        }
    });
    // An error before the first chunk can still be returned as an error response.
    let first = chunks.recv().await.unwrap_or(Err(Error::Interrupted));
    let first = first.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let rest = stream::poll_fn(move |cx| chunks.poll_recv(cx));
    let headers = [
        ("content-type", "application/x-ndjson"),
        (SIZE_HINT_HEADER, &size),
    ];
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(rest));
    Ok((headers, body).into_response())
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(bytes.into()));
        sent.map(|()| bytes.len())
            .map_err(|_| ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
