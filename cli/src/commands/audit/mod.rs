//! `toolweir audit`.

mod cursor_file;
mod evidence;
mod filters;
pub(super) mod insight;
mod source;
pub(super) mod tables;

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode, time::Duration};

use admin::row_text;
use audit::{By, Format, Id, MAX_LIMIT, Query, Row, StatsQuery};
use config::Config;
use jiff::tz::TimeZone;

use self::{filters::Filters, source::Source};
use crate::{
    Global,
    connect::AdminArgs,
    output::{self, Table},
    runtime::block_on,
};

const TABLE_ROWS: usize = 100;
const TAIL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List or export matching rows, newest first
    #[command(after_help = "Example:\n  toolweir audit query --key support-bot --decision deny --since 1h")]
    Query(QueryArgs),
    /// Tell what happened to one request: who, which grant, why, and where the time went
    Show {
        /// The row's id, which an error gives as audit_id
        id: Id,
        /// Print the row as JSON
        #[arg(long)]
        json: bool,
    },
    /// Counts, denial and error rates, and latency percentiles
    #[command(after_help = "Example:\n  toolweir audit stats --by upstream --since 1h --faulted false")]
    Stats(StatsArgs),
    /// Tell one caller's requests as a story, with repeats, pauses, denials, approvals and faults [default: the last 24h]
    #[command(
        after_help = "Example:\n  toolweir audit timeline --key support-bot --since 'yesterday 15:00' --tz Europe/Berlin"
    )]
    Timeline(insight::TimelineArgs),
    /// Decide past calls again under a proposed configuration; exit 1 if one that ran would be denied [default: the last 7d]
    #[command(after_help = "Example:\n  toolweir audit what-if proposed.toml --since 7d")]
    WhatIf(insight::WhatIfArgs),
    /// List the keys, people, grants and write access that were not used, and print narrower grants
    Unused(insight::UnusedArgs),
    /// Print matching rows as they are stored, until Ctrl-C
    Tail(TailArgs),
    /// Check that no stored row was edited, removed, added or reordered
    #[command(after_help = "Example:\n  toolweir audit verify --checkpoint gateway.log --public-key audit.pub")]
    Verify(evidence::VerifyArgs),
    /// Print each gateway's latest signed checkpoint, to keep elsewhere
    Checkpoint,
    /// Print the key that checks this gateway's checkpoints
    PublicKey,
    /// Print the SQL that creates the ClickHouse tables
    Ddl {
        /// Replicate the tables on this cluster
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
    },
}

