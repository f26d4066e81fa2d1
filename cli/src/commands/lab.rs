//! `toolweir lab`.

use std::{net::SocketAddr, process::ExitCode};

use anyhow::Context;
use rollout::lab::{self, Eras, Lab, Site};

use crate::{output, runtime::block_on};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8810")]
    listen: SocketAddr,
    /// Serve one server on stdin and stdout instead
    #[arg(long, conflicts_with = "listen")]
    stdio: bool,
    /// The path and query of the server for --stdio [default: /mcp]
    #[arg(long, requires = "stdio", conflicts_with = "listen")]
    path: Option<Site>,
    /// Serve only one era of the protocol
    #[arg(long)]
    era: Option<Era>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Era {
    /// 2025-11-25 and earlier
    Legacy,
    /// 2026-07-28
    Modern,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    block_on(serve(args)).map(|()| ExitCode::SUCCESS)
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let eras = match args.era {
        None => Eras::Both,
        Some(Era::Legacy) => Eras::Legacy,
        Some(Era::Modern) => Eras::Modern,
    };
    if args.stdio {
        return Ok(lab::serve_stdio(args.path.unwrap_or(Site::Catalog), eras).await?);
    }
    let lab = Lab::start(args.listen, eras).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    output::note(format_args!(
        "lab servers: {} (also /mcp-b, /mcp-live, /secure/mcp and /rest/openapi.yaml)",
        lab.url("/mcp")
    ));
    Ok(lab.wait().await?)
}
