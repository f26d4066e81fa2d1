//! `toolweir check`.

mod files;
mod terminal;

use std::{
    cell::Cell,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, ensure};
use config::clients::KEY_VARIABLE;
use rollout::check::{self, Checklist, Endpoint, KeySource, Options, Origin, Report, Section, Target};

use crate::{
    Global,
    connect::{self, AdminArgs},
    output,
    runtime::{EXIT_INTERRUPTED, StopSignals, block_on},
};

const DEFAULT_FILE: &str = "rollout.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// Checklists, .mcpr files, or folders of .mcpr files [default: ./rollout.yaml, unless a URL or command is given].
    /// Without one, discovery and compliance run
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Draft the checklist from the live endpoint
    #[arg(long, conflicts_with_all = ["only", "json", "junit", "html", "allow_not_run"])]
    init: bool,
    /// Run only these sections, such as matrix,drills
    #[arg(long, value_name = "SECTIONS", value_delimiter = ',')]
    only: Vec<Section>,
    /// Exit 0 even if some checks could not run
    #[arg(long)]
    allow_not_run: bool,
    /// Show every check, also those that passed
    #[arg(short, long)]
    verbose: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the report as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Any MCP endpoint [default: the checklist's, else the running gateway's /mcp]
    #[arg(long, help_heading = "Endpoint")]
    url: Option<String>,
    /// A file that holds the key [default: the checklist's, else TOOLWEIR_KEY]; --init takes several
    #[arg(long, value_name = "FILE", help_heading = "Endpoint")]
    key_file: Vec<PathBuf>,
    /// A variable that holds the key; --init takes several
    #[arg(long, value_name = "NAME", help_heading = "Endpoint")]
    key_env: Vec<String>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = "Endpoint")]
    ca: Option<PathBuf>,
    /// The deadline of a step [default: the checklist's, else 10s]
    #[arg(long, value_name = "DURATION", value_parser = Checklist::parse_timeout, help_heading = "Endpoint")]
    timeout: Option<Duration>,
    /// Start this command as a stdio server
    #[arg(last = true, conflicts_with_all = ["url", "key_file", "key_env", "ca"])]
    command: Vec<String>,
    #[command(flatten)]
    admin: AdminArgs,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    block_on(async { if args.init { init(&args, global).await } else { run_checklist(&args, global).await } })
}

async fn run_checklist(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    ensure!(
        args.key_file.len() + args.key_env.len() <= 1,
        "give one key here, and any others under `keys` in the checklist"
    );
    let default_file = Some(PathBuf::from(DEFAULT_FILE)).filter(|file| !args.names_endpoint() && file.exists());
    let mut lists = files::load(if args.files.is_empty() { default_file.as_slice() } else { &args.files })?;
    if lists.is_empty() {
        lists.push(Default::default());
    }
    let mut runs = Vec::new();
    for (file, mut list) in lists {
        let target = args.prepare(&mut list, global).await?;
        runs.push((file, list, target));
    }
    // The report files are created before the run, so that a wrong path fails at once and no older report stays behind.
    let create = |path: &Path| File::create(path).with_context(|| format!("cannot write {}", path.display()));
    let junit = args.junit.as_deref().map(create).transpose()?;
    let html = args.html.as_deref().map(create).transpose()?;

    let mut stop = StopSignals::new()?.or_hangup()?;
    let options = Options { only: args.only.clone(), allow_not_run: args.allow_not_run };
    let is_interrupted = Cell::new(false);
    let mut reports = Vec::new();
    for (file, list, target) in &runs {
        let interrupt = async {
            if !is_interrupted.get() {
                stop.requested().await;
                is_interrupted.set(true);
                output::note("Interrupted: removing faults and cleaning up.");
            }
        };
        reports.push((file.display().to_string(), check::run(list, target, &options, interrupt).await));
    }
    let report = Report::merge(reports);
    for (file, render) in [(junit, Report::junit as fn(&Report) -> String), (html, Report::html)] {
        file.map(|mut file| file.write_all(render(&report).as_bytes())).transpose().context("cannot write a report")?;
    }
    output::ignore_closed_pipe(if args.json { output::json(&report) } else { terminal::print(&report, args.verbose) })?;
    Ok(if report.interrupted { EXIT_INTERRUPTED.into() } else { output::exit_code(report.passed) })
}

