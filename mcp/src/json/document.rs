//! A checked JSON text, and views of the values in it.

use std::{borrow::Cow, collections::HashSet, fmt};

use smallvec::SmallVec;

use super::{
    Open, fold_case,
    outline::{Entry, outline, sketch},
    same_folded, unquote,
};

/// Valid JSON text with an outline of the objects and arrays that were opened.
#[derive(Clone)]
pub struct Document<Text = String> {
    text: Text,
    entries: Vec<Entry>,
}

impl<Text: AsRef<str>> Document<Text> {
    /// Checks all of `text`. The root is always opened, and below it whatever `open` chooses.
    pub fn parse(text: Text, open: Open) -> serde_json::Result<Self> {
        let entries = outline(text.as_ref(), open)?;
        Ok(Self { text, entries })
    }

    /// Opens the root alone.
    pub fn shallow(text: Text) -> serde_json::Result<Self> {
        Self::parse(text, |_, _| false)
    }

    #[inline]
    pub fn root(&self) -> Node<'_> {
        Node { text: self.text.as_ref(), entries: &self.entries, index: 0 }
    }

    /// The node that was at [`Node::position`].
    #[inline]
    pub(crate) fn node(&self, position: u32) -> Node<'_> {
        Node { index: position, ..self.root() }
    }

    pub fn text(&self) -> &str {
        self.text.as_ref()
    }
}

impl<Text: AsRef<str>> fmt::Debug for Document<Text> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

/// One value in a [`Document`]. A container that was not opened has no children.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) text: &'a str,
    entries: &'a [Entry],
    pub(super) index: u32,
}

impl<'a> Node<'a> {
    #[inline]
    pub(super) fn entry(self) -> &'a Entry {
        &self.entries[self.index as usize]
    }

    pub(crate) fn position(self) -> u32 {
        self.index
    }

    /// The value exactly as it was written.
    #[inline]
    pub fn raw(self) -> &'a str {
        &self.text[self.entry().value.range()]
    }

    /// The member's name; empty for the root and for an array's elements.
    #[inline]
    pub fn name(self) -> Cow<'a, str> {
        let entry = self.entry();
        let quoted = &self.text[entry.name.range()];
        if entry.escaped_name {
            return unquote(quoted).unwrap_or(Cow::Borrowed(quoted));
        }
        Cow::Borrowed(quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default())
    }

    #[inline]
    fn is_named(self, name: &str) -> bool {
        let Entry { name: quoted, escaped_name, .. } = *self.entry();
        let inside = self.text.as_bytes().get(quoted.start as usize + 1..(quoted.end as usize).saturating_sub(1));
        if escaped_name { self.name() == name } else { inside == Some(name.as_bytes()) }
    }

    /// An object's members or an array's elements.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Node<'a>> + Clone {
        let (mut index, end) = (self.index + 1, self.entry().next);
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Node { index, ..self })?;
            index = child.entry().next;
            Some(child)
        })
    }

    #[inline]
    pub fn get(self, name: &str) -> Option<Node<'a>> {
        let wanted = sketch(name);
        self.children().find(|child| child.entry().sketch == wanted && child.is_named(name))
    }

    /// Follows several names down.
    pub fn at(self, path: &[&str]) -> Option<Node<'a>> {
        path.iter().try_fold(self, |node, name| node.get(name))
    }

    /// The text of the member `name`, if it is a string.
    pub fn text_of(self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name)?.as_str()
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        unquote(self.raw())
    }

    pub fn as_i64(self) -> Option<i64> {
        self.raw().parse().ok()
    }

    #[inline]
    pub fn is_object(self) -> bool {
        self.raw().starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.raw().starts_with('[')
    }

    pub fn is_string(self) -> bool {
        self.raw().starts_with('"')
    }

    pub fn is_true(self) -> bool {
        self.raw() == "true"
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.raw() == "null"
    }

    /// A member of this object that repeats an earlier one, ignoring case.
    pub fn repeated_member(self) -> Option<Node<'a>> {
        const FEW: usize = 12;
        if self.children().nth(FEW).is_some() {
            let mut seen = HashSet::new();
            return self.children().find(|child| !seen.insert(fold_case(&child.name()).into_owned()));
        }
        let mut seen = SmallVec::<[Cow<'_, str>; FEW]>::new();
        self.children().find(|child| {
            let name = child.name();
            let repeated = seen.iter().any(|earlier| same_folded(earlier, &name));
            seen.push(name);
            repeated
        })
    }

    /// A member that another parser could take for one of `known` while we do not: a repeat, or another letter case.
    pub fn disguised_member(self, known: &[&str]) -> Option<Node<'a>> {
        let mut seen = 0u64;
        self.children().find(|child| {
            let name = child.name();
            if let Some(index) = known.iter().position(|known| *known == name) {
                let repeated = seen & (1 << index) != 0;
                seen |= 1 << index;
                return repeated;
            }
            known.iter().any(|known| same_folded(known, &name))
        })
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.raw())
    }
}
