//! One change to the file, made under its lock.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use config::{Draft, LockedEdit, Secret};
use http::StatusCode;
use serde_json::Value;

use super::{ConfigEntry, EntryRenderer, Kind, Registry, Settings, guard, keys, saved, secrets, shape};
use crate::Problem;

/// One change to an entry. `if_match` is a [`ConfigEntry::etag`], or the value of an `If-Match` header. It has no
/// `Debug`: it may hold secrets.
#[derive(Clone)]
pub enum Change {
    /// `entry` has the `name`. A key is generated unless it has a `hash`.
    Create {
        kind: Kind,
        entry: Settings,
    },
    /// What `entry` leaves out goes back to its default.
    Replace {
        kind: Kind,
        name: String,
        entry: Settings,
        if_match: Option<String>,
    },
    /// What `patch` leaves out stays, and a null removes a setting.
    Patch {
        kind: Kind,
        name: String,
        patch: Settings,
        if_match: Option<String>,
    },
    Delete {
        kind: Kind,
        name: String,
        if_match: Option<String>,
    },
    /// The old key works for `overlap` more.
    Rotate {
        name: String,
        overlap: Duration,
    },
    /// Works also when the file is read-only or invalid.
    Revoke {
        name: String,
    },
}

impl Change {
    /// The kind of entry that it changes.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Create { kind, .. }
            | Self::Replace { kind, .. }
            | Self::Patch { kind, .. }
            | Self::Delete { kind, .. } => *kind,
            Self::Rotate { .. } | Self::Revoke { .. } => Kind::Key,
        }
    }

    /// The name of the entry that it changes. Empty if a new entry has none.
    pub fn name(&self) -> &str {
        match self {
            Self::Create { entry, .. } => entry.get("name").and_then(Value::as_str).unwrap_or_default(),
            Self::Replace { name, .. }
            | Self::Patch { name, .. }
            | Self::Delete { name, .. }
            | Self::Rotate { name, .. }
            | Self::Revoke { name } => name,
        }
    }

    /// The `method` of its audit row, such as `keys/rotate`.
    pub(super) fn method(&self) -> String {
        let verb = match self {
            Self::Create { .. } => "create",
            Self::Replace { .. } | Self::Patch { .. } => "update",
            Self::Delete { .. } => "delete",
            Self::Rotate { .. } => "rotate",
            Self::Revoke { .. } => "revoke",
        };
        format!("{}/{verb}", self.kind().section())
    }

    pub(super) fn upstream(&self) -> &str {
        if self.kind() == Kind::Upstream { self.name() } else { "" }
    }
}

/// The result of a [`Change`].
#[derive(Debug, Default)]
pub struct Applied {
    /// The entry as it now stands; after a deletion, only its name.
    pub entry: ConfigEntry,
    /// A key that was just generated. Nothing can show it again.
    pub key: Option<Secret>,
    /// What about the entry is legal but probably a mistake.
    pub warnings: Vec<String>,
    /// What was done, with names only.
    pub summary: String,
}

impl Registry {
    /// Changes the file and the secret store, or neither.
    pub fn apply(&self, change: Change) -> Result<Applied, Problem> {
        let kind = change.kind();
        let name = change.name().to_owned();
        if let Change::Revoke { .. } = change {
            return self.revoke(&name);
        }
        let mut applied = Applied::default();
        let is_deletion = matches!(change, Change::Delete { .. });
        let mut staged = LockedEdit::lock(&self.path)?;
        let mut renderer = self.renderer(kind)?;
        self.draft(&mut staged.draft, &renderer, change, &mut applied)?;
        renderer.stored.extend(staged.draft.secrets.clone());
        applied.entry = renderer.show(&name, staged.draft.entry(kind.section(), &name).unwrap_or_default());
        if is_deletion {
            applied.entry.0.retain(|setting, _| setting == "name");
        }
        let checked = staged.check(self.secrets).map_err(|error| match Problem::from(error) {
            problem if is_deletion && problem.status == 400 => {
                Problem::conflict(format_args!("the {} `{name}` is in use. Without it:\n{problem}", kind.noun()))
            }
            problem => problem,
        })?;
        if kind == Kind::Upstream {
            self.check_startable(checked.config().upstreams.get(&*name))?;
        }
        let path = format!("`{}.{name}", kind.section());
        let is_about_it = |message: &&String| message.strip_prefix(&path).is_some_and(|it| it.starts_with(['`', '.']));
        let warnings = checked.commit()?.warnings;
        applied.warnings = warnings.iter().map(|warning| &warning.message).filter(is_about_it).cloned().collect();
        Ok(applied)
    }

    /// The configuration that [`Registry::apply`] would write.
    pub(crate) fn preview(&self, change: Change) -> Result<config::Config, Problem> {
        let mut draft = Draft::read(&self.path)?;
        self.draft(&mut draft, &self.renderer(change.kind())?, change, &mut Applied::default())?;
        Ok(config::preview(&self.path, self.secrets, |file| {
            *file = draft;
            Ok(())
        })?)
    }

    /// The upstream to test, with its secrets resolved.
    pub(super) fn candidate(&self, name: &str, unsaved: Option<Settings>) -> Result<Arc<config::Upstream>, Problem> {
        let mut draft = Draft::read(&self.path)?;
        let kind = Kind::Upstream;
        let mut settings = match unsaved {
            Some(entry) => self.accept(&mut draft, &self.renderer(kind)?, name, entry)?,
            None => saved(&draft, kind, name)?,
        };
        settings.remove("enabled");
        Ok(draft.resolve_upstream(&self.path, name, &settings)?)
    }

