//! Bounds the work of one validation. The validator has no limit of its own, but it sees the
//! arguments only through these wrappers, which charge for every look.

use std::{
    borrow::Cow,
    cell::Cell,
    iter::Map,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use jsonschema::{
    JsonType,
    json::{Array, Json, JsonText, JsonTextNode, Node, NodeIdentity, Object},
};
use serde_json::Value;

const BASE_STEPS: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 16;
const MAX_STEPS: usize = 1 << 26;
/// An error takes memory as well as time.
const ERROR_STEPS: usize = 1024;
/// Of the 2 MiB that a thread has. The rest is for a chain of references between two looks.
const MAX_STACK_BYTES: usize = 256 << 10;

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
    static STACK_FLOOR: Cell<usize> = const { Cell::new(0) };
    static BACKTRACKS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub(super) struct Budget {
    steps: usize,
    backtracks: bool,
}

impl Budget {
    pub fn new(bytes: usize, backtracks: bool) -> Self {
        Self { steps: bytes.saturating_mul(STEPS_PER_BYTE).saturating_add(BASE_STEPS).min(MAX_STEPS), backtracks }
    }

    /// `None` if the budget ran out first.
    pub fn run<T>(self, validation: impl FnOnce() -> T) -> Option<T> {
        STEPS_LEFT.set(self.steps);
        STACK_FLOOR.set(stack_position().saturating_sub(MAX_STACK_BYTES));
        BACKTRACKS.set(self.backtracks);
        let result = catch_unwind(AssertUnwindSafe(validation)).ok();
        STEPS_LEFT.set(usize::MAX);
        STACK_FLOOR.set(0);
        result
    }
}

#[inline]
fn stack_position() -> usize {
    let here = 0u8;
    (&raw const here).addr()
}

#[inline]
fn charge(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) if stack_position() > STACK_FLOOR.get() => STEPS_LEFT.set(left),
        // Unwinding is the only way out of the validator. Unlike `panic!`, this prints nothing.
        _ => resume_unwind(Box::new(())),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Metered<T>(pub T);

pub(super) type Root<'a> = Metered<JsonTextNode<'a>>;
type TextObject<'a> = <JsonTextNode<'a> as Node<'a, JsonText>>::Object;
type TextArray<'a> = <JsonTextNode<'a> as Node<'a, JsonText>>::Array;
type MemberName<'a> = <TextObject<'a> as Object<'a, JsonText>>::MemberName;

impl<T> Metered<T> {
    #[inline]
    fn look(&self) -> &T {
        charge(1);
        &self.0
    }
}

impl Json for Metered<JsonText> {
    type Node<'a> = Root<'a>;
    type PreparedKey = <JsonText as Json>::PreparedKey;
    type StringBuffer = <JsonText as Json>::StringBuffer;

    const KEYS_PER_LOOKUP: usize = JsonText::KEYS_PER_LOOKUP;
    const MEMBERS_PER_PROPERTY: usize = JsonText::MEMBERS_PER_PROPERTY;
    const ACYCLIC: bool = JsonText::ACYCLIC;

    fn prepare_key(key: &str) -> Self::PreparedKey {
        JsonText::prepare_key(key)
    }

    fn with_string_node<T>(buffer: &mut Self::StringBuffer, string: &str, f: impl FnOnce(Root<'_>) -> T) -> T {
        JsonText::with_string_node(buffer, string, |node| f(Metered(node)))
    }
}

impl<'a> Node<'a, Metered<JsonText>> for Root<'a> {
    type Object = Metered<TextObject<'a>>;
    type Array = Metered<TextArray<'a>>;
    type Number = serde_json::Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(Metered)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(Metered)
    }

    /// The text may go to a pattern next, and look-around can take quadratic time.
    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_string()?;
        charge(if BACKTRACKS.get() { 256 + text.len().saturating_pow(2) / 16 } else { text.len() / 4 });
        Some(text)
    }

    fn as_number(&self) -> Option<Self::Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_boolean()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn is_number(&self) -> bool {
        self.look().is_number()
    }

    fn json_type(&self) -> JsonType {
        self.look().json_type()
    }

    fn string_length(&self) -> Option<u64> {
        self.look().string_length().inspect(|length| charge(*length as usize / 16))
    }

    fn equals_value(&self, expected: &Value) -> bool {
        self.look().equals_value(expected)
    }

    /// Only errors ask for this, and our messages use no more than the type, so nothing large is copied.
    fn to_value(&self) -> Cow<'a, Value> {
        charge(ERROR_STEPS);
        Cow::Owned(match self.0.json_type() {
            JsonType::Object => Value::Object(serde_json::Map::new()),
            JsonType::Array => Value::Array(Vec::new()),
            JsonType::String => Value::String(String::new()),
            _ => return self.0.to_value(),
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        self.look().identity()
    }
}

impl<'a> Object<'a, Metered<JsonText>> for Metered<TextObject<'a>> {
    type Node = Root<'a>;
    type MemberName = MemberName<'a>;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Root<'a>> {
        charge(self.0.len());
        self.0.get(key).map(Metered)
    }

    fn members(&self) -> Members<'a> {
        charge(self.0.len());
        Members(self.0.members())
    }
}

pub(super) struct Members<'a>(<TextObject<'a> as Object<'a, JsonText>>::MembersIter);

impl<'a> Iterator for Members<'a> {
    type Item = (MemberName<'a>, Root<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|(name, value)| (name, Metered(value)))
    }
}

impl<'a> Array<'a, Metered<JsonText>> for Metered<TextArray<'a>> {
    type Node = Root<'a>;
    type ElementsIter = Map<<TextArray<'a> as Array<'a, JsonText>>::ElementsIter, fn(JsonTextNode<'a>) -> Root<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        charge(self.0.len());
        self.0.elements().map(Metered)
    }

    fn is_unique(&self) -> bool {
        charge(self.0.len().saturating_mul(4));
        self.0.is_unique()
    }
}
