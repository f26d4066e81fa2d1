//! Any version's schemas as compact JSON Schema 2020-12.
//!
//! What is written may accept more than the description does, and never less: the API is the judge. So `oneOf` becomes
//! `anyOf`, since real alternatives overlap, and whatever is invalid, too deep or too long is dropped.

use std::{borrow::Cow, collections::VecDeque, rc::Rc};

use foldhash::{HashMap, HashSet};
use mcp::{Node, json::quote};

use super::{
    names, prose,
    source::{Source, identity, is_set},
};

const MAX_DEPTH: usize = 24;
const MAX_DEFAULT: usize = 200;
const MAX_ENUM: usize = 256;
const MAX_PATTERN: usize = 1000;
/// A named schema of a scalar stands in place of its reference, up to this many bytes.
const MAX_INLINED: usize = 300;
/// The most bytes of `$defs` in one tool, with their descriptions and without.
const DESCRIBED_DEFINITIONS: usize = 16 << 10;
const BARE_DEFINITIONS: usize = 6 << 10;

const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];
const COUNTS: [&str; 6] = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
pub(super) const ALTERNATIVES: [&str; 2] = ["oneOf", "anyOf"];
pub(super) const COMBINATORS: [&str; 3] = ["allOf", "oneOf", "anyOf"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Described,
    /// Without descriptions.
    Bare,
}

/// A JSON object that is being written.
#[derive(Clone, Default)]
pub(super) struct Object(String);

impl Object {
    /// `value` is JSON.
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.extend([if self.0.is_empty() { "" } else { "," }, &quote(name), ":", value]);
    }

    pub fn set_text(&mut self, name: &str, text: &str) {
        if !text.is_empty() {
            self.set(name, &quote(text));
        }
    }

    /// Sets nothing if there are no `values`, which are JSON.
    pub fn set_list(&mut self, name: &str, values: &[String]) {
        if !values.is_empty() {
            self.set(name, &format!("[{}]", values.join(",")));
        }
    }

    /// Sets nothing if `object` is empty.
    pub fn set_object(&mut self, name: &str, object: &Self) {
        if !object.0.is_empty() {
            self.set(name, &object.text());
        }
    }

    pub fn text(&self) -> String {
        ["{", &self.0, "}"].concat()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

/// The description's named schemas. Each is written once, however many tools reach it.
pub(super) struct Definitions<'s, 'a> {
    source: &'s Source<'a>,
    all: Vec<Definition<'a>>,
    by_reference: HashMap<Cow<'a, str>, usize>,
}

struct Definition<'a> {
    name: String,
    schema: Node<'a>,
    /// By [`Detail`].
    written: [Option<Rc<Written>>; 2],
}

struct Written {
    schema: Object,
    uses: Vec<usize>,
}

impl<'s, 'a> Definitions<'s, 'a> {
    pub fn new(source: &'s Source<'a>) -> Self {
        Self { source, all: Vec::new(), by_reference: HashMap::default() }
    }

    pub fn writer(&mut self, detail: Detail) -> Writer<'_, 's, 'a> {
        Writer { source: self.source, definitions: self, detail, uses: Vec::new() }
    }

    fn index_of(&mut self, reference: Cow<'a, str>, schema: Node<'a>) -> usize {
        let home = if self.source.is_swagger { "#/definitions/" } else { "#/components/schemas/" };
        *self.by_reference.entry(reference).or_insert_with_key(|reference| {
            self.all.push(Definition { name: names::of_definition(reference, home), schema, written: [None, None] });
            self.all.len() - 1
        })
    }

    fn written(&mut self, index: usize, detail: Detail) -> Rc<Written> {
        if let Some(written) = &self.all[index].written[detail as usize] {
            return written.clone();
        }
        let node = self.all[index].schema;
        let mut writer = self.writer(detail);
        let written = Rc::new(Written { schema: writer.schema(node, false), uses: writer.uses });
        self.all[index].written[detail as usize].insert(written).clone()
    }

    /// The definitions that `uses` lead to, nearest first, and whether all fit in `room`. Any other allows anything.
    fn reached(&mut self, uses: &[usize], detail: Detail, room: usize) -> (Object, bool) {
        let mut seen = HashSet::default();
        let mut queue: VecDeque<_> = uses.iter().copied().filter(|index| seen.insert(*index)).collect();
        let mut reached = Object::default();
        let mut is_whole = true;
        while let Some(index) = queue.pop_front() {
            let written = self.written(index, detail);
            // Each one that waits will take at least its name.
            let fits = reached.size() + written.schema.size() + (queue.len() + written.uses.len()) * 32 <= room;
            reached.set(&self.all[index].name, &if fits { written.schema.text() } else { "{}".into() });
            if fits {
                queue.extend(written.uses.iter().filter(|index| seen.insert(**index)));
            }
            is_whole &= fits;
        }
        self.source.spend_on_bytes(reached.size());
        (reached, is_whole)
    }
}

