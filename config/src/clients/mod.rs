//! The files in which agent clients list their MCP servers: importing from them, and writing the gateway into them.

mod direct;
mod gateway;
mod import;
mod jsonc;
mod merge;
mod render;
mod sensitive;
mod template;

use std::{
    env,
    path::{Path, PathBuf},
    str::FromStr,
};

pub use direct::{DirectEntries, direct};
pub use gateway::{
    GatewayTransport, KEY_VARIABLE, create_first_key, key_file_path, parse_endpoint, reachable, read_key_file,
    search_endpoint,
};
pub use import::{ImportOptions, Imported, Outcome, ServerList};
pub use merge::{Existing, Merged, print, write};
pub use render::ServerEntry;
pub use sensitive::{ValueContext, public_prefix};

/// An agent client whose list of servers can be read and written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    VsCode,
    Codex,
    OpenCode,
    Gemini,
}

/// Whether a client's file is for one project or for its user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Project,
    User,
}

impl Client {
    pub const ALL: [Self; 7] =
        [Self::ClaudeCode, Self::ClaudeDesktop, Self::Cursor, Self::VsCode, Self::Codex, Self::OpenCode, Self::Gemini];

    /// The client's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::ClaudeDesktop => "claude-desktop",
            Self::Cursor => "cursor",
            Self::VsCode => "vscode",
            Self::Codex => "codex",
            Self::OpenCode => "opencode",
            Self::Gemini => "gemini",
        }
    }

    /// The project, except that Claude Desktop has no projects, and Codex reads a project's file only once it trusts
    /// the project.
    pub fn default_scope(self) -> Scope {
        if matches!(self, Self::ClaudeDesktop | Self::Codex) { Scope::User } else { Scope::Project }
    }

    /// Where the client looks for its servers. A project's file is relative to the project.
    pub fn file(self, scope: Scope) -> Option<PathBuf> {
        let home = |below: &str| Some(env::home_dir()?.join(below));
        let xdg = crate::locate::config_home;
        let apps = || if cfg!(target_os = "macos") { home("Library/Application Support") } else { xdg() };
        let path = match (self, scope) {
            (Self::ClaudeCode, Scope::Project) => ".mcp.json".into(),
            (Self::ClaudeCode, Scope::User) => {
                folder_in("CLAUDE_CONFIG_DIR").or_else(env::home_dir)?.join(".claude.json")
            }
            (Self::ClaudeDesktop, Scope::Project) => return None,
            (Self::ClaudeDesktop, Scope::User) => apps()?.join("Claude/claude_desktop_config.json"),
            (Self::Cursor, Scope::Project) => ".cursor/mcp.json".into(),
            (Self::Cursor, Scope::User) => home(".cursor/mcp.json")?,
            (Self::VsCode, Scope::Project) => ".vscode/mcp.json".into(),
            (Self::VsCode, Scope::User) => apps()?.join("Code/User/mcp.json"),
            (Self::Codex, Scope::Project) => ".codex/config.toml".into(),
            (Self::Codex, Scope::User) => folder_in("CODEX_HOME").or_else(|| home(".codex"))?.join("config.toml"),
            (Self::OpenCode, Scope::Project) => opencode_file(Path::new("")),
            (Self::OpenCode, Scope::User) => opencode_file(&xdg()?.join("opencode")),
            (Self::Gemini, Scope::Project) => ".gemini/settings.json".into(),
            (Self::Gemini, Scope::User) => {
                folder_in("GEMINI_CLI_HOME").or_else(env::home_dir)?.join(".gemini/settings.json")
            }
        };
        Some(path)
    }

    /// The member that holds the servers.
    fn section(self) -> &'static str {
        match self {
            Self::VsCode => "servers",
            Self::Codex => "mcp_servers",
            Self::OpenCode => "mcp",
            _ => "mcpServers",
        }
    }
}

/// The folder that the variable `name` gives, if that is absolute.
fn folder_in(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Where Claude Code keeps its user's settings.
fn claude_folder() -> Option<PathBuf> {
    folder_in("CLAUDE_CONFIG_DIR").or_else(|| Some(env::home_dir()?.join(".claude")))
}

fn opencode_file(folder: &Path) -> PathBuf {
    Some(folder.join("opencode.jsonc")).filter(|path| path.exists()).unwrap_or_else(|| folder.join("opencode.json"))
}

impl FromStr for Client {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|client| client.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
