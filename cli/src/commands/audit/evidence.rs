//! `audit verify`, `audit checkpoint` and `audit public-key`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use admin::human::count;
use anyhow::{Context, bail, ensure};
use audit::{Checkpoint, Filter, PublicKey, Report, Verification};
use config::Config;

use crate::{Global, connect::AdminArgs, output};

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// Also hold the store to the checkpoints in this file: from `audit checkpoint`, the gateway's log or a SIEM
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Trust only this key, or the one in this file; repeat it for several [default: the gateway's own]
    #[arg(long, value_name = "KEY")]
    public_key: Vec<String>,
    /// Report no difference in rows from before this: how long ago, such as 7d, or a time
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn config(admin: &AdminArgs, global: &Global) -> anyhow::Result<Config> {
    // What a gateway says of its own log proves nothing.
    ensure!(
        admin.remote()?.is_none(),
        "this command reads the store itself: drop --admin-url, and give a configuration"
    );
    Ok(Config::load_without_upstream_secrets(global.config_path()?)?)
}

pub fn public_key(config: &Config) -> anyhow::Result<()> {
    let key = PublicKey::own(&config.audit, &config.server.data_dir)?;
    output::line(key.context("there is no key yet: the gateway makes one when it first starts")?)
}

pub async fn checkpoints(config: &Config) -> anyhow::Result<()> {
    let checkpoints = audit::latest_checkpoints(&config.audit, &config.server.data_dir).await?;
    ensure!(!checkpoints.is_empty(), "there is no checkpoint yet: the gateway signs one when it first starts");
    checkpoints.iter().try_for_each(|checkpoint| output::line(checkpoint.to_string().trim_end()))
}

pub async fn verify(config: &Config, args: VerifyArgs) -> anyhow::Result<ExitCode> {
    let mut options = Verification {
        keys: args.public_key.iter().map(|key| read_key(key)).collect::<anyhow::Result<_>>()?,
        since: Filter::from_pairs(args.since.iter().map(|since| ("since", since)))?.since,
        ..Verification::default()
    };
    for path in &args.checkpoint {
        options.checkpoints.extend(read_checkpoints(path)?);
    }
    let report = match audit::verify(&config.audit, &config.server.data_dir, options).await {
        Err(error @ audit::Error::NoSigningKey) => bail!("{error}: give --public-key"),
        report => report?,
    };
    // An empty store must not pass for a sound one, since a wrong `data_dir` or table also reads as empty.
    let is_empty = report.trees == 0 && report.not_covered == 0 && report.expired == 0 && report.findings.is_empty();
    ensure!(!is_empty, "the store has no rows and no checkpoints: check `server.data_dir` and `[audit.clickhouse]`");
    let printed = if args.json { output::json(&report) } else { print(&report) };
    // Otherwise whoever drops the checkpoints could change any row.
    ensure!(
        report.trees > 0 || !report.findings.is_empty(),
        "nothing can be verified: either only 0.1.0 has written to this store, or its checkpoints were removed"
    );
    output::verdict(printed, report.findings.is_empty())
}

fn read_key(text: &str) -> anyhow::Result<PublicKey> {
    let path = Path::new(text);
    Ok(if path.exists() {
        config::read_file(path)?.parse()?
    } else {
        text.parse().with_context(|| format!("{text} is neither a file nor a key"))?
    })
}

fn read_checkpoints(path: &Path) -> anyhow::Result<Vec<Checkpoint>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let found = Checkpoint::find_all(&String::from_utf8_lossy(&bytes));
    ensure!(
        !found.is_empty(),
        "{} holds no whole checkpoint in UTF-8, as `toolweir audit checkpoint` prints",
        path.display()
    );
    Ok(found)
}

fn print(report: &Report) -> anyhow::Result<()> {
    report.findings.iter().try_for_each(|finding| output::line(output::plain(&finding.to_string())))?;
    let rows = |rows: u64| count(rows as usize, "row");
    let verdict = match report.findings.len() + report.omitted as usize {
        0 if report.trees == 0 => "No checkpoint covers this store".into(),
        0 => "The log is intact".into(),
        findings => format!("The log has been changed, with {}", count(findings, "finding")),
    };
    output::line(format_args!("{verdict}: {} verified.", rows(report.verified)))?;
    let line = |number: u64, text: String| if number > 0 { output::line(text) } else { Ok(()) };
    line(report.omitted, format!("Not listed: {}.", count(report.omitted as usize, "finding")))?;
    line(report.not_covered, format!("Not covered, as older than any checkpoint: {}.", rows(report.not_covered)))?;
    line(report.expired, format!("Removed by retention: {}.", rows(report.expired)))?;
    line(report.in_flight, format!("Signed and not yet stored: {}.", rows(report.in_flight)))?;
    let ignored = count(report.ignored_checkpoints as usize, "checkpoint");
    line(report.ignored_checkpoints, format!("Ignored, as signed by no given key: {ignored}."))
}
