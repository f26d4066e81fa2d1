//! `toolweir validate`.

use std::process::ExitCode;

use config::{Config, Diagnostic, Error};
use serde_json::{Value, json};

use crate::{Global, human::count, output};

#[derive(clap::Args)]
pub struct Args {
    /// Do not require the secrets, variables and certificates that the file names, as in CI
    #[arg(long)]
    no_secrets: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let path = global.config_path()?;
    let loaded = if args.no_secrets { Config::load_without_upstream_secrets(path) } else { Config::load(path) };
    let loaded = loaded.and_then(|config| {
        let lock = gateway::manifest::read_required_lock(&config).err().map(|error| error.to_string());
        let store = store::Store::check(&config).err().map(|error| error.to_string());
        let mistake = |message| Diagnostic { severity: config::Severity::Error, message, help: None, place: None };
        let mistakes: Vec<_> = lock.into_iter().chain(store).map(mistake).collect();
        if mistakes.is_empty() { Ok(with_lints(config)) } else { Err(Error::Invalid(mistakes)) }
    });
    match loaded {
        Ok(config) if args.json => output::json(
            &json!({"valid": true, "digest": config.digest, "errors": [], "warnings": to_json(&config.warnings)}),
        )?,
        Ok(config) => {
            config.warnings.iter().for_each(|warning| output::note(format_args!("{warning}\n")));
            output::line(format_args!(
                "{} is valid: {}, {}, {} (digest {})",
                config.path.display(),
                count(config.upstreams.len(), "upstream"),
                count(config.grants.len(), "grant"),
                count(config.keys.len(), "key"),
                config.digest,
            ))?;
        }
        Err(Error::Invalid(errors)) if args.json => {
            let result = json!({"valid": false, "digest": null, "errors": to_json(&errors), "warnings": []});
            output::ignore_closed_pipe(output::json(&result))?;
            return Ok(ExitCode::from(crate::EXIT_ERROR));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(ExitCode::SUCCESS)
}

/// Adds a warning for each name that fits nothing in the saved catalogs.
fn with_lints(mut config: Config) -> Config {
    let warning = |message| Diagnostic { severity: config::Severity::Warning, message, help: None, place: None };
    let lints = gateway::lint(&config);
    config.warnings.extend(lints.into_iter().map(warning));
    config
}

fn to_json(diagnostics: &[Diagnostic]) -> Vec<Value> {
    let convert = |Diagnostic { message, help, place, .. }: &Diagnostic| {
        json!({
            "message": message,
            "help": help,
            "file": place.as_ref().map(|place| place.file.to_string_lossy()),
            "line": place.as_ref().map(|place| place.line),
            "column": place.as_ref().map(|place| place.column),
        })
    };
    diagnostics.iter().map(convert).collect()
}
