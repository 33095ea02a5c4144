//! Reads request bodies within a shared memory budget, and with timeouts.
//!
//! A large body reserves its whole length before it is buffered, so two partial bodies never wait
//! for each other. A small body needs no reservation, so a stalled upload cannot delay it. The
//! connection limit bounds the number of small bodies that are being read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::ApiError;

/// The total size of the large bodies in memory. A body above this size reserves all of it.
const BUDGET_BYTES: usize = 32 * 1024 * 1024;

const MAX_UNRESERVED_BYTES: usize = 64 * 1024;

/// The timeout for a reservation. It is shorter than the response timeout of `weirmq ctl`.
const RESERVATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The timeout for the next bytes of a body.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The timeout for a whole body, including its reservation.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// Clones share the budget. Each permit is one byte.
#[derive(Clone)]
pub struct BodyReader(Arc<Semaphore>);

/// A share of the budget. It must be kept as long as the body, or any data parsed from it.
pub type Reservation = Option<OwnedSemaphorePermit>;

impl BodyReader {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }

    /// Reads a body that may contain a message of up to `max_packet_size` bytes.
    pub async fn read_body(
        &self,
        body: Body,
        max_packet_size: usize,
    ) -> Result<(Vec<u8>, Reservation), ApiError> {
        let result = timeout(BODY_TIMEOUT, self.buffer_body(body, max_packet_size)).await;
        result.map_err(|_| create_timeout_error("is incomplete", BODY_TIMEOUT))?
    }

    async fn buffer_body(
        &self,
        mut body: Body,
        max_packet_size: usize,
    ) -> Result<(Vec<u8>, Reservation), ApiError> {
        // The limit fits the largest message in base64, or as text with some escape sequences.
        let limit = 2 * max_packet_size + 1024;
        let content_length =
            (body.size_hint().exact()).map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let (mut buffer, mut reservation, mut chunk) = (Vec::new(), None, Bytes::new());
        loop {
            let min_length = content_length.unwrap_or(buffer.len() + chunk.len());
            if min_length > limit {
                let error = format!(
                    "the request body exceeds {limit} bytes: \
                     limits.max_packet_size={max_packet_size}"
                );
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error));
            }
            if min_length > MAX_UNRESERVED_BYTES && reservation.is_none() {
                let length = content_length.unwrap_or(limit);
                reservation = Some(self.reserve_bytes(length, &mut body).await?);
            }
            buffer.reserve(min_length - buffer.len());
            buffer.extend_from_slice(&chunk);
            match read_chunk(&mut body).await? {
                Some(next_chunk) => chunk = next_chunk,
                None => return Ok((buffer, reservation)),
            }
        }
    }

    /// Waits for `length` bytes of the budget. After a timeout, it discards `body`, because closing
    /// a socket with unread data resets the connection before the peer can read the error.
    async fn reserve_bytes(
        &self,
        length: usize,
        body: &mut Body,
    ) -> Result<OwnedSemaphorePermit, ApiError> {
        let acquire = (self.0.clone()).acquire_many_owned(length.min(BUDGET_BYTES) as u32);
        if let Ok(Ok(permit)) = timeout(RESERVATION_TIMEOUT, acquire).await {
            return Ok(permit);
        }
        while let Ok(Some(_)) = read_chunk(body).await {}
        let error = format!(
            "other requests are using the memory budget for request bodies; retry later: \
             budget_bytes={BUDGET_BYTES} timeout={RESERVATION_TIMEOUT:?}"
        );
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error))
    }
}

/// Returns `None` at the end of `body`. Trailers yield an empty chunk.
async fn read_chunk(body: &mut Body) -> Result<Option<Bytes>, ApiError> {
    let frame = timeout(IDLE_TIMEOUT, body.frame()).await;
    let frame = frame.map_err(|_| create_timeout_error("has stalled", IDLE_TIMEOUT))?;
    let frame = frame.transpose().map_err(ApiError::bad_request)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn create_timeout_error(state: &str, duration: Duration) -> ApiError {
    let error = format!("the request body {state}: timeout={duration:?}");
    ApiError::new(StatusCode::REQUEST_TIMEOUT, error)
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use futures_util::{StreamExt, stream};
    use tokio::time::sleep;

    use super::*;

    const MAX_PACKET_SIZE: usize = BUDGET_BYTES;

    /// A body without a `Content-Length`, which yields one chunk after each `interval`.
    fn build_chunked_body(chunk_size: usize, chunk_count: usize, interval: Duration) -> Body {
        Body::from_stream(stream::iter(0..chunk_count).then(move |_| async move {
            sleep(interval).await;
            Ok::<_, !>(vec![1_u8; chunk_size])
        }))
    }

    #[track_caller]
    fn expect_error<T>(result: Result<T, ApiError>, status: u16, text: &str) {
        let error = result.err().expect("the read must fail");
        assert!(error.error.contains(text), "{}", error.error);
        assert_eq!(error.into_response().status(), status);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_or_slow_body_times_out_and_releases_its_reservation() {
        let reader = BodyReader::new();
        for (interval, text) in [
            (IDLE_TIMEOUT * 2, "stalled"),
            (IDLE_TIMEOUT / 2, "incomplete"),
        ] {
            let body = build_chunked_body(MAX_UNRESERVED_BYTES, 100, interval);
            expect_error(reader.read_body(body, MAX_PACKET_SIZE).await, 408, text);
            assert_eq!(reader.0.available_permits(), BUDGET_BYTES);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_body_is_refused_while_a_chunked_body_holds_the_budget() {
        let reader = BodyReader::new();
        let read_body = |body| reader.read_body(body, MAX_PACKET_SIZE);
        let build_large_body = || Body::from(vec![1; MAX_UNRESERVED_BYTES + 1]);
        let chunked_body = build_chunked_body(MAX_UNRESERVED_BYTES, 3, Duration::ZERO);
        let (bytes, reservation) = read_body(chunked_body).await.ok().unwrap();
        assert!(bytes == vec![1; 3 * MAX_UNRESERVED_BYTES]);

        expect_error(read_body(build_large_body()).await, 503, "memory budget");
        let small_body = build_chunked_body(10, 3, Duration::ZERO);
        assert!(read_body(small_body).await.is_ok());
        drop(reservation);
        assert!(read_body(build_large_body()).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_chunked_body_above_the_size_limit_is_refused() {
        let body = build_chunked_body(1024, 4, Duration::ZERO);
        let result = BodyReader::new().read_body(body, 1024).await;
        expect_error(result, 413, "max_packet_size=1024");
    }
}
