//! `/api/v1/`: the routes, their authentication, and the helpers that the handlers share.
//!
//! Client ids, topics and filters are query parameters, since they can contain any character.

mod backup;
mod body;
mod clients;
mod messages;
mod pagination;
mod watch;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::{info, warn};
use utoipa::{OpenApi, ToSchema};

use self::body::BodyReader;
use super::error::ApiError;
use super::listener::PeerInfo;
use super::token::{self, Token, TokenVerifier};
use super::wire::{MAX_LIMIT, ReloadResponse};
use crate::admin::service::{AdminService, BrokerStats, run_blocking};

const MAX_WATCHERS: usize = 32;

/// Each `limit=all` response holds a pointer to every listed item until the peer has read it.
const MAX_UNPAGED_LISTS: usize = 4;

/// A running backup prevents the store from reusing freed pages.
const MAX_BACKUPS: usize = 1;

type JsonResult<T> = Result<Json<T>, ApiError>;
type QueryResult<T> = Result<Query<T>, QueryRejection>;
type Peer = Extension<Arc<PeerInfo>>;

#[derive(Clone)]
struct ApiState {
    service: Arc<AdminService>,
    watchers: Arc<Semaphore>,
    unpaged_lists: Arc<Semaphore>,
    backups: Arc<Semaphore>,
    body_reader: BodyReader,
}

/// The maximum number of items in a page.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "usize")]
#[schema(minimum = 1, maximum = 1000, default = 100)]
pub struct PageLimit(usize);

#[derive(OpenApi)]
#[openapi(paths(
    get_status,
    clients::list_clients,
    clients::get_client,
    clients::delete_session,
    clients::list_subscriptions,
    clients::disconnect,
    clients::delete_backlog,
    messages::list_retained,
    messages::delete_retained,
    messages::list_branches,
    messages::publish,
    watch::stream_messages,
    reload,
    backup::stream_backup
))]
pub struct ApiDoc;

pub fn build_router(service: Arc<AdminService>, token: Option<&Token>) -> Router {
    let router = Router::new()
        .route("/status", get(get_status))
        .route("/clients", get(clients::list_clients))
        .route(
            "/client",
            get(clients::get_client).delete(clients::delete_session),
        )
        .route("/client/subscriptions", get(clients::list_subscriptions))
        .route("/client/disconnect", post(clients::disconnect))
        .route("/client/backlog", delete(clients::delete_backlog))
        .route(
            "/retained",
            get(messages::list_retained).delete(messages::delete_retained),
        )
        .route("/retained/tree", get(messages::list_branches))
        .route("/publish", post(messages::publish))
        .route("/watch", get(watch::stream_messages))
        .route("/reload", post(reload))
        .route("/backup", get(backup::stream_backup));
    #[cfg(feature = "dashboard")]
    let router = router.route(
        "/charts",
        super::dashboard::build_charts_route(service.stats()),
    );
    router
        .route_layer(from_fn_with_state(
            token.map(Token::to_verifier),
            authenticate,
        ))
        .with_state(ApiState {
            service,
            watchers: Arc::new(Semaphore::new(MAX_WATCHERS)),
            unpaged_lists: Arc::new(Semaphore::new(MAX_UNPAGED_LISTS)),
            backups: Arc::new(Semaphore::new(MAX_BACKUPS)),
            body_reader: BodyReader::new(),
        })
}

async fn authenticate(
    State(verifier): State<Option<TokenVerifier>>,
    peer: Peer,
    request: Request,
    next: Next,
) -> Response {
    let credentials = (request.headers().get(AUTHORIZATION))
        .and_then(|header| header.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let reason = match (verifier, credentials) {
        (None, _) => token::MISSING_TOKEN_ERROR,
        (_, None) => "this request requires the admin token, as `Authorization: Bearer TOKEN`",
        (Some(verifier), Some((_, credentials))) if verifier.verify(credentials.trim()) => {
            peer.is_authenticated.store(true, Relaxed);
            return next.run(request).await;
        }
        _ => {
            warn!(peer = %peer.address, "wrong admin token");
            "the admin token is wrong"
        }
    };
    let error = ApiError::new(StatusCode::UNAUTHORIZED, reason);
    ([(WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

/// Returns the broker-wide statistics.
#[utoipa::path(
    get, path = "/api/v1/status", operation_id = "status",
    responses((status = 200, description = "OK", body = BrokerStats)),
)]
async fn get_status(State(api): State<ApiState>) -> Json<BrokerStats> {
    Json(api.service.stats().get_stats().await)
}

/// Reloads the configuration, passwords, ACL and certificates.
#[utoipa::path(
    post, path = "/api/v1/reload", operation_id = "reload",
    responses(
        (status = 200, description = "OK", body = ReloadResponse),
        (status = 422, description = "A file is invalid."),
    ),
)]
async fn reload(State(api): State<ApiState>, peer: Peer) -> JsonResult<ReloadResponse> {
    run_logged_change(peer, "reload", String::new(), async move |_| {
        let to_api_error = |error| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, error);
        let keys = api.service.reload().await.map_err(to_api_error)?;
        let needs_restart = keys.into_iter().map(Into::into).collect();
        Ok(ReloadResponse { needs_restart })
    })
    .await
}

/// Runs `work` on `subject` and logs the result, even if the peer disconnects.
///
/// The log fields are not named `peer` or `client`, since such events are rate-limited.
async fn run_logged_change<T, F>(
    peer: Peer,
    action: &'static str,
    subject: String,
    work: impl FnOnce(String) -> F,
) -> JsonResult<T>
where
    T: Serialize + Send + 'static,
    F: Future<Output = Result<T, ApiError>> + Send + 'static,
{
    let work = work(subject.clone());
    let task = tokio::spawn(async move {
        let (outcome, by) = (work.await, peer.address);
        match outcome.as_ref().map(serde_json::to_string) {
            Ok(result) => {
                info!(action, subject, %by, result = %result.unwrap_or_default(), "admin change");
            }
            Err(ApiError { error, .. }) => {
                info!(action, subject, %by, error, "admin change failed")
            }
        }
        outcome.map(Json)
    });
    let to_api_error = |error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error);
    task.await.map_err(to_api_error)?
}

/// Builds and serializes a response on a blocking thread, since it may be large.
async fn build_large_response<T: Serialize>(
    build: impl FnOnce() -> T + Send + 'static,
) -> Response {
    let body =
        run_blocking(|| serde_json::to_vec(&build()).expect("all map keys are strings")).await;
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

/// Acquires one of the `limit` permits of `semaphore`, or fails with status 429.
fn try_acquire_permit(
    semaphore: Arc<Semaphore>,
    busy_message: &str,
    limit: usize,
) -> Result<OwnedSemaphorePermit, ApiError> {
    let to_api_error = |_| {
        ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{busy_message}: limit={limit}"),
        )
    };
    semaphore.try_acquire_owned().map_err(to_api_error)
}

impl Default for PageLimit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<usize> for PageLimit {
    type Error = String;

    fn try_from(limit: usize) -> Result<Self, String> {
        match limit {
            1..=MAX_LIMIT => Ok(Self(limit)),
            _ => Err(format!("expected an integer from 1 to {MAX_LIMIT}")),
        }
    }
}
