//! The page that says what went wrong.

use askama::Template;
use axum::{
    Extension,
    extract::Request,
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use gateway::Visitor;
use http::{HeaderMap, StatusCode, header};
use people::{Error, Site};

use crate::{
    Problem,
    console::{page_request::text, stray::wants_page},
    form::sentence,
};

/// What a page's handler returns. [`render`] makes a page of the error.
pub(super) type Page = Result<Response, Trouble>;

#[derive(Clone)]
pub(super) struct Trouble {
    pub problem: Problem,
    pub retry_after: Option<u64>,
    /// The URL that tells the client which is waiting. The person chooses to go there, since anyone can register one.
    pub back: Option<String>,
}

impl From<Problem> for Trouble {
    fn from(problem: Problem) -> Self {
        Self { problem, retry_after: None, back: None }
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        let retry_after = match &error {
            Error::Store(_) | Error::Provider(_) => Some(5),
            Error::TooMany(wait) => Some(wait.as_secs() + 1),
            _ => None,
        };
        Self { problem: error.into(), retry_after, back: None }
    }
}

impl From<store::Error> for Trouble {
    fn from(error: store::Error) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        let retry_after = self.retry_after.map(|seconds| [(header::RETRY_AFTER, seconds)]);
        (self.problem.status_code(), retry_after, Extension(self), ()).into_response()
    }
}

#[derive(Template)]
#[template(path = "portal/message.html")]
pub(super) struct Message<'a> {
    pub site: &'a Site,
    pub title: &'a str,
    pub text: &'a str,
    /// A label and a URL.
    pub link: Option<(&'a str, &'a str)>,
}

pub(super) fn page(template: &impl Template) -> Page {
    Ok(Html(template.render().map_err(Problem::internal)?).into_response())
}

/// Answers an unknown address: with a page for a browser, and one line for a client.
pub(super) async fn not_found(Extension(visitor): Extension<Visitor>, headers: HeaderMap) -> Response {
    let text = "The MCP endpoint is /mcp, and your own page is /me.";
    if !wants_page(&headers) {
        return (StatusCode::NOT_FOUND, format!("Not found. {text}\n")).into_response();
    }
    let site = visitor.people.site();
    let me = site.url("/me");
    let message = Message { site, title: "Page not found", text, link: Some(("Go to your page", &me)) };
    (StatusCode::NOT_FOUND, page(&message)).into_response()
}

/// The middleware before every page.
pub(super) async fn render(Extension(visitor): Extension<Visitor>, request: Request, next: Next) -> Response {
    let site = visitor.people.site();
    if text(request.headers(), "host").is_some_and(|host| site.is_alias(host)) {
        return Redirect::to(&site.url(&request.uri().to_string())).into_response();
    }
    let response = next.run(request).await;
    let Some(Trouble { problem, back, .. }) = response.extensions().get::<Trouble>().cloned() else { return response };
    let title = match problem.status {
        403 => "Not allowed",
        404 => "Not found",
        429 | 500.. => "Try again later",
        _ => "That did not work",
    };
    let me = site.url("/me");
    let link = back.as_deref().map_or(("Go to your page", &*me), |back| ("Return to the application", back));
    let html = Message { site, title, text: &sentence(&problem.detail), link: Some(link) }.render().unwrap_or_default();
    (response.into_parts().0, Html(html)).into_response()
}
