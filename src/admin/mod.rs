//! The admin listener: health, metrics, the API and the dashboard, over HTTP.
//!
//! Only `/api/v1/` needs the token, so nothing outside it may name a client or a topic.

mod api;
#[cfg(feature = "dashboard")]
mod dashboard;
mod error;
mod listener;
mod metrics;
mod openapi;
pub mod service;
pub mod token;
pub mod wire;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;

use self::error::ApiError;
pub use self::listener::Listener;
pub use self::token::Token;
use crate::admin::service::AdminService;

#[derive(OpenApi)]
#[openapi(paths(check_health, metrics::scrape, get_openapi_document))]
struct PublicDoc;

/// Without a `token`, the API rejects every request.
fn build_router(service: Arc<AdminService>, token: Option<&Token>) -> Router {
    let router = Router::new()
        .route("/healthz", get(check_health))
        .route("/metrics", get(metrics::scrape))
        .route("/api/v1/openapi.json", get(get_openapi_document))
        .with_state(service.clone());
    #[cfg(feature = "dashboard")]
    let router = router.merge(dashboard::build_router());
    router
        .nest("/api/v1", api::build_router(service, token))
        .fallback(async || ApiError::unknown_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || {
            ApiError::unknown_route(StatusCode::METHOD_NOT_ALLOWED)
        })
        .layer(map_response(add_default_headers))
}

/// Reports whether the store, if there is one, works.
#[utoipa::path(
    get, path = "/healthz", operation_id = "health",
    security(),
    responses(
        (status = 200, description = "OK", body = String),
        (status = 503, description = "The store is failing."),
    ),
)]
async fn check_health(State(service): State<Arc<AdminService>>) -> (StatusCode, &'static str) {
    match service.stats().is_healthy() {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the store is failing; see the broker's log\n",
        ),
    }
}

/// Returns this OpenAPI document.
#[utoipa::path(
    get, path = "/api/v1/openapi.json", operation_id = "describe",
    security(),
    responses((status = 200, description = "OK", body = Object)),
)]
async fn get_openapi_document() -> Json<serde_json::Value> {
    let mut document = PublicDoc::openapi();
    document.merge(api::ApiDoc::openapi());
    #[cfg(feature = "dashboard")]
    document.merge(dashboard::ChartsDoc::openapi());
    Json(openapi::add_common_definitions(document))
}

/// Disables content sniffing, and disables caching unless the response sets `Cache-Control`.
async fn add_default_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    (headers.entry(CACHE_CONTROL)).or_insert(HeaderValue::from_static("no-store"));
    response
}
