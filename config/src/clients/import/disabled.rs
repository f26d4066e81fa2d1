//! What a client has turned off outside a server's entry: elsewhere in the same file, or in its other settings files.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::CstRootNode;
use serde_json::Value;

use crate::{
    Error,
    clients::{Client, Scope, jsonc},
    files, paths,
};

/// Where Gemini keeps what `gemini mcp disable` did.
const ENABLEMENT_FILE: &str = "mcp-server-enablement.json";

/// One of a client's settings files.
struct SettingsFile {
    path: PathBuf,
    root: Value,
    /// OpenCode's rules, in their order: a pattern of tools, and whether it denies them.
    rules: Vec<(String, bool)>,
}

/// The settings that a client would apply in one project, the weakest file first.
pub(super) struct Settings {
    client: Client,
    workspace: PathBuf,
    /// An error is a file that is there and cannot be read.
    files: Result<Vec<SettingsFile>, Error>,
}

impl Settings {
    /// `list` is the file that is being imported, and `text` what it holds.
    pub fn read(client: Client, workspace: &Path, list: &Path, text: &str) -> Self {
        let mut paths = other_files(client, workspace, list);
        paths.retain(|path| path != list);
        let others = paths.iter().map(|path| SettingsFile::parse(path, &files::read_or_empty(path)?));
        let own = (client != Client::Codex).then(|| SettingsFile::parse(list, text));
        Self { client, workspace: workspace.into(), files: others.chain(own).collect() }
    }

    /// Why the server `name`, or some of its tools, is off in the client. `None` if all of it is on.
    pub fn disabled_reason(&self, name: &str) -> Option<String> {
        let files = match &self.files {
            Ok(files) => files,
            Err(cause) => return Some(format!("the client's settings may turn it off, but {cause}")),
        };
        if let Some(file) = files.iter().find(|file| file.turns_off(name, &self.workspace)) {
            return Some(format!("it is disabled in {}", file.path.display()));
        }
        let (file, rule) = match self.client {
            Client::OpenCode => denying_rule(files, name)?,
            _ => files.iter().find_map(|file| Some((file, file.denied_tool(name)?)))?,
        };
        Some(limits_tools(&format!("`{rule}` in {}", file.path.display())))
    }
}

/// The reason for an entry that, enabled as it is, would offer tools which its owner turned off.
pub(super) fn limits_tools(setting: &str) -> String {
    format!("{setting} limits its tools: say the same with `tools` or `except` in the grants")
}

fn other_files(client: Client, workspace: &Path, list: &Path) -> Vec<PathBuf> {
    let user = client.file(Scope::User);
    let project = |name: &str| Some(workspace.join(name));
    let paths = match client {
        Client::ClaudeCode => {
            let settings = crate::clients::claude_folder().map(|folder| folder.join("settings.json"));
            vec![user, settings, project(".claude/settings.json"), project(".claude/settings.local.json")]
        }
        Client::Gemini => {
            let enablement = user.as_ref().map(|user| user.with_file_name(ENABLEMENT_FILE));
            let beside = Some(list.with_file_name(ENABLEMENT_FILE));
            vec![user, enablement, beside, project(".gemini/settings.json")]
        }
        Client::OpenCode => vec![user, project("opencode.json"), project("opencode.jsonc")],
        // Codex says it all in the entry. The others keep their switches in a database of their own.
        Client::Codex | Client::ClaudeDesktop | Client::Cursor | Client::VsCode => Vec::new(),
    };
    paths.into_iter().flatten().collect()
}

