//! Arguments as a condition sees them. The upstream parses the same bytes with another parser, so
//! whatever the two could read differently denies the call.

use std::{
    any::Any,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use cel::{
    ExecutionError,
    common::{
        traits::Negator,
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt, DYN_TYPE, Type},
        value::Val,
    },
};
use mcp::json::{Document, Node, unquote};

use super::{failed, usage::ArgumentUsage};
use crate::{
    Verdict,
    number::{self, EXACT_LIMIT, Number},
    schema::Declared,
    text::quoted,
};

/// How many JSON values the arguments that a condition reads may hold.
const MAX_VALUES: usize = 100_000;
/// How many all the arguments may hold. Each takes a place in the outline, in which ambiguous names are looked for.
const MAX_OUTLINED_VALUES: usize = 500_000;

pub(super) const TOO_LARGE: &str = "the arguments are too large for the condition";

pub(super) fn check_size(raw: &str) -> Result<(), Verdict> {
    if has_too_many_values(raw) { Err(unreadable(TOO_LARGE)) } else { Ok(()) }
}

pub(super) fn parse(raw: Option<&str>) -> Result<Option<Document<&str>>, Verdict> {
    let Some(raw) = raw else { return Ok(None) };
    match Document::whole(raw) {
        Ok(document) if document.root().is_object() => Ok(Some(document)),
        Ok(document) if document.root().is_null() => Ok(None),
        _ => Err(unreadable("the arguments are not a JSON object, or are nested too deeply")),
    }
}

/// Counts the commas and opening brackets outside strings, of which each value follows one.
fn has_too_many_values(raw: &str) -> bool {
    let precedes_value = |byte: &u8| matches!(byte, b',' | b'[' | b'{');
    // The quick counts, which take no notice of strings, settle nearly every call.
    if raw.len() <= MAX_OUTLINED_VALUES || raw.bytes().filter(precedes_value).count() <= MAX_OUTLINED_VALUES {
        return false;
    }
    let mut bytes = raw.bytes();
    let mut in_string = false;
    let mut values = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            _ => values += usize::from(!in_string && precedes_value(&byte)),
        }
    }
    values > MAX_OUTLINED_VALUES
}

pub(super) struct CelArguments<'a> {
    pub value: CelMap<'a>,
    /// Whether a member that the condition might read was left out, because it is not declared.
    pub has_undeclared: bool,
    inexact: Option<Inexact>,
}

impl<'a> CelArguments<'a> {
    /// The members of `root` that are `declared`, as far as the condition may read them.
    pub fn new(root: Option<Node<'a>>, usage: &ArgumentUsage, declared: Declared<'_>) -> Result<Self, Verdict> {
        let mut builder =
            Builder { rounds: usage.rounds, values_left: MAX_VALUES, has_undeclared: false, inexact: None };
        let members = root.into_iter().flat_map(Node::children);
        let read = members.filter(|member| usage.all_arguments || usage.mentions(&member.name()));
        let value = builder.map(read, declared)?;
        Ok(Self { value, has_undeclared: builder.has_undeclared, inexact: builder.inexact })
    }

    /// Whether the condition got by without looking at a value that CEL cannot hold.
    pub fn were_exact(&self) -> Result<(), Verdict> {
        match &self.inexact {
            Some(Inexact { seen }) if seen.load(Relaxed) => Err(unreadable(
                "an argument cannot be compared exactly: a number has too many digits, or a string is not valid Unicode",
            )),
            _ => Ok(()),
        }
    }
}

fn unreadable(why: &str) -> Verdict {
    failed(why, Some(why.to_owned()))
}

