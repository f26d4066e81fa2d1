//! Turning a client's servers into upstreams. Each entry stands or falls alone, and inline tokens go to the secret store.

mod disabled;
mod entry;
mod expand;
mod list;
mod oauth;
mod table;

use std::{
    collections::{BTreeMap, HashSet},
    env,
    path::Path,
};

pub use list::ServerList;
pub(super) use list::parse_toml;
use serde::Serialize;
use toml_edit::{Table, value};

use self::{entry::Candidate, list::ListedServer, table::Writer};
use super::{
    KEY_VARIABLE,
    template::{Server, Template},
};
use crate::{
    Config, Diagnostic, Draft, Error, Secret, SecretStore, Secrets, imported::ImportedFiles, is_loopback, is_reserved,
    legal_name, names, parse, watch::Inputs,
};

/// Leaves room in an upstream's name for a number.
const LONGEST_STEM: usize = 27;

#[derive(Debug, Clone, Default)]
pub struct ImportOptions {
    /// Whether an upstream of the same name is pointed at the imported server. It keeps its other settings.
    pub overwrite: bool,
    pub dry_run: bool,
    /// The servers to import, by their names in the client's file. Empty means all.
    pub only: Vec<String>,
}

/// What became of one entry. No part of it holds a secret.
#[derive(Debug, Clone, Serialize)]
pub struct Imported {
    /// Its name in the client's file.
    pub entry: String,
    pub upstream: Option<String>,
    pub outcome: Outcome,
    /// The names under which its tokens are stored.
    pub secrets: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Added,
    Replaced,
    /// Written with `enabled = false`, so that the rest can be served.
    Disabled,
    /// It is already there, or is the gateway itself.
    Skipped,
    Failed,
}

impl ServerList {
    /// Adds the servers to the configuration at `path`.
    pub fn import(&self, path: &Path, options: &ImportOptions) -> Result<Vec<Imported>, Error> {
        if let Some(name) = options.only.iter().find(|name| self.servers.iter().all(|server| server.name != **name)) {
            return Err(Error::Missing(format!("{} lists no server named `{name}`", self.path.display())));
        }
        let config = Config::load_without_upstream_secrets(path)?;
        let store = SecretStore::new(&config.server.data_dir);
        let mut report = Vec::new();
        let change = |draft: &mut Draft| {
            let own_names = self.servers.iter().map(|server| server.name.to_lowercase()).collect();
            let stored = store.read()?;
            let mut importer =
                Importer { config: &config, options, draft, stored, new: BTreeMap::new(), done: Vec::new(), own_names };
            let chosen =
                self.servers.iter().filter(|server| options.only.is_empty() || options.only.contains(&server.name));
            report = chosen.map(|server| importer.add(self, server)).collect();
            // Secrets are stored before the file, so that a running gateway never meets a reference to nothing.
            if options.dry_run || importer.new.is_empty() {
                return Ok(());
            }
            let env_files = importer.done.iter().filter_map(|(.., candidate)| candidate.env_file.clone());
            let files: Vec<_> = env_files.chain([self.path.clone()]).collect();
            ImportedFiles::new(&config.server.data_dir).add(&files, importer.new.keys())?;
            store.set_all(&importer.new)
        };
        if options.dry_run {
            crate::preview(path, Secrets::Optional, change)?;
        } else {
            crate::edit(path, Secrets::Optional, change)?;
        }
        Ok(report)
    }
}

struct Importer<'a> {
    config: &'a Config,
    options: &'a ImportOptions,
    draft: &'a mut Draft,
    /// The secret store's contents, with `new` among them.
    stored: BTreeMap<String, Secret>,
    /// The secrets that this import adds.
    new: BTreeMap<String, Secret>,
    /// The name in the file, the name given, and the definition of each entry so far.
    done: Vec<(&'a str, String, Candidate)>,
    /// Every name in the file, in lower case. An entry that is renamed must not take one.
    own_names: HashSet<String>,
}

/// Why an entry is not written.
type NotImported = (Outcome, String);

