//! An argument's value outside JSON, where all is text.

use std::borrow::Cow;

use mcp::{Document, Node};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::plan::Style;

/// What is wrong with a value, in words that follow its argument's name.
pub(super) type Fault = Cow<'static, str>;

/// All but the characters that mean nothing anywhere in a URL.
pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// `id[name]` repeats its names for each value, so a short argument could make a vast query.
const MAX_DEEP_NAME: usize = 512;

pub(super) fn encode(text: &str, out: &mut String) {
    out.extend(utf8_percent_encode(text, RESERVED));
}

/// A string's text, and any other value as it was written. A number keeps its digits.
pub(super) fn text(value: Node<'_>) -> Result<Cow<'_, str>, Fault> {
    if value.is_string() { value.as_str().ok_or("is not valid Unicode".into()) } else { Ok(value.raw().into()) }
}

/// Calls `read` with `value` opened to any depth, which a message's arguments are not.
pub(super) fn opened<T>(value: Node<'_>, read: impl FnOnce(Node<'_>) -> Result<T, Fault>) -> Result<T, Fault> {
    if value.is_whole() {
        return read(value);
    }
    read(Document::whole(value.raw()).map_err(|_| "nests too deep")?.root())
}

/// The items of an array, the members of an object, or else the value itself. `null` stands for none.
pub(super) fn items(value: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let is_scalar = !value.is_array() && !value.is_object();
    value.children().chain(is_scalar.then_some(value)).filter(|item| !item.is_null())
}

/// The texts that stand between a list's delimiters. An object's names and values take turns.
pub(super) fn listed(value: Node<'_>) -> Result<Vec<Cow<'_, str>>, Fault> {
    let mut texts = Vec::new();
    for item in items(value) {
        texts.extend(value.is_object().then(|| item.name()));
        texts.push(text(item)?);
    }
    Ok(texts)
}

/// `texts` with `delimiter` between them. One that holds it would be read as two.
pub(super) fn joined(value: Node<'_>, texts: &[Cow<'_, str>], delimiter: char) -> Result<String, Fault> {
    if (value.is_array() || value.is_object()) && texts.iter().any(|text| text.contains(delimiter)) {
        return Err(format!("cannot have {delimiter:?} in an item, since that parts the items").into());
    }
    Ok(texts.join(delimiter.encode_utf8(&mut [0; 4])))
}

/// One `name=value` of a query or a form.
pub(super) struct Pair<'a> {
    pub name: &'a str,
    /// Several stand with commas between them, which are not encoded, while those inside them are.
    pub values: &'a [Cow<'a, str>],
    /// Whether the caller chose `name`, as that of an object's member.
    pub is_chosen: bool,
    pub is_json: bool,
}

pub(super) type Emit<'e> = &'e mut dyn FnMut(Pair<'_>) -> Result<(), Fault>;

/// The pairs that stand for `value` under `name`.
pub(super) fn pairs(name: &str, style: Style, value: Node<'_>, emit: Emit<'_>) -> Result<(), Fault> {
    let mut one = |name: &str, item: Node<'_>, is_chosen| {
        emit(Pair { name, values: &[text(item)?], is_chosen, is_json: item.is_object() || item.is_array() })
    };
    match style {
        Style::Json => emit(Pair { name, values: &[value.raw().into()], is_chosen: false, is_json: true }),
        _ if !value.is_array() && !value.is_object() => one(name, value, false),
        Style::Repeated if value.is_object() => one(name, value, false),
        Style::Exploded if value.is_object() => {
            opened(value, |it| items(it).try_for_each(|it| one(&it.name(), it, true)))
        }
        Style::Deep => opened(value, |value| deep(name, value, emit)),
        Style::Joined(delimiter) => opened(value, |value| {
            let mut values = listed(value)?;
            if delimiter != ',' && !values.is_empty() {
                values = vec![joined(value, &values, delimiter)?.into()];
            }
            if values.is_empty() {
                Ok(())
            } else {
                emit(Pair { name, values: &values, is_chosen: false, is_json: false })
            }
        }),
        _ => opened(value, |value| items(value).try_for_each(|item| one(name, item, false))),
    }
}

fn deep(name: &str, value: Node<'_>, emit: Emit<'_>) -> Result<(), Fault> {
    if name.len() > MAX_DEEP_NAME {
        return Err("has names that are too long".into());
    }
    if !value.is_array() && !value.is_object() {
        return emit(Pair { name, values: &[text(value)?], is_chosen: false, is_json: false });
    }
    items(value).enumerate().try_for_each(|(index, item)| {
        let key = if value.is_array() { index.to_string().into() } else { item.name() };
        if key.is_empty() || key.contains(['[', ']']) {
            return Err("cannot have a member whose name is empty or holds a bracket".into());
        }
        deep(&format!("{name}[{key}]"), item, emit)
    })
}

impl Pair<'_> {
    /// Adds it to `out`, after `separator` unless it is the first.
    pub fn write(&self, separator: &str, out: &mut String) {
        out.push_str(if out.is_empty() { "" } else { separator });
        encode(self.name, out);
        for (index, value) in self.values.iter().enumerate() {
            out.push(if index == 0 { '=' } else { ',' });
            encode(value, out);
        }
    }
}
