//! References to variables, files and folders in a client's values.
//!
//! People copy entries between clients, so a reference counts in any client's file, whichever client's syntax it has.

use std::{env, path::Path};

use redact::words::is_plain_name;
use serde_json::Value;

use super::{ServerList, list::ListedServer};
use crate::{
    clients::{
        Client,
        template::{Part, Template, is_variable_name},
    },
    paths,
};

/// Bounds the search for a closing brace, which would else be repeated for each opening one.
const MAX_REFERENCE: usize = 8192;

/// Where a value stands, which decides who else may fill in its references.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Value,
    /// A program such as mcp-remote fills in the variables that the entry itself defines.
    Argument,
    /// The argument of `sh -c` or `node -e`, where `$` belongs to the language unless the client takes it first.
    Script,
}

pub(super) struct Expander<'a> {
    pub list: &'a ServerList,
    pub server: &'a ListedServer,
}

/// What a reference stands for.
enum Meaning {
    Known(Part),
    /// The default of a VS Code input, which may have references of its own.
    Default(String),
    /// Only the client could fill it in, or nobody.
    Unknown,
    /// It is no reference, or one for the child.
    Literal,
}

impl Expander<'_> {
    /// Splits `text` into literal parts and references. A reference that we cannot resolve becomes a secret for the user
    /// to set, so the entry cannot be served until they have.
    pub fn template(&self, text: &str, place: Place, notes: &mut Vec<String>) -> Template {
        let mut parts = Vec::new();
        let mut done = 0;
        while let Some(found) = text[done..].find(['$', '{', '%']) {
            let at = done + found;
            parts.push(Part::Text(text[done..at].into()));
            let (meaning, length) = self.reference(&text[..at], &text[at..], place).unwrap_or((Meaning::Literal, 1));
            done = at + length;
            let written = &text[at..done];
            match meaning {
                Meaning::Known(part) => parts.push(part),
                Meaning::Default(text) => parts.extend_from_slice(self.template(&text, place, notes).parts()),
                Meaning::Unknown if place != Place::Script => parts.push(placeholder(written, notes)),
                Meaning::Unknown | Meaning::Literal => parts.push(Part::Text(written.into())),
            }
        }
        parts.into_iter().chain([Part::Text(text[done..].into())]).collect()
    }

    /// `text` with its variables expanded now, for a setting that takes no source.
    pub fn fixed(&self, text: &str, setting: &str) -> Result<String, String> {
        let template = self.template(text, Place::Value, &mut Vec::new());
        let value = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Variable { name, default } => {
                let value = env::var(name).ok().filter(|value| !value.is_empty()).or(default.clone());
                value.ok_or_else(|| format!("`{setting}` needs the variable {name}, which is not set; write it out"))
            }
            _ => Err(format!("`{setting}` has a reference that only the client can fill in; write it out")),
        };
        template.parts().iter().map(value).collect()
    }

    /// The variables that a shell would look up for `script`, if the client hands its own environment to the child.
    pub fn inherited_by<'t>(&self, script: &'t str) -> Vec<&'t str> {
        if matches!(self.list.client, Client::Codex | Client::ClaudeDesktop) {
            return Vec::new();
        }
        let names = script.split('$').skip(1).map(|rest| leading_name(rest.trim_start_matches('{')));
        names.filter(|name| is_upper_case_name(name)).collect()
    }

    /// The reference that `text` starts with, and its length.
    fn reference(&self, before: &str, text: &str, place: Place) -> Option<(Meaning, usize)> {
        let client = self.list.client;
        if let Some((name, length)) = braced(text, "{env:") {
            return Some((variable(name), length));
        }
        if let Some((name, length)) = braced(text, "{file:").filter(|_| client == Client::OpenCode) {
            let path = paths::resolve(paths::folder_of(&self.list.path), Path::new(name));
            return Some((Meaning::Known(Part::File(path)), length));
        }
        if let Some((inner, length)) = braced(text, "${") {
            let is_for_script =
                place == Place::Script && matches!(client, Client::Codex | Client::ClaudeDesktop | Client::OpenCode);
            return (!is_for_script).then(|| (self.dollar(inner, place), length));
        }
        let name = leading_name(&text[1..]);
        let length = match text.as_bytes()[0] {
            b'$' => name.len() + 1,
            b'%' if text[1 + name.len()..].starts_with('%') => name.len() + 2,
            _ => return None,
        };
        // Gemini expands every `$NAME`. Elsewhere it must stand apart, or it is more likely a piece of a password.
        let starts_a_word = before.is_empty() || before.ends_with([' ', '=', ':', '"']);
        let ends_a_word = text.len() == length || text[length..].starts_with([' ', '/', '\\', ':', '"', '@', '&']);
        let is_meant = place != Place::Script && starts_a_word && ends_a_word && is_upper_case_name(name);
        let is_expanded = client == Client::Gemini && text.starts_with('$') && is_variable_name(name);
        (is_meant || is_expanded).then(|| (self.outer_variable(name, place), length))
    }

    /// What `${inner}` stands for.
    fn dollar(&self, inner: &str, place: Place) -> Meaning {
        let path = |path: &Path| Meaning::Known(Part::Text(path.to_string_lossy().into()));
        let workspace = &self.server.workspace;
        match inner.split_once(':').unwrap_or((inner, "")) {
            ("workspaceFolder" | "workspaceRoot" | "workspacePath" | "cwd" | "CLAUDE_PROJECT_DIR", _) => {
                path(workspace)
            }
            ("workspaceFolderBasename", "") => path(Path::new(workspace.file_name().unwrap_or_default())),
            ("CLAUDE_PLUGIN_ROOT" | "extensionPath", "") => path(paths::folder_of(&self.list.path)),
            ("userHome", "") => env::home_dir().map_or(Meaning::Unknown, |home| path(&home)),
            ("pathSeparator" | "/", "") => Meaning::Known(Part::Text("/".into())),
            ("env", name) if !name.starts_with('-') => variable(name),
            ("input", id) => self.input(id),
            ("config" | "command", _) => Meaning::Unknown,
            (name, _) if is_variable_name(name) => self.outer_variable(inner, place),
            _ if inner.starts_with(|c: char| c.is_ascii_alphabetic() || "_{ ".contains(c)) => Meaning::Unknown,
            _ => Meaning::Literal,
        }
    }

    /// A reference to the client's environment, unless it is for the child to fill in.
    fn outer_variable(&self, reference: &str, place: Place) -> Meaning {
        let mentions_itself =
            |value: &str| ["$", "${", "env:"].iter().any(|open| value.contains(&format!("{open}{reference}")));
        let own = ["env", "environment"].iter().find_map(|key| self.server.entry[key][reference].as_str());
        let is_for_child = place != Place::Value && own.is_some_and(|value| !mentions_itself(value));
        let is_scripts_own = place == Place::Script && !is_upper_case_name(leading_name(reference));
        if is_for_child || is_scripts_own { Meaning::Literal } else { variable(reference) }
    }

    fn input(&self, id: &str) -> Meaning {
        let input = self.list.inputs.as_array().into_iter().flatten().find(|input| input["id"] == id);
        let default = input.filter(|input| input["password"] != true).map(|input| &input["default"]);
        // A default that names an input could lead back to itself.
        match default.and_then(Value::as_str).filter(|default| !default.contains("${input:")) {
            Some(default) => Meaning::Default(default.into()),
            None => Meaning::Known(Part::Input(id.into())),
        }
    }
}

