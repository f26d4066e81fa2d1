//! Putting entries into a client's file, and leaving the rest of it as it was.

use std::{fs, path::Path};

use jsonc_parser::cst::{CstInputValue, CstObject};
use serde_json::Value;

use super::{Client, ServerEntry, jsonc};
use crate::{
    Draft, Error,
    entry::to_toml,
    files::{self, Locked},
    paths,
};

/// The members that say how a server is reached. An entry that is replaced keeps its others, such as a tool filter.
const CONNECTION: [&str; 16] = [
    "type",
    "url",
    "httpUrl",
    "headers",
    "oauth",
    "bearer_token_env_var",
    "http_headers",
    "env_http_headers",
    "headersHelper",
    "command",
    "args",
    "cwd",
    "env",
    "environment",
    "env_vars",
    "envFile",
];

/// What becomes of an entry that has the same name as a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Keep,
    Replace,
}

/// What became of one entry that was written to a client's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merged {
    Added,
    Kept,
    Replaced,
}

/// A whole file that holds only `entries`.
pub fn print(client: Client, entries: &[ServerEntry]) -> Result<String, Error> {
    Ok(merge(client, Path::new(""), "", entries, Existing::Keep)?.0)
}

/// Replaces the file in one step, or creates it. Says what became of each entry.
pub fn write(client: Client, path: &Path, entries: &[ServerEntry], existing: Existing) -> Result<Vec<Merged>, Error> {
    let path = paths::absolute(path)?;
    fs::create_dir_all(paths::folder_of(&path)).map_err(Error::io("create", &path))?;
    let file = Locked::or_new(&path)?;
    let old = file.read()?;
    let (new, merged) = merge(client, &path, &old, entries, existing)?;
    let new = files::saved_like(&old, new);
    if new != old {
        file.replace(&new)?;
    }
    Ok(merged)
}

fn merge(
    client: Client,
    path: &Path,
    old: &str,
    entries: &[ServerEntry],
    existing: Existing,
) -> Result<(String, Vec<Merged>), Error> {
    let verdict = |is_there| match (is_there, existing) {
        (false, _) => Merged::Added,
        (true, Existing::Keep) => Merged::Kept,
        (true, Existing::Replace) => Merged::Replaced,
    };
    if client == Client::Codex {
        let mut draft = Draft { document: super::import::parse_toml(path, old)?, ..Draft::default() };
        let merged = entries.iter().map(|entry| into_toml(&mut draft, entry, verdict)).collect::<Result<_, _>>()?;
        return Ok((draft.document.to_string(), merged));
    }
    let root = jsonc::parse(path, if old.trim().is_empty() { "{}\n" } else { old })?;
    let servers = root.object_value_or_create().and_then(|root| root.object_value_or_create(client.section()));
    let unusable =
        || Error::Refused(format!("`{}` in {} is not an object; it is unchanged", client.section(), path.display()));
    let mut servers = servers.ok_or_else(unusable)?;
    // OpenCode 2 nests its list one level deeper.
    if let Some(nested) =
        servers.object_value("servers").filter(|nested| client == Client::OpenCode && nested.get("type").is_none())
    {
        servers = nested;
    }
    let merged = entries.iter().map(|entry| into_json(&servers, entry, verdict)).collect();
    Ok((root.to_string(), merged))
}

fn stale(entry: &ServerEntry) -> impl Iterator<Item = &'static str> {
    CONNECTION.into_iter().filter(|key| entry.members.iter().all(|(name, _)| name != key))
}

fn into_json(servers: &CstObject, entry: &ServerEntry, verdict: impl Fn(bool) -> Merged) -> Merged {
    let merged = verdict(servers.get(&entry.name).is_some());
    if merged == Merged::Kept {
        return merged;
    }
    let object = servers.object_value_or_set(&entry.name);
    for (name, value) in &entry.members {
        match object.get(name) {
            Some(member) if member.value().and_then(|old| old.to_serde_value()).as_ref() == Some(value) => {}
            Some(member) => member.set_value(json_value(value)),
            None => _ = object.append(name, json_value(value)),
        }
    }
    stale(entry).filter_map(|key| object.get(key)).for_each(|member| member.remove());
    merged
}

fn into_toml(draft: &mut Draft, entry: &ServerEntry, verdict: impl Fn(bool) -> Merged) -> Result<Merged, Error> {
    let section = Client::Codex.section();
    let merged = verdict(draft.document.get(section).and_then(|servers| servers.get(&entry.name)).is_some());
    match merged {
        Merged::Kept => return Ok(merged),
        Merged::Added => draft.add(section, &entry.name, toml_edit::Table::new())?,
        Merged::Replaced => {}
    }
    let table = draft.document[section][&entry.name].as_table_like_mut();
    let table = table.ok_or_else(|| Error::Refused(format!("`{section}.{}` is not a table", entry.name)))?;
    for (name, value) in &entry.members {
        let Some(mut value) = to_toml(name, value) else { continue };
        match table.get_mut(name).and_then(|item| item.as_value_mut()) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => _ = table.insert(name, value.into()),
        }
    }
    stale(entry).for_each(|key| _ = table.remove(key));
    Ok(merged)
}

fn json_value(value: &Value) -> CstInputValue {
    match value {
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_value).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(name, value)| (name.clone(), json_value(value))).collect())
        }
        text => CstInputValue::String(text.as_str().unwrap_or_default().into()),
    }
}
