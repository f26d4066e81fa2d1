//! A form for one of the file's entries. Only the fields that were changed are written, so all else stays as it is.

use serde_json::Value;

use super::{
    notice::Notice,
    page_request::{PageRequest, PageResult},
    params::Params,
};
use crate::{
    Problem,
    auth::Administrator,
    registry::{self, Applied, Change, ConfigEntry, Kind, Settings},
};

pub(super) struct Editor {
    kind: Kind,
    /// `None` for a new entry.
    pub saved: Option<ConfigEntry>,
    /// What the form holds: what was sent, or else what is saved. Its `etag` detects a change made meanwhile.
    pub values: Params,
}

impl Editor {
    /// Loads the entry `name`, or starts a new one.
    pub async fn open(v: &PageRequest, kind: Kind, name: Option<String>) -> Result<Self, Problem> {
        let saved = match name {
            Some(name) => Some(v.admin.registry().off_thread(move |registry| registry.get(kind, &name)).await?),
            None => None,
        };
        let values = match &saved {
            Some(saved) if v.form.0.is_empty() => {
                let fields = saved.0.iter().map(|(name, value)| (name.clone(), shown(value)));
                Params(fields.collect()).with("etag", saved.etag())
            }
            _ => v.form.clone(),
        };
        Ok(Self { kind, saved, values })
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
        self.values.all(name).flat_map(lines).collect()
    }

    /// The settings among `texts` and `lists` that differ from the saved ones.
    pub fn patch(&self, texts: &[&str], lists: &[&str]) -> Result<Settings, Problem> {
        let mut patch = Settings::new();
        for &name in texts.iter().chain(lists) {
            let typed = self.lines(name);
            let before = self.before(name);
            if lines(&shown(before)).eq(typed.iter().copied()) {
                continue;
            }
            let value = match typed.len() {
                0 => Value::Null,
                _ if lists.contains(&name) => restore(name, &typed, before)?.into(),
                _ => restore(name, &[&typed.join("\n")], before)?.remove(0),
            };
            patch.insert(name.into(), value);
        }
        Ok(patch)
    }

    /// Saves what was sent. `None` if the form is only being opened.
    pub async fn submit(
        &self,
        v: &PageRequest,
        by: &Administrator,
        texts: &[&str],
        lists: &[&str],
    ) -> Option<PageResult> {
        v.form.find("csrf")?;
        Some(async { apply(v, by, self.change(self.patch(texts, lists)?)).await }.await)
    }

    /// The change that saves `patch`: a patch of the saved entry, or the creation of a new one.
    pub fn change(&self, mut patch: Settings) -> Change {
        let kind = self.kind;
        let name = self.name().to_owned();
        if self.saved.is_some() {
            return Change::Patch { kind, name, patch, if_match: self.values.find("etag").map(String::from) };
        }
        patch.insert("name".into(), name.into());
        Change::Create { kind, entry: patch }
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

/// A setting as a form shows it, with a list's elements on lines of their own. It holds no secret.
pub(super) fn shown(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(list) => list.iter().map(shown).collect::<Vec<_>>().join("\n"),
        _ if value["secret"].is_string() => format!("{}…", value["prefix"].as_str().unwrap_or_default()),
        _ => value["shown"].as_str().map_or_else(|| value.to_string(), String::from),
    }
}

/// A line that still reads as a saved value stands for that value, which may be hidden or come from elsewhere.
fn restore(name: &str, typed: &[&str], before: &Value) -> Result<Vec<Value>, Problem> {
    let saved = before.as_array().map_or(std::slice::from_ref(before), Vec::as_slice);
    let texts: Vec<_> = saved.iter().map(shown).collect();
    let was: Vec<_> = texts.iter().map(String::as_str).collect();
    let fits_a_line = |text: &str| lines(text).eq([text]);
    if before.is_array() && !saved.iter().filter_map(Value::as_str).all(fits_a_line) {
        let detail = format!("`{name}` holds a value that does not fit one line of this form: change it in the file");
        return Err(Problem::bad_request(detail));
    }
    let value = |(at, &line): (usize, &&str)| {
        let is_saved = saved.iter().zip(&was).any(|(value, text)| value.is_object() && *text == line);
        let is_cut = line.contains('…') && saved.iter().any(Value::is_object);
        if !is_saved && !is_cut {
            return Ok(Value::from(line));
        }
        let unclear = || Problem::bad_request(format!("`{name}` is shown only in part: to change it, type it in full"));
        origin(at, typed, &was).map(|at| saved[at].clone()).ok_or_else(unclear)
    };
    typed.iter().enumerate().map(value).collect()
}

/// Where in `was` the line `typed[at]` came from. Hidden values can read alike, and then their flags tell them apart.
fn origin(at: usize, typed: &[&str], was: &[&str]) -> Option<usize> {
    fn flag<'a>(list: &[&'a str], at: usize) -> Option<&'a str> {
        list[..at].last().copied().filter(|above| above.starts_with('-'))
    }
    let alike = |list: &[&str]| Vec::from_iter((0..list.len()).filter(|&other| list[other] == typed[at]));
    let mut new = alike(typed);
    let mut old = alike(was);
    if new.len().max(old.len()) > 1 {
        new.retain(|&other| flag(typed, other) == flag(typed, at));
        old.retain(|&other| flag(was, other) == flag(typed, at));
    }
    let rank = new.iter().position(|&other| other == at).filter(|_| new.len() == old.len())?;
    Some(old[rank])
}

/// Makes the change, and goes to the entry's page, or after a deletion to the list.
pub(super) async fn apply(v: &PageRequest, by: &Administrator, change: Change) -> PageResult {
    let list = if change.kind() == Kind::Upstream { "sources" } else { change.kind().section() };
    let is_deletion = matches!(change, Change::Delete { .. });
    let Applied { entry, key, warnings, summary } = registry::change(&v.admin.gateway, by.operator(), change).await?;
    let path = if is_deletion { format!("/{list}") } else { format!("/{list}/{}", entry.name()) };
    let warnings: String = warnings.iter().map(|warning| format!("\nWarning: {warning}")).collect();
    v.finish_with(
        &path,
        Notice {
            text: format!("{summary}.{warnings}"),
            key: key.map(|key| (entry.name().into(), key.expose().into())),
        },
    )
}
