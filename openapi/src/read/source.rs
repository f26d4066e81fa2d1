//! The parsed description: its references, and a bound on the work of reading it.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
};

use foldhash::{HashMap, HashSet};
use mcp::Node;
use percent_encoding::percent_decode_str;

use super::prose::quoted;

/// References let a small description stand for a vast one, so whatever is read is counted, each time that it is. A
/// step is one member, or some bytes of text.
const MAX_STEPS: usize = 40_000_000;
const BYTES_PER_STEP: usize = 16;
const MAX_CHAIN: usize = 32;

/// Why an operation cannot be served.
pub(super) type Reason = String;

pub(super) struct Source<'a> {
    pub root: Node<'a>,
    pub is_swagger: bool,
    /// The children of each container that a reference has led through, by the container's [`identity`].
    indexes: RefCell<HashMap<usize, HashMap<Cow<'a, str>, Node<'a>>>>,
    steps: Cell<usize>,
}

/// Tells one value of a description from all others.
pub(super) fn identity(node: Node<'_>) -> usize {
    node.raw().as_ptr().addr()
}

/// Some generators quote their booleans.
pub(super) fn flag(node: Node<'_>, name: &str) -> Option<bool> {
    match node.get(name)?.raw() {
        "true" | r#""true""# => Some(true),
        "false" | r#""false""# => Some(false),
        _ => None,
    }
}

pub(super) fn is_set(node: Node<'_>, name: &str) -> bool {
    flag(node, name) == Some(true)
}

impl<'a> Source<'a> {
    pub fn new(root: Node<'a>, is_swagger: bool) -> Self {
        Self { root, is_swagger, indexes: RefCell::default(), steps: Cell::new(0) }
    }

    /// Once this holds, containers seem empty and texts absent, so all reading soon ends. What was read is of no use.
    pub fn is_spent(&self) -> bool {
        self.steps.get() > MAX_STEPS
    }

    fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get() + steps);
        !self.is_spent()
    }

    pub fn spend_on_bytes(&self, bytes: usize) -> bool {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }

    /// Pays for looking up members of `node`, which walks all of them.
    pub fn visit(&self, node: Node<'a>) -> Option<Node<'a>> {
        (!self.is_spent() && self.spend(1 + node.children().count())).then_some(node)
    }

    /// The members or elements of the member `name`.
    pub fn within(&self, node: Node<'a>, name: &str) -> impl Iterator<Item = Node<'a>> + use<'a> {
        node.get(name).and_then(|container| self.visit(container)).into_iter().flat_map(Node::children)
    }

    pub fn name(&self, member: Node<'a>) -> Cow<'a, str> {
        let name = if self.is_spent() { Cow::default() } else { member.name() };
        self.spend_on_bytes(name.len());
        name
    }

    /// A string's text, or a number or boolean as it was written: YAML makes `version: 1.0` a number.
    pub fn scalar(&self, value: Node<'a>) -> Option<Cow<'a, str>> {
        match value.first_byte() {
            b'{' | b'[' | b'n' => None,
            _ if !self.spend_on_bytes(value.raw().len()) => None,
            b'"' => value.as_str(),
            _ => Some(value.raw().into()),
        }
    }

    pub fn text(&self, node: Node<'a>, name: &str) -> Option<Cow<'a, str>> {
        self.scalar(node.get(name)?)
    }

    /// `node`, or what its `$ref` leads to in the end.
    pub fn resolve(&self, node: Node<'a>) -> Result<Node<'a>, Reason> {
        self.follow(node).map(|(target, _)| target)
    }

    /// As `resolve`, with the last reference on the way.
    pub fn follow(&self, mut node: Node<'a>) -> Result<(Node<'a>, Option<Cow<'a, str>>), Reason> {
        let mut last = None;
        for _ in 0..MAX_CHAIN {
            self.visit(node).ok_or_else(Reason::new)?;
            let Some(reference) = self.text(node, "$ref") else { return Ok((node, last)) };
            let Some(pointer) = reference.strip_prefix('#') else {
                return Err(format!("it refers to {}, which is outside the description", quoted(&reference)));
            };
            node =
                self.at(pointer).ok_or_else(|| format!("it refers to {}, which is not there", quoted(&reference)))?;
            last = Some(reference);
        }
        Err("its references lead in a circle".into())
    }

    fn at(&self, pointer: &str) -> Option<Node<'a>> {
        let mut indexes = self.indexes.borrow_mut();
        pointer.strip_prefix('/')?.split('/').try_fold(self.root, |node, token| {
            let key = |(index, child): (usize, Node<'a>)| {
                (if node.is_array() { index.to_string().into() } else { child.name() }, child)
            };
            let index = indexes.entry(identity(node)).or_insert_with(|| node.children().enumerate().map(key).collect());
            let token = token.replace("~1", "/").replace("~0", "~");
            index.get(&*token).or_else(|| index.get(&*percent_decode_str(&token).decode_utf8_lossy())).copied()
        })
    }

    /// `schema` and all that it brings in for the same value through `keywords`, such as `allOf`. Each comes once, and
    /// after those that it brings in.
    pub fn parts(&self, schema: Node<'a>, keywords: &[&str]) -> Vec<Node<'a>> {
        let mut seen = HashSet::default();
        let mut parts = Vec::new();
        let mut pending = vec![schema];
        while let Some(next) = pending.pop() {
            let Some(part) = self.resolve(next).ok().filter(|part| seen.insert(identity(*part))) else { continue };
            pending.extend(keywords.iter().flat_map(|keyword| self.within(part, keyword)));
            parts.push(part);
        }
        parts.reverse();
        parts
    }

    /// Whether a property is one that only replies have.
    pub fn is_read_only(&self, property: Node<'a>) -> bool {
        self.resolve(property).is_ok_and(|target| is_set(property, "readOnly") || is_set(target, "readOnly"))
    }
}