impl<'a> Importer<'a> {
    fn add(&mut self, list: &ServerList, server: &'a ListedServer) -> Imported {
        let mut report = Imported {
            entry: server.name.clone(),
            upstream: None,
            outcome: Outcome::Added,
            secrets: Vec::new(),
            notes: Vec::new(),
        };
        if server.is_per_project {
            report.notes.push(format!("from the project {}", server.workspace.display()));
        }
        if let Err((outcome, reason)) = self.try_add(list, server, &mut report) {
            report.outcome = outcome;
            report.notes = vec![reason];
        }
        report
    }

    fn try_add(
        &mut self,
        list: &ServerList,
        server: &'a ListedServer,
        report: &mut Imported,
    ) -> Result<(), NotImported> {
        let candidate = entry::read(list, server, &mut report.notes).map_err(|reason| (Outcome::Failed, reason))?;
        if is_the_gateway(&candidate.server, self.config) {
            return Err((Outcome::Skipped, "it points at toolweir itself".into()));
        }
        if let Some((_, twin, _)) =
            self.done.iter().find(|(name, _, other)| *name == server.name && *other == candidate)
        {
            return Err((Outcome::Skipped, format!("it repeats `{twin}`")));
        }
        let mut name = self.name_for(&server.name, &mut report.notes);
        let existing = self.existing(&name);
        if let Some(existing) = &existing {
            name.clone_from(existing);
            if !self.options.overwrite {
                self.done.push((&server.name, name, candidate));
                return Err((Outcome::Skipped, format!("`{existing}` already exists; --overwrite replaces it")));
            }
            report.outcome = Outcome::Replaced;
        }
        let disabled_reason = self.validate(&name, &candidate, &mut report.notes)?;
        let mut writer = Writer::new(&name, Some(&self.stored));
        let table = writer.table(&candidate, disabled_reason.is_none());
        let secrets = writer.secrets;
        if secrets.values().any(|secret| secret.expose().len() > SecretStore::MAX_VALUE) {
            return Err((Outcome::Failed, "it holds a secret longer than 64 KiB".into()));
        }
        self.put(&name, table, existing.is_some()).map_err(|cause| (Outcome::Failed, cause.to_string()))?;
        if let Some(reason) = disabled_reason {
            report.outcome = Outcome::Disabled;
            report.notes.insert(0, reason);
        }
        if candidate.oauth.is_some() {
            report.notes.push(format!("sign in with `toolweir upstream login {name}`"));
        }
        report.upstream = Some(name.clone());
        report.secrets = secrets.keys().cloned().collect();
        self.stored.extend(secrets.clone());
        self.new.extend(secrets);
        self.done.push((&server.name, name, candidate));
        Ok(())
    }

    fn name_for(&self, written: &str, notes: &mut Vec<String>) -> String {
        let is_free =
            |name: &str| !is_reserved(name) && self.done.iter().all(|(_, given, _)| !given.eq_ignore_ascii_case(name));
        let why = match names::check_upstream(written) {
            Ok(()) if is_free(written) => return written.into(),
            Ok(()) if is_reserved(written) => "is reserved",
            Ok(()) => "is taken by another entry",
            Err(rule) => rule,
        };
        notes.push(format!("renamed: its name {why}"));
        let stem =
            Some(legal_name(written, LONGEST_STEM)).filter(|stem| !stem.is_empty()).unwrap_or_else(|| "server".into());
        numbered(&stem).find(|name| is_free(name) && !self.own_names.contains(&name.to_lowercase())).unwrap_or_default()
    }

    fn existing(&self, name: &str) -> Option<String> {
        let upstreams = self.draft.document.get("upstreams")?.as_table_like()?;
        upstreams.iter().map(|(other, _)| other).find(|other| other.eq_ignore_ascii_case(name)).map(Into::into)
    }

