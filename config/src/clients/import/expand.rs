//! Each client's way of referring to variables, files and folders.

use std::{env, path::Path};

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

pub(super) struct Expander<'a> {
    pub list: &'a ServerList,
    pub server: &'a ListedServer,
}

impl Expander<'_> {
    /// Splits `text` into literal parts and references, by the client's syntax.
    pub fn template(&self, mut text: &str) -> Result<Template, String> {
        let mut parts = Vec::new();
        while let Some(at) = text.find(['$', '{']) {
            parts.push(Part::Text(text[..at].into()));
            let (part, length) = self.reference(&text[at..])?.unwrap_or_else(|| (Part::Text(text[at..=at].into()), 1));
            parts.push(part);
            text = &text[at + length..];
        }
        Ok(parts.into_iter().chain([Part::Text(text.into())]).collect())
    }

    /// `text` with its variables expanded now, for a setting that takes no source.
    pub fn fixed(&self, text: &str, setting: &str) -> Result<String, String> {
        let template = self.template(text)?;
        let value = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Variable { name, default } => {
                (env::var(name).ok().filter(|value| !value.is_empty()).or(default.clone()))
                    .ok_or_else(|| format!("`{setting}` needs the variable {name}, which is not set"))
            }
            _ => Err(format!("`{setting}` comes from a prompt or a file; write it out")),
        };
        template.parts().iter().map(value).collect()
    }

    /// The reference that `text` starts with, and its length.
    fn reference(&self, text: &str) -> Result<Option<(Part, usize)>, String> {
        let braced = |open: &str| {
            let rest = text.strip_prefix(open)?;
            let end = rest.bytes().take(MAX_REFERENCE).position(|byte| byte == b'}')?;
            Some((&rest[..end], open.len() + end + 1))
        };
        match self.list.client {
            Client::Codex | Client::ClaudeDesktop => Ok(None),
            Client::OpenCode => {
                let file = |(name, length)| {
                    (Part::File(paths::resolve(paths::folder_of(&self.list.path), Path::new(name))), length)
                };
                let from_env = braced("{env:").and_then(|(name, length)| Some((variable(name)?, length)));
                Ok(from_env.or_else(|| braced("{file:").map(file)))
            }
            client => match (braced("${"), text.strip_prefix('$')) {
                (Some((inner, length)), _) => Ok(self.dollar(inner)?.map(|part| (part, length))),
                (None, Some(rest)) if client == Client::Gemini => {
                    let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
                    Ok(self.outer_variable(name).map(|part| (part, name.len() + 1)))
                }
                _ => Ok(None),
            },
        }
    }

    fn dollar(&self, inner: &str) -> Result<Option<Part>, String> {
        let path = |path: &Path| Some(Part::Text(path.to_string_lossy().into()));
        let workspace = &self.server.workspace;
        Ok(match inner.split_once(':').unwrap_or((inner, "")) {
            ("workspaceFolder" | "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR", _) => path(workspace),
            ("workspaceFolderBasename", "") => path(Path::new(workspace.file_name().unwrap_or_default())),
            ("CLAUDE_PLUGIN_ROOT" | "extensionPath", "") => path(paths::folder_of(&self.list.path)),
            ("userHome", "") => path(&env::home_dir().ok_or("there is no home folder for `${userHome}`")?),
            ("pathSeparator" | "/", "") => Some(Part::Text("/".into())),
            ("env", name) => variable(name),
            ("input", id) => Some(self.input(id)),
            (kind @ ("config" | "command"), _) => return Err(format!("only the editor can fill in `${{{kind}:…}}`")),
            _ => self.outer_variable(inner),
        })
    }

    /// A reference to the client's environment. `None` for a variable that the entry itself defines, which a program
    /// such as mcp-remote fills in.
    fn outer_variable(&self, reference: &str) -> Option<Part> {
        let own = self.server.entry["env"].get(reference).and_then(Value::as_str);
        let mentions_itself =
            |value: &str| ["$", "${", "${env:"].iter().any(|open| value.contains(&format!("{open}{reference}")));
        variable(reference).filter(|_| own.is_none_or(mentions_itself))
    }

    fn input(&self, id: &str) -> Part {
        let input = self.list.inputs.as_array().into_iter().flatten().find(|input| input["id"] == id);
        let default = input.filter(|input| input["password"] != true).and_then(|input| input["default"].as_str());
        default.map_or_else(|| Part::Input(id.into()), |default| Part::Text(default.into()))
    }
}

/// `NAME` or `NAME:-default`.
fn variable(reference: &str) -> Option<Part> {
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default.into())));
    is_variable_name(name).then(|| Part::Variable { name: name.into(), default })
}
