//! An error response: an HTTP status, and the body `{"error": TEXT}`.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::wire::ErrorResponse;
use crate::admin::service::Error;

pub struct ApiError {
    status: StatusCode,
    pub error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl Display) -> Self {
        let error = error.to_string();
        Self { status, error }
    }

    pub fn bad_request(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn unknown_route(status: StatusCode) -> Self {
        Self::new(status, "unknown method or path; see /api/v1/openapi.json")
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NoSuchClient => StatusCode::NOT_FOUND,
            Error::NotConnected | Error::IsGroup | Error::IsBridge => StatusCode::CONFLICT,
            Error::Topic(_) | Error::SharedFilter | Error::InvalidQoS(_) | Error::ReservedTopic => {
                StatusCode::BAD_REQUEST
            }
            Error::PacketTooLarge { .. } | Error::TopicTooLong(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::QuotaExceeded(_) | Error::CommitTimeout(_) | Error::Unreadable(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self::new(status, error)
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(ErrorResponse { error: self.error })).into_response()
    }
}
