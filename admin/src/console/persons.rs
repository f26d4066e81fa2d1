//! `/people`.

use askama::Template;
use policy::manifest::visible;

use super::{
    logs::{plain, tone},
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::Pager,
};
use crate::{
    auth::Administrator,
    extract::Segment,
    human,
    persons::{PersonDetails, PersonSummary},
    row_text,
};

const PAGE: usize = 50;

#[derive(Template)]
#[template(path = "people.html")]
struct PeoplePage<'a> {
    v: &'a PageRequest,
    people: Vec<PersonSummary>,
    pager: Pager,
}

pub(super) async fn list(v: SignedIn) -> PageResult {
    let mut found = v.admin.find_people(v.query.get("q")).await?;
    let pager = Pager::cut(&mut found, PAGE, &v.path, &v.query, "page");
    page(&PeoplePage { v: &v, people: v.admin.summaries(&found), pager })
}

#[derive(Template)]
#[template(path = "person.html")]
struct PersonPage<'a> {
    v: &'a PageRequest,
    person: &'a PersonSummary,
    details: &'a PersonDetails,
}

pub(super) async fn show(v: SignedIn, Segment(subject): Segment) -> PageResult {
    let details = v.admin.person_details(&subject).await?;
    page(&PersonPage { v: &v, person: &details.person, details: &details })
}

pub(super) async fn sign_out(v: SignedIn, by: Administrator, Segment(subject): Segment) -> PageResult {
    let done = v.admin.sign_out(by.operator(), subject).await?;
    v.finish("/people", format!("Signed {} out, which ended {}.", visible(&done.subject), done.ended()))
}
