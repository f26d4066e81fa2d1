//! `toolweir demo`.

use std::process::ExitCode;

use rollout::demo::{Demo, Narrator, SUGGESTIONS};

use crate::{
    logging,
    output::{self, Colour},
    runtime::{StopSignals, block_on},
};

#[derive(clap::Args)]
pub struct Args {
    /// Exit after the tour
    #[arg(long)]
    once: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::start(config::Log { level: config::LogLevel::Warn, ..Default::default() });
    block_on(async {
        let mut stop = StopSignals::new()?.or_hangup()?;
        let (demo, service) = Demo::start(&std::env::current_exe()?).await?;
        let mut outcome = None;
        let until_done = async || {
            if outcome.is_some() {
                return stop.requested().await;
            }
            outcome = Some(tokio::select! {
                outcome = present(&demo, args.once) => outcome,
                () = stop.requested() => Ok(()),
            });
        };
        service.run(until_done).await;
        outcome.transpose().map(|_| ExitCode::SUCCESS)
    })
}

async fn present(demo: &Demo, once: bool) -> anyhow::Result<()> {
    output::styled(Colour::Bold, "toolweir demo")?;
    output::line(
        "One gateway in front of two MCP servers, `shop` and `store`, and a REST API, `billing`, with two keys.",
    )?;
    demo.tour(&mut Terminal { step: 0 }).await?;
    if once {
        return output::line("\nThat was the tour. Run `toolweir demo` without --once to try it yourself.");
    }
    output::styled(Colour::Bold, "\nYour turn. The gateway keeps serving; paste these into another terminal:\n")?;
    output::styled(Colour::Cyan, &format!("  {}", demo.enter_command()))?;
    SUGGESTIONS.iter().try_for_each(|command| output::styled(Colour::Cyan, &format!("  {command}")))?;
    output::styled(Colour::Bold, "\nOr point an agent at it, with a key as its bearer token:\n")?;
    output::labelled_lines([
        ("Endpoint", demo.endpoints.mcp.clone()),
        ("Full key", demo.full_key.expose().into()),
        ("Read-only", demo.reader_key.expose().into()),
        ("Admin API", format!("{} (its token is in .toolweir/admin-token)", demo.endpoints.admin)),
    ])?;
    output::styled(Colour::Bold, "\nOr sign in as a made-up employee, with no key:\n")?;
    output::labelled_lines([
        ("URL to add", format!("{} (in any MCP client; then ask it for notes__whoami)", demo.endpoints.mcp)),
        (
            "Your page",
            format!("{}/me (connect your own account at `notes`)", demo.endpoints.mcp.trim_end_matches("/mcp")),
        ),
    ])?;
    output::styled(
        Colour::Bold,
        "\nOr watch two made-up agents in the console. This link works once, for 15 minutes:\n",
    )?;
    output::labelled_lines([("Console", demo.sign_in_link.expose().into())])?;
    output::line("\nEdit toolweir.toml there and the gateway follows. Ctrl-C stops it and removes the folder.")?;
    demo.make_traffic().await?;
    std::future::pending().await
}

struct Terminal {
    step: usize,
}

impl Narrator for Terminal {
    fn chapter(&mut self, title: &str) -> anyhow::Result<()> {
        self.step += 1;
        output::styled(Colour::Bold, &format!("\n{}. {title}", self.step))
    }

    fn ran(&mut self, command: &str, printed: &str) -> anyhow::Result<()> {
        output::styled(Colour::Cyan, &format!("\n   $ {command}"))?;
        printed.lines().try_for_each(|line| output::line(format!("   {line}").trim_end()))
    }
}
