//! The little that the registry knows of an upstream's settings. All others pass through it unread.

use serde_json::Value;

use super::Settings;

/// Tables whose keys the user chooses: a header named `file` is no source.
const MAPS: [&str; 3] = ["headers", "env", "aliases"];
const SOURCES: [&str; 6] = ["secret", "env", "file", "inherit", "join", "hidden"];

/// Where a value stands in an entry. It is a literal or a source, never a table of further settings.
pub(super) struct ValueLocation<'a> {
    /// A JSON pointer from the entry.
    pub pointer: &'a str,
    /// The entry's own setting that holds it.
    pub setting: &'a str,
    /// Its own name, or that of its list.
    pub key: &'a str,
    /// The element before it in its list, as far as that is text.
    pub after: &'a str,
}

impl ValueLocation<'_> {
    pub fn is_in_map(&self) -> bool {
        MAPS.contains(&self.setting)
    }

    /// Whether it says where requests, and so credentials, go. A REST API's description gives their paths.
    pub fn is_address(&self) -> bool {
        !self.is_in_map() && (matches!(self.key, "url" | "issuer" | "openapi") || self.key.ends_with("_url"))
    }

    pub fn is_path(&self) -> bool {
        !self.is_in_map() && (matches!(self.key, "ca" | "cert" | "key") || self.key.ends_with("_file"))
    }

    pub fn is_for_child(&self) -> bool {
        matches!(self.setting, "command" | "args" | "cwd" | "env")
    }
}

fn is_source(members: &Settings) -> bool {
    SOURCES.iter().any(|source| members.contains_key(*source))
}

/// Visits each literal, and each source as a whole.
pub(super) fn each_value(entry: &mut Settings, visit: &mut impl FnMut(&ValueLocation<'_>, &mut Value)) {
    for (setting, value) in entry {
        let place = ValueLocation { pointer: &below("", setting), setting, key: setting, after: "" };
        descend(&place, value, MAPS.contains(&&**setting), visit);
    }
}

fn descend(
    place: &ValueLocation<'_>,
    value: &mut Value,
    is_map: bool,
    visit: &mut impl FnMut(&ValueLocation<'_>, &mut Value),
) {
    match value {
        Value::Object(members) if is_map || !is_source(members) => {
            for (key, member) in members {
                descend(
                    &ValueLocation { pointer: &below(place.pointer, key), key, after: "", ..*place },
                    member,
                    false,
                    visit,
                );
            }
        }
        Value::Array(list) => {
            let mut after = String::new();
            for (index, element) in list.iter_mut().enumerate() {
                let text = element.as_str().unwrap_or_default().to_owned();
                let pointer = format!("{}/{index}", place.pointer);
                descend(&ValueLocation { pointer: &pointer, after: &after, ..*place }, element, false, visit);
                after = text;
            }
        }
        _ => visit(place, value),
    }
}

/// Visits `value` and all within it, such as the parts of a `join`, outermost first.
pub(super) fn each_part(pointer: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    visit(pointer, value);
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(key, it)| each_part(&below(pointer, key), it, visit)),
        Value::Array(list) => {
            list.iter_mut().enumerate().for_each(|(index, it)| each_part(&format!("{pointer}/{index}"), it, visit));
        }
        _ => {}
    }
}

fn below(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// A pointer as the file would spell it, for a message.
pub(super) fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}

/// Removes nulls at any depth, since TOML has none.
pub(super) fn drop_nulls(entry: &mut Settings) {
    entry.retain(|_, value| !value.is_null());
    for value in entry.values_mut() {
        each_part("", value, &mut |_, part| match part {
            Value::Object(members) => members.retain(|_, member| !member.is_null()),
            Value::Array(list) => list.retain(|element| !element.is_null()),
            _ => {}
        });
    }
}

/// A JSON merge patch, except that a source is replaced whole. Nulls stay, and mean no setting.
pub fn patched(entry: Settings, patch: Settings) -> Settings {
    fn merge(mut entry: Settings, patch: Settings, is_top: bool) -> Settings {
        for (key, new) in patch {
            let is_map = is_top && MAPS.contains(&&*key);
            let merged = match (entry.remove(&key), new) {
                (Some(Value::Object(old)), Value::Object(new)) if is_map || !is_source(&old) && !is_source(&new) => {
                    merge(old, new, false).into()
                }
                (_, new) => new,
            };
            entry.insert(key, merged);
        }
        entry
    }
    merge(entry, patch, true)
}
