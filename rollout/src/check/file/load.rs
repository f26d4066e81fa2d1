//! Reads a checklist, and the keys and environment variables that it names.

use std::{collections::BTreeMap, path::Path};

use config::Secret;
use serde_json::Value;
use serde_saphyr::Location;

use super::{
    Checklist, KeySource, NO_KEY,
    diagnostics::Diagnostics,
    plain,
    validate::Validator,
    variables::{ENVIRONMENT, Fill},
};

impl Checklist {
    /// Reads and validates a checklist, and reads the keys that it names. All mistakes are reported together. A file
    /// whose name ends in `.mcpr` is in plain language, and any other in YAML.
    pub fn load(path: &Path) -> Result<Self, config::Error> {
        Self::parse(path, &config::read_file(path)?)
    }

    /// As [`Checklist::load`], for a file that has been read.
    pub fn parse(path: &Path, text: &str) -> Result<Self, config::Error> {
        let diagnostics = &Diagnostics::new(path, text);
        let mut list = if Self::is_plain_file(path) { plain::compile(diagnostics) } else { from_yaml(diagnostics) };
        list.folder = path.parent().unwrap_or(path).into();
        for (name, source) in list.keys.iter() {
            match source.read(&list.folder) {
                _ if name.value == NO_KEY => diagnostics.add(name, "`none` is built in: it sends no key", None),
                Ok(secret) => list.secrets.push((name.value.clone(), secret)),
                Err(why) => diagnostics.add(name, format_args!("the key `{}` is missing: {why}", name.value), None),
            }
        }
        list.read_environment(diagnostics);
        Validator::new(&list, diagnostics).all();
        diagnostics.report.finish().map(|_| list)
    }

    pub fn is_plain_file(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mcpr"))
    }

    /// Puts each `${env.NAME}` in its place. Those in steps are only noted, since a step is filled as it runs.
    fn read_environment(&mut self, diagnostics: &Diagnostics<'_>) {
        let mut environment = Environment { diagnostics, read: BTreeMap::new() };
        if let Some(url) = &mut self.url {
            environment.fill(Some(url.referenced), &mut url.value);
        }
        for words in self.command.iter_mut().chain(&mut self.token_from) {
            environment.fill(Some(words.referenced), &mut words.value);
        }
        if let Some(cwd) = &mut self.cwd {
            environment.fill(Some(cwd.referenced), &mut cwd.value);
        }
        for (name, value) in self.env.iter_mut().chain(self.headers.iter_mut()) {
            environment.fill(Some(name.referenced), value);
        }
        for test in self.behaviour.iter_mut().filter(|test| test.skip.is_none()) {
            let start = test.all_steps().next().map(|step| step.referenced);
            environment.fill(start, &mut test.variables);
            environment.fill(start, &mut test.answers.clone());
            test.all_steps().for_each(|step| environment.fill(Some(step.referenced), &mut step.value.clone()));
        }
        self.environment = environment.read;
        // A variable that is not set has nothing to hide.
        _ = self.redact.fill(&mut |name| Ok(read_variable(name).and_then(Result::ok).map(Value::from)));
    }
}

fn from_yaml(diagnostics: &Diagnostics<'_>) -> Checklist {
    let options = serde_saphyr::options! { strict_booleans: true, coerce_quoted_scalars: true, with_snippet: false };
    let read = serde_saphyr::from_str_with_options::<Option<Checklist>>(diagnostics.text, options);
    match &read {
        Ok(Some(_)) => {}
        // An empty file is an error, or one that lost its content would pass, having checked next to nothing.
        Ok(None) => {
            diagnostics.add_at(None, "the checklist is empty", Some("`toolweir check --init` drafts one".into()))
        }
        Err(error) => diagnostics.add_unreadable(error),
    }
    read.ok().flatten().unwrap_or_default()
}

struct Environment<'a> {
    diagnostics: &'a Diagnostics<'a>,
    read: BTreeMap<String, Secret>,
}

impl Environment<'_> {
    fn fill(&mut self, at: Option<Location>, text: &mut impl Fill) {
        let filled = text.fill(&mut |name| {
            let value = read_variable(name).transpose()?;
            self.read.extend(value.iter().map(|value| (name.to_owned(), Secret::new(value))));
            Ok(value.map(Value::from))
        });
        if let Err(why) = filled {
            self.diagnostics.add_at(at, why, None);
        }
    }
}

/// `None` if `name` is not of the form `env.NAME`.
fn read_variable(name: &str) -> Option<Result<String, String>> {
    let variable = name.strip_prefix(ENVIRONMENT)?;
    Some(std::env::var(variable).map_err(|_| format!("the environment variable `{variable}` is not set")))
}

impl KeySource {
    /// Reads the key. A relative path starts at `folder`. An error names neither the variable nor the file, since that
    /// text may be the key itself, written there by mistake.
    pub fn read(&self, folder: &Path) -> Result<Secret, String> {
        as_key(&match self {
            Self::Env(name) => std::env::var(name).map_err(|_| "its variable is not set".to_owned())?,
            Self::File(file) => {
                config::read_text(&folder.join(file)).map_err(|error| format!("its file cannot be read: {error}"))?
            }
        })
    }
}

pub(super) fn as_key(text: &str) -> Result<Secret, String> {
    match text.trim() {
        "" => Err("it is empty".into()),
        key if http::HeaderValue::from_str(key).is_err() => Err("it must be one line of text".into()),
        key => Ok(Secret::new(key)),
    }
}
