//! The handlers for publishing and for retained messages.

use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    ApiError, ApiState, JsonResult, PageLimit, Peer, QueryResult, build_large_response,
    run_logged_change,
};
use crate::admin::service::{CursorPage, PageRequest, run_blocking};
use crate::admin::wire::{Branch, DeleteResponse, Message, PublishRequest, PublishResponse};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    #[param(default = "#")]
    filter: Option<String>,
    /// The `next` cursor of the previous page.
    #[serde(default)]
    after: String,
    #[serde(default)]
    #[param(inline)]
    limit: PageLimit,
    /// Truncates each payload to this many bytes.
    max_payload: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TreeParams {
    /// If omitted, lists the top level. If empty, lists the children of the empty top level.
    parent: Option<String>,
    /// The `next` cursor of the previous page.
    #[serde(default)]
    after: String,
    #[serde(default)]
    #[param(inline)]
    limit: PageLimit,
    /// Truncates each payload to this many bytes.
    max_payload: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteParams {
    /// A topic filter.
    filter: String,
}

/// Lists retained messages, sorted by topic.
#[utoipa::path(
    get, path = "/api/v1/retained", operation_id = "listRetained",
    params(ListParams),
    responses((status = 200, description = "OK", body = CursorPage<Message>)),
)]
pub async fn list_retained(
    State(api): State<ApiState>,
    query: QueryResult<ListParams>,
) -> Result<Response, ApiError> {
    let query = query?.0;
    let request = PageRequest::new(query.after, query.limit.0, query.max_payload);
    let (filter, max_payload) = (query.filter.as_deref(), request.max_payload);
    let page = api
        .service
        .messages()
        .list_retained(filter.unwrap_or("#"), request)
        .await?;
    let now = Instant::now();
    Ok(
        build_large_response(move || page.map(|chunk| Message::new(&chunk, max_payload, now)))
            .await,
    )
}

/// Lists one level of the tree of retained topics.
#[utoipa::path(
    get, path = "/api/v1/retained/tree", operation_id = "listBranches",
    params(TreeParams),
    responses((status = 200, description = "OK", body = CursorPage<Branch>)),
)]
pub async fn list_branches(
    State(api): State<ApiState>,
    query: QueryResult<TreeParams>,
) -> Result<Response, ApiError> {
    let query = query?.0;
    let request = PageRequest::new(query.after, query.limit.0, query.max_payload);
    let max_payload = request.max_payload;
    let page = api
        .service
        .messages()
        .list_branches(query.parent.as_deref(), request)
        .await;
    let now = Instant::now();
    let build_page = move || {
        page.map(|branch| Branch {
            topic: String::from_utf8_lossy(&branch.topic).into(),
            has_children: branch.has_children,
            message: branch
                .value
                .map(|chunk| Message::new(&chunk, max_payload, now)),
        })
    };
    Ok(build_large_response(build_page).await)
}

/// Deletes the retained messages that a filter matches.
#[utoipa::path(
    delete, path = "/api/v1/retained", operation_id = "deleteRetained",
    params(DeleteParams),
    responses(
        (status = 200, description = "OK", body = DeleteResponse),
        (status = 503, description = "The storage commit timed out."),
    ),
)]
pub async fn delete_retained(
    State(api): State<ApiState>,
    peer: Peer,
    query: QueryResult<DeleteParams>,
) -> JsonResult<DeleteResponse> {
    run_logged_change(
        peer,
        "delete retained",
        query?.0.filter,
        async move |filter| {
            let deleted = api.service.messages().delete_retained(&filter).await?;
            Ok(DeleteResponse { deleted })
        },
    )
    .await
}

/// Publishes a message.
#[utoipa::path(
    post, path = "/api/v1/publish", operation_id = "publish",
    request_body = PublishRequest,
    responses(
        (status = 200, description = "OK", body = PublishResponse),
        (status = 408, description = "The request body timed out."),
        (status = 413, description = "The message exceeds `limits.max_packet_size`."),
        (status = 503, description = "A limit refused the request, or the commit timed out."),
    ),
)]
pub async fn publish(
    State(api): State<ApiState>,
    peer: Peer,
    body: Body,
) -> JsonResult<PublishResponse> {
    let max_packet_size = api.service.messages().max_packet_size();
    let (body, reservation) = api.body_reader.read_body(body, max_packet_size).await?;
    let parse_body = move || {
        let PublishRequest {
            topic,
            content,
            qos,
            retain,
        } = serde_json::from_slice(&body).map_err(ApiError::bad_request)?;
        let payload = content.into_bytes().map_err(ApiError::bad_request)?;
        Ok::<_, ApiError>((topic, payload, qos, retain, reservation))
    };
    let (topic, payload, qos, retain, reservation) = run_blocking(parse_body).await?;
    run_logged_change(peer, "publish", topic, async move |topic| {
        // This task outlives a closed connection, and so does `payload`.
        let _reservation = reservation;
        let matched = api
            .service
            .messages()
            .publish(&topic, &payload, qos, retain)
            .await?;
        Ok(PublishResponse { matched })
    })
    .await
}
