//! Checks a JSON text and notes where its values stand, in one pass.
//!
//! It accepts exactly what serde_json does when it skips a value, which property tests hold it to, and serde_json words
//! the error for the rest. The reason to have it is speed: see `docs/architecture.md`.

use std::{
    borrow::Cow,
    ops::{Range, RangeInclusive},
};

use fearless_simd::{Level, dispatch, prelude::*, u8x32};
use serde::de::{Error, IgnoredAny};
use smallvec::SmallVec;

use super::strings;

/// Decides whether to look inside an object or array, given its depth (the root's members are at 1) and its name.
/// The elements of an array go by the array's name.
pub type Open = fn(depth: usize, name: &str) -> bool;

/// Which containers an outline looks inside. The root is always one.
#[derive(Clone, Copy)]
pub(super) enum Opening {
    All,
    /// Those that `open` chooses. Of these, the ones that `throughout` chooses are opened to the bottom.
    Chosen {
        open: Open,
        throughout: Option<Open>,
    },
}

/// Whoever walks a document may recurse once for each level that is opened. Unopened levels have no limit here.
const MAX_OPENED: usize = 127;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    fn of(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Where one value, and the name that it has, stand in the text. An outline lists them in text order, so a container's
/// descendants follow it.
#[derive(Clone, Copy, Debug)]
pub(super) struct IndexedValue {
    /// The quoted name; empty, and at the value's start, for the root and for an array's elements.
    pub name: Span,
    pub value: Span,
    /// The index after this value's last descendant.
    pub next: u32,
    /// The [`name_hash`] of the unescaped name.
    pub name_hash: u16,
    pub encoding: NameEncoding,
    pub form: ValueForm,
}

/// How a name is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NameEncoding {
    Ascii,
    Unicode,
    Escaped,
}

/// What the scan learned about a value, so that readers need not look again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueForm {
    /// An object or array whose children are in the outline.
    Opened,
    /// The same, and so is everything below them.
    OpenedThroughout,
    /// A string without escapes, whose text can be borrowed.
    PlainString,
    Other,
}

/// A cheap hash that tells most names apart, so that a look-up seldom has to read the text. It ignores ASCII's case.
#[inline]
pub fn name_hash(name: &[u8]) -> u16 {
    let [first, last] = [name.first(), name.last()].map(|byte| byte.map_or(0, |byte| byte | 0x20));
    u16::from_le_bytes([(name.len() as u8).wrapping_mul(37).wrapping_add(first), last])
}

/// The bit that stands for a [`name_hash`] in a small set of them.
#[inline]
pub fn hash_bit(hash: u16) -> u128 {
    1 << (hash.wrapping_mul(0x9e37) >> 9)
}

/// An index of a JSON text: the root, and every value in a container that was opened.
#[derive(Clone)]
pub(super) struct Outline {
    pub values: Vec<IndexedValue>,
    /// How deep arrays and objects nest, opened or not.
    pub depth: usize,
}

/// Checks `text` and indexes it.
pub(super) fn outline(text: &str, opening: Opening) -> serde_json::Result<Outline> {
    if u32::try_from(text.len()).is_err() {
        return Err(Error::custom("JSON text over 4 GiB"));
    }
    dispatch!(Level::new(), simd => scan(simd, text, opening)).ok_or_else(|| {
        serde_json::from_str::<IgnoredAny>(text).err().unwrap_or_else(|| Error::custom("recursion limit exceeded"))
    })
}

/// A member's quoted name. The root and an array's elements have the default.
#[derive(Clone, Copy, Default)]
struct Name {
    span: Span,
    has_escapes: bool,
}

impl Name {
    #[inline(always)]
    fn is_absent(self) -> bool {
        self.span.end == 0
    }

    #[inline(always)]
    fn inside(self) -> Range<usize> {
        if self.is_absent() { 0..0 } else { self.span.start as usize + 1..self.span.end as usize - 1 }
    }

    #[inline(always)]
    fn read(self, text: &str) -> Cow<'_, str> {
        if self.has_escapes { super::unquote(&text[self.span.range()]) } else { text.get(self.inside()).map(Cow::from) }
            .unwrap_or_default()
    }
}