/// Writes schemas, and notes the definitions that they refer to.
pub(super) struct Writer<'d, 's, 'a> {
    source: &'s Source<'a>,
    definitions: &'d mut Definitions<'s, 'a>,
    detail: Detail,
    uses: Vec<usize>,
}

/// Where a schema stands.
#[derive(Clone, Copy)]
struct Position<'a> {
    depth: usize,
    /// The outermost schema of the same value, from which combinators have led here.
    owner: Node<'a>,
    /// The keywords through which a reference from here must not lead back to `owner`, or a validator would never end.
    circle: &'static [&'static str],
}

impl<'a> Writer<'_, '_, 'a> {
    /// With `is_described`, the schema's own description is left for the caller to add.
    pub fn schema(&mut self, schema: Node<'a>, is_described: bool) -> Object {
        self.write(schema, is_described, Position { depth: 0, owner: schema, circle: &[] })
    }

    /// The `$defs` for all that was written.
    pub fn finish(self) -> Object {
        match self.definitions.reached(&self.uses, self.detail, DESCRIBED_DEFINITIONS) {
            (reached, true) => reached,
            _ => self.definitions.reached(&self.uses, Detail::Bare, BARE_DEFINITIONS).0,
        }
    }

    fn inner(&mut self, schema: Node<'a>, outer: Position<'a>) -> Object {
        self.write(schema, false, Position { depth: outer.depth + 1, owner: schema, circle: &[] })
    }

