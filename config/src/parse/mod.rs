//! From text to [`Config`], reporting every mistake together.
//!
//! A reader that meets a mistake records it and returns `None`, and its caller goes on with the
//! default. A setting is known because something reads it: whatever is left over is an error.

mod access;
mod approvals;
mod audit;
mod cluster;
mod digest;
mod exposure;
mod field;
mod oauth;
mod people;
mod personal;
mod redaction;
pub(crate) mod report;
mod rest;
mod sandbox;
mod scalars;
mod server;
mod source;
mod store;
mod transport;
mod upstream;
mod values;

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
};

use toml_edit::Document;

use self::{
    field::{Field, Section},
    report::Report,
};
pub(crate) use self::{oauth::parse_redirect_uri, scalars::parse_url, transport::is_owned_header};
use crate::{
    Config, DenyList, Diagnostic, Draft, Error, Key, KeyHash, OwnFiles, Secret, Settings, files, paths, watch::Inputs,
};

/// Whether a load needs what the file only points to: secrets, variables and other files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Required,
    /// What cannot be had in this shell is left out.
    Optional,
}

impl Config {
    /// Reads and checks the file, and resolves every secret.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        file(path.as_ref(), Secrets::Required, &mut Inputs::default())
    }

    /// As [`Config::load`] with [`Secrets::Optional`], for commands that reach no upstream.
    pub fn load_without_upstream_secrets(path: impl AsRef<Path>) -> Result<Self, Error> {
        file(path.as_ref(), Secrets::Optional, &mut Inputs::default())
    }
}

/// What the readers of one file share.
struct Context<'a> {
    path: &'a Path,
    report: Report<'a>,
    inputs: RefCell<&'a mut Inputs>,
    data_dir: PathBuf,
    /// The secret store, read when first needed.
    stored: OnceCell<Result<BTreeMap<String, Secret>, Error>>,
    /// The stored secrets that the file names in full.
    named_secrets: RefCell<BTreeSet<String>>,
    /// What sources have given since this was last emptied, and whether each source is one for credentials.
    resolved: RefCell<Vec<(Secret, bool)>>,
    /// Where literal secrets start in the text, to keep them out of the digest.
    secret_offsets: RefCell<HashSet<usize>>,
    /// What each source gave, by where its name starts in the text.
    sourced: RefCell<HashMap<usize, Secret>>,
    /// The sources, keys and certificates that the file names.
    own_files: RefCell<OwnFiles>,
}

impl<'a> Context<'a> {
    fn new(path: &'a Path, text: &'a str, inputs: &'a mut Inputs, data_dir: PathBuf) -> Self {
        Self {
            path,
            report: Report::new(path, text),
            inputs: RefCell::new(inputs),
            data_dir,
            stored: OnceCell::new(),
            named_secrets: RefCell::default(),
            resolved: RefCell::default(),
            secret_offsets: RefCell::default(),
            sourced: RefCell::default(),
            own_files: RefCell::default(),
        }
    }

    fn stored(&self) -> &Result<BTreeMap<String, Secret>, Error> {
        self.stored.get_or_init(|| {
            let store = crate::SecretStore::new(&self.data_dir);
            self.inputs.borrow_mut().note(&store.path());
            Ok(store.read()?.into_iter().chain(self.inputs.borrow().unstored.clone()).collect())
        })
    }

    fn folder(&self) -> &Path {
        paths::folder_of(self.path)
    }
}

pub(crate) fn file(path: &Path, secrets: Secrets, inputs: &mut Inputs) -> Result<Config, Error> {
    let path = paths::absolute(path)?;
    inputs.note(&path);
    text(&path, &files::read_text(&path).map_err(Error::io("read", &path))?, secrets, inputs)
}

pub(crate) fn syntax<'a>(path: &Path, text: &'a str) -> Result<Document<&'a str>, Error> {
    Document::parse(text).map_err(|error| Error::Invalid(vec![Report::new(path, text).syntax_error(&error)]))
}