#[inline(always)]
fn scan<S: Simd>(simd: S, text: &str, opening: Opening) -> Option<Outline> {
    let mut cursor = Cursor { simd, bytes: text.as_bytes(), at: 0 };
    let mut builder = OutlineBuilder {
        text,
        opening,
        whole: None,
        values: Vec::with_capacity(16),
        unclosed: SmallVec::new(),
        labels: SmallVec::new(),
    };
    // The bracket that closes the innermost container, and those of the containers outside it.
    let mut closer = 0;
    let mut outer = SmallVec::<[u8; 64]>::new();
    // A value is indexed if all the containers around it are opened, which is when `depth == opened`.
    let mut depth = 0;
    let mut opened = 0;
    let mut deepest = 0;
    let mut name = Name::default();
    'value: loop {
        let first = cursor.peek()?;
        let start = cursor.at;
        if matches!(first, b'{' | b'[') {
            cursor.at += 1;
            if depth == opened && builder.begin(name, start, depth)? {
                opened += 1;
            }
            outer.push(std::mem::replace(&mut closer, if first == b'{' { b'}' } else { b']' }));
            depth += 1;
            deepest = deepest.max(depth);
            if cursor.peek()? != closer {
                name = cursor.name_within(closer)?;
                continue;
            }
        } else {
            let form = cursor.scalar(first)?;
            if depth == opened {
                builder.add(name, start..cursor.at, form);
            }
        }
        while depth > 0 {
            let next = cursor.peek()?;
            cursor.at += 1;
            if next == b',' {
                name = cursor.name_within(closer)?;
                continue 'value;
            }
            closer = outer.pop().filter(|_| next == closer)?;
            depth -= 1;
            if depth <= opened {
                opened = depth;
                builder.end(cursor.at)?;
            }
        }
        return cursor.peek().is_none().then_some(Outline { values: builder.values, depth: deepest });
    }
}

/// The outline while the scan is under way.
struct OutlineBuilder<'t> {
    text: &'t str,
    opening: Opening,
    /// The index of the unclosed container that is being opened throughout.
    whole: Option<u32>,
    values: Vec<IndexedValue>,
    /// The index of each container whose end is still to come.
    unclosed: SmallVec<[u32; 12]>,
    /// The names of the unclosed containers that have one, to give to `open`. Each is unescaped once, however many
    /// elements go by it.
    labels: SmallVec<[Cow<'t, str>; 8]>,
}

impl OutlineBuilder<'_> {
    #[inline(always)]
    fn add(&mut self, name: Name, value: Range<usize>, form: ValueForm) {
        let (name_hash, encoding) = match self.text.as_bytes().get(name.inside()).filter(|_| !name.has_escapes) {
            Some(plain) => {
                (name_hash(plain), if plain.is_ascii() { NameEncoding::Ascii } else { NameEncoding::Unicode })
            }
            None => (name_hash(name.read(self.text).as_bytes()), NameEncoding::Escaped),
        };
        self.values.push(IndexedValue {
            name: if name.is_absent() { Span::of(value.start..value.start) } else { name.span },
            value: Span::of(value),
            next: self.values.len() as u32 + 1,
            name_hash,
            encoding,
            form,
        });
    }

    /// Starts a container. Returns whether it is opened, or `None` if that would nest too deep.
    #[inline(always)]
    fn begin(&mut self, name: Name, at: usize, depth: usize) -> Option<bool> {
        let form = match self.whole {
            Some(_) if depth < MAX_OPENED => ValueForm::Opened,
            Some(whole) => self.stop_short(whole)?,
            None => self.choose(name, depth)?,
        };
        self.unclosed.push(self.values.len() as u32);
        self.add(name, at..at, form);
        Some(form != ValueForm::Other)
    }

    /// How far to open the container that is added next.
    #[inline(always)]
    fn choose(&mut self, name: Name, depth: usize) -> Option<ValueForm> {
        if !name.is_absent() {
            self.labels.push(name.read(self.text));
        }
        if let Opening::Chosen { open, throughout } = self.opening {
            let label = self.labels.last().map_or("", |it| it);
            if depth > 0 && !open(depth, label) {
                return Some(ValueForm::Other);
            }
            if !throughout.is_some_and(|throughout| throughout(depth, label)) {
                return (depth < MAX_OPENED).then_some(ValueForm::Opened);
            }
        }
        self.whole = Some(self.values.len() as u32);
        Some(ValueForm::OpenedThroughout)
    }

    /// Leaves a container unopened because it is too deep. Only [`Opening::All`] fails for that.
    #[cold]
    fn stop_short(&mut self, whole: u32) -> Option<ValueForm> {
        self.values.get_mut(whole as usize)?.form = ValueForm::Opened;
        matches!(self.opening, Opening::Chosen { .. }).then_some(ValueForm::Other)
    }

    #[inline(always)]
    fn end(&mut self, at: usize) -> Option<()> {
        let next = self.values.len() as u32;
        let index = self.unclosed.pop()?;
        let indexed = self.values.get_mut(index as usize)?;
        indexed.value.end = at as u32;
        indexed.next = next;
        if self.whole.is_none_or(|whole| whole == index) {
            self.whole = None;
            if indexed.name.start != indexed.name.end {
                self.labels.pop();
            }
        }
        Some(())
    }
}

