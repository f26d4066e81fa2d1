//! A checked JSON text, and views of the values in it.

use std::{borrow::Cow, cell::LazyCell, collections::HashSet, fmt};

use super::{
    Open, fold_case,
    outline::{IndexedValue, NameEncoding, Opening, Outline, ValueForm, hash_bit, name_hash, outline},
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
        Self::parse_or_return(text, open, None).map_err(|(error, _)| error)
    }

    /// As `parse`, but opens to the bottom what `throughout` chooses too, and gives the text back if it is not JSON.
    pub(crate) fn parse_or_return(
        text: Text,
        open: Open,
        throughout: Option<Open>,
    ) -> Result<Self, (serde_json::Error, Text)> {
        match outline(text.as_ref(), Opening::Chosen { open, throughout }) {
            Ok(outline) => Ok(Self { text, outline }),
            Err(error) => Err((error, text)),
        }
    }

    /// Parses `text` and opens every container in it.
    pub fn whole(text: Text) -> serde_json::Result<Self> {
        Ok(Self { outline: outline(text.as_ref(), Opening::All)?, text })
    }

    /// Parses `text` and opens only the root.
    pub fn shallow(text: Text) -> serde_json::Result<Self> {
        Self::parse(text, |_, _| false)
    }

    #[inline]
    pub fn root(&self) -> Node<'_> {
        Node { text: self.text.as_ref(), values: &self.outline.values, index: 0 }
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
        size_of_val(&self.outline.values[..])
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
    values: &'a [IndexedValue],
    pub(super) index: u32,
}

