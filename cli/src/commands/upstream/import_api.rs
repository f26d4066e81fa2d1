//! `toolweir upstream import`, given an OpenAPI description.

use std::path::Path;

use admin::registry::{self, Change, Kind, Registry};
use anyhow::ensure;
use config::clients::{ImportOptions, Imported, Outcome};

use crate::runtime::block_on;

/// Whether the file states an OpenAPI or Swagger version. A client's list may well have a server named `openapi`.
pub fn is_description(file: &Path) -> bool {
    let text = config::read_text(file).unwrap_or_default();
    let after = ["openapi", "swagger"].into_iter().flat_map(|key| text.split(key).skip(1));
    let mut values = after.filter_map(|rest| rest.trim_start_matches(['"', '\'', ' ']).strip_prefix(':'));
    values.any(|value| {
        let version = value.trim_start().trim_start_matches(['"', '\'']);
        version.starts_with("2.0") || version.starts_with("3.")
    })
}

/// Adds the API under its title, at the server that it names.
pub fn import(file: &Path, config: &Path, options: &ImportOptions) -> anyhow::Result<Imported> {
    ensure!(options.only.is_empty(), "a description is one upstream: leave out --only");
    let openapi = std::path::absolute(file)?.to_string_lossy().into_owned();
    let found = block_on(async { Ok(registry::discover_api(&openapi).await?) })?;
    let name = found.name.unwrap_or_else(|| "api".into());
    let report = |outcome, note: String| {
        let upstream = matches!(outcome, Outcome::Added | Outcome::Replaced).then(|| name.clone());
        Ok(Imported { entry: name.clone(), upstream, outcome, secrets: Vec::new(), notes: vec![note] })
    };
    let Some(url) = found.settings.get("url").and_then(|url| url.as_str()).map(String::from) else {
        return report(
            Outcome::Failed,
            "it names no server: use `toolweir upstream add` with --openapi and --url".into(),
        );
    };
    let (registry, kind) = (Registry::at(config)?, Kind::Upstream);
    let mut entry = found.settings;
    entry.insert("openapi".into(), openapi.into());
    let (outcome, change) = match registry.list(kind)?.iter().any(|other| other.name() == name) {
        true if !options.overwrite => {
            return report(Outcome::Skipped, "an upstream has that name; --overwrite replaces it".into());
        }
        true => (Outcome::Replaced, Change::Replace { kind, name: name.clone(), entry, if_match: None }),
        false => {
            entry.insert("name".into(), name.clone().into());
            (Outcome::Added, Change::Create { kind, entry })
        }
    };
    if !options.dry_run {
        registry.apply(change)?;
    }
    report(outcome, format!("requests go to {url}; `toolweir upstream update {name}` gives it a credential"))
}
