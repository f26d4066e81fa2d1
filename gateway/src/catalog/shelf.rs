//! One upstream's list of one kind, indexed for routing.

use foldhash::{HashMap, HashSet};
use mcp::{Document, ListKind, mirror::Mirrors};
use policy::{Kind, Schema};
use serde_json::value::RawValue;

use super::{Catalog, approval::is_approved};
use crate::uri;

pub(crate) struct Shelf {
    pub entries: Vec<Entry>,
    /// What was left out, and why.
    pub rejected: Vec<String>,
    /// Of the list as the upstream gave it.
    pub digest: blake3::Hash,
    by_name: HashMap<Box<str>, usize>,
    by_exposed: HashMap<Box<str>, usize>,
}

/// A tool, prompt, resource or template.
pub(crate) struct Entry {
    /// The upstream's own name, URI or URI template.
    pub name: Box<str>,
    /// The same on `/mcp`. `None` if it collides with another's.
    pub exposed: Option<Box<str>>,
    pub definition: Box<RawValue>,
    pub kind: Kind,
    pub read_only_hint: bool,
    /// Whether it is a tool that the lock does not approve.
    pub is_withheld: bool,
    pub schema: Option<Schema>,
    pub mirrors: Mirrors,
}

impl Shelf {
    pub fn digest_of(items: &[Box<RawValue>]) -> blake3::Hash {
        items.iter().fold(&mut blake3::Hasher::new(), |hasher, item| hasher.update(item.get().as_bytes())).finalize()
    }

    /// A definition that is unusable is left out by itself.
    pub fn new(kind: ListKind, items: Vec<Box<RawValue>>, upstream: &config::Upstream, catalog: &Catalog) -> Self {
        let digest = Self::digest_of(&items);
        let (mut entries, mut rejected, mut names) = (Vec::new(), Vec::new(), HashSet::default());
        for (index, item) in items.into_iter().enumerate() {
            match Entry::read(kind, item, upstream, catalog) {
                Ok(entry) if names.insert(entry.name.clone()) => entries.push(entry),
                Ok(entry) => rejected.push(format!("{:?} is listed again; the first definition holds", entry.name)),
                Err(why) => rejected.push(format!("item {} of {} {why}", index + 1, kind.member())),
            }
        }
        if matches!(kind, ListKind::Tools | ListKind::Prompts) {
            let exposed = policy::expose(&upstream.name, &upstream.aliases, entries.iter().map(|entry| &*entry.name));
            rejected.extend(exposed.collisions.iter().map(ToString::to_string));
            entries.iter_mut().zip(exposed.names).for_each(|(entry, name)| entry.exposed = name.map(Into::into));
        } else {
            entries.iter_mut().for_each(|entry| entry.exposed = Some(uri::expose(&upstream.name, &entry.name).into()));
        }
        let indexed = || entries.iter().enumerate();
        let by_name = indexed().map(|(index, entry)| (entry.name.clone(), index)).collect();
        let by_exposed = indexed().filter_map(|(index, entry)| Some((entry.exposed.clone()?, index))).collect();
        Self { entries, rejected, digest, by_name, by_exposed }
    }

    pub fn by_name(&self, name: &str) -> Option<&Entry> {
        self.entries.get(*self.by_name.get(name)?)
    }

    pub fn by_exposed(&self, name: &str) -> Option<&Entry> {
        self.entries.get(*self.by_exposed.get(name)?)
    }
}

impl Entry {
    /// Opens what lists rewrite and what classifies a tool.
    pub fn outline(definition: &RawValue) -> serde_json::Result<Document<&str>> {
        let opens = |depth, name: &str| depth < 3 && matches!(name, "annotations" | "outputSchema" | "_meta" | "ui");
        Document::parse(definition.get(), opens)
    }

    fn read(
        list: ListKind,
        definition: Box<RawValue>,
        upstream: &config::Upstream,
        catalog: &Catalog,
    ) -> Result<Self, String> {
        let document = Self::outline(&definition).map_err(|error| format!("is unreadable: {error}"))?;
        let root = document.root();
        let (key, mut kind) = match list {
            ListKind::Tools | ListKind::Prompts => ("name", Kind::Prompt),
            ListKind::Resources => ("uri", Kind::Resource),
            ListKind::Templates => ("uriTemplate", Kind::Resource),
        };
        let name: Box<str> = root.text_of(key).filter(|name| !name.is_empty()).ok_or(format!("has no {key}"))?.into();
        // A client that read the other spelling could be shown a name from another upstream.
        if root.disguised_member(&[key, "inputSchema", "annotations"]).is_some() {
            return Err(format!("({name:?}) repeats a member"));
        }
        let read_only_hint = root.at(&["annotations", "readOnlyHint"]).is_some_and(|hint| hint.is_true());
        let (mut schema, mut mirrors, mut approval) = (None, Mirrors::default(), None);
        if list == ListKind::Tools {
            let input = root.get("inputSchema").filter(|input| input.is_object());
            let input = input.ok_or_else(|| format!("({name:?}) has no inputSchema object"))?.raw();
            mirrors = Mirrors::from_schema(input).map_err(|error| format!("({name:?}) is invalid: {error}"))?;
            schema = upstream.validate.then(|| Schema::new(input));
            approval = is_approved(&catalog.approved, definition.get());
            // Approving a definition accepts what it says of itself.
            let was_write = approval != Some(true) && catalog.seen_writing.contains(&name);
            kind = Kind::Tool { access: policy::access(upstream, &name, read_only_hint, was_write) };
        }
        Ok(Self {
            name,
            exposed: None,
            definition,
            kind,
            read_only_hint,
            is_withheld: approval == Some(false),
            schema,
            mirrors,
        })
    }
}
