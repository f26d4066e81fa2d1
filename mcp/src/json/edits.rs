//! Changes to a [`Document`](super::Document), applied while its text is copied.

use std::borrow::Cow;

use super::Node;

/// Splices for one document. Values are raw JSON; added names must need no escaping.
#[derive(Clone, Debug, Default)]
pub struct Edits<'a> {
    edits: Vec<(u32, Edit<'a>)>,
}

#[derive(Clone, Debug)]
enum Edit<'a> {
    Replace(Cow<'a, str>),
    Remove,
    Add(Member<'a>),
    /// Adds to a `_meta` that the object does not have yet.
    AddMeta(Member<'a>),
}

#[derive(Clone, Debug)]
struct Member<'a> {
    name: &'static str,
    value: Cow<'a, str>,
}

impl<'a> Edits<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces a value. The last `replace` or `remove` of a node wins, and overrules edits inside it.
    pub fn replace(&mut self, node: Node<'_>, value: impl Into<Cow<'a, str>>) {
        self.edits.push((node.index, Edit::Replace(value.into())));
    }

    /// Removes a member or an element, with its comma.
    pub fn remove(&mut self, node: Node<'_>) {
        self.edits.push((node.index, Edit::Remove));
    }

    /// Removes the member `name`, if `object` has it.
    pub fn unset(&mut self, object: Node<'_>, name: &str) {
        if let Some(member) = object.get(name) {
            self.remove(member);
        }
    }

    /// Replaces or adds a member of an opened object.
    pub fn set(&mut self, object: Node<'_>, name: &'static str, value: impl Into<Cow<'a, str>>) {
        match object.get(name) {
            Some(member) => self.replace(member, value),
            None if object.is_object() && object.is_opened() => {
                self.edits.push((object.index, Edit::Add(Member { name, value: value.into() })));
            }
            None => {}
        }
    }

    /// Replaces or adds a member of `holder`'s `_meta`, which is made if need be.
    pub fn set_meta(&mut self, holder: Node<'_>, name: &'static str, value: impl Into<Cow<'a, str>>) {
        match holder.get("_meta") {
            Some(meta) if meta.is_object() => self.set(meta, name, value),
            _ if holder.is_object() => {
                self.unset(holder, "_meta");
                self.edits.push((holder.index, Edit::AddMeta(Member { name, value: value.into() })));
            }
            _ => {}
        }
    }

    /// The raw value of each of `nodes`, or its replacement if it has one.
    pub(crate) fn values_of<'n>(&mut self, nodes: impl Iterator<Item = Node<'n>>) -> Vec<String> {
        self.edits.sort_by_key(|(index, _)| *index);
        let value = |node: Node<'_>| {
            let first = self.edits.partition_point(|(index, _)| *index < node.index);
            match final_edit(node, &self.edits[first..]) {
                Some(Edit::Replace(value)) => value.to_string(),
                _ => node.raw().to_owned(),
            }
        };
        nodes.map(value).collect()
    }

    /// The text of `node` with the edits that fall inside it.
    pub fn apply(mut self, node: Node<'_>) -> String {
        self.edits.sort_by_key(|(index, _)| *index);
        let growth: usize = self.edits.iter().map(|(_, edit)| edit.growth()).sum();
        let mut out = String::with_capacity(node.raw().len() + growth);
        let first = self.edits.partition_point(|(index, _)| *index < node.index);
        write(node, take_below(&mut &self.edits[first..], node.indexed().next), &mut out);
        out
    }
}

impl Edit<'_> {
    fn growth(&self) -> usize {
        match self {
            Self::Replace(value) => value.len(),
            Self::Remove => 0,
            Self::Add(member) | Self::AddMeta(member) => member.name.len() + member.value.len() + 16,
        }
    }
}

type Sorted<'e, 'a> = &'e [(u32, Edit<'a>)];

fn take_below<'e, 'a>(edits: &mut Sorted<'e, 'a>, end: u32) -> Sorted<'e, 'a> {
    let (taken, rest) = edits.split_at(edits.iter().take_while(|(index, _)| *index < end).count());
    *edits = rest;
    taken
}

/// The edit that decides what becomes of `node` as a whole.
fn final_edit<'e, 'a>(node: Node<'_>, edits: Sorted<'e, 'a>) -> Option<&'e Edit<'a>> {
    let own = edits.iter().take_while(|(index, _)| *index == node.index).map(|(_, edit)| edit);
    own.filter(|edit| matches!(edit, Edit::Replace(_) | Edit::Remove)).last()
}

/// Copies `node` to `out`, applying `edits`, which are those on `node` and inside it.
fn write(node: Node<'_>, mut edits: Sorted<'_, '_>, out: &mut String) {
    if let Some(Edit::Replace(value)) = final_edit(node, edits) {
        return out.push_str(value);
    }
    if edits.is_empty() || !node.is_opened() {
        return out.push_str(node.raw());
    }
    let own = take_below(&mut edits, node.index + 1);
    let span = node.indexed().value.range();
    let mut copied = span.start + 1;
    out.push_str(&node.text[span.start..copied]);
    let mut empty = true;
    for child in node.children() {
        let indexed = child.indexed();
        let inside = take_below(&mut edits, indexed.next);
        if !matches!(final_edit(child, inside), Some(Edit::Remove)) {
            // What stands before a child holds its comma, which the first one kept must lose.
            let follows_removed = empty && copied != span.start + 1;
            let from = if follows_removed { indexed.name.start as usize } else { copied };
            out.push_str(&node.text[from..indexed.value.start as usize]);
            write(child, inside, out);
            empty = false;
        }
        copied = indexed.value.end as usize;
    }
    write_additions(own, empty, out);
    out.push_str(&node.text[copied..span.end]);
}

fn write_additions(own: Sorted<'_, '_>, mut empty: bool, out: &mut String) {
    let mut meta_empty = true;
    for (_, edit) in own {
        if let Edit::Add(Member { name, value }) = edit {
            write_member(name, value, &mut empty, out);
        }
    }
    for (_, edit) in own {
        if let Edit::AddMeta(Member { name, value }) = edit {
            if meta_empty {
                write_member("_meta", "{", &mut empty, out);
            }
            write_member(name, value, &mut meta_empty, out);
        }
    }
    if !meta_empty {
        out.push('}');
    }
}

fn write_member(name: &str, value: &str, first: &mut bool, out: &mut String) {
    out.extend([if std::mem::take(first) { "\"" } else { ",\"" }, name, "\":", value]);
}
