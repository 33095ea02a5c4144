//! The handlers for sessions, shared groups and bridges.

use axum::Json;
use axum::extract::{Query, State};
use axum::response::Response;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};
use utoipa::IntoParams;

use super::pagination::{self, ListLimit};
use super::{ApiError, ApiState, JsonResult, Peer, QueryResult, run_logged_change};
use crate::admin::service::{self, Client, ClientQuery, Kind, Order, Page, Subscription};
use crate::admin::wire::{DeleteResponse, EmptyResponse};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// A substring of the client id or the user name.
    search: String,
    #[serde(deserialize_with = "deserialize_unless_empty")]
    #[param(inline)]
    state: Option<service::State>,
    #[serde(deserialize_with = "deserialize_unless_empty")]
    #[param(inline)]
    kind: Option<Kind>,
    #[param(inline)]
    sort: Order,
    #[param(default = 0)]
    offset: usize,
    #[param(schema_with = ListLimit::build_schema)]
    limit: ListLimit,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct IdParams {
    /// A client id.
    id: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SubscriptionParams {
    /// A client id.
    id: String,
    #[serde(default)]
    #[param(default = 0)]
    offset: usize,
    #[serde(default)]
    #[param(schema_with = ListLimit::build_schema)]
    limit: ListLimit,
}

/// Lists sessions, shared groups and bridges.
#[utoipa::path(
    get, path = "/api/v1/clients", operation_id = "listClients",
    params(ListParams),
    responses((status = 200, description = "OK", body = Page<Client>)),
)]
pub async fn list_clients(
    State(api): State<ApiState>,
    query: QueryResult<ListParams>,
) -> Result<Response, ApiError> {
    let Query(query) = query?;
    let (range, permit) = query
        .limit
        .acquire_range(query.offset, api.unpaged_lists)
        .await;
    let clients = api.service.clients().list_clients(ClientQuery {
        search: query.search,
        state: query.state,
        kind: query.kind,
        order: query.sort,
        range,
    });
    Ok(pagination::stream_listing(clients.await, permit))
}

/// Returns one session, shared group or bridge.
#[utoipa::path(
    get, path = "/api/v1/client", operation_id = "getClient",
    params(IdParams),
    responses(
        (status = 200, description = "OK", body = Client),
        (status = 404, description = "The session does not exist."),
    ),
)]
pub async fn get_client(
    State(api): State<ApiState>,
    query: QueryResult<IdParams>,
) -> JsonResult<Client> {
    Ok(Json(api.service.clients().get_client(&query?.id)?))
}

/// Lists a session's subscriptions.
#[utoipa::path(
    get, path = "/api/v1/client/subscriptions", operation_id = "listSubscriptions",
    params(SubscriptionParams),
    responses(
        (status = 200, description = "OK", body = Page<Subscription>),
        (status = 404, description = "The session does not exist."),
    ),
)]
pub async fn list_subscriptions(
    State(api): State<ApiState>,
    query: QueryResult<SubscriptionParams>,
) -> Result<Response, ApiError> {
    let SubscriptionParams { id, offset, limit } = query?.0;
    let (range, permit) = limit.acquire_range(offset, api.unpaged_lists).await;
    let subscriptions = api.service.clients().list_subscriptions(&id, range).await?;
    Ok(pagination::stream_listing(subscriptions, permit))
}

/// Closes a client's connection.
#[utoipa::path(
    post, path = "/api/v1/client/disconnect", operation_id = "disconnect",
    params(IdParams),
    responses(
        (status = 200, description = "OK", body = EmptyResponse),
        (status = 404, description = "The session does not exist."),
        (status = 409, description = "The client is not connected, or is a shared group."),
    ),
)]
pub async fn disconnect(
    State(api): State<ApiState>,
    peer: Peer,
    query: QueryResult<IdParams>,
) -> JsonResult<EmptyResponse> {
    run_logged_change(peer, "disconnect", query?.0.id, async move |id| {
        api.service.clients().disconnect(&id).await?;
        Ok(EmptyResponse {})
    })
    .await
}

/// Ends a session, and closes its connection.
#[utoipa::path(
    delete, path = "/api/v1/client", operation_id = "deleteSession",
    params(IdParams),
    responses(
        (status = 200, description = "OK", body = DeleteResponse),
        (status = 404, description = "The session does not exist."),
        (status = 409, description = "The id is that of a shared group or a bridge."),
        (status = 503, description = "The storage commit timed out."),
    ),
)]
pub async fn delete_session(
    State(api): State<ApiState>,
    peer: Peer,
    query: QueryResult<IdParams>,
) -> JsonResult<DeleteResponse> {
    run_logged_change(peer, "delete session", query?.0.id, async move |id| {
        let deleted = api.service.clients().delete_session(&id).await?;
        Ok(DeleteResponse { deleted })
    })
    .await
}

/// Drops the queued messages of a session, shared group or bridge.
#[utoipa::path(
    delete, path = "/api/v1/client/backlog", operation_id = "deleteBacklog",
    params(IdParams),
    responses(
        (status = 200, description = "OK", body = DeleteResponse),
        (status = 404, description = "The session does not exist."),
        (status = 503, description = "The storage commit timed out."),
    ),
)]
pub async fn delete_backlog(
    State(api): State<ApiState>,
    peer: Peer,
    query: QueryResult<IdParams>,
) -> JsonResult<DeleteResponse> {
    run_logged_change(peer, "delete backlog", query?.0.id, async move |id| {
        let deleted = api.service.clients().delete_backlog(&id).await?;
        Ok(DeleteResponse { deleted })
    })
    .await
}

/// An HTML form sends `state=` if no option is selected.
fn deserialize_unless_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = Some(String::deserialize(deserializer)?).filter(|text| !text.is_empty());
    (text.map(|text| T::deserialize(text.into_deserializer()))).transpose()
}
