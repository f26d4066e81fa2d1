//! A form for one of the file's entries. Only the fields that were changed are written, so all else stays as it is.
//!
//! `typed` reads the fields, `conflict` joins them with someone else's change, `wording` puts the file's messages in
//! the form's words, and `references` says what a deletion would leave behind.

mod conflict;
pub(super) mod references;
mod typed;
mod wording;

use serde_json::Value;

pub(super) use self::typed::{patterns, shown};
use super::{
    page_request::{PageRequest, PageResult},
    params::Params,
};
use crate::{
    Problem,
    auth::Administrator,
    form::{Mistakes, Notice},
    registry::{self, Applied, Change, ConfigEntry, Kind, Settings},
};

/// What tells one entry's form from another's.
pub(super) struct Form {
    pub kind: Kind,
    /// The names of the fields that show something saved.
    pub fields: &'static [&'static str],
    /// What a field shows of a saved entry.
    pub shown: fn(&ConfigEntry, &str) -> String,
}

impl Form {
    fn values_of(&self, entry: &ConfigEntry) -> Params {
        self.fields.iter().fold(Params::default(), |values, field| values.with(field, (self.shown)(entry, field)))
    }
}

/// What a field shows if it is named for its setting.
pub(super) fn setting(entry: &ConfigEntry, field: &str) -> String {
    shown(entry.get(field))
}

pub(super) struct Editor {
    form: &'static Form,
    /// `None` for a new entry.
    pub saved: Option<ConfigEntry>,
    /// What the form holds: what was sent, or else what is saved.
    pub values: Params,
    pub mistakes: Mistakes,
    is_sent: bool,
}

impl Editor {
    /// Loads the entry `name`, or starts a new one.
    pub async fn open(v: &PageRequest, form: &'static Form, name: Option<String>) -> Result<Self, Problem> {
        let saved = match name {
            Some(name) => Some(v.admin.registry().off_thread(move |registry| registry.get(form.kind, &name)).await?),
            None => None,
        };
        let is_sent = !v.form.0.is_empty();
        let (values, mistakes) = match &saved {
            Some(saved) if !is_sent => (conflict::based_on(form, saved, form.values_of(saved)), Mistakes::default()),
            Some(saved) if v.form.find("etag").is_some_and(|etag| etag != saved.etag()) => {
                conflict::merged(form, saved, &v.form)
            }
            _ => (v.form.clone(), Mistakes::default()),
        };
        Ok(Self { form, saved, values, mistakes, is_sent })
    }

    /// Whether the form was sent, for the entry as it now stands.
    pub fn is_ready(&self) -> bool {
        self.is_sent && self.mistakes.is_empty()
    }

    pub fn name(&self) -> &str {
        self.saved.as_ref().map_or_else(|| self.values.get("name"), ConfigEntry::name)
    }

    /// The saved value of `setting`, or null.
    pub fn before(&self, setting: &str) -> &Value {
        self.saved.as_ref().map_or(&Value::Null, |saved| saved.get(setting))
    }

    /// A list's elements, from a text area or from checkboxes.
    pub fn lines(&self, name: &str) -> Vec<&str> {
        self.values.all(name).flat_map(typed::lines).collect()
    }

    /// The mistakes in a new entry's name. It comes first, since secrets are named after it.
    pub fn check_name(&self, v: &PageRequest) -> Mistakes {
        let (config, kind, name) = (v.admin.gateway.config(), self.form.kind, self.name());
        let (rule, is_taken) = match kind {
            Kind::Upstream => {
                (config::check_upstream_name(name), config.upstreams.keys().any(|it| it.eq_ignore_ascii_case(name)))
            }
            Kind::Key => (config::check_entry_name(name), config.keys.contains_key(name)),
            Kind::Grant => (config::check_entry_name(name), config.grants.contains_key(name)),
        };
        let noun = wording::noun(kind);
        let legal = config::legal_name(name, config::MAX_UPSTREAM_NAME).to_lowercase();
        let mistake = match rule {
            _ if self.saved.is_some() => None,
            Err(_) if name.is_empty() => Some(format!("give the {noun} a name")),
            Err(rule) if legal.is_empty() => Some(format!("a name {rule}")),
            Err(rule) => Some(format!("a name {rule}. Try `{legal}`")),
            Ok(()) => is_taken.then(|| format!("another {noun} has this name")),
        };
        mistake.map(|text| Mistakes::at("name", text)).unwrap_or_default()
    }

