//! `toolweir approval`.

use std::process::ExitCode;

use admin::{List, inbox::ApprovalRequest};
use config::Config;

use crate::{
    Global,
    connect::AdminArgs,
    human,
    output::{self, Colour, Table},
    runtime::block_on,
};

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
    /// List the calls that wait for a person, oldest first
    List {
        /// Also those that were decided and have not expired
        #[arg(long)]
        all: bool,
    },
    /// Print one request: who asks, the whole arguments, and that caller's last calls
    Show { id: String },
    /// Let one call run, once
    Approve(Decision),
    /// Refuse one call, and tell the agent why
    Reject(Decision),
    /// Print the secret that the webhook's notices are signed with
    WebhookSecret,
}

#[derive(clap::Args)]
struct Decision {
    id: String,
    /// Kept in the audit log; the agent is told that of a rejection
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn run(Args { action, json, admin }: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let decide = async |Decision { id, reason }, approves| {
        let request = admin.client(global)?.decide(&id, approves, reason.as_deref()).await?;
        let verdict = if approves { "Approved" } else { "Rejected" };
        if json { output::json(&request) } else { output::line(format_args!("{verdict}: {}.", request.headline())) }
    };
    block_on(async {
        match action {
            Action::List { all } => {
                let requests = admin.client(global)?.approvals(if all { "all" } else { "pending" }).await?;
                if json { output::json(&List::from_iter(requests)) } else { list(&requests) }
            }
            Action::Show { id } => {
                let request = admin.client(global)?.approval(&id).await?;
                if json { output::json(&request) } else { show(&request) }
            }
            Action::Approve(decision) => decide(decision, true).await,
            Action::Reject(decision) => decide(decision, false).await,
            // A secret that is configured but not to be had in this shell must not be taken for one that is not set.
            Action::WebhookSecret => {
                output::line(approvals::webhook_secret(&Config::load(global.config_path()?)?)?.expose())
            }
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn list(requests: &[ApprovalRequest]) -> anyhow::Result<()> {
    if requests.is_empty() {
        output::note("No call waits for approval.");
        return Ok(());
    }
    let mut table = Table::new(["ID", "STATUS", "AGE", "KEY", "ACTOR", "UPSTREAM", "TOOL"]);
    for ApprovalRequest { id, status, created, key, actor, upstream, tool, .. } in requests {
        let [key, actor] = [key, actor].map(|name| name.as_deref().unwrap_or_default());
        table.row([id.as_str(), status, &human::age(*created), key, actor, upstream, &human::shortened(tool, 60)]);
    }
    table.print()
}

fn show(request: &ApprovalRequest) -> anyhow::Result<()> {
    output::styled(Colour::Bold, &format!("{}.\n", request.headline()))?;
    let cannot = request.cannot_approve.clone().filter(|_| request.is_pending()).unwrap_or_default();
    let own = [("Page", request.url.clone()), ("Not yours", cannot)];
    output::labelled_lines([("Status", request.status.clone())].into_iter().chain(request.facts()).chain(own))?;
    // The bar keeps a server's lines from passing for ours.
    let quoted = |text: &str| text.lines().try_for_each(|line| output::line(format_args!("  | {line}")));
    if let Some(description) = &request.description {
        output::styled(Colour::Bold, "\nWhat the server says it does")?;
        quoted(description)?;
    }
    if let Some(calls) = request.recent_calls.as_ref().filter(|calls| !calls.is_empty()) {
        output::styled(Colour::Bold, "\nThis caller's last calls")?;
        let mut table = Table::new(["  AGE", "UPSTREAM", "TOOL", "OUTCOME", "REASON"]);
        for call in calls {
            let (age, reason) = (format!("  {}", human::age(call.time)), call.reason.as_deref().unwrap_or_default());
            table.row([&*age, &call.upstream, &human::shortened(&call.tool, 60), &call.outcome, reason]);
        }
        table.print()?;
    }
    // Last, so that nothing scrolls them out of sight.
    if let Some(arguments) = request.indented_arguments() {
        output::styled(Colour::Bold, "\nArguments")?;
        quoted(&arguments)?;
    }
    Ok(())
}
