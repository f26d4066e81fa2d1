//! Finds where the members of a JSON text stand, in the one pass in which serde_json checks it.

use std::{fmt, ops::Range};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Decides whether to look inside an object or array, given its depth (the root's members are at 1) and its name.
/// The elements of an array go by the array's name.
pub type Open = fn(depth: usize, name: &str) -> bool;

#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// One value. Entries are in text order, so a container's descendants follow it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    /// The quoted name; empty, and at the value's start, for the root and for an array's elements.
    pub name: Span,
    pub value: Span,
    /// The index after this entry's last descendant.
    pub next: u32,
    /// The [`sketch`] of the unescaped name.
    pub sketch: u16,
    pub opened: bool,
    pub escaped_name: bool,
}

/// Tells most names apart, so that a look-up seldom has to read the text.
#[inline]
pub(super) fn sketch(name: &str) -> u16 {
    u16::from_le_bytes([name.len() as u8, name.as_bytes().last().copied().unwrap_or_default()])
}

pub(super) fn outline(text: &str, open: Open) -> serde_json::Result<Vec<Entry>> {
    if u32::try_from(text.len()).is_err() {
        return Err(de::Error::custom("JSON text over 4 GiB"));
    }
    let mut walk = Walk { text, open, entries: Vec::with_capacity(24), at: 0 };
    let mut parser = serde_json::Deserializer::from_str(text);
    Value { walk: &mut walk, depth: 0, label: "", name: None }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(walk.entries)
}

struct Walk<'t> {
    text: &'t str,
    open: Open,
    entries: Vec<Entry>,
    /// Where the last token ended. serde_json keeps its own position private.
    at: usize,
}

impl Walk<'_> {
    /// Moves to the next value or closing bracket. The parser has checked, or will check, what lies between.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n' | b':' | b',') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    fn pass(&mut self, raw: &RawValue) -> Span {
        let start = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.at = start + raw.get().len();
        Span { start: start as u32, end: self.at as u32 }
    }
}

struct Value<'w, 't> {
    walk: &'w mut Walk<'t>,
    depth: usize,
    label: &'w str,
    name: Option<(Span, bool)>,
}

impl<'t> DeserializeSeed<'t> for Value<'_, 't> {
    type Value = ();

    fn deserialize<D: Deserializer<'t>>(self, parser: D) -> Result<(), D::Error> {
        let Self { walk, depth, label, name } = self;
        let opened = matches!(walk.peek(), Some(b'{' | b'[')) && (depth == 0 || (walk.open)(depth, label));
        let here = Span { start: walk.at as u32, end: walk.at as u32 };
        let (name, escaped_name) = name.unwrap_or((here, false));
        let index = walk.entries.len();
        walk.entries.push(Entry { name, value: here, next: 0, sketch: sketch(label), opened, escaped_name });
        if opened {
            walk.at += 1;
            parser.deserialize_any(Inside { walk, depth: depth + 1, label })?;
            walk.peek();
            walk.at += 1;
        } else {
            walk.pass(de::Deserialize::deserialize(parser)?);
        }
        walk.entries[index].value.end = walk.at as u32;
        walk.entries[index].next = walk.entries.len() as u32;
        Ok(())
    }
}

struct Inside<'w, 't> {
    walk: &'w mut Walk<'t>,
    depth: usize,
    label: &'w str,
}

impl<'t> Visitor<'t> for Inside<'_, 't> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or array")
    }

    fn visit_map<A: MapAccess<'t>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(raw) = members.next_key::<&RawValue>()? {
            let span = self.walk.pass(raw);
            let label = super::unquote(raw.get()).unwrap_or_default();
            let name = Some((span, label.len() + 2 != raw.get().len()));
            members.next_value_seed(Value { walk: self.walk, depth: self.depth, label: &label, name })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut elements: A) -> Result<(), A::Error> {
        let Self { walk, depth, label } = self;
        while elements.next_element_seed(Value { walk, depth, label, name: None })?.is_some() {}
        Ok(())
    }
}