    fn write(&mut self, node: Node<'a>, is_described: bool, at: Position<'a>) -> Object {
        let source = self.source;
        let mut out = Object::default();
        let Ok((target, reference)) = source.follow(node) else { return out };
        if !target.is_object() || at.depth > MAX_DEPTH {
            return out;
        }
        let description =
            source.text(node, "description").filter(|_| !is_described && self.detail == Detail::Described);
        let is_nullable = is_set(node, "nullable") || is_set(node, "x-nullable");
        let mut has_null = !is_nullable;
        match reference {
            Some(reference) => self.reference(reference, target, is_described || description.is_some(), at, &mut out),
            None => {
                has_null |= node.get("allOf").is_none() && node.get("const").is_none();
                self.values(node, is_nullable, &mut out);
                self.limits(node, &mut out);
                self.contents(node, at, &mut out);
                self.combinations(node, is_nullable, at, &mut out);
            }
        }
        if !has_null {
            let inner = std::mem::take(&mut out);
            out.set_list("anyOf", &[inner.text(), r#"{"type":"null"}"#.into()]);
        }
        description.inspect(|text| out.set_text("description", &prose::of_argument(text)));
        source.spend_on_bytes(out.size());
        out
    }

    fn reference(
        &mut self,
        reference: Cow<'a, str>,
        target: Node<'a>,
        is_described: bool,
        at: Position<'a>,
        out: &mut Object,
    ) {
        let is_owner = |part: &Node<'_>| identity(*part) == identity(at.owner);
        if !at.circle.is_empty() && self.source.parts(target, at.circle).iter().any(is_owner) {
            return;
        }
        let index = self.definitions.index_of(reference, target);
        let containers = ["properties", "additionalProperties", "items", "prefixItems"];
        if !containers.iter().chain(&COMBINATORS).any(|keyword| target.get(keyword).is_some()) {
            let written = self.definitions.written(index, if is_described { Detail::Bare } else { self.detail });
            if written.schema.size() <= MAX_INLINED {
                return out.clone_from(&written.schema);
            }
        }
        out.set_text("$ref", &format!("#/$defs/{}", self.definitions.all[index].name));
        self.uses.push(index);
    }

    /// A scalar as JSON. The same value is written alike whether it came from JSON or YAML.
    fn literal(&self, value: Node<'a>) -> Option<String> {
        match value.first_byte() {
            b'n' => Some("null".into()),
            b'"' => self.source.scalar(value).map(|text| quote(&text)),
            b't' | b'f' => Some(value.raw().into()),
            _ => self.number(value).map(|_| value.raw().into()),
        }
    }

    fn number(&self, value: Node<'a>) -> Option<f64> {
        self.source.scalar(value).filter(|_| !value.is_string())?.parse().ok().filter(|it: &f64| it.is_finite())
    }

    /// `type`, `enum`, `const` and `default`.
    fn values(&self, node: Node<'a>, is_nullable: bool, out: &mut Object) {
        let source = self.source;
        let stated =
            source.text(node, "type").into_iter().chain(source.within(node, "type").filter_map(|it| source.scalar(it)));
        let stated: Vec<_> = stated.collect();
        let mut types: Vec<_> =
            TYPES.into_iter().filter(|known| stated.iter().any(|it| it.eq_ignore_ascii_case(known))).collect();
        let choices = source.within(node, "enum").take(MAX_ENUM + 1).map(|choice| self.literal(choice));
        let mut choices = choices.collect::<Option<Vec<_>>>().filter(|it| it.len() <= MAX_ENUM).unwrap_or_default();
        let is_typed = |choice: &String| match choice.as_bytes()[0] {
            b'"' => types.contains(&"string"),
            b't' | b'f' => types.contains(&"boolean"),
            b'n' => false,
            _ => types.contains(&"integer") || types.contains(&"number"),
        };
        // Nothing could satisfy both. Of an array, the author meant its items.
        if !choices.is_empty() && !choices.iter().any(is_typed) {
            if types.contains(&"array") || types.contains(&"object") { choices.clear() } else { types.clear() }
        }
        if is_nullable && !types.is_empty() && !types.contains(&"null") {
            types.push("null");
        }
        match &types[..] {
            [only] => out.set_text("type", only),
            _ => out.set_list("type", &types.iter().map(|name| quote(name)).collect::<Vec<_>>()),
        }
        if is_nullable && !choices.is_empty() {
            choices.push("null".into());
        }
        let mut seen = HashSet::default();
        choices.retain(|choice| seen.insert(choice.clone()));
        out.set_list("enum", &choices);
        for keyword in ["const", "default"] {
            let value = node.get(keyword).and_then(|value| self.literal(value));
            value.filter(|value| value.len() <= MAX_DEFAULT).inspect(|value| out.set(keyword, value));
        }
    }

    /// What narrows a string, a number or a length.
    fn limits(&self, node: Node<'a>, out: &mut Object) {
        let source = self.source;
        // The sizes of numbers say nothing to a model, and `binary` is not for JSON.
        let is_telling = |format: &Cow<'_, str>| {
            format.len() <= 40 && !matches!(&**format, "int32" | "int64" | "float" | "double" | "binary")
        };
        match source.text(node, "format").filter(is_telling).as_deref() {
            Some("byte" | "base64") => out.set_text("contentEncoding", "base64"),
            Some(format) => out.set_text("format", format),
            None if source.text(node, "contentEncoding").is_some_and(|it| it == "base64") => {
                out.set_text("contentEncoding", "base64");
            }
            None => {}
        }
        source.text(node, "pattern").filter(|pattern| is_usable(pattern)).inspect(|it| out.set_text("pattern", it));
        let number = |keyword| node.get(keyword).filter(|value| self.number(*value).is_some()).map(Node::raw);
        for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
            number(bound).inspect(|value| out.set(if is_set(node, exclusive) { exclusive } else { bound }, value));
            number(exclusive).inspect(|value| out.set(exclusive, value));
        }
        for keyword in COUNTS {
            number(keyword).filter(|count| count.parse::<u32>().is_ok()).inspect(|count| out.set(keyword, count));
        }
        // A fraction, such as 0.01, would refuse values by its rounding.
        number("multipleOf")
            .filter(|it| it.parse::<u32>().is_ok_and(|it| it > 0))
            .inspect(|it| out.set("multipleOf", it));
        for keyword in ["uniqueItems", "deprecated"].into_iter().filter(|keyword| is_set(node, keyword)) {
            out.set(keyword, "true");
        }
    }