/// Moves over tokens. `None` means that the text is not JSON.
struct Cursor<'t, S> {
    simd: S,
    bytes: &'t [u8],
    at: usize,
}

impl<S: Simd> Cursor<'_, S> {
    /// Moves to the next token, and gives its first byte.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.bytes.get(self.at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
                return Some(byte);
            }
            self.at += 1;
            self.take_run(b' '..=b' ');
        }
    }

    /// In an object, moves over a name and its colon.
    #[inline(always)]
    fn name_within(&mut self, closer: u8) -> Option<Name> {
        if closer == b']' {
            return Some(Name::default());
        }
        let start = (self.peek()? == b'"').then_some(self.at)?;
        let has_escapes = self.string()? != ValueForm::PlainString;
        let span = Span::of(start..self.at);
        self.at = (self.peek()? == b':').then_some(self.at + 1)?;
        Some(Name { span, has_escapes })
    }

    #[inline(always)]
    fn scalar(&mut self, first: u8) -> Option<ValueForm> {
        match first {
            b'"' => self.string(),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number(),
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Option<ValueForm> {
        let string = strings::find_end(self.simd, self.bytes, self.at + 1)?;
        self.at = string.end;
        Some(if string.has_escapes { ValueForm::Other } else { ValueForm::PlainString })
    }

    #[inline(always)]
    fn word<const N: usize>(&mut self, word: &[u8; N]) -> Option<ValueForm> {
        self.at = (self.bytes.get(self.at..)?.first_chunk()? == word).then_some(self.at + N)?;
        Some(ValueForm::Other)
    }

    #[inline(always)]
    fn number(&mut self) -> Option<ValueForm> {
        self.take(|byte| byte == b'-');
        if !self.take(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.take(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.take(|byte| matches!(byte, b'e' | b'E')) {
            self.take(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        Some(ValueForm::Other)
    }

    /// Moves over one or more digits.
    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        self.take_run(b'0'..=b'9');
        (self.at > start).then_some(())
    }

    /// Moves over a run of bytes in `wanted`. The length of a number or an indentation is hard to predict, so it is
    /// measured without a branch for each byte.
    #[inline(always)]
    fn take_run(&mut self, wanted: RangeInclusive<u8>) {
        while let Some(chunk) = self.bytes.get(self.at..self.at + 32) {
            let offsets = u8x32::from_slice(self.simd, chunk) - *wanted.start();
            let run = offsets.simd_le(wanted.end() - wanted.start()).to_bitmask().trailing_ones() as usize;
            self.at += run;
            if run < chunk.len() {
                return;
            }
        }
        while self.take(|byte| wanted.contains(&byte)) {}
    }

    #[inline(always)]
    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| wanted(*byte));
        if found {
            self.at += 1;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;
    use crate::properties::{config, json_text};

    /// Checks `text` with the best instruction set, and with the one that every machine of this kind has.
    fn agrees_with_serde_json(text: &str) -> Result<(), TestCaseError> {
        let valid = serde_json::from_str::<IgnoredAny>(text).is_ok();
        let shallow = Opening::Chosen { open: |_, _| false, throughout: None };
        for (level, opening) in [(Level::new(), Opening::All), (Level::baseline(), shallow)] {
            let outline = dispatch!(level, simd => scan(simd, text, opening));
            prop_assert_eq!(outline.is_some(), valid, "{}", text);
            for indexed in outline.iter().flat_map(|outline| &outline.values) {
                let raw = &text[indexed.value.range()];
                prop_assert!(raw == raw.trim() && serde_json::from_str::<IgnoredAny>(raw).is_ok(), "{}", raw);
                prop_assert_eq!(indexed.form == ValueForm::PlainString, raw.starts_with('"') && !raw.contains('\\'));
            }
        }
        Ok(())
    }

    #[test]
    fn every_escape_is_judged_alike_at_every_place_in_a_block() {
        let escapes = (0..128u8).map(|byte| format!("\\{}", byte as char));
        let units =
            ["00e9", "D83d", "g000", "0`00", "00G0", "000:", "/000", "000", "00\\n"].map(|hex| format!("\\u{hex}"));
        let others = ["\\", "\\\\\\", "\\\\\\\\\\\"", "\\é", "\u{1f}", "\u{7f}", "\",\"\\x"].map(String::from);
        for middle in escapes.chain(units).chain(others) {
            for (before, after) in [0, 30, 31, 32, 58, 59, 60, 61, 62, 63, 64, 127].into_iter().zip([0, 70].repeat(6)) {
                for after in [after, 70 - after] {
                    agrees_with_serde_json(&format!("[\"{}{middle}{}\"]", "x".repeat(before), "x".repeat(after)))
                        .unwrap();
                }
            }
        }
    }

    /// Were the name unescaped for each element, this would take hours.
    #[test]
    fn elements_go_by_their_arrays_name_which_is_read_once() {
        let long = format!(r#""{}":[{}{{}}]"#, "\\n".repeat(200_000), "[],".repeat(200_000));
        let text = format!(r#"{{{long},"\u0061":[{{"b":[1]}},[[2]]],"c":{{"a":[3]}}}}"#);
        let opening = Opening::Chosen { open: |_, name| name == "a" || name.starts_with('\n'), throughout: None };
        let values = outline(&text, opening).unwrap().values;
        let last: Vec<_> = values[200_003..].iter().map(|indexed| &text[indexed.value.range()]).collect();
        assert_eq!(last[1..], [r#"{"b":[1]}"#, "[1]", "[[2]]", "[2]", "2", r#"{"a":[3]}"#]);
    }

    const ALL_OF_A: Opening =
        Opening::Chosen { open: |_, name| name != "shut", throughout: Some(|_, name| name == "a") };

    #[test]
    fn what_is_too_deep_to_open_throughout_is_still_valid() {
        for (levels, form) in [(MAX_OPENED - 1, ValueForm::OpenedThroughout), (MAX_OPENED, ValueForm::Opened)] {
            let text = format!(r#"{{"a":{}{}}}"#, "[".repeat(levels), "]".repeat(levels));
            assert_eq!(outline(&text, ALL_OF_A).unwrap().values[1].form, form);
            assert_eq!(outline(&text, Opening::All).is_ok(), form == ValueForm::OpenedThroughout);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..config() })]

        #[test]
        fn a_member_opened_throughout_has_the_values_of_its_own_outline(inner in json_text()) {
            let own = format!(r#"{{"shut":[{inner}]}}"#);
            let text = format!(r#"{{"a":{own},"shut":[1]}}"#);
            let raws = |text: &str, opening| -> Vec<String> {
                outline(text, opening).unwrap().values.iter().map(|indexed| text[indexed.value.range()].into()).collect()
            };
            let expected = [vec![text.clone()], raws(&own, Opening::All), vec!["[1]".into()]].concat();
            prop_assert_eq!(raws(&text, ALL_OF_A), expected);
        }

        #[test]
        fn long_strings_are_judged_alike(
            text in r#"(x{1,40}|(\\\\){1,40}|\\["nrtbf/]|\\u[0-9a-fA-F]{4}|é|","){0,12}(\\|\\u1|\\q|\n|"|x{1,3}){0,1}x{0,70}"#,
        ) {
            agrees_with_serde_json(&format!("[\"{text}\"]"))?;
        }

        #[test]
        fn numbers_and_spaces_are_judged_alike(text in r"\[ {0,70}-?[0-9]{0,70}(\.[0-9]{0,3})?([eE][+-]?[0-9]{0,2})?[ \t\n\x0c]{0,40}\]") {
            agrees_with_serde_json(&text)?;
        }

        #[test]
        fn damaged_text_is_judged_alike(text in json_text(), at: Index, cut in 0..3usize, put in r#"[{}\[\]",: \\0-9.eE+\-tu\x00]{0,2}"#) {
            let mut chars: Vec<char> = text.chars().collect();
            let at = at.index(chars.len() + 1);
            chars.splice(at..chars.len().min(at + cut), put.chars());
            agrees_with_serde_json(&String::from_iter(chars))?;
        }
    }
}
