//! Reads a checklist, and the keys that it names.

use std::path::Path;

use config::Secret;

use super::{Checklist, KeySource, NO_KEY, diagnostics::Diagnostics, validate::Validator};
use crate::check::Endpoint;

impl Checklist {
    /// Reads and validates a checklist, and reads the keys that it names. All mistakes are reported together.
    pub fn load(path: &Path) -> Result<Self, config::Error> {
        let text = &config::read_file(path)?;
        let diagnostics = Diagnostics { path, text, report: config::Report::new(path, text) };
        let options =
            serde_saphyr::options! { strict_booleans: true, coerce_quoted_scalars: true, with_snippet: false };
        let read = serde_saphyr::from_str_with_options::<Option<Self>>(text, options);
        match &read {
            Ok(Some(_)) => {}
            // An empty file is an error, or one that lost its content would pass, having checked next to nothing.
            Ok(None) => {
                diagnostics.add_at(None, "the checklist is empty", Some("`toolweir check --init` drafts one".into()))
            }
            Err(error) => diagnostics.add_unreadable(error),
        }
        let mut list = read.ok().flatten().unwrap_or_default();
        list.folder = path.parent().unwrap_or(path).into();
        for (name, source) in list.keys.iter() {
            match source.read(&list.folder) {
                _ if name.value == NO_KEY => diagnostics.add(name, "`none` is built in: it sends no key", None),
                Ok(secret) => list.secrets.push((name.value.clone(), secret)),
                Err(why) => diagnostics.add(name, format_args!("the key `{}` is missing: {why}", name.value), None),
            }
        }
        Validator { list: &list, diagnostics: &diagnostics }.all();
        diagnostics.report.finish().map(|_| list)
    }

    /// The endpoint that the file names, if it names one.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let command = self.command.as_ref().map(|it| Endpoint::Command { words: it.value.clone(), cwd: self.path("") });
        command.or_else(|| Endpoint::url(&self.url.as_ref()?.value).ok())
    }
}

impl KeySource {
    /// Reads the key. A relative path starts at `folder`. An error names neither the variable nor the file, since that
    /// text may be the key itself, written there by mistake.
    pub fn read(&self, folder: &Path) -> Result<Secret, String> {
        let text = match self {
            Self::Env(name) => std::env::var(name).map_err(|_| "its variable is not set".to_owned())?,
            Self::File(file) => {
                config::read_text(&folder.join(file)).map_err(|error| format!("its file cannot be read: {error}"))?
            }
        };
        match text.trim() {
            "" => Err("it is empty".into()),
            key if http::HeaderValue::from_str(key).is_err() => Err("it must be one line of text".into()),
            key => Ok(Secret::new(key)),
        }
    }
}
