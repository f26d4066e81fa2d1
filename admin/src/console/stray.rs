//! A page for a browser that no route has answered, such as one at an unknown address.

use askama::Template;
use axum::{
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode};

use super::page_request::{page_with_problem, text};
use crate::Problem;

#[derive(Template)]
#[template(path = "stray.html")]
struct Stray<'a> {
    title: &'a str,
    text: &'a str,
}

pub(crate) fn wants_page(headers: &HeaderMap) -> bool {
    text(headers, "accept").is_some_and(|accepted| accepted.contains("text/html"))
}

/// The middleware around every route. It leaves the API's problems as JSON.
pub(crate) async fn as_page(request: Request, next: Next) -> Response {
    let is_for_browser = wants_page(request.headers()) && !request.uri().path().starts_with("/api/");
    let response = next.run(request).await;
    let Some(problem) = response.extensions().get::<Problem>().filter(|_| is_for_browser) else { return response };
    let (title, text) = match problem.status_code() {
        StatusCode::NOT_FOUND => ("Page not found", "There is no page at this address. Check it for a typing error."),
        StatusCode::METHOD_NOT_ALLOWED => ("This is not a page", "Nothing was changed. Use the console's buttons."),
        _ => (&*problem.title, &*problem.detail),
    };
    super::add_security_headers(page_with_problem(Some(problem), &Stray { title, text }).into_response()).await
}