impl SettingsFile {
    fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let tree = jsonc::parse(path, text)?;
        let root = tree.to_serde_value().unwrap_or_default();
        Ok(Self { path: path.into(), rules: rules(&tree, &root), root })
    }

    /// Whether the file turns the whole server off.
    fn turns_off(&self, name: &str, workspace: &Path) -> bool {
        let root = &self.root;
        let is_named = |listed: &Value| {
            let listed = listed.get("serverName").unwrap_or(listed).as_str();
            listed.is_some_and(|listed| listed.trim().eq_ignore_ascii_case(name.trim()))
        };
        let mut projects = root["projects"].as_object().into_iter().flatten();
        let project = projects.find(|(folder, _)| paths::real(Path::new(folder)) == paths::real(workspace));
        let project = project.map_or(&Value::Null, |(_, project)| project);
        let deny_lists = [
            &root["disabledMcpServers"],
            &root["disabledMcpjsonServers"],
            &root["deniedMcpServers"],
            &project["disabledMcpServers"],
            &project["disabledMcpjsonServers"],
            &root["mcp"]["excluded"],
            &root["excludeMCPServers"],
        ];
        let allow_lists = [&root["mcp"]["allowed"], &root["allowMCPServers"]];
        let is_denied = deny_lists.into_iter().flat_map(items).any(is_named);
        let is_left_out = allow_lists.into_iter().any(|list| list.is_array() && !items(list).any(is_named));
        let is_switched_off =
            self.path.ends_with(ENABLEMENT_FILE) && root[name.trim().to_lowercase()]["enabled"] == false;
        is_denied || is_left_out || is_switched_off
    }

    /// An entry that denies tools of the server `name`, in Claude Code's `permissions` or among Gemini's excluded tools.
    fn denied_tool(&self, name: &str) -> Option<&str> {
        let name = in_tool_names(name);
        let prefixes = [format!("mcp__{name}__"), format!("mcp_{name}_"), format!("{name}__")];
        let lists = [&self.root["permissions"]["deny"], &self.root["tools"]["exclude"], &self.root["excludeTools"]];
        let mut patterns = lists.into_iter().flat_map(items).filter_map(Value::as_str);
        patterns.find(|pattern| prefixes.iter().any(|prefix| may_match(pattern, prefix)))
    }
}

/// OpenCode's `tools`, `permission` and, from version 2, `permissions`. Only the syntax tree has the order of members.
fn rules(tree: &CstRootNode, root: &Value) -> Vec<(String, bool)> {
    let denies = |effect: &Value| *effect == false || effect == "deny" || effect["*"] == "deny";
    let mut rules = Vec::new();
    for key in ["tools", "permission"] {
        let object = tree.object_value().and_then(|top| top.object_value(key));
        for pattern in object.iter().flat_map(|object| object.properties()).filter_map(|member| member.decoded_name()) {
            let is_denied = denies(&root[key][&pattern]);
            rules.push((pattern, is_denied));
        }
    }
    rules.extend((root["permission"] == "deny").then(|| ("*".into(), true)));
    for rule in items(&root["permissions"]).filter(|rule| rule["resource"] == "*" || rule["resource"].is_null()) {
        rules.extend(rule["action"].as_str().map(|pattern| (pattern.into(), denies(&rule["effect"]))));
    }
    rules
}

/// OpenCode calls a tool `<server>_<tool>`, and the last rule that matches it decides.
fn denying_rule<'a>(files: &'a [SettingsFile], name: &str) -> Option<(&'a SettingsFile, &'a str)> {
    let prefix = format!("{}_", in_tool_names(name));
    for file in files.iter().rev() {
        for (pattern, is_denied) in file.rules.iter().rev() {
            if *is_denied && may_match(pattern, &prefix) {
                return Some((file, pattern));
            }
            let matches_every_tool = pattern.strip_suffix('*').is_some_and(|stem| prefix.starts_with(stem));
            if matches_every_tool {
                return None;
            }
        }
    }
    None
}

/// Whether `pattern`, with `*` and `?`, can match a tool whose name starts with `prefix`, or names the server itself.
fn may_match(pattern: &str, prefix: &str) -> bool {
    let mut wanted = pattern.chars();
    for letter in prefix.chars() {
        match wanted.next() {
            Some('*') => return true,
            Some(found) if found == letter || found == '?' => {}
            Some(_) => return false,
            None => return pattern == prefix.trim_end_matches('_'),
        }
    }
    true
}

/// A server's name as clients spell it within the names of its tools.
fn in_tool_names(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
