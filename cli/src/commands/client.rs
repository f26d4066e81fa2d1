//! `toolweir client`.

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use config::{
    Config, Error, Server,
    clients::{self, Client, Existing, GatewayTransport, KEY_VARIABLE, Merged, Scope, ServerEntry},
};

use crate::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(Client::ALL.map(Client::name)).try_map(|name| name.parse::<Client>()))]
    client: Client,
    /// Merge it into the client's file, keeping other entries and comments
    #[arg(long)]
    write: bool,
    /// Which of the client's files [default: user for claude-desktop and codex, else project]
    #[arg(long, value_parser = PossibleValuesParser::new(["project", "user"]).map(|name| if name == "user" { Scope::User } else { Scope::Project }))]
    scope: Option<Scope>,
    /// Write to this file in place of the client's usual one
    #[arg(long, requires = "write", conflicts_with = "scope")]
    file: Option<PathBuf>,
    /// Connect over stdio, through `toolweir bridge`
    #[arg(long)]
    bridge: bool,
    /// Have the bridge read the key from this file in place of TOOLWEIR_KEY; implies --bridge
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The gateway's MCP endpoint [default: from the configuration]
    #[arg(long)]
    url: Option<String>,
    /// Use /mcp/_search, where the client finds tools by searching and lists only four
    #[arg(long)]
    search: bool,
    /// The entry's name in the client
    #[arg(long, default_value = "toolweir")]
    name: String,
    /// List the enabled upstreams themselves, with no gateway between (claude-code, codex, opencode)
    #[arg(long, conflicts_with_all = ["bridge", "key_file", "url", "search", "name"])]
    direct: bool,
    /// With --direct --write, replace the client's entries of the same names
    #[arg(long, requires_all = ["direct", "write"])]
    overwrite: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let client = args.client;
    let default_file = client.file(args.scope.unwrap_or(client.default_scope()));
    let (entries, mut notes) = if args.direct { direct(client, global)? } else { through_gateway(&args, global)? };
    if args.write {
        let file = args
            .file
            .or(default_file)
            .with_context(|| format!("{} has no file of that scope; name one with --file", client.name()))?;
        let existing = if args.direct && !args.overwrite { Existing::Keep } else { Existing::Replace };
        for (entry, merged) in entries.iter().zip(clients::write(client, &file, &entries, existing)?) {
            let name = &entry.name;
            let file = file.display();
            output::note(match merged {
                Merged::Added => format!("Added `{name}` to {file}."),
                Merged::Replaced => format!("Updated `{name}` in {file}."),
                Merged::Kept => format!("Kept the `{name}` that {file} already has; --overwrite replaces it."),
            });
        }
    } else {
        output::line(clients::print(client, &entries)?.trim())?;
        notes.extend(default_file.map(|file| format!("--write merges this into {}.", file.display())));
    }
    notes.into_iter().for_each(output::note);
    Ok(ExitCode::SUCCESS)
}

/// `explicit`, else the configured gateway's URL, else the default one.
pub fn endpoint(explicit: Option<&str>, global: &Global) -> anyhow::Result<String> {
    explicit.map_or_else(|| Ok(server(global)?.endpoint()), |url| Ok(url.into()))
}

fn server(global: &Global) -> anyhow::Result<Server> {
    match global.config_path() {
        Err(Error::NotFound) => {
            let user_file = config::user_path().unwrap_or_default();
            Ok(Server { data_dir: user_file.with_file_name(Server::default().data_dir), ..Server::default() })
        }
        path => Ok(Config::load_without_upstream_secrets(path?)?.server),
    }
}

fn through_gateway(args: &Args, global: &Global) -> anyhow::Result<(Vec<ServerEntry>, Vec<String>)> {
    // Claude Desktop speaks only stdio, and passes on neither variables nor its user's PATH.
    let is_desktop = args.client == Client::ClaudeDesktop;
    let key_file = match &args.key_file {
        None if is_desktop => Some(clients::key_file_path(&server(global)?.data_dir)),
        file => file.clone(),
    };
    let program = env::current_exe().context("cannot tell where this program is")?;
    let program = if !is_desktop && is_on_path(&program) { "toolweir".into() } else { program };
    let is_bridged = args.bridge || key_file.is_some();
    let link = if is_bridged {
        GatewayTransport::Bridge { program: &program, key_file: key_file.as_deref() }
    } else {
        GatewayTransport::Http
    };
    let url = endpoint(args.url.as_deref(), global)?;
    let entry = link.entry(args.client, &args.name, &if args.search { clients::search_endpoint(&url) } else { url })?;
    let note = match key_file {
        None => Some(format!("Set {KEY_VARIABLE} to a key from `toolweir key create` where the client starts.")),
        Some(file) => clients::read_key_file(&file)
            .err()
            .map(|cause| format!("Put a key from `toolweir key create` in the key file ({cause}).")),
    };
    Ok((vec![entry], note.into_iter().collect()))
}

/// Whether `toolweir` on the `PATH` is this program. Its bare name is then written, which survives upgrades and works
/// for everyone who shares the project's file.
fn is_on_path(program: &Path) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|folder| folder.join("toolweir").canonicalize().ok());
    found.is_some() && found == program.canonicalize().ok()
}

fn direct(client: Client, global: &Global) -> anyhow::Result<(Vec<ServerEntry>, Vec<String>)> {
    let direct = clients::direct(&Config::load_without_upstream_secrets(global.config_path()?)?, client)?;
    direct.left_out.iter().for_each(|(name, reason)| output::note(format_args!("Left out `{name}`: {reason}.")));
    ensure!(!direct.entries.is_empty(), "there is no enabled upstream to list");
    let variables = direct.variables.iter().map(|(name, source)| format!("Set {name} to {source}."));
    let warning = "These entries go around the gateway: no grant applies, and nothing is recorded.".into();
    Ok((direct.entries, variables.chain([warning]).collect()))
}
