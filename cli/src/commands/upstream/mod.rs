//! `toolweir upstream`.

mod edit;
pub mod import;
mod import_api;
mod login;
mod test;

use std::process::ExitCode;

use admin::registry::{ConfigEntry, Kind};
use serde_json::Value;

use super::entries::{Named, Target, cell};
use crate::Global;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the upstreams in the configuration; `toolweir status` shows their health
    List(Target),
    /// Print an upstream's settings, without secrets
    Show(Named),
    /// Add a server by --url, by --discover, by --openapi, or by its command after --
    Add(edit::Add),
    /// Change the given settings
    Update(edit::Update),
    /// Serve a disabled upstream again
    Enable(Named),
    /// Stop serving an upstream, and keep its settings
    Disable(Named),
    /// Remove an upstream; its stored secrets stay
    Remove(Named),
    /// Connect, shake hands and list the tools, and say where that fails
    Test(test::Args),
    /// Add the MCP servers listed in an agent client's file, or the API of an OpenAPI description
    Import(import::Args),
    /// Sign in to an upstream that uses OAuth
    Login(login::Args),
    /// Forget the tokens of a sign-in
    Logout { name: String },
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    let switch = |named: Named, enabled: Value| {
        named.patch(global, Kind::Upstream, [("enabled".into(), enabled)].into_iter().collect()).map(done)
    };
    match args.action {
        Action::List(target) => target.list(global, Kind::Upstream, ["NAME", "STATE", "KIND", "SERVER"], row).map(done),
        Action::Show(named) => named.show(global, Kind::Upstream).map(done),
        Action::Add(args) => edit::add(args, global).map(done),
        Action::Update(args) => edit::update(args, global).map(done),
        Action::Enable(named) => switch(named, Value::Null),
        Action::Disable(named) => switch(named, false.into()),
        Action::Remove(named) => named.remove(global, Kind::Upstream).map(done),
        Action::Test(args) => test::run(args, global),
        Action::Import(args) => import::run(args, global),
        Action::Login(args) => login::login(args, global),
        Action::Logout { name } => login::logout(&name, global),
    }
}

fn row(upstream: &ConfigEntry) -> [String; 4] {
    let state = if upstream.get("enabled") == false { "disabled" } else { "enabled" };
    let kind = match ["url", "openapi"].map(|setting| upstream.get(setting).is_null()) {
        [true, _] => "stdio",
        [_, true] => "http",
        _ => "rest",
    };
    let server = ["url", "command", "args"].map(|setting| cell(upstream.get(setting), " ")).join(" ");
    [upstream.name(), state, kind, server.trim()].map(String::from)
}
