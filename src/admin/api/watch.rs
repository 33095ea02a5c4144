//! Streams live messages as JSON lines.
//!
//! Lines are encoded only after the socket has accepted the previous ones. Meanwhile, the watcher's
//! flow fills and then drops messages.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;
use tracing::info;
use utoipa::IntoParams;

use super::{ApiError, ApiState, MAX_WATCHERS, Peer, QueryResult, try_acquire_permit};
use crate::admin::service::{WatchBatch, run_blocking};
use crate::admin::wire::{Event, Message};

/// An empty line at this interval keeps proxies from closing an idle watch, and detects a dead
/// peer.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WatchParams {
    /// A topic filter.
    filter: String,
    /// Truncates each payload to this many bytes.
    max_payload: Option<usize>,
}

struct Watcher {
    messages: mpsc::Receiver<WatchBatch>,
    max_payload: usize,
    dropped: u64,
    _permit: OwnedSemaphorePermit,
}

/// Streams live messages as JSON lines. An empty line is a heartbeat.
#[utoipa::path(
    get, path = "/api/v1/watch", operation_id = "watch",
    params(WatchParams),
    responses(
        (status = 200, description = "OK", body = Event, content_type = "application/x-ndjson"),
        (status = 429, description = "The limit of concurrent watches is reached."),
    ),
)]
pub async fn stream_messages(
    State(api): State<ApiState>,
    peer: Peer,
    query: QueryResult<WatchParams>,
) -> Result<Response, ApiError> {
    let query = query?.0;
    let watcher = Watcher {
        _permit: try_acquire_permit(api.watchers, "too many concurrent watches", MAX_WATCHERS)?,
        messages: api.service.messages().watch(&query.filter)?,
        max_payload: query.max_payload.unwrap_or(usize::MAX),
        dropped: 0,
    };
    info!(filter = query.filter, by = %peer.address, "admin watch");
    let watching = query.filter;
    let first = stream::iter([encode_lines([Event::Watching { watching }])]);
    let chunks = first.chain(stream::unfold(watcher, Watcher::read_lines));
    let body = Body::from_stream(chunks.map(Ok::<_, !>));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

impl Watcher {
    async fn read_lines(mut self) -> Option<(Vec<u8>, Self)> {
        let Ok(batch) = timeout(HEARTBEAT_INTERVAL, self.messages.recv()).await else {
            return Some((b"\n".into(), self));
        };
        let (WatchBatch { messages, dropped }, max_payload, now) =
            (batch?, self.max_payload, Instant::now());
        let drop_event = (dropped > self.dropped).then_some(Event::Dropped { dropped });
        self.dropped = dropped;
        let messages = (messages.into_iter().flatten())
            .map(move |chunk| Event::Message(Message::new(&chunk, max_payload, now)));
        Some((
            run_blocking(|| encode_lines(messages.chain(drop_event))).await,
            self,
        ))
    }
}

fn encode_lines(events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let mut text = Vec::new();
    for event in events {
        serde_json::to_writer(&mut text, &event).expect("all map keys are strings");
        text.push(b'\n');
    }
    text
}
