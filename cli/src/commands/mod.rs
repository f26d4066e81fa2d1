//! One module for each command, with its `Args` and its `run`.

mod approval;
mod audit;
mod backup;
mod bridge;
mod check;
mod client;
mod completions;
mod demo;
mod entries;
mod fault;
mod fault_run;
mod grant;
mod init;
mod key;
mod key_explain;
mod lab;
mod manifest;
mod person;
mod ready;
mod secret;
mod serve;
mod status;
mod store;
mod tools;
mod upstream;
mod validate;

use std::process::ExitCode;

use crate::Global;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a tour, on a gateway and servers of its own
    Demo(demo::Args),
    /// Write a starter configuration file
    Init(init::Args),
    /// Check the configuration and report every mistake
    Validate(validate::Args),
    /// Run the gateway
    Serve(serve::Args),
    /// Show how the running gateway and its upstreams are doing
    Status(status::Args),
    /// Exit 0 if the gateway on this machine is ready, for a container's health check
    Ready,
    /// List and call the tools of the gateway, or of any MCP server
    Tools(tools::Args),
    /// Find out who called what, why it was refused, and where the time went
    Audit(audit::Args),
    /// See the calls that wait for a person, and approve or reject them
    Approval(approval::Args),
    /// Break upstreams on purpose (chaos mode)
    Fault(fault::Args),
    /// Run a rollout checklist against the gateway, or any MCP server
    Check(check::Args),
    /// Manage the MCP servers behind the gateway
    Upstream(upstream::Args),
    /// Create, rotate and revoke agents' keys, and explain what they may call
    Key(key::Args),
    /// See who has signed in and what they hold, and sign them out
    Person(person::Args),
    /// Manage what keys may do
    Grant(grant::Args),
    /// Keep upstreams' credentials out of the configuration file
    Secret(secret::Args),
    /// Check the database of people and keys, and change the key that encrypts it
    Store(store::Args),
    /// Copy the configuration, secrets, store and audit log into one file; the gateway may keep running
    Backup(backup::BackupArgs),
    /// Put a backup in place, while the gateway is stopped; revoked keys stay revoked
    Restore(backup::RestoreArgs),
    /// Approve, compare and scan the upstreams' tool definitions
    Manifest(manifest::Args),
    /// Serve small MCP servers for demos and tests
    Lab(lab::Args),
    /// Print or write an agent client's configuration for the gateway
    Client(client::Args),
    /// Join a client that speaks stdio to an HTTP MCP endpoint
    Bridge(bridge::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Init(args) => init::run(args, global),
            Self::Validate(args) => validate::run(args, global),
            Self::Serve(args) => serve::run(args, global),
            Self::Status(args) => status::run(args, global),
            Self::Ready => Ok(ready::run(global)),
            Self::Tools(args) => tools::run(args, global),
            Self::Audit(args) => audit::run(args, global),
            Self::Approval(args) => approval::run(args, global),
            Self::Fault(args) => fault::run(args, global),
            Self::Check(args) => check::run(args, global),
            Self::Upstream(args) => upstream::run(args, global),
            Self::Client(args) => client::run(args, global),
            Self::Bridge(args) => bridge::run(args, global),
            Self::Key(args) => key::run(args, global),
            Self::Person(args) => person::run(args, global),
            Self::Grant(args) => grant::run(args, global),
            Self::Secret(args) => secret::run(args, global),
            Self::Store(args) => store::run(args, global),
            Self::Backup(args) => backup::backup(args, global),
            Self::Restore(args) => backup::restore(args, global),
            Self::Manifest(args) => manifest::run(args, global),
            Self::Lab(args) => lab::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}
