//! What the official clients require of the optional members of a definition, where the stricter of them decides.

use mcp::{ListKind, Node};

use self::Shape::{Flag, Fraction, Integer, Keyed, List, Object, OneOf, Properties, Text, Timestamp};

type Members = &'static [(&'static str, Shape)];

pub(super) enum Shape {
    Text,
    Flag,
    Integer,
    /// A number from 0 to 1.
    Fraction,
    /// RFC 3339, with an offset.
    Timestamp,
    OneOf(&'static [&'static str]),
    List(&'static Shape),
    /// An object, which may have other members too.
    Object(Members),
    /// The same, but worthless without the string member that is named first.
    Keyed(&'static str, Members),
    /// The `properties` of a schema.
    Properties,
}

const ICON: Shape =
    Keyed("src", &[("src", Text), ("mimeType", Text), ("sizes", List(&Text)), ("theme", OneOf(&["light", "dark"]))]);
const SCHEMA: Shape = Object(&[("$schema", Text), ("properties", Properties), ("required", List(&Text))]);
const HINTS: Shape = Object(&[
    ("title", Text),
    ("readOnlyHint", Flag),
    ("destructiveHint", Flag),
    ("idempotentHint", Flag),
    ("openWorldHint", Flag),
]);
const ARGUMENT: Shape = Keyed("name", &[("name", Text), ("title", Text), ("description", Text), ("required", Flag)]);
const ANNOTATIONS: Shape =
    Object(&[("audience", List(&OneOf(&["user", "assistant"]))), ("priority", Fraction), ("lastModified", Timestamp)]);

const TOOL: Members = &[
    ("title", Text),
    ("description", Text),
    ("icons", List(&ICON)),
    ("_meta", Object(&[])),
    ("inputSchema", SCHEMA),
    ("outputSchema", SCHEMA),
    ("annotations", HINTS),
    ("execution", Object(&[("taskSupport", OneOf(&["required", "optional", "forbidden"]))])),
];
const PROMPT: Members = &[
    ("title", Text),
    ("description", Text),
    ("icons", List(&ICON)),
    ("_meta", Object(&[])),
    ("arguments", List(&ARGUMENT)),
];
const RESOURCE: Members = &[
    ("title", Text),
    ("description", Text),
    ("icons", List(&ICON)),
    ("_meta", Object(&[])),
    ("mimeType", Text),
    ("size", Integer),
    ("annotations", ANNOTATIONS),
];

pub(super) fn members_of(kind: ListKind) -> Members {
    match kind {
        ListKind::Tools => TOOL,
        ListKind::Prompts => PROMPT,
        ListKind::Resources | ListKind::Templates => RESOURCE,
    }
}

impl Shape {
    /// Whether `value` is of this shape, whatever is inside it.
    pub fn fits(&self, value: Node<'_>) -> bool {
        match self {
            Text => value.is_string(),
            Flag => is_flag(value),
            Integer => number(value).is_some_and(|number| number.fract() == 0.0),
            Fraction => number(value).is_some_and(|number| (0.0..=1.0).contains(&number)),
            Timestamp => value.as_str().is_some_and(|text| is_timestamp(&text)),
            OneOf(words) => value.as_str().is_some_and(|word| words.contains(&&*word)),
            List(_) => value.is_array(),
            Object(_) | Properties => value.is_object(),
            Keyed(key, _) => value.get(key).is_some_and(Node::is_string),
        }
    }
}

pub(super) fn is_flag(value: Node<'_>) -> bool {
    matches!(value.raw(), "true" | "false")
}

pub(super) fn number(value: Node<'_>) -> Option<f64> {
    value.raw().parse().ok()
}

/// jiff checks the date, but takes more spellings than the TypeScript client does.
fn is_timestamp(text: &str) -> bool {
    let form: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let Some(rest) = form.strip_prefix("0000-00-00T00:00:00") else { return false };
    let offset = rest.strip_prefix(".0").map_or(rest, |fraction| fraction.trim_start_matches('0'));
    let is_leap_second = text.get(17..19) == Some("60");
    matches!(offset, "Z" | "+00:00" | "-00:00") && !is_leap_second && text.parse::<jiff::Timestamp>().is_ok()
}
