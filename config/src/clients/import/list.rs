//! Finding the servers in a client's file, and which client wrote it.

use std::{
    env,
    path::{Component, Path, PathBuf},
};

use serde_json::Value;
use toml_edit::DocumentMut;

use super::disabled::Settings;
use crate::{
    Draft, Error,
    clients::{Client, jsonc},
    files::{self, BOM},
    paths,
};

/// Far more than anyone runs.
const MAX_SERVERS: usize = 1000;
const PROJECT_FOLDERS: [&str; 5] = [".vscode", ".cursor", ".gemini", ".codex", ".opencode"];

/// The servers in one client's file.
pub struct ServerList {
    pub client: Client,
    pub(super) path: PathBuf,
    pub(super) servers: Vec<ListedServer>,
    /// VS Code's `inputs`.
    pub(super) inputs: Value,
}

pub(super) struct ListedServer {
    pub name: String,
    pub entry: Value,
    /// The folder in which the client would run it.
    pub workspace: PathBuf,
    /// Whether the file keeps it for one project among others.
    pub is_per_project: bool,
    /// Why the client's settings outside the entry turn it off, if they do.
    pub disabled_reason: Option<String>,
}

impl ServerList {
    /// Reads a client's file, which must list a server. `client` is told from the file's name and shape unless it is
    /// given.
    pub fn read(path: &Path, client: Option<Client>) -> Result<Self, Error> {
        let path = paths::absolute(path)?;
        let mut text = files::read_file(&path)?;
        // READMEs often give a member without the object around it.
        if text.trim_start().starts_with('"') {
            text = format!("{{{text}\n}}");
        }
        let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
            || text.lines().any(|line| line.trim_start().starts_with("[mcp_servers"));
        let root = if client.map_or(is_toml, |client| client == Client::Codex) {
            Draft { document: parse_toml(&path, &text)?, ..Draft::default() }.settings().into()
        } else {
            jsonc::parse(&path, &text)?.to_serde_value().unwrap_or_default()
        };
        let mut servers = find(&root, &workspace(&path)?);
        if !(1..=MAX_SERVERS).contains(&servers.len()) {
            let count = if servers.is_empty() {
                "no MCP servers under `mcpServers`, `servers`, `mcp` or `mcp_servers`".into()
            } else {
                format!("more than {MAX_SERVERS} servers")
            };
            return Err(Error::Refused(format!("{} lists {count}", path.display())));
        }
        let client = client.unwrap_or_else(|| detect(&path, &root, &servers));
        for group in servers.chunk_by_mut(|one, other| one.workspace == other.workspace) {
            let settings = Settings::read(client, &group[0].workspace, &path, &text);
            for server in group {
                server.disabled_reason = settings.disabled_reason(&server.name);
            }
        }
        let inputs = root.get("inputs").unwrap_or(&root["mcp"]["inputs"]).clone();
        Ok(Self { client, path, servers, inputs })
    }
}

/// Parses a client's TOML file. Errors give a place and never quote the file.
pub(in crate::clients) fn parse_toml(path: &Path, text: &str) -> Result<DocumentMut, Error> {
    let text = text.trim_start_matches(BOM);
    text.parse().map_err(|error: toml_edit::TomlError| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        Error::Refused(format!(
            "{}:{} is not valid TOML: {}",
            path.display(),
            before.split('\n').count(),
            error.message()
        ))
    })
}

/// The project that the file belongs to. A user's own file serves whichever project they are in.
fn workspace(path: &Path) -> Result<PathBuf, Error> {
    let mut folder = paths::folder_of(path);
    if PROJECT_FOLDERS.iter().any(|name| folder.ends_with(name)) {
        folder = paths::folder_of(folder);
    }
    let is_users = Client::ALL.iter().any(|client| client.file(crate::clients::Scope::User).as_deref() == Some(path));
    if is_users || !path.is_file() || path.starts_with("/dev") {
        return env::current_dir().map_err(Error::io("read", Path::new(".")));
    }
    // An editor names a project as it was opened, links and all, and so do the paths that its agent sends to a server.
    let has_dots = folder.components().any(|part| part == Component::ParentDir);
    Ok(if has_dots { paths::real(folder) } else { folder.into() })
}

fn find(root: &Value, workspace: &Path) -> Vec<ListedServer> {
    let is_server =
        |entry: &Value| ["command", "url", "httpUrl"].iter().any(|key| entry[key].is_string() || entry[key].is_array());
    let mut servers = Vec::new();
    let mut add = |list: &Value, project: Option<&str>, only_sound: bool| {
        for (name, entry) in list
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, entry)| !only_sound || is_server(entry) || entry.get("enabled").is_some())
        {
            let workspace = project.map_or(workspace, Path::new).into();
            servers.push(ListedServer {
                name: name.clone(),
                entry: entry.clone(),
                workspace,
                is_per_project: project.is_some(),
                disabled_reason: None,
            });
        }
    };
    let nested = Some(&root["mcp"]["servers"]).filter(|nested| !is_server(nested));
    for list in ["mcpServers", "servers", "mcp_servers", "mcp.servers"].iter().map(|key| &root[key]).chain(nested) {
        add(list, None, false);
    }
    // These two also hold other settings. A plugin's `.mcp.json` is a bare list.
    add(&root["mcp"], None, true);
    let bare: Value = root
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, entry)| is_server(entry))
        .map(|(name, entry)| (name.clone(), entry.clone()))
        .collect();
    if ["mcpServers", "servers", "mcp_servers", "mcp", "projects"].iter().all(|key| root.get(key).is_none()) {
        add(&bare, None, true);
    }
    for (folder, project) in root["projects"].as_object().into_iter().flatten() {
        add(&project["mcpServers"], Some(folder), false);
    }
    servers
}

fn detect(path: &Path, root: &Value, servers: &[ListedServer]) -> Client {
    let any = |test: fn(&Value) -> bool| servers.iter().any(|server| test(&server.entry));
    if root.get("mcp_servers").is_some() {
        Client::Codex
    } else if path.file_stem().is_some_and(|stem| stem == "opencode")
        || any(|entry| entry["command"].is_array() || entry["type"] == "remote")
    {
        Client::OpenCode
    } else if root.get("servers").or(root["mcp"].get("servers")).or(root.get("mcp.servers")).is_some() {
        Client::VsCode
    } else if path.ends_with("claude_desktop_config.json") {
        Client::ClaudeDesktop
    } else if ["settings.json", "gemini-extension.json"].iter().any(|name| path.ends_with(name))
        || any(|entry| entry.get("httpUrl").or(entry.get("trust")).is_some())
    {
        Client::Gemini
    } else if paths::folder_of(path).ends_with(".cursor") {
        Client::Cursor
    } else {
        Client::ClaudeCode
    }
}
