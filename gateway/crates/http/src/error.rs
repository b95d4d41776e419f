//! The one shape of every error: `{error: {code, message}}`, with a fitting status.

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use millrace_memory::Exhausted;
use millrace_net::access::Denied;
use millrace_store::engine::StoreError;
use millrace_store::query::QueryError;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// A fixed word for programs.
    pub code: &'static str,
    /// The cause, for people.
    pub message: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ErrorAnswer {
    pub error: ApiError,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> ApiError {
        ApiError { status, code, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> ApiError {
        ApiError::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn bad_parameter(name: &str, cause: impl std::fmt::Display) -> ApiError {
        ApiError::new(StatusCode::BAD_REQUEST, "bad_parameter", format!("parameter `{name}`: {cause}"))
    }

    pub fn forbidden(message: impl ToString) -> ApiError {
        ApiError::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn not_found(message: impl ToString) -> ApiError {
        ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn bad_config(report: impl ToString) -> ApiError {
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "bad_config", report)
    }

    pub fn conflict(message: impl ToString) -> ApiError {
        ApiError::new(StatusCode::CONFLICT, "conflict", message)
    }

    /// A device that was probed gave no answer, or refused.
    pub fn device(code: &'static str, message: impl ToString) -> ApiError {
        ApiError::new(StatusCode::FAILED_DEPENDENCY, code, message)
    }

    pub fn busy(message: impl ToString) -> ApiError {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message)
    }

    pub fn internal(message: impl ToString) -> ApiError {
        ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(ErrorAnswer { error: self.clone() })).into_response();
        let advice = match self.status.as_u16() {
            401 => Some((WWW_AUTHENTICATE, "Bearer")),
            // The same history would be refused again.
            507 if self.code == "would_evict" => None,
            429 | 503 | 507 => Some((RETRY_AFTER, "2")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        // For a route of InfluxDB's, which gives it another shape.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> ApiError {
        match error {
            StoreError::WouldEvict(_) => ApiError::new(StatusCode::INSUFFICIENT_STORAGE, "would_evict", error),
            StoreError::Full(_) => ApiError::new(StatusCode::INSUFFICIENT_STORAGE, "disk_full", error),
            _ => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", error),
        }
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> ApiError {
        match error {
            QueryError::Invalid(_) => ApiError::bad_request(error),
            QueryError::Evicted { .. } => ApiError::new(StatusCode::GONE, "evicted", error),
            QueryError::Unavailable(_) => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", error),
        }
    }
}

impl From<Exhausted> for ApiError {
    fn from(error: Exhausted) -> ApiError {
        ApiError::busy(error)
    }
}

impl From<Denied> for ApiError {
    fn from(denied: Denied) -> ApiError {
        match denied {
            Denied::Throttled => ApiError::new(StatusCode::TOO_MANY_REQUESTS, "throttled", denied),
            Denied::Missing | Denied::Wrong => ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", denied),
        }
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(_: tokio::task::JoinError) -> ApiError {
        ApiError::internal("the request failed inside the gateway: see its log")
    }
}
