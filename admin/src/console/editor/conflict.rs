//! A form whose entry someone else changed after it was opened.

use http::StatusCode;

use super::{Form, typed::lines};
use crate::{Problem, console::params::Params, form::Mistakes, human, registry::ConfigEntry};

/// Adds to `values` the version that they edit: its `etag`, and as `base` what its fields showed.
pub(super) fn based_on(form: &Form, saved: &ConfigEntry, values: Params) -> Params {
    values.with("etag", saved.etag()).with("base", form.values_of(saved).at("").trim_start_matches('?'))
}

/// The current version with the sender's own changes on top, and a note at each field that the other one changed.
pub(super) fn merged(form: &Form, saved: &ConfigEntry, sent: &Params) -> (Params, Mistakes) {
    let (base, current) = (Params::parse(sent.get("base").as_bytes()), form.values_of(saved));
    let detail = "someone else changed this after you opened it, so nothing was saved. The form now shows the current \
                  version with your own changes on top: check it, and save again";
    let mut mistakes = Mistakes::from(Problem::new(StatusCode::PRECONDITION_FAILED, detail));
    let mut values = sent.clone();
    for &field in form.fields {
        let [was, theirs, own] =
            [&base, &current, sent].map(|version| Vec::from_iter(version.all(field).flat_map(lines)));
        if theirs == was || theirs == own {
            continue;
        }
        if own == was {
            values = values.with(field, current.get(field));
            mistakes.add(field, format_args!("someone else changed this from {}", quoted(&was)));
        } else {
            let theirs = quoted(&theirs);
            mistakes.add(field, format_args!("someone else set this to {theirs}. Saving replaces that with yours"));
        }
    }
    (based_on(form, saved, values), mistakes)
}

fn quoted(lines: &[&str]) -> String {
    if lines.is_empty() { "nothing".into() } else { format!("`{}`", human::shortened(&lines.join(", "), 400)) }
}