async fn init(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    let path = args.files.first().map_or(Path::new(DEFAULT_FILE), PathBuf::as_path);
    ensure!(args.files.len() <= 1 && !Checklist::is_plain_file(path), "--init writes one checklist, in YAML");
    ensure!(!path.exists(), "{} is already there: name another file, or remove it", path.display());
    let mut list = Checklist::default();
    args.timeout.into_iter().for_each(|timeout| list.set_timeout(timeout));
    let target = args.target(&list, global)?;
    // Paths in a checklist start at its folder.
    let is_here = path.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder == Path::new("."));
    let from_draft = |file: &Path| match file.strip_prefix(std::env::current_dir().unwrap_or_default()) {
        inside if is_here => inside.unwrap_or(file).to_owned(),
        _ => std::path::absolute(file).unwrap_or(file.into()),
    };
    let mut keys = args.keys(&list, &target)?;
    for (source, _) in &mut keys {
        if let KeySource::File(file) = source {
            *file = from_draft(file);
        }
    }
    let lock = global.config_path().ok().map(|path| from_draft(config::LockFile::beside(&path).path()));
    let origin = Origin { names_endpoint: args.names_endpoint(), is_here, keys, lock };
    let check::Draft { text, warnings } = check::draft(&target, &origin, list).await?;
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    output::note(format_args!("Wrote {0}. Review it, then run `toolweir check {0}`.", path.display()));
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn names_endpoint(&self) -> bool {
        self.url.is_some() || !self.command.is_empty()
    }

    /// Gives a checklist what the command line overrules, and its keys, and finds what it is to run against.
    async fn prepare(&self, list: &mut Checklist, global: &Global) -> anyhow::Result<Target> {
        self.timeout.into_iter().for_each(|timeout| list.set_timeout(timeout));
        if self.names_endpoint() {
            list.forget_endpoint();
        }
        let target = self.target(list, global)?;
        list.take_token().await.map_err(|why| anyhow::anyhow!("the file's token is missing: {why}"))?;
        if let Some((_, secret)) = self.keys(list, &target)?.pop() {
            list.use_key(secret);
        }
        Ok(target)
    }

    fn target(&self, list: &Checklist, global: &Global) -> anyhow::Result<Target> {
        let url = |text: &str| Endpoint::url(text).map_err(anyhow::Error::msg);
        let endpoint = match (&self.url, list.endpoint()) {
            (Some(given), _) => url(given)?,
            _ if !self.command.is_empty() => Endpoint::Command { words: self.command.clone(), cwd: ".".into() },
            (None, Some(endpoint)) => endpoint,
            (None, None) => url(&connect::local_gateway_url(global)?)?,
        };
        // The configuration's gateway is used only if it is the one under test.
        let is_own = || match (&endpoint, connect::local_gateway_url(global).and_then(|own| url(&own))) {
            (Endpoint::Url(tested), Ok(Endpoint::Url(own))) => {
                let place = |url: &http::Uri| url.authority().map(|it| it.as_str().replace("localhost", "127.0.0.1"));
                place(tested) == place(&own)
            }
            _ => false,
        };
        let admin = self.admin.remote()?.or_else(|| is_own().then(|| self.admin.client(global).ok()).flatten());
        Ok(Target { endpoint, ca: self.ca.clone().or(list.ca()), admin })
    }

    /// The keys of the command line, or else the variable's if the checklist has none.
    fn keys(&self, list: &Checklist, target: &Target) -> anyhow::Result<Vec<(KeySource, config::Secret)>> {
        let files = self.key_file.iter().cloned().map(KeySource::File);
        let mut sources: Vec<_> = files.chain(self.key_env.iter().cloned().map(KeySource::Env)).collect();
        let is_set = std::env::var(KEY_VARIABLE).is_ok_and(|key| !key.trim().is_empty());
        if sources.is_empty() && is_set && !list.has_keys() && matches!(target.endpoint, Endpoint::Url(_)) {
            sources.push(KeySource::Env(KEY_VARIABLE.into()));
        }
        let read = |source: KeySource| match source.read(Path::new("")) {
            Ok(secret) => Ok((source, secret)),
            Err(why) => Err(anyhow::anyhow!("a key is missing: {why}")),
        };
        sources.into_iter().map(read).collect()
    }
}
