//! Shows the validator the arguments where they stand in their text, and charges it for every look.

use std::borrow::Cow;

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson},
};
use mcp::{Document, json};
use serde_json::{Number, Value};

use super::{
    budget::{charge, charge_for_error, charge_for_member, charge_for_text},
    lossy,
};

/// In a tree, an object or array takes hundreds of bytes however few it has in the text.
const CONTAINER_STEPS: usize = 128;
/// The most bytes that one character takes: two escaped surrogates.
const LONGEST_CHARACTER: u64 = 12;

/// The representation, for the validator's type.
pub(super) struct InPlace;

impl Json for InPlace {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    // A look-up walks the object, so one pass over its members is always cheaper than several.
    const KEYS_PER_LOOKUP: usize = 1 << 16;
    const MEMBERS_PER_PROPERTY: usize = 1 << 16;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    #[expect(clippy::expect_used, reason = "`quote` makes valid JSON of any text")]
    fn with_string_node<T>((): &mut (), string: &str, f: impl FnOnce(Instance<'_>) -> T) -> T {
        f(Instance(Document::shallow(json::quote(string)).expect("a JSON string").root()))
    }
}

/// A value in a document that is opened throughout, and in which no object repeats a name.
#[derive(Clone, Copy)]
pub(super) struct Instance<'a>(pub mcp::Node<'a>);

impl<'a> Instance<'a> {
    #[inline]
    fn peek(&self) -> u8 {
        charge(1);
        self.0.first_byte()
    }

    #[inline]
    fn text(&self) -> Option<Cow<'a, str>> {
        let read = || self.0.as_str().unwrap_or_else(|| lossy::text(self.0.raw()).into());
        let text = (self.peek() == b'"').then(read)?;
        if matches!(text, Cow::Owned(_)) {
            charge(self.0.raw().len() / 4);
        }
        Some(text)
    }

    fn count(&self) -> usize {
        let count = self.0.children().count();
        charge(count / 8);
        count
    }

    /// The value as a serde_json tree, for the few comparisons that are not between strings.
    fn tree(&self) -> Value {
        let containers = self.0.with_descendants().filter(|node| node.is_object() || node.is_array()).count();
        charge(self.0.raw().len() + containers.saturating_sub(1) * CONTAINER_STEPS);
        lossy::tree(self.0)
    }
}

impl<'a> Node<'a, InPlace> for Instance<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Number;

    #[inline]
    fn as_object(&self) -> Option<Self> {
        (self.peek() == b'{').then_some(*self)
    }

    #[inline]
    fn as_array(&self) -> Option<Self> {
        (self.peek() == b'[').then_some(*self)
    }

    #[inline]
    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.text().inspect(|text| charge_for_text(text.len()))
    }

    #[inline]
    fn as_number(&self) -> Option<Number> {
        self.is_number().then(|| lossy::number(self.0.raw())).inspect(|_| charge(self.0.raw().len() / 16))
    }

    #[inline]
    fn as_boolean(&self) -> Option<bool> {
        matches!(self.peek(), b't' | b'f').then(|| self.0.is_true())
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.peek() == b'n'
    }

    #[inline]
    fn is_number(&self) -> bool {
        matches!(self.peek(), b'-' | b'0'..=b'9')
    }

    #[inline]
    fn json_type(&self) -> JsonType {
        match self.peek() {
            b'{' => JsonType::Object,
            b'[' => JsonType::Array,
            b'"' => JsonType::String,
            b't' | b'f' => JsonType::Boolean,
            b'n' => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn string_length(&self) -> Option<u64> {
        self.text().inspect(|text| charge(text.len() / 16)).map(|text| text.chars().count() as u64)
    }

    /// Its size in bytes mostly settles it, and then a long text is not read again.
    #[inline]
    fn string_length_within(&self, min: u64, max: u64) -> Option<bool> {
        let bytes = self.is_string().then(|| self.0.raw().len() as u64 - 2)?;
        if bytes <= max && bytes.div_ceil(LONGEST_CHARACTER) >= min {
            return Some(true);
        }
        self.string_length().map(|length| (min..=max).contains(&length))
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            Value::String(expected) => {
                self.text().inspect(|text| charge(text.len() / 16)).is_some_and(|text| text == *expected)
            }
            _ => self.json_type() == as_node(expected).json_type() && as_node(&self.tree()).equals_value(expected),
        }
    }

    /// Only errors ask for this, and our messages use no more than the type, so nothing large is copied.
    fn to_value(&self) -> Cow<'a, Value> {
        charge_for_error();
        Cow::Owned(match self.json_type() {
            JsonType::Object => Value::Object(serde_json::Map::new()),
            JsonType::Array => Value::Array(Vec::new()),
            JsonType::String => Value::String(String::new()),
            _ => self.tree(),
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        charge(1);
        Some(NodeIdentity::new(self.0.raw().as_ptr().addr()))
    }
}

/// The validator's own view of a tree, which knows how numbers compare.
fn as_node(value: &Value) -> impl Node<'_, SerdeJson> {
    value
}

impl<'a> Object<'a, InPlace> for Instance<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.count()
    }

    fn get(&self, key: &String) -> Option<Self> {
        charge(self.count());
        self.0.get(key).map(Self)
    }

    #[inline]
    fn members(&self) -> Self::MembersIter {
        Members(self.0.children())
    }
}

impl<'a> Array<'a, InPlace> for Instance<'a> {
    type Node = Self;
    type ElementsIter = Elements<'a>;

    fn len(&self) -> usize {
        self.count()
    }

    #[inline]
    fn elements(&self) -> Elements<'a> {
        Elements(self.0.children())
    }

    fn is_unique(&self) -> bool {
        as_node(&self.tree()).as_array().is_none_or(|elements| elements.is_unique())
    }
}

pub(super) struct Elements<'a>(json::Children<'a>);

impl<'a> Iterator for Elements<'a> {
    type Item = Instance<'a>;

    #[inline]
    fn next(&mut self) -> Option<Instance<'a>> {
        charge(1);
        self.0.next().map(Instance)
    }
}

pub(super) struct Members<'a>(json::Children<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Instance<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let member = self.0.next()?;
        let name = member.name();
        charge_for_member(name.len());
        if let Cow::Owned(unescaped) = &name {
            // It may have been written with six bytes for each.
            charge(2 * unescaped.len());
        }
        Some((name, Instance(member)))
    }
}
