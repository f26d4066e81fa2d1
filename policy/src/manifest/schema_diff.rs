//! Grades the differences between two JSON Schemas.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashSet;

use super::{
    Detail, Grade,
    diff::{Pair, paired},
    json::Json,
};
use crate::text::excerpt;

/// References can pair each subschema with every other. Past this many pairs, the change counts as breaking.
const MAX_PAIRS: usize = 20_000;
const MAX_REFERENCE_CHAIN: usize = 16;
const MAX_PATH: usize = 300;

/// Whether a schema is for arguments or for results. Callers break when arguments get narrower, and when results get
/// wider.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    In,
    Out,
}

/// What a change does to the set of valid values.
#[derive(Clone, Copy)]
enum Effect {
    Narrows,
    Widens,
    Both,
}

type Keywords<'a> = BTreeMap<&'a str, &'a Json>;

struct SchemaDiff<'a> {
    direction: Direction,
    roots: [&'a Json; 2],
    queue: VecDeque<(String, [&'a Json; 2])>,
    seen: HashSet<[*const Json; 2]>,
    details: Vec<Detail>,
}

pub(super) fn compare(path: &str, direction: Direction, old: &Json, new: &Json) -> Vec<Detail> {
    let roots = [old, new];
    let mut walk =
        SchemaDiff { direction, roots, queue: VecDeque::new(), seen: HashSet::default(), details: Vec::new() };
    walk.visit(path, roots);
    while let Some((at, schemas)) = walk.queue.pop_front() {
        if walk.seen.len() > MAX_PAIRS {
            return vec![Detail::new(Grade::Breaking, path, "schema changed, too large to grade", roots.map(Some))];
        }
        walk.schemas(&at, schemas);
    }
    // The model also reads definitions to which nothing refers.
    for section in ["$defs", "definitions"] {
        for (name, values) in paired(roots.map(|root| root.get(section))).filter(|(_, [old, new])| old != new) {
            if !matches!(values, [Some(old), Some(new)] if walk.seen.contains(&[old, new].map(std::ptr::from_ref))) {
                walk.details.push(Detail::of_member(Grade::Review, &format!("{path}.{section}"), name, values));
            }
        }
    }
    walk.details
}

impl<'a> SchemaDiff<'a> {
    fn visit(&mut self, path: &str, schemas: [&'a Json; 2]) {
        if self.seen.insert(schemas.map(std::ptr::from_ref)) {
            self.queue.push_back((excerpt(path, MAX_PATH), schemas));
        }
    }

    fn grade(&self, effect: Effect) -> Grade {
        match (effect, self.direction) {
            (Effect::Widens, Direction::In) | (Effect::Narrows, Direction::Out) => Grade::Compatible,
            _ => Grade::Breaking,
        }
    }

    fn note(&mut self, effect: Effect, path: &str, what: &str, values: Pair<'_>) {
        self.details.push(Detail::new(self.grade(effect), path, what, values));
    }

    fn schemas(&mut self, path: &str, schemas: [&'a Json; 2]) {
        match schemas.map(|schema| schema.literal()) {
            [Some(false), Some(false)] => return,
            [_, Some(false)] => return self.note(Effect::Narrows, path, "no longer allowed", schemas.map(Some)),
            [Some(false), _] => return self.note(Effect::Widens, path, "now allowed", schemas.map(Some)),
            _ => {}
        }
        let targets = [0, 1].map(|side| target(self.roots[side], schemas[side]));
        if let [Some(old), Some(new)] = targets {
            self.visit(path, [old, new]);
        }
        let inline = targets.contains(&None);
        let mut sides = [0, 1].map(|side| keywords(self.roots[side], schemas[side], inline));
        self.unwrap_union(path, &mut sides);
        let values = |name: &str| sides.each_ref().map(|side| side.get(name).copied());
        self.properties(path, values("properties"), values("required"));
        for name in sides[0].keys().chain(sides[1].keys().filter(|name| !sides[0].contains_key(*name))) {
            let is_definitions = matches!(*name, "$defs" | "definitions") && std::ptr::eq(schemas[0], self.roots[0]);
            if !is_definitions && !matches!(*name, "properties" | "required") {
                self.keyword(path, name, values(name));
            }
        }
    }

    /// Where a plain type has become one of several, as when an argument is made nullable, or the reverse: notes the
    /// other branches, and leaves the one of that type to be compared.
    fn unwrap_union(&mut self, path: &str, sides: &mut [Keywords<'a>; 2]) {
        for (union, effect, what) in
            [(0, Effect::Narrows, "anyOf branch removed"), (1, Effect::Widens, "anyOf branch added")]
        {
            let plain = sides[1 - union].get("type").filter(|_| !sides[1 - union].contains_key("anyOf")).copied();
            let branches = sides[union].get("anyOf").copied().map_or(&[][..], Json::items);
            let mut opened = branches.iter().map(|branch| keywords(self.roots[union], branch, true)).enumerate();
            let same = opened.find(|(_, branch)| plain.is_some() && branch.get("type").copied() == plain);
            let Some((same, mut keywords)) = same else { continue };
            for (_, branch) in branches.iter().enumerate().filter(|(index, _)| *index != same) {
                self.note(effect, path, what, [0, 1].map(|side| (side == union).then_some(branch)));
            }
            sides[union].remove("anyOf");
            keywords.append(&mut sides[union]);
            sides[union] = keywords;
        }
    }

    fn properties(&mut self, path: &str, properties: Pair<'a>, required: Pair<'a>) {
        let noun = if self.direction == Direction::In { "argument" } else { "field" };
        for (name, values) in paired(properties) {
            let path = format!("{path}.{name}");
            match values {
                [Some(old), Some(new)] => self.visit(&path, [old, new]),
                [_, None] => self.details.push(Detail::of_member(Grade::Breaking, &path, noun, values)),
                [None, _] => self.details.push(Detail::of_member(Grade::Compatible, &path, noun, values)),
            }
        }
        let [optional, needed] = differences(required.map(|names| names.map_or(&[][..], Json::items)));
        for (names, effect, what) in [(needed, Effect::Narrows, "now"), (optional, Effect::Widens, "no longer")] {
            for name in names.into_iter().filter_map(Json::as_str) {
                self.note(effect, &format!("{path}.{name}"), &format!("{noun} {what} required"), [None, None]);
            }
        }
    }

    fn keyword(&mut self, path: &str, name: &str, values: Pair<'a>) {
        let effect = match (name, values) {
            (
                "anyOf" | "oneOf" | "allOf" | "prefixItems" | "items",
                [Some(Json::Array(old)), Some(Json::Array(new))],
            ) => {
                return self.branches(path, name, [old, new]);
            }
            ("items", [Some(old), Some(new)]) => return self.visit(&format!("{path}[]"), [old, new]),
            ("additionalProperties", [Some(old), Some(new)]) => return self.visit(&format!("{path}.*"), [old, new]),
            ("contains" | "propertyNames" | "then" | "else", [Some(old), Some(new)]) => {
                return self.visit(&format!("{path}.{name}"), [old, new]);
            }
            (_, [old, new]) if old == new => return,
            ("enum", [Some(old), Some(new)]) => return self.choices(path, "enum value", [old.items(), new.items()]),
            ("type", [Some(old), Some(new)]) => match [covers(new, old), covers(old, new)] {
                [true, _] => Some(Effect::Widens),
                [_, true] => Some(Effect::Narrows),
                _ => Some(Effect::Both),
            },
            _ => effect(name, values),
        };
        let grade = effect.map_or(Grade::Review, |effect| self.grade(effect));
        self.details.push(Detail::of_member(grade, path, name, values));
    }

    fn choices(&mut self, path: &str, noun: &str, lists: [&'a [Json]; 2]) {
        let [removed, added] = differences(lists);
        removed
            .into_iter()
            .for_each(|old| self.note(Effect::Narrows, path, &format!("{noun} removed"), [Some(old), None]));
        added.into_iter().for_each(|new| self.note(Effect::Widens, path, &format!("{noun} added"), [None, Some(new)]));
    }

    /// Alternatives that are alike are paired wherever they stand, and the rest in order.
    fn branches(&mut self, path: &str, name: &str, lists: [&'a [Json]; 2]) {
        let [old, new] = if matches!(name, "prefixItems" | "items") {
            lists.map(|list| list.iter().collect())
        } else {
            let kept: HashSet<_> = lists[1].iter().collect();
            lists[0].iter().filter_map(|old| Some([old, *kept.get(old)?])).for_each(|pair| self.visit(path, pair));
            differences(lists)
        };
        let (gain, loss) = match name {
            "anyOf" | "oneOf" => (Effect::Widens, Effect::Narrows),
            _ => (Effect::Narrows, Effect::Widens),
        };
        for index in 0..old.len().max(new.len()) {
            match [old.get(index).copied(), new.get(index).copied()] {
                [Some(old), Some(new)] => self.visit(path, [old, new]),
                values @ [None, _] => self.note(gain, path, &format!("{name} branch added"), values),
                values => self.note(loss, path, &format!("{name} branch removed"), values),
            }
        }
    }
}

/// What a change to the keyword `name` does to the valid values. `None` for a keyword that constrains nothing.
fn effect(name: &str, values: Pair<'_>) -> Option<Effect> {
    const CONSTRAINTS: &str = "type enum const pattern format multipleOf uniqueItems items prefixItems additionalItems \
        contains additionalProperties patternProperties propertyNames unevaluatedProperties unevaluatedItems anyOf \
        oneOf allOf not if then else dependencies dependentRequired dependentSchemas $ref $dynamicRef x-mcp-header";
    let is_floor = matches!(name, "minimum" | "exclusiveMinimum" | "minLength" | "minItems" | "minProperties");
    let is_ceiling = matches!(name, "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" | "maxProperties");
    if !is_floor && !is_ceiling && !CONSTRAINTS.split(' ').any(|constraint| constraint == name) {
        return None;
    }
    let allows_all = |value: &Json| match name {
        "uniqueItems" => value.literal() == Some(false),
        "additionalProperties" | "items" => value.literal() == Some(true) || *value == Json::Object(Vec::new()),
        _ => false,
    };
    match values.map(|value| value.filter(|value| !allows_all(value))) {
        [None, None] => None,
        [None, _] => Some(Effect::Narrows),
        [_, None] => Some(Effect::Widens),
        [Some(old), Some(new)] => match (old.literal::<f64>(), new.literal::<f64>()) {
            (Some(old), Some(new)) if old == new => None,
            (Some(old), Some(new)) if is_floor || is_ceiling => {
                Some(if (new > old) == is_floor { Effect::Narrows } else { Effect::Widens })
            }
            _ => Some(Effect::Both),
        },
    }
}

/// Whether every type in `inner` is among those in `outer`.
fn covers(outer: &Json, inner: &Json) -> bool {
    fn types(value: &Json) -> HashSet<&str> {
        value.items().iter().chain([value]).filter_map(Json::as_str).collect()
    }
    let outer = types(outer);
    types(inner).into_iter().all(|name| outer.contains(name) || (name == "integer" && outer.contains("number")))
}

/// What only the first list has, and what only the second has.
fn differences(lists: [&[Json]; 2]) -> [Vec<&Json>; 2] {
    [0, 1].map(|side| {
        let other: HashSet<_> = lists[1 - side].iter().collect();
        lists[side].iter().filter(|item| !other.contains(item)).collect()
    })
}

/// Where the schema's `$ref` leads, if within the same document.
fn target<'a>(root: &'a Json, schema: &Json) -> Option<&'a Json> {
    let pointer = schema.get("$ref")?.as_str()?.strip_prefix('#')?;
    let pointer = percent_encoding::percent_decode_str(pointer).decode_utf8().ok()?;
    let mut steps = pointer.split('/');
    steps.next().filter(|anchor| anchor.is_empty())?;
    steps.try_fold(root, |at, step| {
        at.get(&step.replace("~1", "/").replace("~0", "~")).or_else(|| at.items().get(step.parse::<usize>().ok()?))
    })
}

/// A schema's keywords but a `$ref` that resolves; with `inline`, also those that it refers to.
fn keywords<'a>(root: &'a Json, schema: &'a Json, inline: bool) -> Keywords<'a> {
    let chain = std::iter::successors(Some(schema), |schema| target(root, schema));
    let mut keywords = Keywords::new();
    for schema in chain.take(if inline { MAX_REFERENCE_CHAIN } else { 1 }) {
        for (name, value) in schema.members() {
            if &**name != "$ref" || target(root, schema).is_none() {
                keywords.entry(name).or_insert(value);
            }
        }
    }
    keywords
}