    /// The settings among `texts` and `lists` that differ from the saved ones.
    pub fn patch(&self, texts: &[&str], lists: &[&str], mistakes: &mut Mistakes) -> Settings {
        let mut patch = Settings::new();
        for &name in texts.iter().chain(lists) {
            let (lines, before) = (self.lines(name), self.before(name));
            if !typed::lines(&shown(before)).eq(lines.iter().copied()) {
                let value = typed::value(name, &lines, lists.contains(&name), before);
                patch.extend(mistakes.check(name, value).map(|value| (name.into(), value)));
            }
        }
        patch
    }

    /// The change that saves `patch`: a patch of the saved entry, or the creation of a new one.
    pub fn change(&self, mut patch: Settings) -> Change {
        let kind = self.form.kind;
        let name = self.name().to_owned();
        if self.saved.is_some() {
            return Change::Patch { kind, name, patch, if_match: self.values.find("etag").map(String::from) };
        }
        patch.insert("name".into(), name.into());
        Change::Create { kind, entry: patch }
    }

    /// Saves `patch`, and goes to the entry's page.
    pub async fn save(
        &self,
        v: &PageRequest,
        by: &Administrator,
        patch: Settings,
    ) -> Result<axum::response::Response, Mistakes> {
        if self.saved.is_some() && patch.is_empty() {
            let notice = Notice::warning("Nothing was changed, since the form holds what is already saved.");
            return Ok(v.finish_with(&format!("{}/{}", list_path(self.form.kind), self.name()), notice)?);
        }
        apply(v, by, self.change(patch)).await.map_err(|problem| self.explain(problem))
    }

    /// A refusal by the registry, at the fields that it is about.
    pub fn explain(&self, problem: Problem) -> Mistakes {
        wording::mistakes(self.form, self.name(), problem)
    }
}

fn list_path(kind: Kind) -> String {
    format!("/{}s", wording::noun(kind))
}

/// Makes the change, and goes to the entry's page, or after a deletion to the list.
pub(super) async fn apply(v: &PageRequest, by: &Administrator, change: Change) -> PageResult {
    let list = list_path(change.kind());
    let path = if matches!(change, Change::Delete { .. }) { list } else { format!("{list}/{}", change.name()) };
    v.finish_with(&path, make(v, by, change).await?)
}

/// Makes the change, and returns what to say of it.
pub(super) async fn make(v: &PageRequest, by: &Administrator, change: Change) -> Result<Notice, Problem> {
    let (kind, name) = (change.kind(), change.name().to_owned());
    let is_deletion = matches!(change, Change::Delete { .. });
    let left_behind = if is_deletion { references::to(v, kind, &name) } else { Vec::new() };
    let Applied { key, mut warnings, summary, .. } = registry::change(&v.admin.gateway, by.operator(), change).await?;
    if kind == Kind::Grant {
        let is_about_it = |lint: &String| wording::located(kind, &name, lint).is_some();
        warnings.extend(v.admin.gateway.lints().into_iter().filter(is_about_it));
    }
    let warnings = warnings.iter().map(|warning| wording::warning(kind, &name, warning)).chain(left_behind);
    let key = key.map(|key| (name.clone(), key.expose().into()));
    Ok(warnings.fold(Notice { key, ..Notice::new(wording::summary(&summary)) }, Notice::warn))
}
