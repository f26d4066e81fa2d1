//! Errors, as RFC 9457 problem details.

use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use gateway::ChaosError;
use http::{HeaderValue, StatusCode, header};
use policy::FaultError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// RFC 9457 problem details.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error, ToSchema)]
#[error("{detail}")]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    pub r#type: String,
    pub title: String,
    pub status: u16,
    /// What went wrong and what to do, for a person.
    pub detail: String,
}

impl Problem {
    /// A problem whose title is the status's standard reason.
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            r#type: "about:blank".into(),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            detail: detail.to_string(),
        }
    }

    /// 400: the request itself is wrong.
    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// 404: what the request names does not exist.
    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    /// 409: the request is sound, but the gateway's state or file does not allow it.
    pub fn conflict(detail: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    /// 503: something that the request needs is down, so trying again may help.
    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// 500: a failure that is not the caller's doing.
    pub fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }

    pub(crate) fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status_code();
        // The console finds the extension, and shows it as a page.
        let mut response = (status, axum::Extension(self.clone()), axum::Json(self)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"toolweir admin\""));
        }
        response
    }
}

impl From<audit::Error> for Problem {
    fn from(error: audit::Error) -> Self {
        match error {
            audit::Error::Query(_) => Self::bad_request(error),
            _ => Self::unavailable(error),
        }
    }
}

impl From<config::Error> for Problem {
    fn from(error: config::Error) -> Self {
        use config::Error::{BeingWritten, Exists, Invalid, Io, Missing, NotFound, ReadOnly, Refused};
        match &error {
            // A mistake with a position was in the file before; an edit's own mistakes have none.
            Invalid(mistakes) if mistakes.iter().any(|mistake| mistake.place.is_some()) => {
                Self::conflict(format_args!("the configuration file must be corrected first\n{error}"))
            }
            Invalid(mistakes) => {
                Self::bad_request(mistakes.iter().map(config::Diagnostic::brief).collect::<Vec<_>>().join("\n"))
            }
            Refused(_) => Self::bad_request(error),
            Missing(_) => Self::not_found(error),
            ReadOnly(_) | BeingWritten(_) | Exists(_) => Self::conflict(error),
            NotFound | Io { .. } => Self::internal(error),
        }
    }
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Unfit(_) => Self::bad_request(error),
            store::Error::Unreadable => Self::conflict(error),
            store::Error::Settings(_) | store::Error::Unavailable(_) => Self::unavailable(error),
        }
    }
}

impl From<people::Error> for Problem {
    fn from(error: people::Error) -> Self {
        use people::Error::{Invalid, Provider, Refused, Replayed, Store, TooMany};
        match error {
            // Strangers may read this. The cause names hosts and roles, and is in the log.
            Store(store::Error::Unavailable(_)) => {
                Self::unavailable("the gateway cannot reach its store; try again in a moment")
            }
            Store(_) | Provider(_) => Self::unavailable(error),
            Refused(_) => Self::new(StatusCode::FORBIDDEN, error),
            Invalid { .. } | Replayed { .. } => Self::bad_request(error),
            TooMany(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
        }
    }
}

impl From<gateway::manifest::LockError> for Problem {
    fn from(error: gateway::manifest::LockError) -> Self {
        Self::conflict(error)
    }
}

impl From<ChaosError> for Problem {
    fn from(error: ChaosError) -> Self {
        let status = match error {
            ChaosError::Disabled | ChaosError::Invalid(FaultError::TooMany(_)) => StatusCode::CONFLICT,
            ChaosError::Invalid(_) => StatusCode::BAD_REQUEST,
            ChaosError::Unrecorded(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

/// Runs `work` where it holds up no other request.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(Problem::internal)?
}
