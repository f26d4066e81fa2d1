//! One upstream's list of one kind, indexed for routing.

use std::{
    hash::BuildHasher,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::{HashMap, HashSet, quality::FixedState};
use mcp::{Document, ListKind, Node, mirror::ParamHeaders};
use policy::{
    Kind, Schema,
    manifest::{Tool, redact, visible},
};
use serde_json::value::RawValue;

use super::{
    Approved, Catalog,
    mend::{Mended, mend},
    uri,
};

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

pub(crate) struct List {
    /// No other list in this process has it.
    pub id: u64,
    pub items: Vec<Item>,
    /// The length of their definitions together.
    pub bytes: usize,
    /// What was left out, and why.
    pub rejected: Vec<String>,
    /// Tells whether the upstream has given the same list again.
    pub digest: blake3::Hash,
    by_name: HashMap<Box<str>, usize>,
    by_exposed: HashMap<Box<str>, usize>,
    /// What its tools were classified by: the lock, and how many of them claim to read but have been seen writing.
    basis: (Approved, usize),
    pub(super) index: OnceLock<search::Index>,
}

/// A tool, prompt, resource or template.
pub(crate) struct Item {
    /// The upstream's own name, URI or URI template.
    pub name: Box<str>,
    /// Its name or URI on `/mcp`. `None` if it collides with another's.
    pub exposed: Option<Box<str>>,
    /// As the upstream wrote it, which is what the lock approves.
    pub definition: Box<RawValue>,
    mended: Option<Box<Mended>>,
    /// Tells one definition from another, for streams that announce changes.
    pub digest: u64,
    pub kind: Kind,
    pub read_only_hint: bool,
    /// Whether neither its annotations nor `write_tools` say that it writes, nor its annotations that it only reads.
    pub is_unmarked: bool,
    /// Whether it is a tool that the lock does not approve.
    pub is_withheld: bool,
    /// Whether it is a tool for an MCP App, which clients keep from their model.
    pub is_for_apps: bool,
    /// The arguments that a tool or a prompt takes.
    pub schema: Option<Schema>,
    /// Whether calls are checked against `schema`. Conditions use it either way.
    pub validates: bool,
    pub mirrors: ParamHeaders,
}

impl List {
    pub fn digest_of(items: &[Box<RawValue>]) -> blake3::Hash {
        items.iter().fold(&mut blake3::Hasher::new(), |hasher, item| hasher.update(item.get().as_bytes())).finalize()
    }

    /// A definition that is unusable is left out by itself.
    pub fn new(
        kind: ListKind,
        definitions: Vec<Box<RawValue>>,
        upstream: &config::Upstream,
        catalog: &Catalog,
    ) -> Self {
        let digest = Self::digest_of(&definitions);
        let mut items = Vec::new();
        let mut rejected = Vec::new();
        let mut names = HashSet::default();
        for (index, definition) in definitions.into_iter().enumerate() {
            match Item::read(kind, definition, upstream, catalog) {
                Ok(item) if names.insert(item.name.clone()) => items.push(item),
                Ok(item) => rejected.push(format!("{:?} is listed again; the first definition holds", item.name)),
                Err(why) => rejected.push(format!("item {} of {} {why}", index + 1, kind.member())),
            }
        }
        if matches!(kind, ListKind::Tools | ListKind::Prompts) {
            let exposed = policy::expose(&upstream.name, &upstream.aliases, items.iter().map(|item| &*item.name));
            rejected.extend(exposed.collisions.iter().map(ToString::to_string));
            items.iter_mut().zip(exposed.names).for_each(|(item, name)| item.exposed = name.map(Into::into));
        } else {
            items.iter_mut().for_each(|item| item.exposed = Some(uri::expose(&upstream.name, &item.name).into()));
        }
        let indexed = || items.iter().enumerate();
        let by_name = indexed().map(|(index, item)| (item.name.clone(), index)).collect();
        let by_exposed = indexed().filter_map(|(index, item)| Some((item.exposed.clone()?, index))).collect();
        let basis = basis(&items, catalog);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            bytes: items.iter().map(|item| item.definition.get().len()).sum(),
            items,
            rejected,
            digest,
            by_name,
            by_exposed,
            basis,
            index: OnceLock::new(),
        }
    }

    pub fn by_name(&self, name: &str) -> Option<&Item> {
        self.items.get(*self.by_name.get(name)?)
    }

    pub fn by_exposed(&self, name: &str) -> Option<&Item> {
        self.items.get(*self.by_exposed.get(name)?)
    }

    /// These tools, classified anew if the lock or what is known to write has changed since they were.
    pub fn reviewed(self: &Arc<Self>, upstream: &config::Upstream, catalog: &Catalog) -> Arc<Self> {
        if self.basis == basis(&self.items, catalog) {
            return self.clone();
        }
        let definitions = self.items.iter().map(|item| item.definition.clone()).collect();
        let list = Self::new(ListKind::Tools, definitions, upstream, catalog);
        list.log_withheld(&upstream.name);
        Arc::new(Self { rejected: self.rejected.clone(), digest: self.digest, ..list })
    }

    /// What was mended, and where.
    pub fn mended(&self) -> impl Iterator<Item = String> {
        let report = |item: &Item| Some(format!("{:?} at {}", item.name, item.mended.as_ref()?.places));
        self.items.iter().filter_map(report).map(|report| redact(&report).into())
    }

    /// The names of the tools that wait for approval, safe to show.
    pub fn withheld(&self) -> impl Iterator<Item = String> {
        self.items.iter().filter(|item| item.is_withheld).map(|item| visible(&redact(&item.name)).into_owned())
    }

    pub fn log_withheld(&self, upstream: &str) {
        let count = self.withheld().count();
        if count > 0 {
            let tools = self.withheld().take(20).collect::<Vec<_>>().join(", ");
            tracing::warn!(
                upstream,
                count,
                tools,
                "new or changed tools are withheld until `toolweir manifest approve`"
            );
        }
    }
}

