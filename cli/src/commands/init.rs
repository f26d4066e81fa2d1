//! `toolweir init`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow};
use config::{
    Error,
    clients::{self, Client, ImportOptions, ServerList},
};

use super::upstream::import;
use crate::{Global, human::quoted, output};

const FIRST_KEY: &str = "agent";

#[derive(clap::Args)]
pub struct Args {
    /// Start with the MCP servers in an agent client's file, such as .mcp.json, and a key for that client
    #[arg(long, value_name = "FILE")]
    import: Option<PathBuf>,
    /// The client that wrote the file [default: told from its name and shape]
    #[arg(long, value_name = "CLIENT", requires = "import")]
    from: Option<Client>,
    /// What the first key may call: tools marked read-only, or all [default: read]
    #[arg(long, value_parser = ["read", "write"], requires = "import")]
    grant: Option<String>,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    // A file in this folder would hide a new one in the user's folder, so an existing file's path is chosen first.
    let path = global.config_path().ok().or_else(config::user_path);
    let path = path.context("there is no home folder: name a file with -c")?;
    // The import is read first, so that a mistake in it leaves no new file behind.
    let list = args.import.as_ref().map(|file| ServerList::read(file, args.from)).transpose()?;
    match config::init(&path) {
        Err(error @ Error::Exists(_)) if list.is_some() => {
            return Err(anyhow!("{error}; `toolweir upstream import FILE` adds to it"));
        }
        created => created?,
    }
    let is_default = config::locate(None).is_ok_and(|found| same_file(&found, &path));
    let toolweir = if is_default { "toolweir".into() } else { format!("toolweir -c {}", quoted(&path)) };

    let Some((list, file)) = list.zip(args.import) else {
        output::line(path.display())?;
        output::note(format_args!(
            "Add your MCP servers to that file, then:\n  \
             {toolweir} key create my-agent --grant read\n  \
             {toolweir} serve"
        ));
        return Ok(ExitCode::SUCCESS);
    };
    let report = list.import(&path, &ImportOptions::default())?;
    let grant = args.grant.as_deref().unwrap_or("read");
    let key_file = quoted(&clients::create_first_key(&path, FIRST_KEY, grant)?);
    output::line(path.display())?;
    output::note(format_args!("\n{}\n", import::describe(&report)));
    import::advise(&report, &file);
    let reach = match grant {
        "read" => format!("only tools marked read-only; for all, set `grants = [\"write\"]` under [keys.{FIRST_KEY}]"),
        _ => "every tool".into(),
    };
    output::note(format_args!(
        "The key `{FIRST_KEY}` may call {reach}.\n\nNext:\n  \
         {toolweir} client {} --key-file {key_file} --write\n  \
         {toolweir} serve",
        list.client.name()
    ));
    Ok(ExitCode::SUCCESS)
}

fn same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().ok() == other.canonicalize().ok()
}
