//! `toolweir backup` and `toolweir restore`.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::PathBuf,
    process::ExitCode,
};

use admin::backup::{self, Destination, Options, Restored};
use anyhow::{Context, ensure};
use config::Config;

use crate::{Global, human::count, output, runtime::block_on};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new file, a folder, or - for standard output [default: a file in data_dir/backups]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup, or - for standard input
    file: PathBuf,
    /// Leave toolweir.toml and toolweir.lock as they are
    #[arg(long)]
    keep_config: bool,
    /// Take the backup's audit log even if there is one with rows, which is set aside
    #[arg(long)]
    replace_audit_log: bool,
}

pub fn backup(args: BackupArgs, global: &Global) -> anyhow::Result<ExitCode> {
    let config = Config::load_without_upstream_secrets(global.config_path()?)?;
    let destination = match args.file {
        None => Destination::Default,
        Some(path) if path.as_os_str() == "-" => {
            ensure!(!io::stdout().is_terminal(), "a backup is not for a terminal: send it to a file or a pipe");
            Destination::Stream(Box::new(io::stdout()))
        }
        Some(path) => Destination::Path(path),
    };
    let created = block_on(async { Ok(backup::create(&config, destination).await?) })?;
    let log =
        if config.audit.clickhouse.is_some() { "the journal, but not ClickHouse's rows" } else { "the audit log" };
    output::note(format_args!(
        "The backup holds the configuration, its secrets in the clear, {} of the store and {log}.",
        count(created.store_records, "record")
    ));
    created.path.iter().try_for_each(|path| output::line(path.display()))?;
    Ok(ExitCode::SUCCESS)
}

pub fn restore(args: RestoreArgs, global: &Global) -> anyhow::Result<ExitCode> {
    let path = match global.config_path() {
        Err(config::Error::NotFound) if !args.keep_config => config::FILE_NAME.into(),
        path => path?,
    };
    let input: Box<dyn Read> = match args.file.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?),
    };
    let options = Options { keep_config: args.keep_config, replace_audit_log: args.replace_audit_log };
    let Restored { origin, data_dir, kept_log, kept_store, returned_keys, set_aside } =
        block_on(async { Ok(backup::restore(input, &path, options).await?) })?;
    let node = output::plain(&origin.node);
    output::note(format_args!(
        "Restored the backup that {node} made at {:.0} into {}.",
        origin.time,
        data_dir.display()
    ));
    if kept_log {
        output::note("The audit log that is here has rows, so it stays. --replace-audit-log takes the backup's.");
    }
    if kept_store {
        output::note("The store that is here is in use, so it stays: the backup's would undo the sign-outs since.");
    }
    if !returned_keys.is_empty() {
        output::note(format_args!("These keys were not in the file, and work again: {}.", returned_keys.join(", ")));
    }
    if let Some(folder) = set_aside {
        output::note(format_args!("The files that were replaced are in {}.", folder.display()));
    }
    Ok(ExitCode::SUCCESS)
}
