//! Streams `{total, items}` responses at the rate at which the peer reads them.
//!
//! `limit=all` returns a snapshot of the whole list. Paging instead would repeat the search for
//! each page, and skip items when others are added or removed.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use utoipa::PartialSchema;
use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Schema, Type};

use super::PageLimit;
use crate::admin::service::{Listing, OffsetLimit, run_blocking};
use crate::admin::wire::ALL;

const CHUNK_BYTES: usize = 256 * 1024;

/// The `limit` parameter of a list of clients or subscriptions.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub enum ListLimit {
    Page(PageLimit),
    All,
}

/// The permit that a `limit=all` response holds.
type ListPermit = Option<OwnedSemaphorePermit>;

impl ListLimit {
    pub fn build_schema() -> Schema {
        let all = ObjectBuilder::new()
            .schema_type(Type::String)
            .enum_values(Some([ALL]));
        let default = Some(PageLimit::default().0.into());
        OneOfBuilder::new()
            .item(PageLimit::schema())
            .item(all)
            .default(default)
            .into()
    }

    /// For `limit=all`, waits for a permit of `semaphore`.
    pub async fn acquire_range(
        self,
        offset: usize,
        semaphore: Arc<Semaphore>,
    ) -> (OffsetLimit, ListPermit) {
        let (limit, permit) = match self {
            Self::Page(PageLimit(limit)) => (limit, None),
            Self::All => (usize::MAX, semaphore.acquire_owned().await.ok()),
        };
        (OffsetLimit { offset, limit }, permit)
    }
}

pub fn stream_listing<T: Serialize + 'static>(listing: Listing<T>, permit: ListPermit) -> Response {
    let head = format!(r#"{{"total":{},"items":["#, listing.total).into_bytes();
    let state = (listing.items.enumerate(), permit);
    let items = stream::unfold(state, |(mut items, permit)| {
        run_blocking(move || {
            let mut text = Vec::new();
            while text.len() < CHUNK_BYTES
                && let Some((index, item)) = items.next()
            {
                text.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut text, &item).expect("all map keys are strings");
            }
            (!text.is_empty()).then_some((text, (items, permit)))
        })
    });
    let chunks = (stream::iter([head]).chain(items)).chain(stream::iter([b"]}".to_vec()]));
    let body = Body::from_stream(chunks.map(Ok::<_, !>));
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

impl Default for ListLimit {
    fn default() -> Self {
        Self::Page(PageLimit::default())
    }
}

impl TryFrom<String> for ListLimit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == ALL {
            return Ok(Self::All);
        }
        let limit = PageLimit::try_from(text.parse().unwrap_or(0));
        (limit.map(Self::Page)).map_err(|rule| format!("{rule}, or `{ALL}`"))
    }
}
