//! Times the gateway beside nginx relaying the same bytes. Run it through `bench/run`.

mod client;
mod commands;
mod endurance;
mod fixture;
mod gateway;
mod held;
mod interrupt;
mod jwt;
mod load;
mod mock;
mod nginx;
mod options;
mod payload;
mod people;
mod scenarios;
mod search_quality;
mod services;
mod statistics;
mod system;
mod table;
mod tls;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::endurance::{Testbed, bulk};
use crate::mock::Mock;
use crate::options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let testbed = || Testbed::new(options.binary()?);
    let rounds = options.rounds.unwrap_or(3);
    if let (Some(scenario), Some(address)) = (options.serve_http, options.mock) {
        client::block_on(Mock::new(scenario).serve_http(address))?;
    } else if let Some(scenario) = options.serve_stdio {
        Mock::new(scenario).serve_stdio()?;
    } else if options.serve_bulk {
        options.mock.map_or_else(bulk::serve_stdio, |address| client::block_on(bulk::serve_http(address)))?;
    } else if options.list {
        scenarios::ALL.iter().for_each(|scenario| println!("{}", scenario.name));
    } else if let [tools, queries] = &options.search_quality[..] {
        search_quality::report(tools, queries)?;
    } else if options.soak {
        endurance::soak(&testbed()?, options.seconds.unwrap_or(Duration::from_mins(10)))?;
    } else if options.hung {
        endurance::hung(&testbed()?, options.seconds.unwrap_or(Duration::from_secs(3)), rounds)?;
    } else if options.fairness {
        endurance::fairness(&testbed()?, options.seconds.unwrap_or(Duration::from_secs(3)))?;
    } else if options.memory {
        endurance::memory(&testbed()?, rounds)?;
    } else if options.bridge {
        endurance::bridge(&testbed()?)?;
    } else if options.reload {
        endurance::reload(&testbed()?, rounds)?;
    } else if options.people {
        endurance::people(&testbed()?, rounds)?;
    } else if let Some(count) = options.idle_streams {
        endurance::idle_streams(&testbed()?, count.get())?;
    } else {
        interrupt::listen()?;
        match (options.hold, &options.commands) {
            (Some(scenario), _) => table::hold(&options, scenario)?,
            (_, Some(word)) => return commands::table(&options, word, rounds),
            _ => return table::table(&options),
        }
    }
    Ok(ExitCode::SUCCESS)
}
