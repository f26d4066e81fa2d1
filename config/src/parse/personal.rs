//! Values that differ by caller: `{ secret = "github.{actor}", prefix = "Bearer " }`, or `"data/{actor}"`.

use http::{HeaderName, HeaderValue};

use super::{
    Secrets,
    field::{Field, Section},
};
use crate::{CallerHeader, CallerSecret, CallerSecrets, Config, Placeholder, Secret, Template, model::Piece, names};

pub(super) fn names_caller_secret(entry: &Field) -> bool {
    entry.child("secret").and_then(|name| name.value?.as_str()).is_some_and(|name| name.contains('{'))
}

pub(super) fn header(entry: &Field, name: HeaderName) -> Option<CallerHeader> {
    entry.table(|table| {
        let prefix = table.read("prefix", |field| {
            let prefix = field.text()?;
            field.check(HeaderValue::from_str(prefix).map(|_| prefix).map_err(|_| "it holds a control character"))
        });
        let secret = table.read("secret", |field| field.parsed(caller_secret))?;
        Some(CallerHeader { name, prefix: prefix.unwrap_or_default().into(), secret })
    })?
}

/// A child's argument or variable. Only what the file itself spells can hold a placeholder.
pub(super) fn template(field: &Field) -> Option<Template> {
    let template = if !differs_by_caller(field) {
        Template(vec![Piece::Text(field.sourced()?)])
    } else if field.is_table() {
        field.hidden().table(source)??
    } else {
        Template::parse(field.text()?)
    };
    field.check(if template.written().contains('\0') { Err("it holds a NUL character") } else { Ok(template) })
}

fn differs_by_caller(field: &Field) -> bool {
    let has_name =
        |field: &Field| field.value.and_then(|it| it.as_str()).is_some_and(|it| !Template::parse(it).is_fixed());
    has_name(field)
        || names_caller_secret(field)
        || field.child("join").is_some_and(|list| list.elements().iter().any(differs_by_caller))
}

fn source(table: &Section) -> Option<Template> {
    let prefix = table.read("prefix", Field::text).unwrap_or_default();
    let mut pieces = vec![Piece::Text(Secret::new(prefix))];
    if names_caller_secret(table.field) {
        pieces.push(Piece::Secret(table.read("secret", |field| field.parsed(caller_secret))?));
    } else {
        // A part that this shell lacks is left out, so that the upstream is still known to be personal.
        let parts = table.get("join")?.elements();
        parts.iter().for_each(Field::keep_out_of_digest);
        pieces.extend(parts.iter().filter_map(template).flat_map(|part| part.0));
    }
    Some(Template(pieces))
}

fn caller_secret(text: &str) -> Result<CallerSecret, &'static str> {
    Placeholder::ALL
        .into_iter()
        .find_map(|by| Some(CallerSecret { stem: text.strip_suffix(by.as_str())?.into(), by }))
        .filter(|secret| names::check_entry(&secret.stem).is_ok())
        .ok_or("expected the start of a name and then {key} or {actor}, such as \"github.{actor}\"")
}

/// People connect their accounts on the gateway's own pages.
pub(super) fn check_sign_in(root: &Field, config: &Config) {
    let has_sign_in = root.child("oauth").and_then(|oauth| oauth.child("client_id")).is_some();
    if has_sign_in || root.context.inputs.borrow().is_one_upstream {
        return;
    }
    for upstream in config.enabled_upstreams().filter(|it| it.oauth().is_some_and(|oauth| oauth.per_caller)) {
        let field = ["upstreams", &upstream.name, "oauth", "per_caller"];
        if let Some(field) = field.into_iter().try_fold(root.clone(), |field, key| field.child(key)) {
            field.error_with("needs people to sign in to the gateway, where they connect their accounts", || {
                "set `client_id` and `client_secret` under [oauth]".into()
            });
        }
    }
}

/// The stored secrets that belong to callers. A caller's name must not be able to spell any other secret's.
pub(super) fn secrets(root: &Section, config: &Config) -> CallerSecrets {
    let context = root.field.context;
    let all = config.upstreams.values().flat_map(|it| it.caller_secrets().into_iter().map(move |secret| (it, secret)));
    let all: Vec<_> = all.collect();
    for &(upstream, secret @ CallerSecret { stem, .. }) in &all {
        let Some(field) = root.field.child("upstreams").and_then(|all| all.child(&upstream.name)) else { continue };
        let field = ["headers", "env"].into_iter().find_map(|key| field.child(key)).unwrap_or(field).hidden();
        let overlapping = all.iter().find(|(_, other)| other.stem.starts_with(stem) && *other != secret);
        let named = || context.named_secrets.borrow().iter().find(|it| it.starts_with(stem)).cloned();
        if let Some(other) = overlapping.map(|(_, other)| format!("{}…", other.stem)).or_else(named) {
            field.error_with(format_args!("gives callers the secrets `{stem}…`, which could be `{other}`"), || {
                "choose a start that no other secret's name has".into()
            });
        }
        if let (Err(cause), Secrets::Required, true) = (context.stored(), field.secrets, upstream.enabled) {
            field.error(format_args!("needs the secret store: {cause}"));
        }
    }
    let stored = (!all.is_empty()).then(|| context.stored().as_ref().ok()).flatten().into_iter().flatten();
    let theirs = stored.filter(|(name, _)| all.iter().any(|(_, secret)| name.starts_with(&secret.stem)));
    CallerSecrets::new(theirs.map(|(name, secret)| (name.clone(), secret.clone())).collect())
}