/// Refuses member names that the upstream's parser could read in another way than the condition does.
pub(super) fn check_names(root: Node<'_>, usage: &ArgumentUsage) -> Result<(), Verdict> {
    let ambiguous =
        |member: Node<'_>, why| Err(Verdict::Ambiguous { cause: format!("{} {why}", quoted(&member.name())) });
    // A name with a lone surrogate comes back in its quotes.
    let is_unportable =
        |name: &str| name.contains('\0') || (name.starts_with('"') && name.contains("\\u") && unquote(name).is_none());
    for object in root.with_descendants().filter(|node| node.is_object()) {
        if let Some(member) = object.repeated_member() {
            return ambiguous(member, "is given twice, or in two letter cases");
        }
        // Only an escape can put a NUL or a surrogate into a name, so most plain names need not be read.
        let is_suspect = |member: &Node<'_>| member.ascii_name_hash().is_none_or(|hash| usage.may_mention(hash));
        for member in object.children().filter(is_suspect) {
            let name = member.name();
            if usage.is_other_case(&name) {
                return ambiguous(member, "is spelled in another letter case than expected");
            }
            if is_unportable(&name) {
                return ambiguous(member, "is not a name that every JSON parser reads alike");
            }
        }
    }
    Ok(())
}

struct Builder {
    rounds: bool,
    values_left: usize,
    has_undeclared: bool,
    inexact: Option<Inexact>,
}

impl Builder {
    fn map<'a>(
        &mut self,
        members: impl Iterator<Item = Node<'a>>,
        declared: Declared<'_>,
    ) -> Result<CelMap<'a>, Verdict> {
        let mut entries = HashMap::new();
        for member in members {
            let name = member.name();
            match declared.member(&name) {
                Some(inner) => _ = entries.insert(CelMapKey::String(name.into()), self.value(member, inner)?),
                None => self.has_undeclared = true,
            }
        }
        Ok(CelMap::from(entries))
    }

    fn value<'a>(&mut self, node: Node<'a>, declared: Declared<'_>) -> Result<Box<dyn Val + 'a>, Verdict> {
        self.values_left = self.values_left.checked_sub(1).ok_or_else(|| unreadable(TOO_LARGE))?;
        Ok(match node.raw().as_bytes().first() {
            Some(b'{') => Box::new(self.map(node.children(), declared)?),
            Some(b'[') => {
                let elements: Result<Vec<_>, _> =
                    node.children().map(|element| self.value(element, declared.element())).collect();
                Box::new(CelList::from(elements?))
            }
            Some(b'"') => match node.as_str() {
                Some(text) => Box::new(CelString::from(text)),
                None => self.inexact(),
            },
            Some(b't' | b'f') => Box::new(CelBool::from(node.is_true())),
            Some(b'n') => Box::new(CelNull),
            _ => match number::exact(node.raw()) {
                Some(Number::Int(int)) if !self.rounds || int.unsigned_abs() < EXACT_LIMIT => {
                    Box::new(CelInt::from(int))
                }
                Some(Number::Uint(uint)) if !self.rounds => Box::new(CelUInt::from(uint)),
                Some(Number::Double(double)) => Box::new(CelDouble::from(double)),
                _ => self.inexact(),
            },
        })
    }

    fn inexact<'a>(&mut self) -> Box<dyn Val + 'a> {
        Box::new(self.inexact.get_or_insert_default().clone())
    }
}

/// Stands for a value that CEL cannot hold, and notes any look at it. An error would not do,
/// because `!=` and `in` take a value of a strange type to be simply different.
#[derive(Debug, Clone, Default)]
struct Inexact {
    seen: Arc<AtomicBool>,
}

impl Val for Inexact {
    fn get_type(&self) -> &Type {
        self.seen.store(true, Relaxed);
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &DYN_TYPE
    }

    fn equals(&self, _: &dyn Val) -> bool {
        self.seen.store(true, Relaxed);
        false
    }

    fn as_any(&self) -> Option<&dyn Any> {
        self.seen.store(true, Relaxed);
        None
    }

    // A string that is compared with this value asks nothing else of it.
    fn as_builtin<'b, 'v>(&'b self) -> cel::common::value::BuiltinRef<'b, 'v> {
        self.seen.store(true, Relaxed);
        cel::common::value::BuiltinRef::Other
    }

    // This lets the memory budget take it for a number without looking at it.
    fn as_negator<'b, 'v>(&'b self) -> Option<&'b (dyn Negator + 'v)> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Negator for Inexact {
    fn negate<'v>(&self) -> Result<Box<dyn Val + 'v>, ExecutionError> {
        self.seen.store(true, Relaxed);
        Ok(self.clone_as_boxed())
    }
}