    /// Checks the entry as `serve` would. `Some` is the reason why it can only be kept disabled.
    fn validate(
        &self,
        name: &str,
        candidate: &Candidate,
        notes: &mut Vec<String>,
    ) -> Result<Option<String>, NotImported> {
        let check = |enabled| {
            let mut draft = Draft::default();
            draft.document["server"]["data_dir"] = value(&*self.config.server.data_dir.to_string_lossy());
            draft.add("upstreams", name, Writer::new(name, None).table(candidate, enabled))?;
            parse::text(&self.config.path, &draft.document.to_string(), Secrets::Required, &mut Inputs::default())
        };
        check(false).map_err(|cause| (Outcome::Failed, explain(&cause)))?;
        if let Server::Stdio { env, cwd, .. } = &candidate.server {
            let unset = env
                .iter()
                .filter(|(name, value)| value.as_variable() == Some(("", name)) && env::var_os(name).is_none());
            notes.extend(unset.map(|(name, _)| format!("{name} is not set here; set it where the gateway runs")));
            if let Some(cwd) = cwd.as_ref().filter(|cwd| !cwd.is_dir() && candidate.disabled_reason.is_none()) {
                return Ok(Some(format!("its folder {} does not exist", cwd.display())));
            }
        }
        Ok(candidate.disabled_reason.clone().or_else(|| check(true).err().map(|cause| explain(&cause))))
    }

    fn put(&mut self, name: &str, table: Table, replaces: bool) -> Result<(), Error> {
        if !replaces {
            return self.draft.add("upstreams", name, table);
        }
        // What the operator decided about its tools stays.
        let item = &mut self.draft.document["upstreams"][name];
        let table = if item.is_table() { table } else { table.into_inline_table().into_table() };
        let old =
            item.as_table_like_mut().ok_or_else(|| Error::Refused(format!("`upstreams.{name}` is not a table")))?;
        // Its tokens are for the old address, and would clash with a header.
        let url = |url: Option<&toml_edit::Item>| url?.as_str().map(String::from);
        let is_same_server = url(old.get("url")).is_some_and(|old| Some(old) == url(table.get("url")));
        let mut headers = table.get("headers").and_then(|headers| headers.as_table_like()).into_iter();
        let is_authorized = headers.any(|all| all.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")));
        if !is_same_server || is_authorized {
            old.remove("oauth");
        }
        for key in ["url", "headers", "transport", "tls", "command", "args", "cwd", "env", "enabled"] {
            old.remove(key);
        }
        table.into_iter().for_each(|(key, item)| _ = old.insert(&key, item));
        Ok(())
    }
}

/// The error without places or excerpts, which would be those of a text that holds tokens.
fn explain(error: &Error) -> String {
    let Error::Invalid(mistakes) = error else { return error.to_string() };
    mistakes.iter().map(Diagnostic::brief).collect::<Vec<_>>().join(". ")
}

fn is_the_gateway(server: &Server, config: &Config) -> bool {
    let is_ours = |url: &Template| {
        let Some(url) = url.literal().and_then(|url| parse::parse_url(url).ok()) else { return false };
        let listen = config.server.listen;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_here = is_loopback(&url) || host.parse() == Ok(listen.ip());
        let public = config.server.public_url.as_ref();
        is_here && url.port_u16() == Some(listen.port())
            || public
                .is_some_and(|public| public.authority() == url.authority() && url.path().starts_with(public.path()))
    };
    let is_our_key =
        |(_, value): &(String, Template)| value.as_variable().is_some_and(|(_, name)| name == KEY_VARIABLE);
    match server {
        Server::Http { url, headers, .. } => is_ours(url) || headers.iter().any(is_our_key),
        Server::Stdio { command, args, .. } => {
            Path::new(command).ends_with("toolweir") && args.iter().any(|arg| arg.literal() == Some("bridge"))
                || args.iter().any(is_ours)
        }
    }
}

/// `stem`, `stem-2`, `stem-3`…
fn numbered(stem: &str) -> impl Iterator<Item = String> {
    (1..).map(move |number| if number == 1 { stem.into() } else { format!("{stem}-{number}") })
}
