//! Which arguments an input schema declares, at any depth.
//!
//! This is narrower than what the schema accepts. Most schemas let unknown members pass and their tools ignore them,
//! so such a member says nothing of what a call will do.

use std::{collections::BTreeMap, ptr};

use foldhash::{HashMap, HashSet};
use percent_encoding::percent_decode_str;
use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::{MAX_PATTERN_BYTES, MAX_PATTERNS};

/// How many subschemas and members are read. What lies beyond counts as undeclared.
const MAX_STEPS: usize = 200_000;

/// The index of the shape that declares nothing.
const CLOSED: usize = 0;
/// The index of the arguments' own shape.
const ROOT: usize = 1;
/// Stands for a free-form value, in which everything counts as declared. No shape has this index.
const OPEN: usize = usize::MAX;

/// The shapes of one schema. They refer to each other by index, since a schema can be recursive.
pub(super) struct Shapes(Vec<Shape>);

/// What may stand inside one value.
#[derive(Default)]
struct Shape {
    members: HashMap<Box<str>, usize>,
    patterns: Vec<(Regex, usize)>,
    /// The shape of members that have no name in the schema, if the value is a map.
    others: Option<usize>,
    elements: usize,
}

/// What is declared inside one value of the arguments.
#[derive(Clone, Copy)]
pub(crate) struct Declared<'a> {
    shapes: &'a [Shape],
    index: usize,
}

impl<'a> Declared<'a> {
    pub const EVERYTHING: Self = Self { shapes: &[], index: OPEN };

    /// `None` if no member of this name is declared.
    pub fn member(self, name: &str) -> Option<Self> {
        let Some(shape) = self.shapes.get(self.index) else { return Some(self) };
        let by_pattern = || shape.patterns.iter().find(|(pattern, _)| pattern.is_match(name)).map(|(_, index)| *index);
        let index = shape.members.get(name).copied().or_else(by_pattern).or(shape.others)?;
        Some(Self { index, ..self })
    }

    pub fn element(self) -> Self {
        Self { index: self.shapes.get(self.index).map_or(OPEN, |shape| shape.elements), ..self }
    }

    /// The members that are declared by name.
    pub fn names(self) -> impl Iterator<Item = &'a str> {
        self.shapes.get(self.index).into_iter().flat_map(|shape| shape.members.keys().map(|name| &**name))
    }
}

impl Shapes {
    pub fn of(schema: &Value) -> Self {
        let mut reader = Reader {
            root: schema,
            queue: vec![Vec::new(), vec![schema]],
            indexes: HashMap::default(),
            steps_left: MAX_STEPS,
            patterns_left: MAX_PATTERNS,
        };
        let mut shapes = vec![Shape::default()];
        while let Some(schemas) = reader.queue.get_mut(shapes.len()).map(std::mem::take) {
            shapes.push(reader.shape(schemas, shapes.len() == ROOT).unwrap_or_default());
        }
        Self(shapes)
    }

    pub fn root(&self) -> Declared<'_> {
        Declared { shapes: &self.0, index: ROOT }
    }
}

struct Reader<'a> {
    root: &'a Value,
    /// For each shape, the subschemas that describe its value.
    queue: Vec<Vec<&'a Value>>,
    indexes: HashMap<Vec<*const Value>, usize>,
    steps_left: usize,
    patterns_left: usize,
}

impl<'a> Reader<'a> {
    /// The union of what `schemas` declare. `None` if a reference leads nowhere, or the steps are used up.
    fn shape(&mut self, schemas: Vec<&'a Value>, is_root: bool) -> Option<Shape> {
        let mut members = BTreeMap::<&str, Vec<&Value>>::new();
        let mut shape = Shape::default();
        let mut others = Vec::new();
        let mut elements = Vec::new();
        for part in self.parts(schemas)? {
            for (name, schema) in entries(&part["properties"]) {
                self.step()?;
                members.entry(name).or_default().push(schema);
            }
            for name in part["required"].as_array().into_iter().flatten() {
                self.step()?;
                members.entry(name.as_str().unwrap_or_default()).or_default();
            }
            for (pattern, schema) in entries(&part["patternProperties"]) {
                self.patterns_left = self.patterns_left.checked_sub(1)?;
                let pattern = RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().ok();
                shape.patterns.extend(pattern.map(|pattern| (pattern, self.index_of(vec![schema]))));
            }
            others.extend(["additionalProperties", "unevaluatedProperties"].iter().filter_map(|key| part.get(key)));
            for schema in ["items", "prefixItems"].into_iter().flat_map(|key| one_or_many(part.get(key))) {
                self.step()?;
                elements.push(schema);
            }
        }
        // `{"type": "object"}` is a free-form argument, but as the whole schema it is how MCP says "no arguments".
        let allows_others = if others.is_empty() { !is_root } else { others.iter().any(|schema| **schema != false) };
        others.retain(|schema| schema.as_object().is_some_and(|keywords| !keywords.is_empty()));
        let is_free_form = allows_others && members.is_empty() && shape.patterns.is_empty();
        shape.others = (is_free_form || !others.is_empty()).then(|| self.index_of(others));
        shape.members = members.into_iter().map(|(name, schemas)| (name.into(), self.index_of(schemas))).collect();
        shape.elements = if is_root { CLOSED } else { self.index_of(elements) };
        Some(shape)
    }

    /// `pending` and all that they bring in for the same value, through references and combinators.
    fn parts(&mut self, mut pending: Vec<&'a Value>) -> Option<Vec<&'a Value>> {
        let mut seen = HashSet::default();
        let mut parts = Vec::new();
        while let Some(part) = pending.pop() {
            self.step()?;
            if !seen.insert(ptr::from_ref(part)) {
                continue;
            }
            if let Some(reference) = part["$ref"].as_str() {
                let pointer = percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
                pending.push(self.root.pointer(&pointer)?);
            }
            for key in ["allOf", "anyOf", "oneOf", "then", "else"] {
                pending.extend(one_or_many(part.get(key)));
            }
            for key in ["dependentSchemas", "dependencies"] {
                pending.extend(entries(&part[key]).map(|(_, schema)| schema));
            }
            parts.push(part);
        }
        Some(parts)
    }

    /// The index that the shape of a value with these schemas has, or will have once the queue reaches it.
    fn index_of(&mut self, schemas: Vec<&'a Value>) -> usize {
        if schemas.is_empty() {
            return OPEN;
        }
        let identity = schemas.iter().copied().map(ptr::from_ref).collect();
        *self.indexes.entry(identity).or_insert_with(|| {
            self.queue.push(schemas);
            self.queue.len() - 1
        })
    }

    fn step(&mut self) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        Some(())
    }
}

/// The members of `object`, without those that the schema `false` forbids.
fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten().filter(|(_, schema)| **schema != false)
}

fn one_or_many(value: Option<&Value>) -> &[Value] {
    value.map_or(&[], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}
