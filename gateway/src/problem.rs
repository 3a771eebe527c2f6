//! Errors as `application/problem+json`.

use std::fmt::Display;

use axum::{
    Json,
    extract::rejection::{PathRejection, QueryRejection},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;
use waypost_client::{Denial, Error, HoldEnd, NotStored, Refusal};

/// An error, as in RFC 9457.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Problem {
    /// The status code's name.
    title: &'static str,
    /// The status code.
    status: u16,
    /// A stable word.
    reason: String,
    /// The cause, for people.
    pub(crate) detail: String,
    #[serde(skip)]
    pub(crate) retry_after: Option<u64>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, reason: impl Display, detail: impl Display) -> Self {
        let is_for_now = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            reason: reason.to_string(),
            // Parsers quote their input.
            detail: detail.to_string().chars().take(512).collect(),
            retry_after: is_for_now.then_some(1),
        }
    }

    pub(crate) fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", detail)
    }

    pub(crate) fn unauthorized(detail: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
    }

    pub(crate) fn forbidden(detail: impl Display) -> Self {
        Self::refused(Refusal::Forbidden, detail)
    }

    pub(crate) fn unavailable(detail: impl Display) -> Self {
        Self::refused(Refusal::Unavailable, detail)
    }

    pub(crate) fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", detail)
    }

    pub(crate) fn no_such_path() -> Self {
        Self::not_found("there is no such path; /openapi.json lists them")
    }

    pub(crate) fn no_such_method() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", "this path does not take that method")
    }

    pub(crate) fn refused(refusal: Refusal, detail: impl Display) -> Self {
        let status = match refusal {
            Refusal::UnknownRecipient => StatusCode::NOT_FOUND,
            Refusal::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::OutboxFull | Refusal::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            _ if refusal.is_permanent() => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal, detail)
    }
}

impl From<NotStored> for Problem {
    fn from(failure: NotStored) -> Self {
        match failure {
            NotStored::Refused(refusal) => {
                Self::refused(refusal, format!("{failure}; this attempt stored nothing"))
            }
            NotStored::Unknown => Self::new(
                StatusCode::GATEWAY_TIMEOUT,
                "unknown",
                "it may have been stored; sending it again with the same key is safe",
            ),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match &error {
            Error::AccessDenied(_) => Self::unauthorized(error),
            Error::Denied(Denial::Forbidden | Denial::NotAWorker(_)) => Self::forbidden(error),
            Error::Denied(Denial::LeaseLost) => Self::new(StatusCode::CONFLICT, "lease_lost", error),
            Error::Denied(Denial::DiskFull) => Self::refused(Refusal::RelayFull, error),
            Error::Denied(Denial::Unavailable | Denial::TooManyWaits) => Self::unavailable(error),
            Error::Denied(Denial::UnknownPeer(_)) => Self::refused(Refusal::UnknownRecipient, error),
            Error::Denied(_) => Self::invalid(error),
            Error::HoldEnded(HoldEnd::Damaged { .. }) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "damaged", error)
            }
            Error::HoldEnded(_) => Self::new(StatusCode::CONFLICT, "superseded", error),
            _ => Self::unavailable(error),
        }
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it was made from one");
        let mut response = (status, Json(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.extend(self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
