//! Tells a model what to change. Messages name arguments and quote the schema, but never a value.

use std::cell::LazyCell;

use jsonschema::{
    ValidationError,
    error::{TypeKind, ValidationErrorKind as Kind},
    paths::LocationSegment,
};
use mcp::Node;
use serde_json::Value;

use super::lossy;
use crate::text::{excerpt, quoted};

const MAX_PROBLEMS: usize = 5;
const MAX_PROBLEM_BYTES: usize = 300;
/// How many levels of `anyOf` and `oneOf` are looked into.
const MAX_NESTING: usize = 4;

/// One message for all of `errors`. `None` if no error is sure to be the arguments' fault.
pub(super) fn describe(errors: &[ValidationError<'_>], arguments: Node<'_>) -> Option<String> {
    if errors.is_empty() {
        return Some("the arguments do not match the tool's input schema".into());
    }
    let is_lossy = LazyCell::new(|| lossy::is_lossy(arguments));
    let mut problems = Vec::new();
    for error in errors.iter().filter(|error| is_certain(error, &|| *is_lossy, MAX_NESTING)) {
        let problem = excerpt(&problem(error, MAX_NESTING), MAX_PROBLEM_BYTES);
        if problems.contains(&problem) {
            continue;
        }
        if problems.len() == MAX_PROBLEMS {
            problems.push("and more".into());
            break;
        }
        problems.push(problem);
    }
    (!problems.is_empty()).then(|| problems.join("; "))
}

/// Whether `error` holds for the arguments as they were written. Rounding can make two numbers one, or put a number on
/// its bound.
fn is_certain(error: &ValidationError<'_>, lossy: &dyn Fn() -> bool, nesting: usize) -> bool {
    match error.kind() {
        Kind::BacktrackLimitExceeded { .. } => false,
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } if nesting > 0 => {
            context.iter().all(|branch| branch.iter().any(|error| is_certain(error, lossy, nesting - 1)))
        }
        Kind::UniqueItems
        | Kind::MultipleOf { .. }
        | Kind::ExclusiveMinimum { .. }
        | Kind::ExclusiveMaximum { .. }
        | Kind::Not { .. }
        | Kind::AnyOf { .. }
        | Kind::OneOfNotValid { .. }
        | Kind::OneOfMultipleValid { .. } => !lossy(),
        _ => true,
    }
}

fn problem(error: &ValidationError<'_>, nesting: usize) -> String {
    let path = path(error);
    let member = |name: &str| quoted(&if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") });
    let subject = if path.is_empty() { "the arguments".to_owned() } else { quoted(&path) };
    match error.kind() {
        Kind::Required { property } => format!("{} is required", member(property.as_str().unwrap_or_default())),
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            let names: Vec<_> = unexpected.iter().take(MAX_PROBLEMS).map(|name| member(name)).collect();
            format!("{} {} not allowed", names.join(", "), if names.len() == 1 { "is" } else { "are" })
        }
        Kind::FalseSchema if !path.is_empty() => format!("{subject} is not allowed"),
        Kind::FalseSchema => "the input schema allows no arguments of this form".into(),
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } if nesting > 0 => {
            alternatives(&subject, error, context, nesting - 1)
        }
        kind => format!("{subject} must {}", requirement(kind, error.instance())),
    }
}

/// Leaves out the branches that are for another type of value, unless all are.
fn alternatives(
    subject: &str,
    error: &ValidationError<'_>,
    branches: &[Vec<ValidationError<'_>>],
    nesting: usize,
) -> String {
    let mut types = Vec::new();
    let mut problems = Vec::new();
    for branch in branches {
        let wrong_type = branch.iter().find_map(|inner| match inner.kind() {
            Kind::Type { kind } if inner.instance_path().as_str() == error.instance_path().as_str() => Some(kind),
            _ => None,
        });
        match (wrong_type, branch.first()) {
            (Some(kind), _) => types.push(type_names(kind)),
            (None, Some(first)) if problems.len() < MAX_PROBLEMS => problems.push(problem(first, nesting)),
            _ => {}
        }
    }
    types.dedup();
    problems.dedup();
    match &problems[..] {
        [] => format!("{subject} must be {}, not {}", types.join(" or "), type_of(error.instance())),
        [only] => only.clone(),
        several => format!("{subject} must take one of several forms: either {}", several.join(", or ")),
    }
}

fn requirement(kind: &Kind, found: &Value) -> String {
    let json = |value: &Value| excerpt(&value.to_string(), 200);
    let count = |limit: &u64, noun| format!("{limit} {noun}{}", if *limit == 1 { "" } else { "s" });
    match kind {
        Kind::Type { kind } => format!("be {}, not {}", type_names(kind), type_of(found)),
        Kind::Enum { options } => format!("be one of {}", json(options)),
        Kind::Constant { expected_value } => format!("be {}", json(expected_value)),
        Kind::Minimum { limit } => format!("be at least {limit}"),
        Kind::Maximum { limit } => format!("be at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("be greater than {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("be less than {limit}"),
        Kind::MultipleOf { multiple_of } => format!("be a multiple of {multiple_of}"),
        Kind::MinLength { limit } => format!("have at least {}", count(limit, "character")),
        Kind::MaxLength { limit } => format!("have at most {}", count(limit, "character")),
        Kind::MinItems { limit } => format!("have at least {}", count(limit, "item")),
        Kind::MaxItems { limit } => format!("have at most {}", count(limit, "item")),
        Kind::AdditionalItems { limit } => format!("have at most {}", count(&(*limit as u64), "item")),
        Kind::MinProperties { limit } => format!("have at least {}", count(limit, "member")),
        Kind::MaxProperties { limit } => format!("have at most {}", count(limit, "member")),
        Kind::Pattern { pattern } => format!("match the pattern {}", excerpt(pattern, 200)),
        Kind::UniqueItems => "not repeat an item".into(),
        Kind::Not { schema } => format!("not match {}", json(schema)),
        Kind::OneOfMultipleValid { .. } => "match only one of the forms in `oneOf`".into(),
        Kind::PropertyNames { error } => {
            format!("have only names that {}", requirement(error.kind(), error.instance()))
        }
        other => format!("satisfy `{}` in the input schema", other.keyword()),
    }
}

/// `filters[2].name`.
fn path(error: &ValidationError<'_>) -> String {
    let mut path = String::new();
    for segment in error.instance_path().segments() {
        match segment {
            LocationSegment::Index(index) => path.push_str(&format!("[{index}]")),
            LocationSegment::Property(name) => {
                path.extend([if path.is_empty() { "" } else { "." }, &excerpt(&name, 80)])
            }
        }
    }
    path
}

fn type_names(kind: &TypeKind) -> String {
    let names: Vec<_> = match kind {
        TypeKind::Single(single) => vec![*single],
        TypeKind::Multiple(several) => several.iter().collect(),
    };
    names.iter().map(|name| with_article(&name.to_string())).collect::<Vec<_>>().join(" or ")
}

fn type_of(value: &Value) -> String {
    with_article(&jsonschema::JsonType::from(value).to_string())
}

fn with_article(name: &str) -> String {
    match name {
        "null" => name.to_owned(),
        "array" | "integer" | "object" => format!("an {name}"),
        _ => format!("a {name}"),
    }
}
