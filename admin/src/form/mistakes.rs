//! Why a form was not accepted, field by field.

use std::fmt::Display;

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;

use crate::Problem;

#[derive(Default)]
pub(crate) struct Mistakes {
    /// `None` while there is no mistake.
    status: Option<StatusCode>,
    /// What belongs to no one field.
    pub general: Option<String>,
    /// Fields' names, each with a sentence.
    fields: Vec<(String, String)>,
}

impl Mistakes {
    /// One mistake, at the field named `field`.
    pub fn at(field: &str, text: impl Display) -> Self {
        let mut mistakes = Self::default();
        mistakes.add(field, text);
        mistakes
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status: Some(status), ..self }
    }

    pub fn add(&mut self, field: &str, text: impl Display) {
        let mistake = (field.to_owned(), sentence(&text.to_string()));
        self.status.get_or_insert(StatusCode::BAD_REQUEST);
        if !self.fields.contains(&mistake) {
            self.fields.push(mistake);
        }
    }

    /// The value of `result`, or else its error noted at `field`.
    pub fn check<T>(&mut self, field: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|why| self.add(field, why)).ok()
    }

    /// `value`, unless there is a mistake.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.is_empty() { Ok(value) } else { Err(self) }
    }

    pub fn is_empty(&self) -> bool {
        self.status.is_none()
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|(name, _)| name == field)
    }

    /// What is wrong at `field`.
    pub fn of(&self, field: &str) -> String {
        Vec::from_iter(self.fields.iter().filter(|(name, _)| name == field).map(|(_, text)| &**text)).join(" ")
    }

    /// Whether someone else's change came first.
    pub fn is_conflict(&self) -> bool {
        self.status == Some(StatusCode::PRECONDITION_FAILED)
    }

    /// Renders a page that shows these mistakes, with their status.
    pub fn page(&self, template: &impl Template) -> Result<Response, Problem> {
        let html = template.render().map_err(Problem::internal)?;
        Ok((self.status.unwrap_or(StatusCode::OK), Html(html)).into_response())
    }
}

impl From<Problem> for Mistakes {
    fn from(problem: Problem) -> Self {
        Self { status: Some(problem.status_code()), general: Some(sentence(&problem.detail)), fields: Vec::new() }
    }
}

/// An error's message, which starts in lower case and has no full stop, as a sentence.
pub(crate) fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    let stop = (!text.ends_with('?')).then_some('.');
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(stop).collect()
}
