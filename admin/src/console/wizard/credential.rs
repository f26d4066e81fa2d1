//! The wizard's credential: a token in a header, or a secret in a command's variable.

use serde_json::Value;

use crate::{
    console::editor::Editor,
    form::Mistakes,
    registry::{ConfigEntry, stored},
};

const AUTHORIZATION: &str = "Authorization";
/// The longest name of a secret, which is the source's name, a hyphen, and the header's or variable's.
const MAX_SECRET_NAME: usize = 64;

/// The names of the saved headers or variables that hold a credential. The others have a value that can be shown.
fn credentials(table: &Value) -> Vec<&str> {
    table.as_object().into_iter().flatten().filter(|(_, value)| value.is_object()).map(|(name, _)| &**name).collect()
}

/// The header whose value a new token replaces, if that is beyond doubt.
pub(super) fn saved_header(entry: &ConfigEntry) -> Option<&str> {
    <[_; 1]>::try_from(credentials(entry.get("headers"))).ok().map(|[name]| name)
}

pub(super) fn header(form: &Editor, mistakes: &mut Mistakes) -> Option<(String, Value)> {
    let (saved, typed) = (form.before("headers"), form.values.find("header"));
    let usual = form.saved.as_ref().and_then(saved_header);
    let Some(token) = form.values.find("token") else {
        if let Some(typed) = typed.filter(|typed| !usual.is_some_and(|usual| usual.eq_ignore_ascii_case(typed))) {
            mistakes
                .add("header", format_args!("enter the token to send in `{typed}` too: a header alone does nothing"));
        }
        return None;
    };
    let mut kept = credentials(saved);
    kept.retain(|name| !form.values.has("remove", name));
    let listed = kept.join("`, `");
    if typed.or(usual).is_none() && !kept.is_empty() {
        mistakes.add("header", format_args!("say which header the token is for: this source has `{listed}`"));
        return None;
    }
    let typed = typed.or(usual).unwrap_or(AUTHORIZATION);
    let replaced = saved.as_object().into_iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(typed));
    if replaced.is_none() && !kept.is_empty() && form.values.find("beside").is_none() {
        let advice = "Tick Remove above to replace it, or choose below to send both";
        mistakes.add("header", format_args!("the old credential in `{listed}` would still be sent. {advice}"));
    }
    let (name, old) = replaced.map_or((typed, &Value::Null), |(name, old)| (name, old));
    mistakes.check("header", check_label(form, name))?;
    Some((name.into(), stored(form.name(), name, prefix(name, old, token), token)))
}

/// What goes before `token`: what went before the `old` value, or else the usual scheme.
fn prefix<'a>(header: &str, old: &'a Value, token: &str) -> &'a str {
    let scheme = || old["shown"].as_str()?.strip_suffix('…').filter(|shown| shown.ends_with(' '));
    let usual = if header.eq_ignore_ascii_case(AUTHORIZATION) { "Bearer " } else { "" };
    let prefix = old["prefix"].as_str().or_else(scheme).unwrap_or(usual);
    // With a space in it, it was pasted together with its scheme.
    if token.contains(' ') || token.starts_with(prefix) { "" } else { prefix }
}

pub(super) fn variable(form: &Editor, mistakes: &mut Mistakes) -> Option<(String, Value)> {
    match (form.values.find("variable"), form.values.find("value")) {
        (None, None) => {}
        (None, Some(_)) => mistakes.add("variable", "name the variable that gets this value"),
        (Some(name), None) => mistakes.add("value", format_args!("enter a value for `{name}`, or clear its name")),
        (Some(name), Some(value)) => {
            mistakes.check("variable", check_label(form, name))?;
            return Some((name.into(), stored(form.name(), name, "", value)));
        }
    }
    None
}

fn check_label(form: &Editor, label: &str) -> Result<(), String> {
    let longest = MAX_SECRET_NAME - 1 - form.name().len().min(config::MAX_UPSTREAM_NAME);
    match config::check_entry_name(label) {
        _ if label.len() > longest => {
            Err(format!("for this source, a name here can have at most {longest} characters"))
        }
        Err(_) => Err("give only its name, in letters, digits, `-` and `_`".into()),
        Ok(()) => Ok(()),
    }
}
