//! `toolweir person`.

use std::process::ExitCode;

use admin::persons::{PersonDetails, PersonSummary};
use jiff::Timestamp;

use super::audit::tables::{ROW_HEADER, cells};
use crate::{
    Global,
    connect::AdminArgs,
    human,
    output::{self, Table},
    runtime::block_on,
};

/// So that one long name, or someone with many groups, does not widen the whole list.
const MAX_CELL_WIDTH: usize = 48;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List those who have signed in
    List {
        /// Part of a subject or a name, or a whole group or grant
        search: Option<String>,
    },
    /// Show a person's groups, grants, clients, personal keys, connected accounts and recent calls
    Show { subject: String },
    /// End all that a person holds, on every replica; the provider decides whether they can sign in again
    SignOut { subject: String },
}

pub fn run(Args { action, json, admin }: Args, global: &Global) -> anyhow::Result<ExitCode> {
    block_on(async {
        let client = admin.client(global)?;
        match action {
            Action::List { search } => {
                let people = client.people(search.as_deref().unwrap_or_default()).await?;
                if json { output::json(&admin::List::from_iter(people)) } else { list(&people) }
            }
            Action::Show { subject } => {
                let details = client.person(&subject).await?;
                if json { output::json(&details) } else { show(&details) }
            }
            Action::SignOut { subject } => {
                let done = client.sign_out(&subject).await?;
                output::note(format_args!("Signed {} out, which ended {}.", output::plain(&subject), done.ended()));
                if json { output::json(&done) } else { Ok(()) }
            }
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn list(people: &[PersonSummary]) -> anyhow::Result<()> {
    let short = |text: &str| human::shortened(text, MAX_CELL_WIDTH).into_owned();
    let mut table = Table::new(["SUBJECT", "STATUS", "ROLE", "GRANTS", "LAST-SIGN-IN", "GROUPS", "NAME"]);
    for person in people {
        table.row([
            person.subject.clone(),
            person.status.clone(),
            person.role.clone().unwrap_or_default(),
            short(&person.grants.join(",")),
            time(person.last_sign_in),
            short(&person.groups.join(",")),
            short(person.name.as_deref().unwrap_or_default()),
        ]);
    }
    table.print()
}

fn show(PersonDetails { person, clients, keys, accounts, recent_calls }: &PersonDetails) -> anyhow::Result<()> {
    let or_none = |names: &[String]| if names.is_empty() { "none".into() } else { names.join(", ") };
    output::line(format_args!("{} is {}\n", output::plain(&person.subject), person.status))?;
    output::labelled_lines([
        ("Name", person.name.clone().unwrap_or_default()),
        ("Console", person.role.clone().unwrap_or_default()),
        ("Groups", format!("{} (read {} ago)", or_none(&person.groups), human::age(person.confirmed))),
        ("Grants", or_none(&person.grants)),
        ("Signed in", format!("first {}, last {}", time(person.first_sign_in), time(person.last_sign_in))),
    ])?;
    section("No client is signed in.", ["CLIENT", "PUBLISHER", "FOR", "SIGNED-IN", "RENEWED"], clients, |it| {
        let (publisher, endpoint) = (it.publisher.clone().unwrap_or_default(), it.endpoint.as_deref().unwrap_or("all"));
        [it.name.clone(), publisher, endpoint.into(), time(it.signed_in), time(it.refreshed)]
    })?;
    section("They have no personal key.", ["KEY", "GRANTS", "MADE", "EXPIRES"], keys, |it| {
        let grants = it.grants.as_ref().map_or("all".into(), |grants| grants.join(","));
        [it.name.clone(), grants, time(it.created), time(it.expires)]
    })?;
    section("No account is connected.", ["ACCOUNT", "BY", "SINCE", "ENDED"], accounts, |it| {
        let by = if it.is_pasted { "token" } else { "sign-in" };
        [it.upstream.clone(), by.into(), time(it.since), it.ended.clone().unwrap_or_default()]
    })?;
    let no_calls = if recent_calls.is_some() { "They have made no call." } else { "The audit log cannot be read now." };
    section(no_calls, ROW_HEADER, recent_calls.as_deref().unwrap_or_default(), cells)
}

/// Prints a table of `items`, or `if_empty`.
fn section<T, const N: usize>(
    if_empty: &str,
    header: [&str; N],
    items: &[T],
    row: impl Fn(&T) -> [String; N],
) -> anyhow::Result<()> {
    output::line("")?;
    let mut table = Table::new(header);
    items.iter().for_each(|item| table.row(row(item)));
    if items.is_empty() { output::line(if_empty) } else { table.print() }
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}
