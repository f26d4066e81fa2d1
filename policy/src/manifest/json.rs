//! JSON in which neither the order of members nor the spelling of a string counts, and numbers stay as written.

use mcp::{Document, Node, json};

use super::{Unreadable, visible};

/// A JSON text in the one spelling that all its equals share: members sorted, and hidden characters escaped.
#[derive(Debug)]
pub struct Canonical(Json);

impl Canonical {
    pub fn parse(text: &str, max_depth: usize) -> Result<Self, Unreadable> {
        Json::parse(text, max_depth).map(Self)
    }

    pub fn compact(&self) -> String {
        self.0.compact()
    }

    pub fn indented(&self) -> String {
        let mut out = String::new();
        self.0.write(&mut out, Some(0));
        out
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Json {
    /// `null`, a boolean, a number, or a string that is not Unicode.
    Literal(Box<str>),
    Text(Box<str>),
    Array(Vec<Json>),
    /// Sorted by name. A repeated member is kept, since parsers differ on which one holds.
    Object(Vec<(Box<str>, Json)>),
}

impl Json {
    pub fn parse(text: &str, max_depth: usize) -> Result<Self, Unreadable> {
        if Document::shallow(text)?.depth() > max_depth {
            return Err(Unreadable(format!("it is nested over {max_depth} levels deep")));
        }
        Ok(Self::of(Document::whole(text)?.root()))
    }

    fn of(node: Node<'_>) -> Self {
        if node.is_object() {
            Self::object(node.children().map(|child| (child.name().into(), Self::of(child))).collect())
        } else if node.is_array() {
            Self::Array(node.children().map(Self::of).collect())
        } else {
            node.as_str().map_or_else(|| Self::Literal(visible(node.raw()).into()), |text| Self::Text(text.into()))
        }
    }

    fn object(mut members: Vec<(Box<str>, Self)>) -> Self {
        members.sort_by(|a, b| a.0.cmp(&b.0));
        Self::Object(members)
    }

    pub fn members(&self) -> &[(Box<str>, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let members = self.members();
        let (found, value) = members.get(members.partition_point(|(other, _)| &**other < name))?;
        (&**found == name).then_some(value)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// A boolean or a number.
    pub fn literal<T: std::str::FromStr>(&self) -> Option<T> {
        if let Self::Literal(raw) = self { raw.parse().ok() } else { None }
    }

    pub fn compact(&self) -> String {
        let mut out = String::new();
        self.write(&mut out, None);
        out
    }

    /// On one line, or with a member on each, indented from `depth`. Hidden characters are escaped.
    pub fn write(&self, out: &mut String, depth: Option<usize>) {
        match self {
            Self::Literal(raw) => out.push_str(raw),
            Self::Text(text) => write_text(out, text),
            Self::Array(items) => write_list(out, ['[', ']'], items, depth, |out, item, depth| item.write(out, depth)),
            Self::Object(members) => write_object(out, members.iter().map(|(k, v)| (&**k, v)), depth, Self::write),
        }
    }
}

fn write_text(out: &mut String, text: &str) {
    out.push_str(&visible(&json::quote(text)));
}

pub(super) fn write_object<'a, T>(
    out: &mut String,
    members: impl IntoIterator<Item = (&'a str, T)>,
    depth: Option<usize>,
    write: impl Fn(T, &mut String, Option<usize>),
) {
    write_list(out, ['{', '}'], members, depth, |out, (name, value), depth| {
        write_text(out, name);
        out.push_str(": ");
        write(value, out, depth);
    });
}

fn write_list<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    depth: Option<usize>,
    write: impl Fn(&mut String, T, Option<usize>),
) {
    let new_line = |out: &mut String, depth: Option<usize>| {
        if let Some(depth) = depth {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth));
        }
    };
    let inner = depth.map(|depth| depth + 1);
    let mut is_empty = true;
    out.push(open);
    for item in items {
        if !std::mem::take(&mut is_empty) {
            out.push_str(if depth.is_some() { "," } else { ", " });
        }
        new_line(out, inner);
        write(out, item, inner);
    }
    new_line(out, depth.filter(|_| !is_empty));
    out.push(close);
}