/// `NAME`, `NAME:-default`, `NAME:=default` or `NAME:?message`. Editors allow a `-` in the name.
fn variable(reference: &str) -> Meaning {
    let (name, modifier) = reference.split_once(':').unwrap_or((reference, "?"));
    let default = modifier.strip_prefix(['-', '=']);
    let is_understood = default.map_or(modifier.starts_with('?'), |default| !default.contains("${"));
    if !is_understood || !is_variable_name(&name.replace('-', "_")) {
        return Meaning::Unknown;
    }
    Meaning::Known(Part::Variable { name: name.into(), default: default.map(Into::into) })
}

/// The secret that stands for the reference `written`, which is quoted only if it cannot hold a credential.
fn placeholder(written: &str, notes: &mut Vec<String>) -> Part {
    let is_harmless = is_plain_name(written) && !written.contains(":-");
    let shown = if is_harmless { format!("`{written}`") } else { "one of its references".into() };
    notes.push(format!("toolweir cannot fill in {shown}, so a secret stands in its place"));
    Part::Input(if is_harmless { written.into() } else { format!("value{}", notes.len()) })
}

/// What stands between `open` and the brace that matches it, and the length of the whole.
fn braced<'t>(text: &'t str, open: &str) -> Option<(&'t str, usize)> {
    let rest = text.strip_prefix(open)?;
    let mut depth = 1;
    let end = rest.bytes().take(MAX_REFERENCE).position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })?;
    Some((&rest[..end], open.len() + end + 1))
}

fn leading_name(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// A name as environment variables have them. Two letters could be a percent-encoded byte.
fn is_upper_case_name(name: &str) -> bool {
    name.len() > 2 && is_variable_name(name) && is_plain_name(name) && !name.contains(|c: char| c.is_ascii_lowercase())
}
