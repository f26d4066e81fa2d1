//! `/banner`: the chaos banner alone. Every page keeps asking for it, and so also learns when the gateway stops answering.

use askama::Template;

use super::page_request::{PageRequest, PageResult, SignedIn, page};

#[derive(Template)]
#[template(path = "banner.html")]
struct Banner<'a> {
    v: &'a PageRequest,
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    page(&Banner { v: &v })
}