    /// What is inside an object or an array.
    fn contents(&mut self, node: Node<'a>, at: Position<'a>, out: &mut Object) {
        let source = self.source;
        let mut properties = Object::default();
        let mut seen = HashSet::default();
        for property in source.within(node, "properties").filter(|it| !source.is_read_only(*it)) {
            let name = source.name(property);
            if seen.insert(name.clone()) {
                properties.set(&name, &self.inner(property, at).text());
            }
        }
        out.set_object("properties", &properties);
        if node.get("required").is_some_and(Node::is_array) {
            let parts = source.parts(at.owner, &["allOf"]).into_iter().chain([node]);
            let declared = parts.flat_map(|part| source.within(part, "properties"));
            let mut skipped: HashSet<_> =
                declared.filter(|it| source.is_read_only(*it)).map(|it| source.name(it)).collect();
            let required = source.within(node, "required").filter_map(|name| source.scalar(name));
            let required = required.filter(|name| skipped.insert(name.clone())).map(|name| quote(&name));
            out.set_list("required", &required.collect::<Vec<_>>());
        }
        // `false` is dropped: generators put it on each part of an `allOf`, where nothing could satisfy them all.
        if let Some(others) = node.get("additionalProperties").filter(|_| node.get("patternProperties").is_none()) {
            out.set_object("additionalProperties", &self.inner(others, at));
        }
        let leading = source.within(node, "prefixItems").map(|item| self.inner(item, at).text());
        out.set_list("prefixItems", &leading.collect::<Vec<_>>());
        // Some models' APIs refuse an array without `items`.
        match node.get("items") {
            Some(items) => out.set("items", &self.inner(items, at).text()),
            None if source.text(node, "type").is_some_and(|name| name == "array") => out.set("items", "{}"),
            None => {}
        }
    }

    fn combinations(&mut self, node: Node<'a>, is_nullable: bool, at: Position<'a>, out: &mut Object) {
        let source = self.source;
        let mut write_all = |keywords: &[&str], circle| -> Vec<_> {
            let parts = keywords.iter().flat_map(|keyword| source.within(node, keyword));
            parts.map(|part| self.write(part, false, Position { depth: at.depth + 1, circle, ..at }).text()).collect()
        };
        let mut all = write_all(&["allOf"], &COMBINATORS);
        all.retain(|part| part != "{}");
        out.set_list("allOf", &all);
        // A parent that lists its children keeps them. The circle is cut where each child includes the parent.
        let mut any = write_all(&ALTERNATIVES, if at.circle == COMBINATORS { &COMBINATORS } else { &ALTERNATIVES });
        if is_nullable && !any.is_empty() {
            any.push(r#"{"type":"null"}"#.into());
        }
        out.set_list("anyOf", &any);
    }
}

/// One that cannot be compiled would leave the whole schema unchecked, and one written as `/…/` matches nothing.
fn is_usable(pattern: &str) -> bool {
    let is_literal = pattern.starts_with('/') && pattern.trim_end_matches(['g', 'i', 'm', 's', 'u']).ends_with('/');
    pattern.len() <= MAX_PATTERN && !is_literal && regex_syntax::ast::parse::Parser::new().parse(pattern).is_ok()
}
