//! `toolweir audit what-if`, `unused` and `timeline`.

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use admin::{
    Client,
    insight::{self, Evidence},
    timeline::{DEFAULT_PAUSE, Timeline},
};
use audit::{Filter, Query};
use config::{Config, Draft, PartialConfig};
use gateway::{IdleKind, Proposal, Unused, WhatIf};
use jiff::{Timestamp, tz::TimeZone};

use super::{
    Filters, Source, TABLE_ROWS, source,
    tables::{MAX_CELL_WIDTH, time_in},
};
use crate::{
    Global,
    connect::AdminArgs,
    human,
    output::{self, Colour, Painter, Table, plain},
};

#[derive(clap::Args)]
pub struct WhatIfArgs {
    /// The proposed configuration: a changed copy of toolweir.toml
    file: PathBuf,
    /// Leave out what the configuration in force already decides in the same way
    #[arg(long)]
    only_new: bool,
    /// Also exit 1 if a call that ran cannot be decided, and could be denied
    #[arg(long)]
    strict: bool,
    /// The most lines to print
    #[arg(short = 'n', long, default_value_t = TABLE_ROWS)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
pub struct UnusedArgs {
    /// How long ago, or a time
    #[arg(long, value_name = "WHEN", default_value = insight::UNUSED_SINCE)]
    since: String,
    /// The time zone in which to read and show times, such as Europe/Berlin or local
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    tz: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct TimelineArgs {
    /// The shortest gap between requests to tell as a pause [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = config::parse_duration)]
    pause: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

/// Who answers: this process from the gateway's files, or a gateway elsewhere.
#[expect(clippy::large_enum_variant, reason = "a command has only one")]
enum Witness {
    Local(Evidence),
    Remote(Client),
}

impl Witness {
    async fn find(admin: &AdminArgs, global: &Global) -> anyhow::Result<Self> {
        if let Some(client) = admin.remote()? {
            return Ok(Self::Remote(client));
        }
        let path = global.config_path()?;
        let mut config = Config::load_without_upstream_secrets(&path)?;
        let has_store = config.sign_in().is_some() || PartialConfig::read(&path)?.has_store_url();
        let store = has_store.then(|| store::Store::new(&config)).transpose()?;
        if let Some(store) = &store {
            gateway::stored_keys::join(&mut config, store).await?;
        }
        let config = Arc::new(config);
        Ok(Self::Local(Evidence { log: source::open_store(config.clone()).await?, config, store }))
    }

    /// An empty log is more likely the wrong one than proof that nothing would break, or that nothing is used.
    async fn require_rows(&self) -> anyhow::Result<()> {
        let any = Query { limit: 1, ..Query::default() };
        let page = match self {
            Self::Local(evidence) => evidence.log.query(&any).await?,
            Self::Remote(client) => client.audit(&any).await?,
        };
        anyhow::ensure!(!page.items.is_empty(), "the audit log is empty; for a gateway elsewhere, give --admin-url");
        Ok(())
    }
}

pub async fn what_if(args: WhatIfArgs, admin: &AdminArgs, global: &Global) -> anyhow::Result<ExitCode> {
    let WhatIfArgs { file, only_new, strict, limit, json, filters: Filters(filter) } = args;
    let config = Config::load_without_upstream_secrets(&file)?;
    let zone = filter.zone();
    let witness = Witness::find(admin, global).await?;
    witness.require_rows().await?;
    let report = match witness {
        Witness::Local(evidence) => {
            let is_in_place = file.canonicalize()? == evidence.config.path.canonicalize()?;
            anyhow::ensure!(
                !(only_new && is_in_place),
                "--only-new compares FILE with the gateway's configuration, and they are one file: change a copy"
            );
            evidence.what_if(Proposal { config, is_in_place, only_new, limit }, filter).await?
        }
        Witness::Remote(client) => {
            let proposed = insight::access_settings(Draft::read(&file)?.settings());
            client.what_if(&proposed, &filter, only_new, limit).await?
        }
    };
    let printed = if json { output::json(&report) } else { print_what_if(&report, &zone) };
    output::verdict(printed, report.broken == 0 && !(strict && report.at_risk > 0))
}

fn short(text: &str) -> String {
    human::shortened(text, MAX_CELL_WIDTH).into_owned()
}

fn print_what_if(report: &WhatIf, zone: &TimeZone) -> anyhow::Result<()> {
    let colour = match report {
        WhatIf { broken: 1.., .. } => Colour::Red,
        WhatIf { undecided: 1.., .. } | WhatIf { calls: 0, .. } => Colour::Yellow,
        _ => Colour::Green,
    };
    output::styled(colour, &insight::headline(report))?;
    if !report.items.is_empty() {
        let mut table = Table::new(["WOULD-BE", "WAS", "CALLER", "UPSTREAM", "WHAT", "CALLS", "LAST", "WHY"]);
        for line in &report.items {
            table.row([
                insight::would_be(line).into(),
                line.was.as_str().into(),
                short(&insight::caller(line)),
                short(&line.upstream),
                short(&insight::subject(line)),
                line.calls.to_string(),
                time_in(line.last, zone),
                insight::why(line),
            ]);
        }
        output::line("")?;
        table.print()?;
    }
    if report.lines > report.items.len() {
        output::note(format_args!("These are {} of {} lines: raise --limit.", report.items.len(), report.lines));
    }
    if report.items.iter().any(|line| line.already) {
        output::note("note: --only-new leaves out what is already so under the configuration in force.");
    }
    report.notes.iter().for_each(|note| output::note(format_args!("note: {}", plain(note))));
    Ok(())
}

pub async fn unused(args: UnusedArgs, admin: &AdminArgs, global: &Global) -> anyhow::Result<()> {
    let mut filter = Filter::from_pairs([("since", &args.since), ("tz", &args.tz)])?;
    let since = insight::default_since(&mut filter, insight::UNUSED_SINCE)?;
    let witness = Witness::find(admin, global).await?;
    witness.require_rows().await?;
    let unused = match witness {
        Witness::Local(evidence) => evidence.unused(since).await?,
        Witness::Remote(client) => client.unused(since).await?,
    };
    let zone = filter.zone();
    if args.json { output::json(&unused) } else { print_unused(&unused, &zone) }?;
    if let Some(start) = unused.log_starts.filter(|start| *start > since) {
        output::note(format_args!("warning: the log goes back only to {}.", time_in(start, &zone)));
    }
    Ok(())
}

fn print_unused(unused: &Unused, zone: &TimeZone) -> anyhow::Result<()> {
    let since = time_in(unused.since, zone);
    if unused.items.is_empty() {
        output::line(format_args!("Every key, person and grant was used since {since}."))?;
    } else {
        output::styled(Colour::Bold, &format!("Not used since {since}:\n"))?;
        let mut table = Table::new(["KIND", "NAME", "BY", "LAST-USED"]);
        for idle in &unused.items {
            let last = match idle.kind {
                IdleKind::WriteAccess => String::new(),
                _ => last_used(idle.last_used, zone),
            };
            let holder = idle.key.as_deref().or(idle.person.as_deref()).unwrap_or_default();
            table.row([insight::idle_kind(idle).into(), short(&idle.name), short(holder), last]);
        }
        table.print()?;
    }
    for narrower in &unused.narrower {
        let calls = human::count(narrower.calls as usize, "call");
        output::line(format_args!("\n# In the place of {}, this is enough for its {calls}:", narrower.grant))?;
        output::line(narrower.toml.trim_end())?;
    }
    Ok(())
}

/// `never` is as far as the log goes back.
pub fn last_used(time: Option<Timestamp>, zone: &TimeZone) -> String {
    time.map_or_else(|| "never".into(), |time| time_in(time, zone))
}

pub async fn timeline(source: &Source, args: TimelineArgs) -> anyhow::Result<()> {
    let pause = args.pause.unwrap_or(DEFAULT_PAUSE);
    let timeline = Timeline::read(args.filters.0, pause, |query| async move { source.page(&query).await }).await?;
    if args.json { output::json(&timeline) } else { print_timeline(&timeline) }?;
    if let Some(time) = timeline.cut_at {
        output::note(format_args!(
            "There are too many rows, so the story starts late. For what came before: --until {time}"
        ));
    }
    Ok(())
}

fn print_timeline(timeline: &Timeline) -> anyhow::Result<()> {
    output::styled(Colour::Bold, &plain(&timeline.summary))?;
    let painter = Painter::of(&std::io::stdout());
    let width = timeline.steps.iter().filter(|step| step.id.is_some()).map(|step| step.kind.len()).max().unwrap_or(0);
    let indent = " ".repeat("00:00:00".len() + width + 4);
    for (day, steps) in timeline.days() {
        let mut text = format!("\n{day}\n");
        for step in steps {
            let Some(id) = step.id else {
                text += &format!("{indent}{}\n", painter.apply(Colour::Dim, &plain(&step.text)));
                continue;
            };
            let colour = match step.kind.as_str() {
                "ok" | "approved" => Colour::Green,
                "denied" | "held" | "rejected" => Colour::Yellow,
                _ => Colour::Red,
            };
            let kind = painter.apply(colour, &format!("{:width$}", plain(&step.kind)));
            let id = painter.apply(Colour::Dim, &id.to_string());
            text += &format!("{}  {kind}  {}  {id}\n", timeline.clock(step), plain(&step.text));
            text.extend(step.details.iter().map(|detail| format!("{indent}  {}\n", plain(detail))));
        }
        output::write_safe(&text)?;
    }
    Ok(())
}