fn basis(items: &[Item], catalog: &Catalog) -> (Approved, usize) {
    let overruled = items.iter().filter(|item| item.read_only_hint && catalog.seen_writing.contains(&item.name));
    (catalog.approved.clone(), overruled.count())
}

impl Item {
    /// Its name on one upstream's `endpoint`, or with none on `/mcp`.
    pub fn offered_as(&self, endpoint: Option<&str>) -> Option<&str> {
        if endpoint.is_none() { self.exposed.as_deref() } else { Some(&self.name) }
    }

    /// The definition that clients are given.
    pub fn served(&self) -> &str {
        self.mended.as_ref().map_or(self.definition.get(), |mended| &mended.text)
    }

    /// Opens what lists rewrite and what classifies a tool.
    pub fn outline(definition: &str) -> serde_json::Result<Document<&str>> {
        let opens = |depth, name: &str| depth < 3 && matches!(name, "annotations" | "outputSchema" | "_meta" | "ui");
        Document::parse(definition, opens)
    }

    /// Says why the definition is unusable, if it is.
    pub fn read(
        list: ListKind,
        definition: Box<RawValue>,
        upstream: &config::Upstream,
        catalog: &Catalog,
    ) -> Result<Self, String> {
        let document = Self::outline(definition.get()).map_err(|error| format!("is unreadable: {error}"))?;
        let root = document.root();
        let (key, mut kind) = match list {
            ListKind::Tools | ListKind::Prompts => ("name", Kind::Prompt),
            ListKind::Resources => ("uri", Kind::Resource),
            ListKind::Templates => ("uriTemplate", Kind::Resource),
        };
        let name: Box<str> = root.text_of(key).filter(|name| !name.is_empty()).ok_or(format!("has no {key}"))?.into();
        // A client that read the other spelling could be shown a name from another upstream.
        if root.ambiguous_member(&[key, "inputSchema", "annotations"]).is_some() {
            return Err(format!("({name:?}) repeats a member"));
        }
        let hint = |name| root.at(&["annotations", name]).map(Node::raw);
        let read_only_hint = hint("readOnlyHint") == Some("true");
        let is_unmarked = !matches!(hint("readOnlyHint"), Some("true" | "false"))
            && hint("destructiveHint") != Some("true")
            && !upstream.write_tools.matches(&name);
        let visibility = root.at(&["_meta", "ui", "visibility"]).filter(|it| it.is_array());
        let is_for_apps = visibility.is_some_and(|it| !it.raw().contains(r#""model""#));
        let mended = mend(list, definition.get()).map_err(|why| format!("({name:?}) {why}"))?.map(Box::new);
        let served = mended.as_ref().and_then(|mended| Document::shallow(&*mended.text).ok());
        let member = |name| served.as_ref().map_or(root, Document::root).get(name).map(Node::raw);
        let mut schema = (list == ListKind::Prompts).then(|| Schema::of_prompt(member("arguments")));
        let mut mirrors = ParamHeaders::default();
        let mut approval = None;
        if list == ListKind::Tools {
            let input = member("inputSchema").unwrap_or("{}");
            mirrors = ParamHeaders::from_schema(input).map_err(|error| format!("({name:?}) is invalid: {error}"))?;
            schema = Some(Schema::new(input));
            approval = catalog.approved.as_ref().map(|approved| {
                Tool::parse(definition.get()).is_ok_and(|tool| approved.get(tool.name()) == Some(&tool.digest()))
            });
            // Approving a definition accepts what it says of itself.
            let was_write =
                approval != Some(true) && (catalog.has_lost_history || catalog.seen_writing.contains(&name));
            kind = Kind::Tool { access: policy::access(upstream, &name, read_only_hint, was_write) };
        }
        Ok(Self {
            name,
            exposed: None,
            digest: FixedState::default().hash_one(definition.get()),
            definition,
            mended,
            kind,
            read_only_hint,
            is_unmarked,
            is_withheld: approval == Some(false),
            is_for_apps,
            schema,
            validates: list == ListKind::Tools && upstream.validate,
            mirrors,
        })
    }
}
