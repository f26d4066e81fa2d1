//! Between a setting and the text in its field.

use std::collections::HashSet;

use config::Globs;
use serde_json::Value;

/// The setting `name` that these lines stand for. Null removes it.
pub(super) fn value(name: &str, lines: &[&str], is_list: bool, before: &Value) -> Result<Value, &'static str> {
    Ok(match name {
        _ if lines.is_empty() => Value::Null,
        _ if !is_list => restore(&[&lines.join("\n")], before)?.remove(0),
        "upstreams" | "tools" | "except" | "prompts" | "resources" | "operations" => {
            let saved = shown(before);
            let kept: HashSet<_> = saved.lines().collect();
            let split = |&line: &&str| if kept.contains(line) { vec![line.into()] } else { patterns(name, line) };
            Vec::from_iter(lines.iter().flat_map(split)).into()
        }
        _ => restore(lines, before)?.into(),
    })
}

/// The patterns on one line of the field `name`. People write several as `a, b`, or as the file does.
pub(crate) fn patterns(name: &str, line: &str) -> Vec<String> {
    // An operation's tag may have spaces and commas.
    if name == "operations" && line.starts_with("tag:") {
        return vec![line.into()];
    }
    let unquoted = |pattern: &str| {
        let inner = ['"', '\''].into_iter().find_map(|quote| pattern.strip_prefix(quote)?.strip_suffix(quote));
        inner.unwrap_or(pattern).to_owned()
    };
    let bare = line.strip_prefix('[').and_then(|list| list.strip_suffix(']')).map(str::trim);
    let line = bare.filter(|list| list.starts_with(['"', '\''])).unwrap_or(line);
    // Except also takes prompts, whose names may have spaces. Two halves would except nothing, so a space is left for
    // the file's rules to refuse.
    Globs::split(line, if name == "except" { "prompts" } else { name }).into_iter().map(unquoted).collect()
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

/// A setting as a form shows it, with a list's elements on lines of their own. It holds no secret.
pub(crate) fn shown(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(list) => list.iter().map(shown).collect::<Vec<_>>().join("\n"),
        _ if value["secret"].is_string() => format!("{}…", value["prefix"].as_str().unwrap_or_default()),
        _ => value["shown"].as_str().map_or_else(|| value.to_string(), String::from),
    }
}

/// A line that still reads as a saved value stands for that value, which may be hidden or come from elsewhere.
fn restore(typed: &[&str], before: &Value) -> Result<Vec<Value>, &'static str> {
    let saved = before.as_array().map_or(std::slice::from_ref(before), Vec::as_slice);
    let texts: Vec<_> = saved.iter().map(shown).collect();
    let was: Vec<_> = texts.iter().map(String::as_str).collect();
    let fits_a_line = |text: &str| lines(text).eq([text]);
    if before.is_array() && !saved.iter().filter_map(Value::as_str).all(fits_a_line) {
        return Err("this holds a value that does not fit one line of the form: change it in the file");
    }
    let value = |(at, &line): (usize, &&str)| {
        let is_saved = saved.iter().zip(&was).any(|(value, text)| value.is_object() && *text == line);
        let is_cut = line.contains('…') && saved.iter().any(Value::is_object);
        if !is_saved && !is_cut {
            return Ok(Value::from(line));
        }
        origin(at, typed, &was)
            .map(|at| saved[at].clone())
            .ok_or("this is shown only in part: to change it, type it in full")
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