#[derive(clap::Args)]
struct QueryArgs {
    /// The most rows to print [default: 100 in a table, otherwise all]
    #[arg(short = 'n', long)]
    limit: Option<NonZeroUsize>,
    /// Go on where an earlier query stopped
    #[arg(long)]
    cursor: Option<String>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
struct StatsArgs {
    /// Group by key, actor, client, grant, tool, upstream, method, reason, outcome, fault or node
    #[arg(long, value_name = "FIELD")]
    by: Option<By>,
    /// Split into time buckets of this width, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = config::parse_duration)]
    bucket: Option<Duration>,
    /// How many of the busiest groups to print
    #[arg(short = 'n', long, default_value_t = TABLE_ROWS)]
    limit: usize,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
struct TailArgs {
    /// Start after this cursor, from the admin API or a cursor file
    #[arg(long)]
    cursor: Option<String>,
    /// Start where this file says, and keep it up to date
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
    #[command(flatten)]
    output_format: OutputFormat,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
struct OutputFormat {
    #[arg(long, value_enum, ignore_case = true, default_value = "table", help = "How to print")]
    format: FormatName,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Table,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    Csv,
}

impl OutputFormat {
    /// The export format that was asked for, or `None` for a table.
    fn format(&self) -> Option<Format> {
        match self.format {
            FormatName::Table => self.json.then_some(Format::JsonLines),
            FormatName::Jsonl => Some(Format::JsonLines),
            FormatName::Csv => Some(Format::Csv),
        }
    }
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    block_on(async {
        let source = async || Source::open(&args.admin, global).await;
        match args.action {
            Action::Query(args) => query(&source().await?, args).await?,
            Action::Show { id, json } => return show(&source().await?, id, json).await,
            Action::Stats(args) => stats(&source().await?, args).await?,
            Action::Timeline(args) => insight::timeline(&source().await?, args).await?,
            Action::WhatIf(what_if) => return insight::what_if(what_if, &args.admin, global).await,
            Action::Unused(unused) => insight::unused(unused, &args.admin, global).await?,
            Action::Tail(args) => tail(&source().await?, args).await?,
            Action::Verify(options) => return evidence::verify(&evidence::config(&args.admin, global)?, options).await,
            Action::Checkpoint => evidence::checkpoints(&evidence::config(&args.admin, global)?).await?,
            Action::PublicKey => evidence::public_key(&evidence::config(&args.admin, global)?)?,
            Action::Ddl { cluster } => {
                let audit = Config::load_without_upstream_secrets(global.config_path()?)?.audit;
                let ddl =
                    audit::clickhouse_ddl(&audit.clickhouse.unwrap_or_default(), audit.retention, cluster.as_deref());
                output::line(ddl.trim_end())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn query(source: &Source, args: QueryArgs) -> anyhow::Result<()> {
    let format = args.output_format.format();
    let mut printer = Printer::new(format, args.filters.0.zone());
    let limit = args.limit.map(usize::from).or(format.is_none().then_some(TABLE_ROWS));
    let query = Query { filter: args.filters.0, limit: MAX_LIMIT, cursor: args.cursor };
    if let Some(next) = source.read(query, limit, |rows| printer.print(rows)).await? {
        output::note(format_args!("There are older rows: raise --limit, or add --cursor {next}"));
    } else if printer.printed == 0 {
        output::note("No row matches.");
    }
    Ok(())
}

async fn show(source: &Source, id: Id, json: bool) -> anyhow::Result<ExitCode> {
    let Some(row) = source.row(id).await? else {
        output::note(format_args!(
            "No row has the id {id}. If it is from another gateway, give that one's --admin-url."
        ));
        return Ok(ExitCode::FAILURE);
    };
    if json { output::json(&row) } else { print_row_details(&row) }?;
    Ok(ExitCode::SUCCESS)
}

async fn stats(source: &Source, args: StatsArgs) -> anyhow::Result<()> {
    let query = StatsQuery { filter: args.filters.0, by: args.by, bucket: args.bucket, limit: args.limit };
    let stats = source.stats(&query).await?;
    match args.output_format.format() {
        Some(format) => output::write_safe(&format.stats(&stats.items))?,
        None if stats.total.count == 0 => output::note("No row matches."),
        None => tables::stats(&query, &stats).print()?,
    }
    if stats.groups > query.limit {
        output::note(format_args!("These are the busiest {} of {} groups: raise --limit.", query.limit, stats.groups));
    }
    Ok(())
}

async fn tail(source: &Source, args: TailArgs) -> anyhow::Result<()> {
    let mut printer = Printer::new(args.output_format.format(), args.filters.0.zone());
    let file = args.cursor_file.as_deref();
    let saved = file.map(cursor_file::load).transpose()?.flatten();
    let mut query = Query { filter: args.filters.0, limit: MAX_LIMIT, cursor: args.cursor.or(saved) };
    let save = |cursor: &str| file.map_or(Ok(()), |file| cursor_file::save(file, cursor));
    if query.cursor.is_none() {
        let now = source.tail(&query).await?.next;
        save(&now)?;
        query.cursor = Some(now);
    }
    output::note("Waiting for new rows. Ctrl-C ends it.");
    let mut is_failing = false;
    loop {
        // A restart of the gateway or the store loses nothing: the cursor still holds.
        match source.tail(&query).await {
            Ok(tail) => {
                printer.print(&tail.items)?;
                if query.cursor.as_ref() != Some(&tail.next) {
                    save(&tail.next)?;
                }
                query.cursor = Some(tail.next);
                is_failing = false;
                if tail.items.len() == MAX_LIMIT {
                    continue;
                }
            }
            Err(error) if !source::is_retryable(&error) => return Err(error),
            Err(error) if !std::mem::replace(&mut is_failing, true) => {
                output::note(format_args!("warning: {error:#}; trying again"));
            }
            Err(_) => {}
        }
        tokio::time::sleep(TAIL_INTERVAL).await;
    }
}

/// Prints rows chunk by chunk, under one header.
struct Printer {
    format: Option<Format>,
    table: Table,
    header: Option<String>,
    printed: usize,
    zone: TimeZone,
}

impl Printer {
    fn new(format: Option<Format>, zone: TimeZone) -> Self {
        Self { format, table: Table::new(tables::ROW_HEADER), header: format.map(Format::header), printed: 0, zone }
    }

    fn print(&mut self, rows: &[Row]) -> anyhow::Result<()> {
        self.printed += rows.len();
        match self.format {
            Some(format) => output::write_safe(&(self.header.take().unwrap_or_default() + &format.rows(rows))),
            None if rows.is_empty() => Ok(()),
            None => {
                rows.iter().for_each(|row| self.table.row(tables::cells_in(row, &self.zone)));
                self.table.flush()
            }
        }
    }
}

fn print_row_details(row: &audit::Row) -> anyhow::Result<()> {
    output::styled(output::Colour::Bold, &output::plain(&row_text::headline(row)))?;
    output::line("")?;
    output::labelled_lines(row_text::facts(row))
}