    pub(super) fn draft(
        &self,
        draft: &mut Draft,
        renderer: &EntryRenderer,
        change: Change,
        applied: &mut Applied,
    ) -> Result<(), Problem> {
        let kind = change.kind();
        let name = change.name().to_owned();
        let section = kind.section();
        let what = format!("{} {name}", kind.noun());
        let before = draft.entry(section, &name);
        let current = |if_match: Option<String>| matching(renderer.show(&name, saved(draft, kind, &name)?), if_match);
        let entry = match change {
            Change::Create { mut entry, .. } => {
                check_new_name(draft, kind, &name)?;
                if kind == Kind::Key {
                    applied.key = keys::generate_unless_given(&mut entry)?;
                }
                entry
            }
            Change::Replace { entry, if_match, .. } => current(if_match).map(|_| entry)?,
            Change::Patch { patch, if_match, .. } => shape::patched(current(if_match)?.0, patch),
            Change::Delete { if_match, .. } => {
                current(if_match)?;
                draft.remove(section, &name);
                applied.summary = format!("removed {what}");
                return Ok(());
            }
            Change::Rotate { overlap, .. } => {
                let mut settings = saved(draft, kind, &name)?;
                applied.key = Some(keys::rotate(&mut settings, overlap)?);
                applied.summary = format!("rotated {what}, with an overlap of {}", config::format_duration(overlap));
                return Ok(draft.set(section, &name, &settings)?);
            }
            Change::Revoke { .. } => return Ok(()),
        };
        let settings = self.accept(draft, renderer, &name, entry)?;
        applied.summary = summary(&what, before.as_ref(), &settings, draft);
        Ok(draft.set(section, &name, &settings)?)
    }

    /// Checks an entry as it was sent, and turns it into its table. The secrets that came with it go into `draft`.
    fn accept(
        &self,
        draft: &mut Draft,
        renderer: &EntryRenderer,
        name: &str,
        mut entry: Settings,
    ) -> Result<Settings, Problem> {
        shape::drop_nulls(&mut entry);
        // The commands add it to what they print, which can be sent back as it is.
        entry.remove("last_used");
        if entry.remove("name").is_some_and(|given| given != name) {
            return Err(Problem::bad_request("`name` cannot change: create the new entry, and delete this one"));
        }
        let before = draft.entry(renderer.kind.section(), name).unwrap_or_default();
        match renderer.kind {
            Kind::Upstream => {
                let incoming = secrets::unmask(&mut entry, &before)?;
                if !self.allow_exec {
                    guard::refuse_exec(name, &entry, &before, &incoming, draft)?;
                }
                guard::protect_shared(&before, &incoming, &renderer.stored, draft)?;
                if self.secrets == config::Secrets::Optional {
                    secrets::require_stored(&entry, &incoming, &renderer.stored)?;
                }
                draft.secrets = incoming.values;
                draft.secrets.retain(|name, value| renderer.stored.get(name) != Some(value));
            }
            Kind::Key => keys::accept(&mut entry, &before)?,
            Kind::Grant => {}
        }
        Ok(entry)
    }

    /// Refuses an upstream that cannot be set up, as with a certificate that does not parse. It would keep the whole
    /// file from being put in force.
    fn check_startable(&self, upstream: Option<&Arc<config::Upstream>>) -> Result<(), Problem> {
        let upstream = upstream.filter(|upstream| upstream.enabled && self.secrets == config::Secrets::Required);
        let Some(upstream) = upstream else { return Ok(()) };
        upstream::Upstream::new(upstream.clone(), &self.limits, None, drop).map(drop).map_err(Problem::bad_request)
    }
}

fn matching(entry: ConfigEntry, if_match: Option<String>) -> Result<ConfigEntry, Problem> {
    let etag = entry.etag();
    // A proxy that compresses makes a tag weak, and a shell eats its quotes.
    let fits = |tag: &str| tag == "*" || tag.trim_start_matches("W/").trim_matches('"') == etag.trim_matches('"');
    if if_match.is_some_and(|tags| !tags.split(',').map(str::trim).any(fits)) {
        let detail = format!("`{}` has changed since it was read: read it again", entry.name());
        return Err(Problem::new(StatusCode::PRECONDITION_FAILED, detail));
    }
    Ok(entry)
}

pub(super) fn check_new_name(draft: &Draft, kind: Kind, name: &str) -> Result<(), Problem> {
    let is_upstream = kind == Kind::Upstream;
    if name.is_empty() {
        return Err(Problem::bad_request(format_args!("the {} needs a `name`", kind.noun())));
    }
    // No URL could name it.
    if name.bytes().all(|byte| byte == b'.') {
        return Err(Problem::bad_request("a name needs more than dots"));
    }
    if is_upstream && config::is_reserved(name) {
        return Err(Problem::bad_request(format_args!("the name `{name}` is reserved for the gateway itself")));
    }
    let is_same = |other: &&str| *other == name || is_upstream && other.eq_ignore_ascii_case(name);
    match draft.entries(kind.section()).map(|(other, _)| other).find(is_same) {
        Some(other) => Err(Problem::conflict(format_args!("`{}.{other}` already exists", kind.section()))),
        None => Ok(()),
    }
}

fn summary(what: &str, before: Option<&Settings>, after: &Settings, draft: &Draft) -> String {
    let mut summary = match before {
        None => format!("added {what}"),
        Some(before) => {
            let names = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
            let names = Vec::from_iter(names.map(String::as_str).collect::<BTreeSet<_>>());
            format!("changed {what}{}{}", if names.is_empty() { "" } else { ": " }, names.join(", "))
        }
    };
    summary.extend(draft.secrets.keys().map(|name| format!("; stored secret {name}")));
    summary
}
