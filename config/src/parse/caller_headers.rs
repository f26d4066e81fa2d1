//! Headers whose secret differs by caller: `{ secret = "github.{actor}", prefix = "Bearer " }`.

use std::collections::BTreeSet;

use http::{HeaderName, HeaderValue};

use super::{
    Secrets,
    field::{Field, Section},
};
use crate::{CallerHeader, CallerSecrets, Config, Placeholder, Transport, names};

pub(super) fn is_template(entry: &Field) -> bool {
    entry.child("secret").and_then(|name| name.value?.as_str()).is_some_and(|name| name.contains('{'))
}

pub(super) fn read(entry: &Field, name: HeaderName) -> Option<CallerHeader> {
    entry.table(|table| {
        let prefix = table.read("prefix", |field| {
            let prefix = field.text()?;
            field.check(HeaderValue::from_str(prefix).map(|_| prefix).map_err(|_| "it holds a control character"))
        });
        let (stem, by) = table.read("secret", |field| field.parsed(template))?;
        Some(CallerHeader { name, prefix: prefix.unwrap_or_default().into(), stem: stem.into(), by })
    })?
}

fn template(text: &str) -> Result<(&str, Placeholder), &'static str> {
    [("{key}", Placeholder::Key), ("{actor}", Placeholder::Actor)]
        .into_iter()
        .find_map(|(ending, by)| Some((text.strip_suffix(ending)?, by)))
        .filter(|(stem, _)| names::check_entry(stem).is_ok())
        .ok_or("expected the start of a name and then {key} or {actor}, such as \"github.{actor}\"")
}

/// The stored secrets that belong to callers. A caller's name must not be able to spell any other secret's.
pub(super) fn secrets(root: &Section, config: &Config) -> CallerSecrets {
    let context = root.field.context;
    let headers = config.upstreams.values().flat_map(|upstream| match &upstream.transport {
        Transport::Http(http) => http.caller_headers.iter().map(|header| (upstream, header)).collect(),
        Transport::Stdio(_) => Vec::new(),
    });
    let headers: Vec<_> = headers.collect();
    let mut stems = BTreeSet::new();
    for (upstream, header @ CallerHeader { stem, .. }) in &headers {
        let Some(field) = root.field.child("upstreams").and_then(|all| all.child(&upstream.name)?.child("headers"))
        else {
            continue;
        };
        let overlaps =
            |other: &&CallerHeader| other.stem.starts_with(stem) && (other.stem != *stem || other.by != header.by);
        let other = headers.iter().map(|(_, other)| *other).find(overlaps).map(|other| format!("{}…", other.stem));
        if let Some(other) =
            other.or_else(|| context.named_secrets.borrow().iter().find(|it| it.starts_with(stem)).cloned())
        {
            field
                .hidden()
                .error_with(format_args!("gives callers the secrets `{stem}…`, which could be `{other}`"), || {
                    "choose a start that no other secret's name has".into()
                });
        }
        if let (Err(cause), Secrets::Required, true) = (context.stored(), field.secrets, upstream.enabled) {
            field.hidden().error(format_args!("needs the secret store: {cause}"));
        }
        stems.insert(stem);
    }
    let stored = (!stems.is_empty()).then(|| context.stored().as_ref().ok()).flatten().into_iter().flatten();
    let theirs = stored.filter(|(name, _)| stems.iter().any(|stem| name.starts_with(*stem)));
    CallerSecrets::new(theirs.map(|(name, secret)| (name.clone(), secret.clone())).collect())
}