impl<'a> Node<'a> {
    #[inline]
    pub(super) fn indexed(self) -> &'a IndexedValue {
        &self.values[self.index as usize]
    }

    #[inline]
    pub(super) fn is_opened(self) -> bool {
        matches!(self.indexed().form, ValueForm::Opened | ValueForm::OpenedThroughout)
    }

    pub(crate) fn position(self) -> u32 {
        self.index
    }

    /// The value exactly as it was written.
    #[inline]
    pub fn raw(self) -> &'a str {
        &self.text[self.indexed().value.range()]
    }

    /// The first byte of the value's text, which tells its type.
    #[inline]
    pub fn first_byte(self) -> u8 {
        self.text.as_bytes()[self.indexed().value.start as usize]
    }

    /// The member's name; empty for the root and for an array's elements.
    #[inline(always)]
    pub fn name(self) -> Cow<'a, str> {
        let IndexedValue { name: quoted, encoding, .. } = *self.indexed();
        if encoding == NameEncoding::Escaped {
            return self.unescaped_name();
        }
        Cow::Borrowed(self.text.get(quoted.start as usize + 1..(quoted.end as usize).saturating_sub(1)).unwrap_or(""))
    }

    #[cold]
    fn unescaped_name(self) -> Cow<'a, str> {
        unquote(self.raw_name()).unwrap_or(Cow::Borrowed(self.raw_name()))
    }

    /// The member's name exactly as it was written, with its quotes.
    pub fn raw_name(self) -> &'a str {
        &self.text[self.indexed().name.range()]
    }

    #[inline(always)]
    fn is_named(self, name: &str) -> bool {
        let IndexedValue { name: quoted, encoding, .. } = *self.indexed();
        let inside = self.text.as_bytes().get(quoted.start as usize + 1..(quoted.end as usize).saturating_sub(1));
        match encoding {
            NameEncoding::Escaped => self.has_escaped_name(name),
            _ => inside == Some(name.as_bytes()),
        }
    }

    /// A name that is too long to be this one, even with every byte escaped, is not read.
    #[cold]
    fn has_escaped_name(self, name: &str) -> bool {
        self.indexed().name.range().len() <= name.len() * r"\u0000".len() + 2 && self.name() == name
    }

    /// An object's members or an array's elements.
    #[inline]
    pub fn children(self) -> Children<'a> {
        Children { next: Node { index: self.index + 1, ..self }, end: self.indexed().next }
    }

    /// This value and every one inside it that is in the outline, in text order.
    #[inline]
    pub fn with_descendants(self) -> impl Iterator<Item = Node<'a>> {
        (self.index..self.indexed().next).map(move |index| Node { index, ..self })
    }

    /// Whether every container in this value was opened, so that all of it can be walked.
    pub fn is_whole(self) -> bool {
        self.indexed().form == ValueForm::OpenedThroughout
            || self.with_descendants().all(|node| node.is_opened() || !matches!(node.first_byte(), b'{' | b'['))
    }

    /// The first member called `name`. `None` too if this is not an opened object.
    // Inlined, the name is a constant, and so are its hash and the length to compare.
    #[inline(always)]
    pub fn get(self, name: &str) -> Option<Node<'a>> {
        let wanted = name_hash(name.as_bytes());
        self.children().find(|child| child.indexed().name_hash == wanted && child.is_named(name))
    }

    /// Follows `path` down through nested objects.
    pub fn at(self, path: &[&str]) -> Option<Node<'a>> {
        path.iter().try_fold(self, |node, name| node.get(name))
    }

    /// The text of the member `name`, if it is a string.
    pub fn text_of(self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name)?.as_str()
    }

    /// A string's text, borrowed unless it has escapes. `None` for any other value.
    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let IndexedValue { value, form, .. } = *self.indexed();
        match form {
            ValueForm::PlainString => {
                self.text.get(value.start as usize + 1..value.end as usize - 1).map(Cow::Borrowed)
            }
            _ => unquote(self.raw()),
        }
    }

    /// The value if it is written as an integer: `1.0` and `1e3` are not.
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

    /// The name's [`name_hash`], if the name is plain ASCII. Any other name could fold to one that has a different hash.
    #[inline]
    pub fn ascii_name_hash(self) -> Option<u16> {
        let indexed = self.indexed();
        (indexed.encoding == NameEncoding::Ascii).then_some(indexed.name_hash)
    }

    /// A member of this object that repeats an earlier one, ignoring case.
    pub fn repeated_member(self) -> Option<Node<'a>> {
        const FEW: usize = 24;
        // A bit for each hash so far, which mostly shows that a name is new without comparing it.
        let mut seen_hashes = 0u128;
        for (count, child) in self.children().enumerate() {
            // A name that must be unescaped or folded is read once, and not again for each of the others.
            let Some(own) = child.ascii_name_hash().filter(|_| count < FEW) else {
                let mut seen = HashSet::new();
                return self.children().find(|child| !seen.insert(fold_case(child.name())));
            };
            let mark = hash_bit(own);
            let repeats =
                |other: Node<'_>| other.indexed().name_hash == own && same_folded(&other.name(), &child.name());
            if seen_hashes & mark != 0 && self.children().take(count).any(repeats) {
                return Some(child);
            }
            seen_hashes |= mark;
        }
        None
    }

    /// A member that another parser could take for one of `known`, which are ASCII, while we do not: a repeat, or another
    /// letter case.
    #[inline]
    pub fn ambiguous_member<const N: usize>(self, known: &[&str; N]) -> Option<Node<'a>> {
        self.ambiguous_among(known, &known.map(|name| name_hash(name.as_bytes())))
    }

    fn ambiguous_among(self, known: &[&str], hashes: &[u16]) -> Option<Node<'a>> {
        let mut seen = 0u64;
        self.children().find(|child| {
            let own = child.ascii_name_hash();
            let written = LazyCell::new(|| child.name());
            let alike = hashes.iter().enumerate().filter(|(_, hash)| own.is_none_or(|own| own == **hash));
            let verdict = alike.map(|(index, _)| index).find_map(|index| {
                if !child.is_named(known[index]) {
                    return same_folded(known[index], &written).then_some(true);
                }
                let repeated = seen & (1 << index) != 0;
                seen |= 1 << index;
                Some(repeated)
            });
            verdict == Some(true)
        })
    }
}

/// The iterator of [`Node::children`].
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
        self.next.index = child.indexed().next;
        Some(child)
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.raw())
    }
}