pub(crate) fn text(path: &Path, text: &str, secrets: Secrets, inputs: &mut Inputs) -> Result<Config, Error> {
    let text = text.trim_start_matches(files::BOM);
    let document = syntax(path, text)?;
    let context = Context::new(path, text, inputs, server::data_dir(document.as_item(), path));
    let mut config = Config { path: path.into(), ..Config::default() };
    config.server.data_dir.clone_from(&context.data_dir);
    let root = Field::root(&context, document.as_item(), secrets);
    root.table(|root| read(root, &mut config));
    config.warnings = context.report.finish()?;
    sandbox::list_own_files(&context, secrets, &mut config)?;
    config.digest = digest::of(&document, &context.secret_offsets.borrow(), []).into();
    config.secrets_digest = config.cluster.is_some().then(|| cluster::secrets_digest(&root, &document, &config));
    if context.inputs.borrow().wants_values {
        config.values = values::of(&document, &context, &cluster::own_offsets(&root)).into();
    }

    let deny_list = DenyList::new(&context.data_dir);
    context.inputs.borrow_mut().note(&deny_list.path());
    config.revoked.extend(deny_list.read()?);
    Ok(config)
}

/// Reads a key that is not in the file, as if it were, and returns it with its warnings. Its grants and hashes must fit
/// those of `beside`, if that is given.
pub(crate) fn lone_key(
    name: &str,
    settings: &Settings,
    beside: Option<&Config>,
    revoked: &mut BTreeSet<KeyHash>,
) -> Result<(Key, Vec<Diagnostic>), Error> {
    let mut draft = Draft::default();
    draft.set("keys", name, settings)?;
    let (path, text) = (Path::new(""), draft.document.to_string());
    let document = syntax(path, &text)?;
    let mut inputs = Inputs::default();
    let context = Context::new(path, &text, &mut inputs, PathBuf::new());
    let others = beside.iter().flat_map(|config| config.keys.values()).filter(|other| *other.name != *name);
    let mut owners = others.flat_map(|other| other.hashes().map(|hash| (hash, other.name.clone()))).collect();
    let grants = beside.map(|config| &config.grants);
    let entry =
        Field::root(&context, document.as_item(), Secrets::Optional).child("keys").and_then(|it| it.child(name));
    let key = entry.and_then(|entry| entry.table(|table| access::key(table, grants, &mut owners, revoked)));
    let warnings = context.report.finish().map_err(Error::without_places)?;
    Ok((key.ok_or_else(|| Error::Refused("a key must be a table".into()))?, warnings))
}

/// Each part comes after those that it refers to.
fn read(root: &Section, config: &mut Config) {
    root.section("server", |table| server::server(table, &mut config.server));
    root.section("limits", |table| server::limits(table, &mut config.limits));
    root.section("log", |table| server::log(table, &mut config.log));
    // A proxy on this machine makes a loopback listener anyone's.
    config.admin.allow_exec = config.server.public_url.is_none() && config.server.trusted_proxies.is_empty();
    root.section("admin", |table| server::admin(table, &mut config.admin));
    server::check_listeners(root, config);
    root.set("upstreams", &mut config.upstreams, |field| Some(upstream::all(field)));
    let groups = root.field.child("oauth").and_then(|oauth| oauth.child("groups"));
    root.set("grants", &mut config.grants, |field| Some(access::grants(field, &config.upstreams, groups.as_ref())));
    root.set("keys", &mut config.keys, |field| Some(access::keys(field, &config.grants, &mut config.revoked)));
    config.anonymous = root.section("anonymous", |table| access::anonymous(table, config));
    config.oauth = root.section("oauth", |table| oauth::oauth(table, config));
    config.approvals = approvals::approvals(root, config);
    root.section("chaos", |table| table.set("enabled", &mut config.chaos.enabled, Field::boolean));
    root.section("manifest", |table| table.set("required", &mut config.manifest.required, Field::boolean));
    root.section("audit", |table| audit::audit(table, &mut config.audit));
    config.cluster = root.section("cluster", |table| cluster::cluster(table, root.field, config));
    config.store = root.section("store", store::store).unwrap_or_default();
    // Without `key`, the cluster's secret encrypts the store.
    config.store.is_incomplete |=
        config.store.key.is_none() && config.cluster.as_ref().is_some_and(|it| it.secret.expose().is_empty());
    store::check_shared(root.field, config);
    config.audit.digest_secret = config.cluster.as_ref().map(|cluster| cluster.secret.clone());
    config.caller_secrets = personal::secrets(root, config);
    personal::check_sign_in(root.field, config);
}
