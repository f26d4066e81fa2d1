//! A checked JSON text, and views of the values in it.

use std::{borrow::Cow, cell::LazyCell, collections::HashSet, fmt};

use super::{
    Open, fold_case,
    outline::{Entry, Form, Outline, Spelling, outline, sketch},
    same_folded, unquote,
};

/// Valid JSON text with an outline of the objects and arrays that were opened.
#[derive(Clone)]
pub struct Document<Text = String> {
    text: Text,
    outline: Outline,
}

impl<Text: AsRef<str>> Document<Text> {
    /// Checks all of `text`. The root is always opened, and below it whatever `open` chooses.
    pub fn parse(text: Text, open: Open) -> serde_json::Result<Self> {
        Ok(Self { outline: outline(text.as_ref(), Some(open))?, text })
    }

    /// Opens everything.
    pub fn whole(text: Text) -> serde_json::Result<Self> {
        Ok(Self { outline: outline(text.as_ref(), None)?, text })
    }

    /// Opens the root alone.
    pub fn shallow(text: Text) -> serde_json::Result<Self> {
        Self::parse(text, |_, _| false)
    }

    #[inline]
    pub fn root(&self) -> Node<'_> {
        Node { text: self.text.as_ref(), entries: &self.outline.entries, index: 0 }
    }

    /// The node that was at [`Node::position`].
    #[inline]
    pub(crate) fn node(&self, position: u32) -> Node<'_> {
        Node { index: position, ..self.root() }
    }

    pub fn text(&self) -> &str {
        self.text.as_ref()
    }

    /// The memory that the outline takes, beside the text.
    pub(crate) fn outline_bytes(&self) -> usize {
        size_of_val(&self.outline.entries[..])
    }

    /// How deep arrays and objects nest, opened or not.
    pub fn depth(&self) -> usize {
        self.outline.depth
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

    #[inline]
    pub(super) fn is_opened(self) -> bool {
        self.entry().form == Form::Opened
    }

    pub(crate) fn position(self) -> u32 {
        self.index
    }

    /// The value exactly as it was written.
    #[inline]
    pub fn raw(self) -> &'a str {
        &self.text[self.entry().value.range()]
    }

    /// It tells the value's type.
    #[inline]
    pub fn first_byte(self) -> u8 {
        self.text.as_bytes()[self.entry().value.start as usize]
    }

    /// The member's name; empty for the root and for an array's elements.
    #[inline]
    pub fn name(self) -> Cow<'a, str> {
        let entry = self.entry();
        let quoted = &self.text[entry.name.range()];
        if entry.spelling == Spelling::Escaped {
            return unquote(quoted).unwrap_or(Cow::Borrowed(quoted));
        }
        Cow::Borrowed(quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default())
    }

    #[inline]
    fn is_named(self, name: &str) -> bool {
        let Entry { name: quoted, spelling, .. } = *self.entry();
        let inside = self.text.as_bytes().get(quoted.start as usize + 1..(quoted.end as usize).saturating_sub(1));
        match spelling {
            // A name that is too long to be this one, even with every byte escaped, is not read.
            Spelling::Escaped => quoted.range().len() <= name.len() * r"\u0000".len() + 2 && self.name() == name,
            _ => inside == Some(name.as_bytes()),
        }
    }

    /// An object's members or an array's elements.
    #[inline]
    pub fn children(self) -> Children<'a> {
        Children { next: Node { index: self.index + 1, ..self }, end: self.entry().next }
    }

    /// This value and every one inside it that has an entry, in text order.
    #[inline]
    pub fn with_descendants(self) -> impl Iterator<Item = Node<'a>> {
        (self.index..self.entry().next).map(move |index| Node { index, ..self })
    }

    /// Whether no container in it is shut.
    pub fn is_whole(self) -> bool {
        self.with_descendants().all(|node| node.is_opened() || !matches!(node.first_byte(), b'{' | b'['))
    }

    #[inline]
    pub fn get(self, name: &str) -> Option<Node<'a>> {
        let wanted = sketch(name.as_bytes());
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

    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let Entry { value, form, .. } = *self.entry();
        match form {
            Form::PlainString => self.text.get(value.start as usize + 1..value.end as usize - 1).map(Cow::Borrowed),
            _ => unquote(self.raw()),
        }
    }

    pub fn as_i64(self) -> Option<i64> {
        self.raw().parse().ok()
    }

    #[inline]
    pub fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    #[inline]
    pub fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    #[inline]
    pub fn is_string(self) -> bool {
        self.first_byte() == b'"'
    }

    pub fn is_true(self) -> bool {
        self.first_byte() == b't'
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.first_byte() == b'n'
    }

    /// The sketch, unless a name with another could still be the same in another letter case.
    #[inline]
    fn sure_sketch(self) -> Option<u16> {
        let entry = self.entry();
        (entry.spelling == Spelling::Ascii).then_some(entry.sketch)
    }

    /// A member of this object that repeats an earlier one, ignoring case.
    pub fn repeated_member(self) -> Option<Node<'a>> {
        const FEW: usize = 24;
        // A bit for each sketch so far, which mostly shows that a name is new.
        let mut marks = 0u128;
        for (count, child) in self.children().enumerate() {
            // A name that must be unescaped or folded is read once, and not again for each of the others.
            let Some(own) = child.sure_sketch().filter(|_| count < FEW) else {
                let mut seen = HashSet::new();
                return self.children().find(|child| !seen.insert(fold_case(child.name())));
            };
            let mark = 1 << (own.wrapping_mul(0x9e37) >> 9);
            let repeats = |other: Node<'_>| other.entry().sketch == own && same_folded(&other.name(), &child.name());
            if marks & mark != 0 && self.children().take(count).any(repeats) {
                return Some(child);
            }
            marks |= mark;
        }
        None
    }

    /// A member that another parser could take for one of `known`, which are ASCII, while we do not: a repeat, or another
    /// letter case.
    #[inline]
    pub fn disguised_member(self, known: &[&str]) -> Option<Node<'a>> {
        let mut seen = 0u64;
        self.children().find(|child| {
            let (own, written) = (child.sure_sketch(), LazyCell::new(|| child.name()));
            let may_match = |name: &str| own.is_none_or(|own| own == sketch(name.as_bytes()));
            let mut alike = known.iter().enumerate().filter(|(_, name)| may_match(name));
            alike.any(|(index, name)| {
                if !child.is_named(name) {
                    return same_folded(name, &written);
                }
                let repeated = seen & (1 << index) != 0;
                seen |= 1 << index;
                repeated
            })
        })
    }
}

#[derive(Clone)]
pub struct Children<'a> {
    next: Node<'a>,
    end: u32,
}

impl<'a> Iterator for Children<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let child = (self.next.index < self.end).then_some(self.next)?;
        self.next.index = child.entry().next;
        Some(child)
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.raw())
    }
}
