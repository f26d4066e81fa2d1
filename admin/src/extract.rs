//! axum's extractors, with problems for rejections and limits on bodies.

use std::{convert::Infallible, sync::Arc};

use axum::extract::{FromRequest, FromRequestParts, Path, Request, rejection::JsonRejection};
use http::{StatusCode, request::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use crate::{Problem, state::Admin};

const MAX_BODY: usize = 1 << 20;

/// A JSON body, whatever its `Content-Type`: a browser adds no bearer token by itself, so there is no forgery to stop.
pub(crate) struct Body<T, const LIMIT: usize = MAX_BODY>(pub T);

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<Arc<Admin>> for Body<T, LIMIT> {
    type Rejection = Problem;

    async fn from_request(request: Request, admin: &Arc<Admin>) -> Result<Self, Problem> {
        parse(&read_up_to(LIMIT, request.into_body(), admin).await?).map(Self)
    }
}

/// A [`Body`] that may be left out.
pub(crate) struct MaybeBody<T>(pub Option<T>);

impl<T: DeserializeOwned> FromRequest<Arc<Admin>> for MaybeBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, admin: &Arc<Admin>) -> Result<Self, Problem> {
        let bytes = read_body(request.into_body(), admin).await?;
        if bytes.trim_ascii().is_empty() { Ok(Self(None)) } else { parse(&bytes).map(Self) }
    }
}

pub(crate) async fn read_body(body: axum::body::Body, admin: &Admin) -> Result<bytes::Bytes, Problem> {
    read_up_to(MAX_BODY, body, admin).await
}

async fn read_up_to(limit: usize, body: axum::body::Body, admin: &Admin) -> Result<bytes::Bytes, Problem> {
    let body = Limited::new(body, limit).collect();
    match tokio::time::timeout(admin.gateway.config().limits.body_timeout, body).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("the body is larger than {} MiB", limit >> 20),
        )),
        Ok(Err(error)) => Err(Problem::bad_request(format_args!("the body cannot be read: {error}"))),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    axum::Json::from_bytes(json).map(|json| json.0).map_err(unreadable)
}

fn unreadable(rejection: JsonRejection) -> Problem {
    let cause = std::error::Error::source(&rejection).map_or_else(|| rejection.body_text(), ToString::to_string);
    match rejection {
        JsonRejection::JsonSyntaxError(_) => Problem::bad_request(format_args!("the body is not JSON: {cause}")),
        _ => Problem::bad_request(cause),
    }
}

/// The one parameter in a route's path.
pub(crate) struct Segment(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Segment {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Problem::new(rejection.status(), rejection.body_text()))
    }
}

/// The URL's query, decoded, in order and with repeats.
pub(crate) struct Pairs(pub Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Pairs {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()))
    }
}
